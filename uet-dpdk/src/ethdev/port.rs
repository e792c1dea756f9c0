//! A port, from found to running, and its queues. Once up it is never stopped: af_packet could not start
//! again, and a NIC would renegotiate its link for every group.

use super::eal::Eal;
use super::mbufs::{Mbufs, Pool};
use super::sys;
use crate::ethernet::{Mac, Queue};
use std::ffi::{CStr, c_void};
use std::io;
use std::ptr::NonNull;

/// Few enough jumbo frames to be still in the cache when they are read.
const BURST: u16 = 16;

#[derive(Clone)]
pub(super) struct PortInfo {
    pub id: u16,
    pub name: String,
    pub driver: String,
    /// Those of `--vdev` or `-a`.
    pub args: String,
    pub mac: Mac,
    pub max_mtu: u16,
    pub max_queues: u16,
    pub offloads_checksum: bool,
}

pub(super) fn find_all(_: Eal) -> Vec<PortInfo> {
    let next = |from| sys::check(sys::uet_port_next(from)).ok().map(|id| id as u16);
    let describe = |id| {
        let mut it = sys::RawPortInfo {
            name: [0; _],
            driver: [0; _],
            args: [0; _],
            mac: [0; _],
            max_mtu: 0,
            max_queues: 0,
            offloads_checksum: false,
        };
        sys::check(sys::uet_port_info(id, &mut it)).ok()?;
        let text =
            |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
        let (name, driver, args) = (text(&it.name), text(&it.driver), text(&it.args));
        let sys::RawPortInfo { mac, max_mtu, max_queues, offloads_checksum, .. } = it;
        Some(PortInfo { id, name, driver, args, mac, max_mtu, max_queues, offloads_checksum })
    };
    std::iter::successors(next(0), |id| next(id + 1)).filter_map(describe).collect()
}

/// Bits per second, or 0 if it does not say. Nothing while the link is down.
pub(super) fn rate(id: u16) -> Option<u64> {
    sys::check(sys::uet_port_speed(id)).ok().map(|megabits| u64::from(megabits) * 1_000_000)
}

pub(super) struct Configured {
    id: u16,
    pools: Vec<Pool>,
    pub ring: u16,
    pub is_running: bool,
}

impl Configured {
    /// With a queue for each pool. An `mtu` of 0 leaves the port's own.
    pub fn new(
        port: &PortInfo,
        pools: Vec<Pool>,
        mtu: u16,
        offload: bool,
        mut ring: u16,
    ) -> io::Result<Self> {
        let (queues, first) = (pools.len() as u16, pools.as_ptr().cast());
        // SAFETY: there are that many pools. DPDK refuses a port that is running, and so any that has queues of ours.
        sys::check(unsafe { sys::uet_port_configure(port.id, queues, first, mtu, offload, &mut ring) })?;
        Ok(Self { id: port.id, pools, ring, is_running: false })
    }

    /// Starts it, or starts it afresh.
    pub fn start(&mut self, multicast: bool) -> io::Result<()> {
        if std::mem::take(&mut self.is_running) {
            // SAFETY: its queues have not been handed out.
            sys::check(unsafe { sys::uet_port_stop(self.id) })?;
        }
        // SAFETY: the port is configured.
        sys::check(unsafe { sys::uet_port_start(self.id, multicast) })?;
        self.is_running = true;
        Ok(())
    }

    pub fn into_queues(self) -> Vec<PortQueue> {
        assert!(self.is_running);
        let queue = |(index, pool)| PortQueue {
            port: self.id,
            index,
            pool,
            spare: Mbufs::default(),
            staged: Mbufs::default(),
            received: Mbufs::default(),
            rules: Vec::new(),
        };
        (0..).zip(self.pools).map(queue).collect()
    }
}

/// The only way to one queue of a running port.
pub(super) struct PortQueue {
    port: u16,
    index: u16,
    pool: Pool,
    spare: Mbufs,
    staged: Mbufs,
    received: Mbufs,
    rules: Vec<(u16, NonNull<c_void>)>,
}

// SAFETY: DPDK lets any one thread at a time use a queue, and any thread destroy a flow rule.
unsafe impl Send for PortQueue {}

impl Queue for PortQueue {
    fn stage(&mut self, len: usize, ipv6_at: Option<usize>, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        if self.spare.len() == 0 {
            self.spare.allocate(self.pool, BURST);
        }
        let Ok(len) = len.try_into() else { return false };
        let Some(room) = self.staged.push(&mut self.spare, len, ipv6_at.unwrap_or(0) as u8) else {
            return false;
        };
        fill(room);
        true
    }

    fn flush(&mut self) -> (usize, usize) {
        // SAFETY: the queue is running and ours alone, and so are the buffers.
        let sent = self
            .staged
            .hand_over(|mbufs, count| unsafe { sys::uet_transmit(self.port, self.index, mbufs, count) });
        (sent, self.staged.len())
    }

    fn discard(&mut self) {
        self.spare.clear();
        self.staged.clear();
        self.received.clear();
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&[u8])) -> bool {
        // SAFETY: the queue is running and ours alone. It gives up to `BURST` buffers away, and says how many.
        let count = unsafe {
            self.received.extend(BURST, |room| sys::uet_receive(self.port, self.index, room, BURST))
        };
        for frame in self.received.frames() {
            sink(frame);
        }
        self.received.clear();
        count == BURST
    }

    fn steer(&mut self, udp_port: u16, is_ipv6: bool, wanted: bool) {
        for (_, rule) in self.rules.extract_if(.., |rule| rule.0 == udp_port) {
            // SAFETY: the rule was made on this port, and is forgotten.
            unsafe { sys::uet_unsteer(self.port, rule) };
        }
        // The first queue gets whatever no rule claims.
        if wanted && self.index > 0 {
            // SAFETY: the port is running.
            match unsafe { sys::uet_steer(self.port, self.index, udp_port, is_ipv6) } {
                Some(rule) => self.rules.push((udp_port, rule)),
                None => tracing::info!(
                    "port {} cannot steer flows, so engines pass each other their packets",
                    self.port
                ),
            }
        }
    }
}
