//! A rank's recent calls, and finding the first on which two ranks differ.
//!
//! Each call has a digest of itself and all before it, which is part of its messages' tags. So ranks
//! that have once disagreed never again take each other's data.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use uet_collective::Descriptor;

/// More than a rank that only sends can run ahead of one that waits.
const REMEMBERED: usize = 32_768;

/// Mixes `value` into `digest`. It is part of the protocol between ranks.
pub(crate) fn mix(digest: u64, value: u64) -> u64 {
    let stir = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    let bits = stir(
        stir(digest.rotate_left(25).wrapping_add(0x9E37_79B9_7F4A_7C15) ^ value, 30, 0xBF58_476D_1CE4_E5B9),
        27,
        0x94D0_49BB_1331_11EB,
    );
    bits ^ bits >> 31
}

/// One rank's word on one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Claim {
    pub number: u64,
    pub what: String,
    /// The digests before the call and after it.
    digests: [u64; 2],
    /// All calls before `low` are known to agree. One up to `high` is known not to.
    low: u64,
    high: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Agreed,
    /// The claimed call is the first that differs, and this is ours.
    Differs(Descriptor),
    /// The other rank should judge this next.
    Ask(Claim),
    /// They differ in a call that is no longer remembered.
    Forgotten,
}

pub(super) struct History {
    /// The number of the oldest entry, and the digest before it.
    first: (u64, u64),
    entries: VecDeque<(Descriptor, u64)>,
}

impl History {
    pub fn new(group: u64) -> Self {
        Self { first: (0, group), entries: VecDeque::new() }
    }

    pub fn count(&self) -> u64 {
        self.first.0 + self.entries.len() as u64
    }

    /// Returns the call's digest.
    pub fn push(&mut self, call: Descriptor) -> u64 {
        let digest =
            mix(mix(self.entries.back().map_or(self.first.1, |last| last.1), call.shape()), call.count);
        if self.entries.len() == REMEMBERED {
            self.first = (self.first.0 + 1, self.entries.pop_front().map_or(0, |oldest| oldest.1));
        }
        self.entries.push_back((call, digest));
        digest
    }

    pub fn latest(&self) -> Option<Claim> {
        self.claim(self.count().checked_sub(1)?, 0, None)
    }

    fn entry(&self, number: u64) -> Option<(Descriptor, [u64; 2])> {
        let index = usize::try_from(number.checked_sub(self.first.0)?).ok()?;
        let &(call, after) = self.entries.get(index)?;
        Some((call, [index.checked_sub(1).map_or(self.first.1, |before| self.entries[before].1), after]))
    }

    fn claim(&self, number: u64, low: u64, high: Option<u64>) -> Option<Claim> {
        self.entry(number).map(|(call, digests)| Claim { number, what: call.to_string(), digests, low, high })
    }

    /// One step of a binary search that the two ranks take in turn.
    pub fn judge(&self, theirs: &Claim) -> Verdict {
        let Some((ours, digests)) = self.entry(theirs.number) else {
            return match (theirs.number >= self.count(), theirs.high) {
                (true, _) => self.latest().map_or(Verdict::Agreed, Verdict::Ask),
                (false, high) => high.map_or(Verdict::Agreed, |_| Verdict::Forgotten),
            };
        };
        let (low, high) = match (digests == theirs.digests, digests[0] == theirs.digests[0], theirs.high) {
            (true, _, None) => return Verdict::Agreed,
            (true, _, Some(high)) => (theirs.number + 1, high),
            (false, true, _) => return Verdict::Differs(ours),
            (false, false, _) => (theirs.low.max(self.first.0), theirs.number.saturating_sub(1)),
        };
        let next = self
            .claim(low.midpoint(high), low, Some(high))
            .filter(|it| low <= high && it.number != theirs.number);
        next.map_or(Verdict::Forgotten, Verdict::Ask)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use uet_collective::Kind;
    use uet_core::DType;

    fn history(calls: u64, odd_one: u64) -> History {
        let mut history = History::new(1);
        (0..calls).for_each(|number| {
            _ = history.push(Descriptor::new(Kind::Broadcast, (number == odd_one).into(), DType::U8))
        });
        history
    }

    /// The number of the call that they find to differ.
    fn dispute(mut ranks: [History; 2]) -> Result<u64, Verdict> {
        let mut claim = ranks[0].latest().unwrap();
        for _ in 0..20 {
            ranks.swap(0, 1);
            match ranks[0].judge(&claim) {
                Verdict::Ask(next) => claim = next,
                Verdict::Differs(_) => return Ok(claim.number),
                other => return Err(other),
            }
        }
        panic!("the search does not end");
    }

    #[test]
    fn the_first_difference_is_found_whoever_is_ahead() {
        for odd_one in [0, 1, 17, 98, 99] {
            assert_eq!(dispute([history(100, odd_one), history(17_000, u64::MAX)]), Ok(odd_one));
            assert_eq!(dispute([history(17_000, odd_one), history(100, u64::MAX)]), Ok(odd_one));
        }
        assert_eq!(dispute([history(200, 100), history(100, u64::MAX)]), Err(Verdict::Agreed));
        assert_eq!(dispute([history(40_000, 5), history(40_000, u64::MAX)]), Err(Verdict::Forgotten));
    }
}
