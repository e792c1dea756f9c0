//! The `Link` under each host's driver: two queues of datagrams, which the simulator fills and drains.

use crate::frame::{FRAMING, MIN_FRAME, PAYLOAD};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use uet_core::link::{Address, Dscp, Flow, Link, LinkCapabilities, WaitObject};
use uet_core::wire::{UDP_PORT, trailer};
use uet_core::{Class, Trim};

/// Host 0's IP address. The others count up from it.
const FIRST_IP: u32 = Ipv4Addr::new(10, 0, 0, 0).to_bits();
/// The source port of entropy value 0.
const FIRST_SOURCE_PORT: u16 = 49_152;
/// It makes a driver choose htsim's payload size: that, and the headers of a send with its CRC.
const MAX_DATAGRAM: usize = PAYLOAD as usize + 64;
/// The two ECN bits of the traffic class byte. Both set means "congestion experienced" (RFC 3168).
const ECN_BITS: u8 = 0b11;

/// A host has one IP address even on several planes, since the simulator allows more planes than an
/// [`Address`] does. The network picks the plane from the entropy value, by the same rule.
pub(crate) fn address_of(host: u32, entropies: u16) -> Address {
    Address::new((ip_of(host), UDP_PORT).into(), FIRST_SOURCE_PORT, entropies)
}

fn ip_of(host: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST_IP + host)
}

fn host_of(address: SocketAddr) -> u32 {
    let IpAddr::V4(ip) = address.ip() else { unreachable!("every host has an IPv4 address") };
    ip.to_bits() - FIRST_IP
}

/// A UDP datagram between two hosts.
pub(crate) struct Datagram {
    pub from: u32,
    pub to: u32,
    pub entropy: u16,
    /// The UDP payload's length on the wire. On a headers-only link, `bytes` is shorter.
    pub len: u16,
    /// The IP header's traffic class byte: DSCP and ECN.
    tos: u8,
    bytes: Vec<u8>,
}

impl Datagram {
    pub fn is_control(&self) -> bool {
        self.tos == Dscp::default().tos(Class::Control)
    }

    /// Sets the ECN mark, as a congested switch does.
    pub fn mark(&mut self) {
        self.tos |= ECN_BITS;
    }

    /// Cuts it to what fits the shortest frame and rewrites its DSCP, as a full switch does. Even a datagram
    /// that short loses its trailer, so that it counts as trimmed whether or not the link checks CRCs.
    pub fn trim(&mut self, trim: Trim) {
        let dscp = Dscp::default();
        let code_point = if trim == Trim::LastHop { dscp.trimmed_last_hop } else { dscp.trimmed };
        self.tos = code_point << 2 | self.tos & ECN_BITS;
        let without_trailer = self.bytes.len() - trailer::LEN;
        self.bytes.truncate(without_trailer.min((MIN_FRAME - FRAMING) as usize));
    }

    fn flow(&self) -> Flow {
        Flow {
            source: (ip_of(self.from), FIRST_SOURCE_PORT + self.entropy).into(),
            destination: (ip_of(self.to), UDP_PORT).into(),
            tos: self.tos,
        }
    }
}

pub(crate) struct HostLink {
    host: u32,
    entropies: u16,
    /// The bytes that can wait to be received.
    capacity: usize,
    capabilities: LinkCapabilities,
    /// What has arrived, and the driver has not yet read.
    pub rx: Vec<Datagram>,
    /// What the driver has sent, and the network has not yet taken.
    pub tx: Vec<Datagram>,
}

impl HostLink {
    pub fn new(host: u32, entropies: u16, capacity: usize, capabilities: LinkCapabilities) -> Self {
        Self { host, entropies, capacity, capabilities, rx: Vec::new(), tx: Vec::new() }
    }
}

impl Link for HostLink {
    fn address(&self) -> Address {
        address_of(self.host, self.entropies)
    }

    fn max_datagram(&self) -> usize {
        MAX_DATAGRAM
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn nature(&self) -> LinkCapabilities {
        self.capabilities
    }

    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8])) {
        let mut bytes = vec![0; len];
        fill(&mut bytes);
        let mut wire_len = len as u32;
        if self.capabilities.headers_only {
            // The payload's length stands where the CRC would be.
            wire_len += u32::from_be_bytes(*bytes.last_chunk().expect("every datagram has a trailer"));
        }
        self.tx.push(Datagram {
            from: self.host,
            to: host_of(flow.destination),
            entropy: flow.source.port() - FIRST_SOURCE_PORT,
            len: wire_len as u16,
            tos: flow.tos,
            bytes,
        });
    }

    /// It never blocks, as the simulator asks the driver for packets only while the port has room.
    fn flush(&mut self) -> bool {
        true
    }

    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool {
        for datagram in self.rx.drain(..) {
            sink(&datagram.flow(), &datagram.bytes);
        }
        false
    }

    fn last_error(&self) -> Option<&io::Error> {
        None
    }

    fn doorbell(&self) -> Arc<dyn WaitObject> {
        Arc::new(NoWait)
    }
}

/// No thread sleeps on a simulated link: the event queue wakes its host.
struct NoWait;

impl WaitObject for NoWait {
    fn wait(&self, _timeout: Option<Duration>) {}

    fn ring(&self) {}
}
