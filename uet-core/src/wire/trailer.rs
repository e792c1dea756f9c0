//! The end-to-end CRC-32C. It covers both IP addresses and the UDP or entropy header, so it can be
//! computed only once the path is chosen, and NAT breaks it.

use std::net::{IpAddr, SocketAddr};

/// The trailer's length in bytes.
pub const LEN: usize = 4;

/// What surrounds a UET packet, as far as the trailer covers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encapsulation {
    /// In a UDP datagram, whose source port is the entropy value.
    Udp {
        /// The sender.
        source: SocketAddr,
        /// The receiver.
        destination: SocketAddr,
    },
    /// Straight in an IP packet, behind a 4-byte entropy header.
    Native {
        /// The sender.
        source: IpAddr,
        /// The receiver.
        destination: IpAddr,
        /// The entropy header: the value, then two reserved bytes.
        header: [u8; 4],
    },
}

impl Encapsulation {
    /// The sender's address.
    pub fn source(&self) -> IpAddr {
        match *self {
            Self::Udp { source, .. } => source.ip(),
            Self::Native { source, .. } => source,
        }
    }

    /// The trailer of `body`, which runs from the PDS header to the end of the payload.
    pub fn trailer(&self, body: &[u8]) -> [u8; LEN] {
        uet_crc::append(self.crc(body.len()), body).to_be_bytes()
    }

    /// Writes `header`, `payload` and their trailer into `packet`, reading the payload only once.
    ///
    /// # Panics
    /// Unless `packet` is exactly that long.
    pub fn assemble(&self, packet: &mut [u8], header: &[u8], payload: &[u8]) {
        let (body, trailer) = packet.split_at_mut(header.len() + payload.len());
        let crc = uet_crc::append_and_copy(self.crc(body.len()), &mut body[..header.len()], header);
        trailer.copy_from_slice(
            &uet_crc::append_and_copy(crc, &mut body[header.len()..], payload).to_be_bytes(),
        );
    }

    /// The CRC of what comes before a body of this length.
    fn crc(&self, body_len: usize) -> u32 {
        let (prefix, len) = self.covered(body_len + LEN);
        uet_crc::append(0, &prefix[..len])
    }

    /// What the CRC or TSS covers of the headers before a whole packet of this length, and how many bytes that is.
    #[inline]
    pub fn covered(&self, packet_len: usize) -> ([u8; 40], usize) {
        let (mut prefix, mut len) = ([0; 40], 0);
        let mut put = |bytes: &[u8]| {
            prefix[len..len + bytes.len()].copy_from_slice(bytes);
            len += bytes.len();
        };
        let addresses = match *self {
            Self::Udp { source, destination } => [source.ip(), destination.ip()],
            Self::Native { source, destination, .. } => [source, destination],
        };
        for address in addresses {
            match address {
                IpAddr::V4(ip) => put(&ip.octets()),
                IpAddr::V6(ip) => put(&ip.octets()),
            }
        }
        match self {
            Self::Udp { source, destination } => {
                let udp_length = (8 + packet_len) as u16;
                for word in [source.port(), destination.port(), udp_length, 0] {
                    put(&word.to_be_bytes());
                }
            }
            Self::Native { header, .. } => put(header),
        }
        (prefix, len)
    }

    /// Overwrites the last [`LEN`] bytes of `packet` with the trailer of the rest.
    pub fn seal(&self, packet: &mut [u8]) {
        if let Some((body, trailer)) = packet.split_last_chunk_mut() {
            *trailer = self.trailer(body);
        }
    }

    /// `packet` without its trailer, if the trailer is right.
    pub fn open<'a>(&self, packet: &'a [u8]) -> Option<&'a [u8]> {
        self.open_and_prefetch(packet, packet.as_ptr().addr())
    }

    /// The same, while the memory that the payload will probably go to, at the address `target`, is fetched
    /// into the cache. A wrong guess does no harm.
    pub fn open_and_prefetch<'a>(&self, packet: &'a [u8], target: usize) -> Option<&'a [u8]> {
        let (body, trailer) = packet.split_last_chunk()?;
        (*trailer == uet_crc::append_and_prefetch(self.crc(body.len()), body, target).to_be_bytes())
            .then_some(body)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BARE_ACK: [u8; 12] = [0x38, 0, 0, 2, 0, 0, 0x10, 0, 0, 7, 0, 3];

    fn udp(source: &str, destination: &str) -> Encapsulation {
        Encapsulation::Udp { source: source.parse().unwrap(), destination: destination.parse().unwrap() }
    }

    #[test]
    fn the_worked_examples_match() {
        assert_eq!(udp("192.0.2.2:49153", "192.0.2.1:4793").trailer(&BARE_ACK), [0x62, 0x20, 0x5E, 0x7A]);
        let (source, destination) = ([192, 0, 2, 2].into(), [192, 0, 2, 1].into());
        let native = Encapsulation::Native { source, destination, header: [0xC0, 1, 0, 0] };
        assert_eq!(native.trailer(&BARE_ACK), [0x12, 0xC5, 0xA6, 0x32]);
    }

    #[test]
    fn any_flipped_bit_or_changed_address_is_noticed() {
        let path = udp("[2001:db8::1]:5000", "[2001:db8::2]:4793");
        let mut packet = [&BARE_ACK[..], &[0; LEN]].concat();
        path.seal(&mut packet);
        assert_eq!(path.open(&packet), Some(&BARE_ACK[..]));
        assert_eq!(udp("[2001:db8::1]:5001", "[2001:db8::2]:4793").open(&packet), None);
        for bit in 0..packet.len() * 8 {
            let mut damaged = packet.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(path.open(&damaged), None);
        }
        assert_eq!(path.open(&packet[..3]), None);
    }
}
