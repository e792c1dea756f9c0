//! Where an endpoint can be reached.

use crate::wire::UDP_PORT;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// The most planes that an endpoint can be on.
pub const MAX_PLANES: usize = 8;

/// Where an endpoint listens, and the block of source ports that it sprays from. The block lets many
/// endpoints share an IP address, and names the sender of even a trimmed packet.
///
/// On several planes it has an IP address on each, with the same ports. Entropy values take the planes in turn.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    /// Those beyond `planes` repeat the first.
    ips: [IpAddr; MAX_PLANES],
    planes: u16,
    port: u16,
    first_source: u16,
    /// 0 for a foreign peer, which may use any port.
    sources: u16,
}

impl Address {
    const FORMAT: u8 = 1;

    /// An endpoint that sends from `sources` ports, counting from `first_source`.
    pub fn new(listening: SocketAddr, first_source: u16, sources: u16) -> Self {
        Self {
            ips: [listening.ip().to_canonical(); MAX_PLANES],
            planes: 1,
            port: listening.port(),
            first_source,
            sources,
        }
    }

    /// Another implementation: it listens on UET's port and sends from any.
    pub fn foreign(ip: IpAddr) -> Self {
        Self::new((ip, UDP_PORT).into(), 0, 0)
    }

    /// Whether it is another implementation's, which has no block of source ports.
    pub fn is_foreign(&self) -> bool {
        self.sources == 0
    }

    /// The same endpoint on one more plane, unless that is one too many, has been added already or has another IP version.
    pub fn with_plane(mut self, ip: IpAddr) -> Option<Self> {
        let ip = ip.to_canonical();
        self.sources
            .checked_mul(self.planes + 1)
            .filter(|&all| all > 0 && !self.ips.contains(&ip) && ip.is_ipv4() == self.ips[0].is_ipv4())?;
        *self.ips.get_mut(usize::from(self.planes))? = ip;
        Some(Self { planes: self.planes + 1, ..self })
    }

    /// Its IP address on each plane.
    pub fn planes(&self) -> &[IpAddr] {
        &self.ips[..self.planes.into()]
    }

    /// Where its packets go on the first plane.
    pub fn listening(&self) -> SocketAddr {
        self.destination(0)
    }

    /// How many entropy values it has; 0 for a foreign peer.
    pub fn entropies(&self) -> u16 {
        self.sources * self.planes
    }

    /// Where packets for it with this entropy value go.
    pub fn destination(&self, entropy: u16) -> SocketAddr {
        (self.ips[usize::from(entropy % self.planes)], self.port).into()
    }

    /// Where its packets with this entropy value come from.
    pub fn source(&self, entropy: u16) -> SocketAddr {
        (self.destination(entropy).ip(), self.first_source.wrapping_add(entropy / self.planes)).into()
    }

    /// The entropy value of a packet from `source`, if that is this endpoint.
    pub fn entropy_of(&self, source: SocketAddr) -> Option<u16> {
        let (plane, index) = (
            self.planes().iter().position(|&ip| ip == source.ip())?,
            source.port().wrapping_sub(self.first_source),
        );
        (self.sources == 0 || index < self.sources).then(|| index * self.planes + plane as u16)
    }

    /// An opaque form for handing to peers.
    pub fn to_bytes(&self) -> Vec<u8> {
        let octets = |ip: &IpAddr| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
        let ports = [self.port, self.first_source, self.sources].into_iter().flat_map(u16::to_be_bytes);
        [Self::FORMAT].into_iter().chain(ports).chain(self.planes().iter().flat_map(octets)).collect()
    }

    /// The reverse of [`Address::to_bytes`].
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&[Self::FORMAT, ref ports @ ..], rest) = bytes.split_first_chunk::<7>()? else { return None };
        let [port, first_source, sources] =
            [0, 1, 2].map(|word| u16::from_be_bytes(ports.as_chunks().0[word]));
        let (ips, []) = rest.as_chunks::<16>() else { return None };
        let mut ips = ips.iter().map(|&octets| IpAddr::from(Ipv6Addr::from(octets)));
        let first = Self::new((ips.next()?, port).into(), first_source, sources);
        ips.try_fold(first, Self::with_plane)
            .filter(|_| u32::from(first_source) + u32::from(sources) <= 1 << 16)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listening().fmt(f)
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} port {}, {} source ports from {}",
            self.planes(),
            self.port,
            self.sources,
            self.first_source
        )
    }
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

    #[test]
    fn entropy_values_take_the_planes_in_turn() {
        let ip = |plane: u8| IpAddr::from([192, 0, plane, 1]);
        let address =
            (1..3).map(ip).try_fold(Address::new((ip(0), 100).into(), 101, 2), Address::with_plane).unwrap();
        assert_eq!(Address::from_bytes(&address.to_bytes()), Some(address));
        assert_eq!(
            (address.entropies(), address.source(5), address.destination(4)),
            (6, (ip(2), 102).into(), (ip(1), 100).into())
        );
        assert!((0..6).all(|entropy| address.entropy_of(address.source(entropy)) == Some(entropy)));
        assert_eq!(
            [address.with_plane(ip(1)), (3..9).map(ip).try_fold(address, Address::with_plane)],
            [None; 2]
        );
    }
}
