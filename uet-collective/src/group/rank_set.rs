//! A set of ranks, short enough for a control message and for a sentence.

use serde::{Deserialize, Serialize};
use std::fmt;
use uet_core::PeerId;

/// Enough for any set of 512 ranks.
const MAX_RUNS: usize = 256;
/// Up to this many ranks are each written out, so that a search of the logs for one finds it.
const MAX_SPELLED: u32 = 16;

/// Ranks of the whole job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct RankSet {
    /// The first and last of each run of consecutive ranks, in order.
    runs: Vec<(u32, u32)>,
    /// How many there are, also beyond the last run.
    len: u32,
}

impl RankSet {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn first(&self) -> Option<u32> {
        self.runs.first().map(|run| run.0)
    }
}

impl FromIterator<PeerId> for RankSet {
    fn from_iter<I: IntoIterator<Item = PeerId>>(peers: I) -> Self {
        let mut ranks: Vec<_> = peers.into_iter().map(|peer| peer.0).collect();
        ranks.sort_unstable();
        let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1]));
        Self { runs: runs.take(MAX_RUNS).collect(), len: ranks.len() as u32 }
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The set may have come from another rank, so nothing is taken for granted.
        let (ranks, runs) =
            (self.runs.iter().flat_map(|&(first, last)| first..=last), self.runs.iter().take(MAX_RUNS));
        if self.len <= MAX_SPELLED {
            let names: Vec<_> = ranks.take(self.len as usize).map(|rank| format!("rank {rank}")).collect();
            return f.write_str(&names.join(", "));
        }
        let (mut names, mut left) = (Vec::new(), self.len);
        for &(first, last) in runs {
            names.push(if first == last { first.to_string() } else { format!("{first}-{last}") });
            left = left.saturating_sub(last.saturating_sub(first).saturating_add(1));
        }
        write!(f, "ranks {}", names.join(", "))?;
        if left > 0 { write!(f, " and {left} more") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(ranks: impl IntoIterator<Item = u32>) -> String {
        ranks.into_iter().map(PeerId).collect::<RankSet>().to_string()
    }

    #[test]
    fn few_ranks_are_spelled_out_and_many_come_in_runs() {
        assert_eq!(text([5, 1, 2]), "rank 1, rank 2, rank 5");
        assert_eq!(text((8..32).chain([40])), "ranks 8-31, 40");
        assert!(text((0..1000).map(|rank| 2 * rank)).ends_with("508, 510 and 744 more"));
    }
}
