//! How long calls, and messages that a thread is blocked on, have waited for each rank.

use uet_core::{Nanos, PeerId};

/// The time since any call last moved on is charged to the rank whose transfer ends the wait. So the sum over
/// all ranks is the time in which a call was under way, however many were.
#[derive(Default)]
pub(super) struct Waits {
    /// By rank in the whole job.
    totals: Vec<Nanos>,
    last_progress: Nanos,
}

impl Waits {
    pub fn new(ranks: usize) -> Self {
        Self { totals: vec![0; ranks], last_progress: 0 }
    }

    /// A transfer with `peer` has ended, of a call that began at `started`.
    pub fn charge(&mut self, peer: PeerId, started: Nanos, now: Nanos) {
        if let Some(total) = self.totals.get_mut(peer.0 as usize) {
            *total += now.saturating_sub(started.max(self.last_progress));
        }
        self.last_progress = now;
    }

    pub fn totals(&self) -> &[Nanos] {
        &self.totals
    }

    /// The wait that has not been charged yet, given when the oldest running call began.
    pub fn current(&self, started: Nanos, now: Nanos) -> Nanos {
        now.saturating_sub(started.max(self.last_progress))
    }
}
