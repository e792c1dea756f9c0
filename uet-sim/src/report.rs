//! The results of a run.

use crate::Picos;
use uet_core::Counters;

/// Frames that did not arrive whole, and pauses that kept others from being dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// Cut to their headers by a full queue.
    pub trimmed: u64,
    /// Discarded by a full queue.
    pub dropped: u64,
    /// Lost on a dead or lossy link.
    pub lost: u64,
    /// Discarded by a software host's full socket, or a stalled host's NIC.
    pub overflowed: u64,
    /// PFC pauses that switches sent.
    pub pauses: u64,
}

/// The results of a run. Times are microseconds from its start.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// How many flows there were. In a collective, each rank counts as one.
    pub flows: usize,
    /// The completion times of the flows that completed, in order. A flow completes when its sender has the last ACK.
    pub finish_us: Vec<f64>,
    /// How long the bystander flow took, in a scenario that has one.
    pub bystander_us: Option<f64>,
    /// The reason for the first failure of a flow, if any failed.
    pub failure: Option<String>,
    /// The time with perfect sharing and no queue. Flows of a few packets can beat it slightly.
    pub ideal_us: f64,
    /// The round trip of a full packet over the longest path, with no queue.
    pub base_rtt_us: f64,
    /// The protocol's counters, summed over hosts.
    pub counters: Counters,
    /// What the fabric did to frames.
    pub losses: Losses,
    /// The most bytes of data that a switch port held.
    pub deepest_queue: u64,
    /// Up to 200 equal intervals of the run, if [`Scenario::trace`](crate::Scenario::trace) asks for them.
    pub trace: Vec<crate::Sample>,
}

impl Report {
    /// How many flows completed.
    pub fn completed(&self) -> usize {
        self.finish_us.len()
    }

    /// When the last flow completed, if all did.
    pub fn completion_us(&self) -> Option<f64> {
        if self.completed() == self.flows { self.quantile_us(1.0) } else { None }
    }

    /// A quantile of the completion times: 0 gives the first and 1 the last.
    pub fn quantile_us(&self, part: f64) -> Option<f64> {
        let rank = (part.clamp(0.0, 1.0) * self.completed() as f64).ceil() as usize;
        self.finish_us.get(rank.saturating_sub(1)).copied()
    }
}

/// The flows that have ended so far.
#[derive(Default)]
pub(crate) struct FlowStats {
    pub finishes: Vec<Picos>,
    pub bystander: Option<Picos>,
    pub first_failure: Option<String>,
    failed: usize,
}

impl FlowStats {
    pub fn ended(&self) -> usize {
        self.finishes.len() + self.failed
    }

    pub fn fail(&mut self, cause: String) {
        self.failed += 1;
        self.first_failure.get_or_insert(cause);
    }
}
