//! Reading and altering the probes of the drivers' control plane. The layout is stated here a second time, on
//! purpose: a change to it must fail a test, since builds that differ in it cannot connect.

use crate::Packet;
use std::ops::Range;

/// The fields start after the UUD header.
const MAGIC_AT: usize = 4;
const MAGIC: &[u8] = b"pin2";
const KIND_AT: usize = 8;
const ADDRESS_LEN_AT: usize = 9;
const ADDRESS_AT: usize = 48;

/// What a probe is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the driver's probe module explains each")]
pub enum ProbeKind {
    Request,
    Echo,
    Answer,
    Connect,
    Accept,
    KeepAlive,
    Goodbye,
}

/// A number in a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the driver's probe module explains each")]
pub enum ProbeField {
    Kind,
    Size,
    Job,
    Operation,
    SentAt,
    Incarnation,
    Token,
}

impl ProbeField {
    fn range(self) -> Range<usize> {
        match self {
            Self::Kind => KIND_AT..KIND_AT + 1,
            Self::Size => 10..12,
            Self::Job => 12..16,
            Self::Operation => 16..24,
            Self::SentAt => 24..32,
            Self::Incarnation => 32..40,
            Self::Token => 40..ADDRESS_AT,
        }
    }
}

impl Packet {
    /// Its kind, if it is a probe and is not encrypted.
    pub fn probe_kind(&self) -> Option<ProbeKind> {
        use ProbeKind::*;
        if !has_magic(&self.bytes) {
            return None;
        }
        let kinds = [Request, Echo, Answer, Connect, Accept, KeepAlive, Goodbye];
        kinds.get(usize::from(self.bytes[KIND_AT])).copied()
    }

    /// Changes one field of a probe, and leaves its checksums right.
    pub fn set_probe_field(&mut self, field: ProbeField, value: u64) {
        assert!(has_magic(&self.bytes), "the packet is not a probe");
        let range = field.range();
        self.bytes[range.clone()].copy_from_slice(&value.to_be_bytes()[8 - range.len()..]);
        self.repair_checksums();
    }
}

fn has_magic(datagram: &[u8]) -> bool {
    datagram.len() > ADDRESS_AT && datagram[MAGIC_AT..].starts_with(MAGIC)
}

/// Rewrites the CRC-32 that follows a probe's fields. Any other datagram is left as it is.
pub(crate) fn repair_checksum(datagram: &mut [u8]) {
    if !has_magic(datagram) {
        return;
    }
    let end = ADDRESS_AT + usize::from(datagram[ADDRESS_LEN_AT]);
    if end + 4 <= datagram.len() {
        let checksum = crc32fast::hash(&datagram[MAGIC_AT..end]);
        datagram[end..end + 4].copy_from_slice(&checksum.to_be_bytes());
    }
}
