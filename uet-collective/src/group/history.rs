//! A rank's recent calls, and finding the first on which two ranks differ.
//!
//! Each call has a digest of itself and all before it, which is part of its messages' tags. So ranks
//! that have once disagreed never again take each other's data.

use super::tags::next_digest;
use crate::Descriptor;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// More than a rank that only sends can run ahead of one that waits.
const MAX_ENTRIES: usize = 32_768;

/// What one rank tells another about one of its calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CallDigest {
    pub number: u64,
    pub what: String,
    /// The digests before the call and after it.
    digests: [u64; 2],
    /// All calls before `low` are known to agree. One up to `high` is known not to.
    low: u64,
    high: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Comparison {
    Agreed,
    /// The call in question is the first that differs, and this is ours.
    Differs(Descriptor),
    /// The other rank should compare this next.
    Ask(CallDigest),
    /// They differ in a call that is no longer remembered.
    Forgotten,
}

pub(super) struct History {
    /// The number of the oldest entry, and the digest before it.
    first: (u64, u64),
    entries: VecDeque<(Descriptor, u64)>,
}

impl History {
    pub fn new(first_digest: u64) -> Self {
        Self { first: (0, first_digest), entries: VecDeque::new() }
    }

    pub fn count(&self) -> u64 {
        self.first.0 + self.entries.len() as u64
    }

    /// Returns the call's digest.
    pub fn push(&mut self, call: Descriptor) -> u64 {
        let digest = next_digest(self.entries.back().map_or(self.first.1, |last| last.1), &call);
        if self.entries.len() == MAX_ENTRIES {
            self.first = (self.first.0 + 1, self.entries.pop_front().map_or(0, |oldest| oldest.1));
        }
        self.entries.push_back((call, digest));
        digest
    }

    pub fn latest(&self) -> Option<CallDigest> {
        self.digest_of(self.count().checked_sub(1)?, 0, None)
    }

    fn entry(&self, number: u64) -> Option<(Descriptor, [u64; 2])> {
        let index = usize::try_from(number.checked_sub(self.first.0)?).ok()?;
        let &(call, after) = self.entries.get(index)?;
        Some((call, [index.checked_sub(1).map_or(self.first.1, |before| self.entries[before].1), after]))
    }

    fn digest_of(&self, number: u64, low: u64, high: Option<u64>) -> Option<CallDigest> {
        self.entry(number).map(|(call, digests)| CallDigest {
            number,
            what: call.to_string(),
            digests,
            low,
            high,
        })
    }

    /// One step of a binary search that the two ranks take in turn.
    pub fn compare(&self, theirs: &CallDigest) -> Comparison {
        let Some((ours, digests)) = self.entry(theirs.number) else {
            if theirs.number >= self.count() {
                // The other rank is ahead, so it can compare our latest call.
                return self.latest().map_or(Comparison::Agreed, Comparison::Ask);
            }
            return if theirs.high.is_some() { Comparison::Forgotten } else { Comparison::Agreed };
        };
        let (low, high) = match (digests == theirs.digests, digests[0] == theirs.digests[0], theirs.high) {
            (true, _, None) => return Comparison::Agreed,
            (true, _, Some(high)) => (theirs.number + 1, high),
            (false, true, _) => return Comparison::Differs(ours),
            (false, false, _) => (theirs.low.max(self.first.0), theirs.number.saturating_sub(1)),
        };
        let next = self
            .digest_of(low.midpoint(high), low, Some(high))
            .filter(|it| low <= high && it.number != theirs.number);
        next.map_or(Comparison::Forgotten, Comparison::Ask)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Kind;
    use uet_core::DType;

    fn history(calls: u64, odd_one: u64) -> History {
        let mut history = History::new(1);
        for number in 0..calls {
            history.push(Descriptor::new(Kind::Broadcast, (number == odd_one).into(), DType::U8));
        }
        history
    }

    /// The number of the call that they find to differ.
    fn first_difference(mut ranks: [History; 2]) -> Result<u64, Comparison> {
        let mut digest = ranks[0].latest().unwrap();
        for _ in 0..20 {
            ranks.swap(0, 1);
            match ranks[0].compare(&digest) {
                Comparison::Ask(next) => digest = next,
                Comparison::Differs(_) => return Ok(digest.number),
                other => return Err(other),
            }
        }
        panic!("the search does not end");
    }

    #[test]
    fn the_first_difference_is_found_whoever_is_ahead() {
        for odd_one in [0, 1, 17, 98, 99] {
            assert_eq!(first_difference([history(100, odd_one), history(17_000, u64::MAX)]), Ok(odd_one));
            assert_eq!(first_difference([history(17_000, odd_one), history(100, u64::MAX)]), Ok(odd_one));
        }
        assert_eq!(first_difference([history(200, 100), history(100, u64::MAX)]), Err(Comparison::Agreed));
        assert_eq!(
            first_difference([history(40_000, 5), history(40_000, u64::MAX)]),
            Err(Comparison::Forgotten)
        );
    }
}
