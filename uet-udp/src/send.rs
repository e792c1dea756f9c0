//! Gathering datagrams into as few system calls as the kernel allows.

use crate::backlog::Backlog;
use crate::pages::Pages;
use crate::{sockets, sys};
use rustix::net::SendFlags;
use socket2::Socket;
use std::io::{self, ErrorKind};
use uet_core::link::{Address, Flow};

/// A send with segmentation offload (GSO) is one IP packet to the kernel.
const MAX_BATCH_BYTES: usize = 65_535 - 40 - 8;

/// A socket is connected to a flow after this many single datagrams of that flow in a row.
const CONNECT_AFTER: u8 = 4;

/// What one GSO send takes: datagrams of one flow and of `segment` bytes each, of which the last may be
/// shorter. They lie back to back in a buffer, from `start`.
#[derive(Clone, Copy)]
pub struct Batch {
    pub flow: Flow,
    pub start: usize,
    pub len: usize,
    pub segment: usize,
}

impl Batch {
    pub fn bytes<'a>(&self, buffer: &'a [u8]) -> &'a [u8] {
        &buffer[self.start..][..self.len]
    }

    fn can_append(&self, flow: &Flow, len: usize) -> bool {
        self.flow == *flow
            && len <= self.segment
            && self.len.is_multiple_of(self.segment)
            && self.len + len <= MAX_BATCH_BYTES.min(sys::SEND_BATCH * self.segment)
    }
}

/// Connects a socket to the flow that its single datagrams mostly take. The kernel looks up the route
/// once for a connected socket, and on every send for any other.
#[derive(Clone, Copy, Default)]
struct ConnectionCache {
    connected: Option<Flow>,
    /// Another flow, and how many datagrams in a row it has had.
    candidate: Option<(Flow, u8)>,
}

impl ConnectionCache {
    /// Counts a datagram of `flow`. Returns whether `socket` is now connected for it.
    fn prepare(&mut self, socket: &Socket, flow: &Flow) -> bool {
        if self.connected == Some(*flow) {
            self.candidate = None;
            return true;
        }
        let streak = match self.candidate {
            Some((candidate, streak)) if candidate == *flow => streak + 1,
            _ => 1,
        };
        if streak < CONNECT_AFTER {
            self.candidate = Some((*flow, streak));
            return false;
        }
        *self = Self::default();
        if sockets::set_traffic_class(socket, flow).is_ok()
            && socket.connect(&flow.destination.into()).is_ok()
        {
            self.connected = Some(*flow);
        }
        self.connected.is_some()
    }
}

/// The source sockets, one for each entropy value.
pub struct Sources {
    pub sockets: Vec<Socket>,
    pub gso: bool,
    pub last_error: Option<io::Error>,
    connections: Vec<ConnectionCache>,
}

impl Sources {
    /// Sends `batch` from `buffer`. Returns false if the socket is full; `batch` is then what remains.
    fn send(&mut self, entropy: usize, batch: &mut Batch, buffer: &[u8]) -> bool {
        let mut has_failed = false;
        loop {
            match self.send_once(entropy, batch, buffer, has_failed) {
                Ok(sent) if sent >= batch.len => return true,
                Ok(sent) => {
                    batch.start += sent;
                    batch.len -= sent;
                    has_failed = false;
                }
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    return false;
                }
                // A connected socket reports an earlier datagram's ICMP error, once, in place of sending.
                Err(_) if !has_failed => has_failed = true,
                Err(error) => {
                    self.record_error(error, &batch.flow);
                    return true;
                }
            }
        }
    }

    /// A refused datagram is only a loss to the protocol, since the route or firewall rule may come back.
    fn record_error(&mut self, error: io::Error, flow: &Flow) {
        if self.last_error.as_ref().is_none_or(|last| last.raw_os_error() != error.raw_os_error()) {
            tracing::warn!(%error, to = %flow.destination, "the kernel refused a datagram");
        }
        self.last_error = Some(error);
    }

    /// Returns how many of the batch's bytes the kernel took. A first error may be an earlier datagram's, so only
    /// that of a retry can be due to the offload.
    fn send_once(
        &mut self,
        entropy: usize,
        batch: &Batch,
        buffer: &[u8],
        is_retry: bool,
    ) -> io::Result<usize> {
        let (socket, bytes) = (&self.sockets[entropy], batch.bytes(buffer));
        let (to, tos) = (batch.flow.destination.into(), batch.flow.tos);
        if batch.len <= batch.segment {
            if self.connections[entropy].prepare(socket, &batch.flow) {
                return Ok(rustix::net::send(socket, bytes, SendFlags::empty())?);
            }
            sys::send(socket, &to, tos, bytes, None)?;
            return Ok(batch.len);
        }
        let mut gso_error = None;
        if self.gso {
            match sys::send(socket, &to, tos, bytes, Some(batch.segment as u16)) {
                Ok(()) => return Ok(batch.len),
                Err(error) if is_retry && may_be_due_to_gso(&error) => gso_error = Some(error),
                Err(error) => return Err(error),
            }
        }
        let sent = sys::send_each(socket, &to, tos, bytes, batch.segment)?;
        // Only now is it certain that the offload was at fault, and not the datagrams.
        if let Some(error) = gso_error {
            tracing::warn!(%error, "the kernel refused UDP segmentation offload: sending without it, more slowly");
            self.gso = false;
        }
        Ok(sent * batch.segment)
    }
}

