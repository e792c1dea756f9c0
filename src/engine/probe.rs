//! Datagrams that test the way to another rank, outside reliable delivery: UET's unreliable mode,
//! with a payload of our own.

use uet_core::wire::{Headers, Pds, PdsType, Ses};

const MAGIC: [u8; 4] = *b"ping";
const FIELDS: usize = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Probe {
    pub job: u32,
    pub from: u32,
    pub is_answer: bool,
    /// The length of the question, and the asker's time.
    pub size: u16,
    pub sent_at: u64,
}

impl Probe {
    /// The start of its datagram. The fields have a checksum of their own, as NAT spoils the trailer.
    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Headers::new(Pds::Uud, Ses::None).encode().to_vec();
        let words = [self.job, self.from, u32::from(self.is_answer) << 16 | u32::from(self.size)]
            .map(u32::to_be_bytes);
        let fields = [&MAGIC, words.as_flattened(), &self.sent_at.to_be_bytes()].concat();
        bytes.extend(fields.iter().chain(&crc32fast::hash(&fields).to_be_bytes()));
        bytes
    }

    #[inline]
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        if datagram.first()? >> 3 != PdsType::UUD_REQ.0 {
            return None;
        }
        let fields =
            Headers::parse(datagram).ok().filter(|it| it.0.ses == Ses::None)?.1.first_chunk::<FIELDS>()?;
        let word = |index: usize| u32::from_be_bytes(fields.as_chunks().0[index]);
        let probe = Self {
            job: word(1),
            from: word(2),
            is_answer: word(3) >> 16 == 1,
            size: word(3) as u16,
            sent_at: u64::from(word(4)) << 32 | u64::from(word(5)),
        };
        (fields.starts_with(&MAGIC) && crc32fast::hash(&fields[..FIELDS - 4]) == word(6)).then_some(probe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_survives_its_bytes_and_no_damage_to_its_fields() {
        let probe = Probe { job: 7, from: 3, is_answer: true, size: 8256, sent_at: 1 << 40 };
        let bytes = probe.encode();
        assert_eq!(Probe::parse(&bytes), Some(probe));
        for at in bytes.len() - FIELDS..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 1;
            assert_eq!((Probe::parse(&damaged), Probe::parse(&bytes[..at])), (None, None));
        }
    }
}
