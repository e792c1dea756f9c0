//! What a backend gives a driver: datagrams in and out, and a way to sleep.

use crate::wire::{UDP_PORT, trailer::Encapsulation};
use crate::{Class, Trim};
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

/// Where an endpoint listens, and the block of source ports that it sprays from. The block lets many
/// endpoints share an IP address, and names the sender of even a trimmed packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    listening: SocketAddr,
    first_source: u16,
    /// 0 for a foreign peer, which may use any port.
    sources: u16,
}

impl Address {
    const FORMAT: u8 = 1;
    const ENCODED_LEN: usize = 23;

    /// An endpoint that sends from `sources` ports, counting from `first_source`.
    pub fn new(listening: SocketAddr, first_source: u16, sources: u16) -> Self {
        Self { listening: (listening.ip().to_canonical(), listening.port()).into(), first_source, sources }
    }

    /// Another implementation: it listens on UET's port and sends from any.
    pub fn foreign(ip: IpAddr) -> Self {
        Self::new((ip, UDP_PORT).into(), 0, 0)
    }

    /// Where its packets go.
    pub fn listening(&self) -> SocketAddr {
        self.listening
    }

    /// How many entropy values it has; 0 for a foreign peer.
    pub fn entropies(&self) -> u16 {
        self.sources
    }

    /// Where its packets with this entropy value come from.
    pub fn source(&self, entropy: u16) -> SocketAddr {
        (self.listening.ip(), self.first_source.wrapping_add(entropy)).into()
    }

    /// The entropy value of a packet from `source`, if that is this endpoint.
    pub fn entropy_of(&self, source: SocketAddr) -> Option<u16> {
        let index = source.port().wrapping_sub(self.first_source);
        (source.ip() == self.listening.ip() && (self.sources == 0 || index < self.sources)).then_some(index)
    }

    /// An opaque form for handing to peers.
    pub fn to_bytes(&self) -> Vec<u8> {
        let ip = match self.listening.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let ports = [self.listening.port(), self.first_source, self.sources].map(u16::to_be_bytes);
        [&[Self::FORMAT], &ip.octets()[..], ports.as_flattened()].concat()
    }

    /// The reverse of [`Address::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let bytes: &[u8; Self::ENCODED_LEN] = bytes.try_into().ok()?;
        let ip = Ipv6Addr::from(*bytes[1..].first_chunk::<16>()?);
        let word = |at: usize| u16::from_be_bytes([bytes[at], bytes[at + 1]]);
        let fits = u32::from(word(19)) + u32::from(word(21)) <= 1 << 16;
        (bytes[0] == Self::FORMAT && fits).then(|| Self::new((ip, word(17)).into(), word(19), word(21)))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listening.fmt(f)
    }
}

/// The code points of the traffic classes. They are the operator's choice; none is standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dscp {
    /// Data that a switch may trim.
    pub data: u8,
    /// What a switch writes when it trims.
    pub trimmed: u8,
    /// The same, on the port that faces the receiver.
    pub trimmed_last_hop: u8,
    /// ACKs, NACKs and control packets.
    pub control: u8,
}

impl Default for Dscp {
    fn default() -> Self {
        Self { data: 10, trimmed: 12, trimmed_last_hop: 14, control: 46 }
    }
}

impl Dscp {
    /// The IP header's traffic class byte for a packet. Data is ECN-capable.
    pub fn tos(&self, class: Class) -> u8 {
        match class {
            Class::Data => self.data << 2 | 0b10,
            Class::Control => self.control << 2,
        }
    }

    /// Where a packet with this traffic class byte was trimmed, if it was.
    pub fn trim(&self, tos: u8) -> Option<Trim> {
        match tos >> 2 {
            dscp if dscp == self.trimmed => Some(Trim::Fabric),
            dscp if dscp == self.trimmed_last_hop => Some(Trim::LastHop),
            _ => None,
        }
    }
}

/// What a datagram's IP and UDP headers say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flow {
    /// The sender.
    pub source: SocketAddr,
    /// The receiver.
    pub destination: SocketAddr,
    /// The traffic class byte: DSCP and ECN.
    pub tos: u8,
}

impl Flow {
    /// Whether a switch marked the datagram as having met congestion.
    pub fn is_marked(&self) -> bool {
        self.tos & 0b11 == 0b11
    }

    /// What the trailer covers of it.
    pub fn encapsulation(&self) -> Encapsulation {
        Encapsulation::Udp { source: self.source, destination: self.destination }
    }
}

/// A datagram service with many source ports. No call blocks, and any datagram may be lost.
pub trait Link: Send {
    /// This end's address.
    fn address(&self) -> Address;

    /// The longest UDP payload that the link can send.
    fn max_datagram(&self) -> usize;

    /// How many bytes of datagrams can wait here to be received.
    fn capacity(&self) -> usize;

    /// Queues a datagram of `len` bytes, which `fill` writes.
    fn send(&mut self, flow: &Flow, len: usize, fill: &mut dyn FnMut(&mut [u8]));

    /// Sends what is queued. Returns false if some must wait: then queue no more, and call again soon.
    fn flush(&mut self) -> bool;

    /// Hands a batch of datagrams to `sink`, trimmed ones included. Returns whether more may be waiting.
    fn receive(&mut self, sink: &mut dyn FnMut(&Flow, &[u8])) -> bool;

    /// The system's latest reason for refusing a datagram, to explain a peer's silence.
    fn last_error(&self) -> Option<&io::Error>;

    /// The means to sleep without holding the link.
    fn doorbell(&self) -> Arc<dyn Doorbell>;
}

/// Lets one thread sleep until a link needs attention.
pub trait Doorbell: Send + Sync {
    /// Returns when a datagram may be waiting, the bell has rung, or the time is up.
    fn wait(&self, timeout: Option<Duration>);

    /// Ends the current wait, or else the next.
    fn ring(&self);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_its_bytes_and_knows_its_ports() {
        for listening in ["192.0.2.1:5000", "[2001:db8::1]:5000"] {
            let address = Address::new(listening.parse().unwrap(), 5001, 4);
            assert_eq!(Address::from_bytes(&address.to_bytes()), Some(address));
            assert_eq!(Address::from_bytes(&address.to_bytes()[1..]), None);
            assert_eq!(address.entropy_of(address.source(3)), Some(3));
            assert_eq!(address.entropy_of(address.source(4)), None);
            assert_eq!(address.entropy_of("192.0.2.9:5001".parse().unwrap()), None);
        }
    }
}
