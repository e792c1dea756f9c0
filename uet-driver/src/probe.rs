//! The datagrams that drivers exchange outside reliable delivery. Each is a packet of UET's unreliable mode
//! with no SES header, so no message can be taken for one. The payload is our own.

use uet_core::link::Address;
use uet_core::wire::{Headers, Pds, PdsType, Ses};

const MAGIC: [u8; 4] = *b"pin2";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProbeKind {
    /// From a known peer. It draws a short answer.
    Request,
    /// From anyone, if peers are accepted. It draws an answer of the same length, which has a cookie.
    Echo,
    Answer,
    /// It returns the cookie, and says how long a datagram passed both ways.
    Connect,
    Accept,
    KeepAlive,
    /// The sender has closed, or does not know the receiver.
    Goodbye,
    /// To a rank that does not answer. It is never encrypted, since a rank that has not joined has no key yet.
    JoinQuery,
    /// The answer of a rank that is alive and has not joined yet. It is not encrypted either.
    NotJoined,
}

impl ProbeKind {
    pub fn is_about_joining(self) -> bool {
        matches!(self, Self::JoinQuery | Self::NotJoined)
    }
}

const KINDS: [ProbeKind; 9] = {
    use ProbeKind::*;
    [Request, Echo, Answer, Connect, Accept, KeepAlive, Goodbye, JoinQuery, NotJoined]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    pub kind: ProbeKind,
    pub job: u32,
    /// The length of the datagram that is being tried or agreed.
    pub size: u16,
    /// The asker's operation and time, which an answer repeats.
    pub operation: u64,
    pub sent_at: u64,
    /// The sender's, which is new each time that a driver is made.
    pub incarnation: u64,
    /// A cookie; or in a keep-alive, the incarnation that the receiver is believed to have.
    pub token: u64,
    /// The sender's. Nothing else tells on which port it listens.
    pub address: Address,
}

impl Probe {
    /// The start of its datagram. The fields have a checksum of their own, as NAT spoils the trailer.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.clear();
        bytes.extend(&Headers::new(Pds::Uud, Ses::None).encode()[..]);
        let (start, address) = (bytes.len(), self.address.to_bytes());
        bytes.extend(MAGIC);
        bytes.extend([self.kind as u8, address.len() as u8]);
        bytes.extend(self.size.to_be_bytes());
        bytes.extend(self.job.to_be_bytes());
        for word in [self.operation, self.sent_at, self.incarnation, self.token] {
            bytes.extend(word.to_be_bytes());
        }
        bytes.extend(address);
        bytes.extend(crc32fast::hash(&bytes[start..]).to_be_bytes());
    }

    /// A test of the first byte, which nearly every other packet fails.
    #[inline]
    pub fn is_possible(packet: &[u8]) -> bool {
        packet.first().is_some_and(|byte| byte >> 3 == PdsType::UUD_REQ.0)
    }

    pub fn parse(packet: &[u8]) -> Option<Self> {
        let Ok((Headers { pds: Pds::Uud, ses: Ses::None, .. }, fields)) = Headers::parse(packet) else {
            return None;
        };
        let (&MAGIC, rest) = fields.split_first_chunk()? else { return None };
        let (&[kind, address_len], rest) = rest.split_first_chunk()?;
        let (&size, rest) = rest.split_first_chunk()?;
        let (&job, rest) = rest.split_first_chunk()?;
        let (words, rest) = rest.split_first_chunk::<32>()?;
        let (address, rest) = rest.split_at_checked(address_len.into())?;
        if *rest.first_chunk()? != crc32fast::hash(&fields[..fields.len() - rest.len()]).to_be_bytes() {
            return None;
        }
        let word = |index: usize| u64::from_be_bytes(words.as_chunks().0[index]);
        Some(Self {
            kind: *KINDS.get(usize::from(kind))?,
            job: u32::from_be_bytes(job),
            size: u16::from_be_bytes(size),
            operation: word(0),
            sent_at: word(1),
            incarnation: word(2),
            token: word(3),
            address: Address::from_bytes(address)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_survives_its_bytes_and_no_damage_to_its_fields() {
        let address = Address::new(([192, 0, 2, 1], 100).into(), 101, 8);
        for kind in KINDS {
            let probe = Probe {
                kind,
                job: 7,
                size: 8256,
                operation: 3,
                sent_at: 1 << 40,
                incarnation: 5,
                token: 6,
                address,
            };
            let mut bytes = Vec::new();
            probe.encode(&mut bytes);
            assert!(Probe::is_possible(&bytes) && Probe::parse(&bytes) == Some(probe));
            for at in Headers::new(Pds::Uud, Ses::None).encode().len()..bytes.len() {
                let mut damaged = bytes.clone();
                damaged[at] ^= 1;
                assert_eq!((Probe::parse(&damaged), Probe::parse(&bytes[..at])), (None, None));
            }
        }
    }
}
