//! Sharing standing credit among the senders that are active. A sender's own is small, since every peer may use it at
//! once. The receiver adds to it by announcing more than it has granted.

use crate::{MILLISECOND, Nanos};

/// A sender is active if it was heard in this period or the one before.
pub(super) const PERIOD: Nanos = 50 * MILLISECOND;

pub(super) struct ActiveSenders {
    shared_credit: u64,
    period: u64,
    /// How many were heard in `period`, and in the one before.
    heard: [u64; 2],
}

impl ActiveSenders {
    pub fn new(shared_credit: u64) -> Self {
        Self { shared_credit, period: 0, heard: [0; 2] }
    }

    /// A packet has come from a sender that was last heard at `before`, if ever.
    pub fn on_packet(&mut self, now: Nanos, before: Option<Nanos>) {
        let period = now / PERIOD;
        if period != self.period {
            self.heard = [0, if period == self.period + 1 { self.heard[0] } else { 0 }];
            self.period = period;
        }
        self.heard[0] += u64::from(before.is_none_or(|before| before / PERIOD != period));
    }

    /// The standing credit that each may have.
    pub fn share(&self) -> u64 {
        self.shared_credit / self.heard[0].max(self.heard[1]).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sender_counts_once_and_is_forgotten_two_periods_later() {
        let mut senders = ActiveSenders::new(1200);
        for before in [None, Some(0), None, None, Some(0)] {
            senders.on_packet(1, before);
        }
        assert_eq!(senders.share(), 400);
        senders.on_packet(PERIOD, Some(1));
        assert_eq!(senders.share(), 400);
        senders.on_packet(2 * PERIOD, Some(PERIOD));
        assert_eq!(senders.share(), 1200);
    }
}
