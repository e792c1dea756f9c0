//! The choices that make one operation of a [`Workload`](super::Workload).

use super::Verb;
use crate::{MILLISECOND, Rng};
use uet_core::Nanos;

/// A kind of operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each names its operation")]
pub enum Kind {
    Send,
    TaggedSend,
    Write,
    WriteWithImmediate,
    Read,
    Sum,
    FetchSum,
    Swap,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Send,
        Self::TaggedSend,
        Self::Write,
        Self::WriteWithImmediate,
        Self::Read,
        Self::Sum,
        Self::FetchSum,
        Self::Swap,
    ];
}

/// One operation. Any values will do, and a kind ignores those that it has no use for.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The host that starts it: 0 or 1.
    pub from: usize,
    /// What it does.
    pub kind: Kind,
    /// Its length, as far as there is room.
    pub len: usize,
    /// By ROD rather than RUD.
    pub is_ordered: bool,
    /// With `dc`.
    pub is_delivery_complete: bool,
    /// With a key that the target does not have.
    pub has_bad_key: bool,
    /// How long after a send its receive is posted.
    pub receive_delay: Nanos,
}

impl Plan {
    /// The longest operation.
    pub const MAX_LEN: usize = 300 << 10;

    /// An operation by RUD that is expected, and succeeds.
    pub fn new(from: usize, kind: Kind, len: usize) -> Self {
        Self {
            from,
            kind,
            len,
            is_ordered: false,
            is_delivery_complete: false,
            has_bad_key: false,
            receive_delay: 0,
        }
    }

    /// Half are sends, since those can end in the most ways. Lengths favour the edges of packets.
    pub fn random(rng: &mut Rng) -> Self {
        let len = match rng.below(16) {
            0..3 => rng.pick(&[0, 1, 8, 16, 17]),
            3..7 => rng.pick(&[1024, 4096, 8192, 16_384]) + rng.below(3) - 1,
            7..15 => rng.below(30_000),
            _ => rng.below(Self::MAX_LEN as u64),
        };
        let kinds = if rng.chance(35) { &Kind::ALL[..2] } else { &Kind::ALL[..] };
        Self {
            is_ordered: rng.chance(40),
            is_delivery_complete: rng.chance(10),
            has_bad_key: rng.chance(12),
            receive_delay: rng.pick(&[0, 0, 30_000, 300_000, 5 * MILLISECOND]),
            ..Self::new(rng.below(2) as usize, rng.pick(kinds), len as usize)
        }
    }

    /// The operation and its length, given a unique value, the next word of the region and the room from there on.
    pub(super) fn verb(&self, unique: u64, word: u64, room: usize) -> (Verb, usize) {
        let len = self.len.min(Self::MAX_LEN);
        match self.kind {
            Kind::Send => (Verb::Send(None), len),
            Kind::TaggedSend => (Verb::Send(Some(unique)), len),
            Kind::Write => (Verb::Write(None), len.min(room)),
            Kind::WriteWithImmediate => (Verb::Write(Some(unique)), len.min(room)),
            Kind::Read => (Verb::Read, len.min(room)),
            Kind::Sum => (Verb::Sum, len.min(room) / 8 * 8),
            // Half of the comparisons fail.
            Kind::Swap if room > 0 => (Verb::Swap { compare: word ^ (unique & 1), swap: unique }, 8),
            Kind::FetchSum | Kind::Swap => (Verb::FetchSum(1), 0),
        }
    }
}
