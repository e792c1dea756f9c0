//! Credit from a receiver that grants from a pool, as it consumes packets. The standing credit is
//! what other transports call unscheduled bytes: what a sender may send ahead of its grants.

use crate::Nanos;
use crate::congestion::{active, from_units, to_units};

/// A packet pays once, however often it is sent, so that the receiver's
/// books balance after any loss and a trimmed packet never waits for a grant.
pub(crate) struct StandingCredit {
    standing: u64,
    /// What the path holds in transit takes no room at the receiver, so it needs no credit.
    pub in_transit: u64,
    /// The most that is asked for at a time.
    horizon: u64,
    pub spent: u64,
    pub granted: u64,
    last_sent: Nanos,
}

impl StandingCredit {
    pub fn new(standing: u64, horizon: u64) -> Self {
        Self { standing, in_transit: 0, horizon, spent: 0, granted: 0, last_sent: 0 }
    }

    pub fn allows(&self) -> bool {
        self.spent < self.granted + self.standing + self.in_transit
    }

    /// The bytes sent beyond the grants.
    pub fn unscheduled(&self) -> u64 {
        self.spent.saturating_sub(self.granted)
    }

    /// Whether a packet may go while all PDCs to the peer have this many unscheduled bytes in flight.
    pub fn allows_beside(&self, unscheduled: u64) -> bool {
        self.spent < self.granted || unscheduled < self.standing + self.in_transit
    }

    pub fn spend(&mut self, now: Nanos, charge: u64) {
        self.last_sent = now;
        self.spent += charge;
    }

    /// There is something to send again. After a long rest, the receiver has given our share to others.
    pub fn on_resume(&mut self, now: Nanos) {
        if now > self.last_sent + 2 * active::PERIOD {
            self.granted = self.granted.min(self.spent);
        }
    }

    /// The value of `credit_target` with this much still to send.
    pub fn target(&self, backlog: u64) -> u32 {
        to_units(self.spent + backlog.min(self.horizon))
    }

    /// Returns whether the grant is news.
    pub fn on_grant(&mut self, units: u32) -> bool {
        let before = self.granted;
        self.granted = from_units(units, before);
        self.granted > before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_runs_ahead_of_grants_by_the_standing_credit() {
        let mut credit = StandingCredit::new(2048, 4096);
        credit.spend(0, 2048);
        assert!(!credit.allows());
        assert_eq!(credit.target(1 << 20), (2048 + 4096) / 256);
        assert!(credit.on_grant(4) && credit.allows());
        assert!(!credit.on_grant(4) && !credit.on_grant(3));
        credit.spend(0, 1024);
        assert!(!credit.allows());
    }

    #[test]
    fn credit_that_lies_unused_through_a_long_rest_is_given_up() {
        let mut credit = StandingCredit::new(2048, 4096);
        credit.on_grant(to_units(1 << 20));
        credit.spend(0, 4096);
        credit.on_resume(active::PERIOD);
        assert_eq!(credit.granted, 1 << 20);
        credit.on_resume(3 * active::PERIOD);
        assert_eq!(credit.granted, 4096);
    }
}