fn may_be_due_to_gso(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EIO | libc::EINVAL | libc::EOPNOTSUPP | libc::EMSGSIZE))
}

pub struct Sender {
    address: Address,
    pub sources: Sources,
    /// The bytes of the datagrams queued since the last flush, and their batches.
    stage: Pages,
    batches: Vec<Batch>,
    /// One for each source socket.
    backlogs: Vec<Backlog>,
    /// The entropy values whose backlogs are not empty.
    blocked: Vec<usize>,
}

impl Sender {
    pub fn new(address: Address, sockets: Vec<Socket>, offload: bool) -> Self {
        // A kernel that does not know the option would ignore it in a send, and make one huge datagram.
        let gso = offload && sys::set_udp_option(&sockets[0], libc::UDP_SEGMENT, 0).is_ok();
        let connections = vec![ConnectionCache::default(); sockets.len()];
        Self {
            address,
            backlogs: sockets.iter().map(|_| Backlog::default()).collect(),
            sources: Sources { sockets, gso, last_error: None, connections },
            stage: Pages::default(),
            batches: Vec::new(),
            blocked: Vec::new(),
        }
    }

    /// Room for a datagram that the next flush sends.
    pub fn stage(&mut self, flow: &Flow, len: usize) -> &mut [u8] {
        let start = self.batches.last().map_or(0, |batch| batch.start + batch.len);
        match self.batches.last_mut() {
            _ if len == 0 => {}
            Some(batch) if batch.can_append(flow, len) => batch.len += len,
            _ => self.batches.push(Batch { flow: *flow, start, len, segment: len }),
        }
        self.stage.grow_to(start + len);
        &mut self.stage[start..start + len]
    }

    /// Sends the backlogs, then the stage. Returns false only if every socket is full: with one dead
    /// plane or one slow path, the others must still carry data and ACKs.
    pub fn flush(&mut self) -> bool {
        self.blocked.retain(|&entropy| {
            self.backlogs[entropy].drain(|batch, bytes| self.sources.send(entropy, batch, bytes));
            !self.backlogs[entropy].is_empty()
        });
        for mut batch in self.batches.drain(..) {
            let Some(entropy) = self.address.entropy_of(batch.flow.source).map(usize::from) else {
                self.sources.record_error(ErrorKind::AddrNotAvailable.into(), &batch.flow);
                continue;
            };
            if self.blocked.is_empty() || self.backlogs[entropy].is_empty() {
                if self.sources.send(entropy, &mut batch, &self.stage) {
                    continue;
                }
                self.blocked.push(entropy);
            }
            self.backlogs[entropy].push(batch, &self.stage);
        }
        self.blocked.len() < self.backlogs.len()
    }

    pub fn has_backlog(&self) -> bool {
        !self.blocked.is_empty()
    }
}
