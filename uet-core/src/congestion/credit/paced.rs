//! Credit from a receiver that grants at the rate of its link. Every transmission pays.

use super::Need;
use crate::congestion::{from_units, to_units};
use crate::profile::Sizes;
use crate::{Config, Fabric, Nanos, Trim};

/// Round trips without speculation after it has overflowed a queue.
const SPECULATION_PAUSE_RTTS: u64 = 256;

pub(crate) struct PacedCredit {
    /// Credit that nobody granted, so that a message need not wait a round trip. It is spent first.
    speculative: u64,
    max_speculative: u64,
    speculation_paused_until: Nanos,
    base_rtt: Nanos,
    quantum: u64,
    /// A window protects the fabric, so credit is only about the last hop.
    has_window: bool,
    trims: bool,
    pub spent: u64,
    pub granted: u64,
    /// The highest target that the receiver is taken to have heard.
    announced: u64,
    /// A request has left since the last packet did.
    requested: bool,
    last_grant: Option<Nanos>,
    grant_gap: Nanos,
}

impl PacedCredit {
    pub fn new(config: &Config, fabric: &Fabric, sizes: Sizes) -> Self {
        Self {
            speculative: config.standing_credit,
            max_speculative: config.standing_credit,
            speculation_paused_until: 0,
            base_rtt: fabric.rtt(),
            quantum: sizes.paced_grant(),
            has_window: config.congestion.has_window(),
            trims: fabric.trims,
            spent: 0,
            granted: 0,
            announced: 0,
            requested: false,
            last_grant: None,
            grant_gap: 0,
        }
    }

    pub fn allows(&self) -> bool {
        self.speculative > 0 || self.spent < self.granted
    }

    pub fn spend(&mut self, charge: u64) {
        self.spent += charge.saturating_sub(self.speculative);
        self.speculative = self.speculative.saturating_sub(charge);
        self.requested = false;
    }

    /// Asks in whole grants, which keeps them few, but never for more than there is to send.
    pub fn announce(&mut self, need: Need) -> u32 {
        let beyond_speculation = |bytes: u64| self.spent + bytes.saturating_sub(self.speculative);
        let ahead = beyond_speculation(need.window).next_multiple_of(self.quantum);
        self.announced = self.announced.max(ahead.min(beyond_speculation(need.unsent + need.to_resend)));
        to_units(self.announced)
    }

    pub fn on_grant(&mut self, now: Nanos, units: u32) -> bool {
        let before = self.granted;
        self.granted = from_units(units, before);
        if self.granted > before {
            let gap = self.last_grant.replace(now).map_or(0, |last| now - last);
            self.grant_gap = gap.max(self.grant_gap / 2);
        }
        self.granted > before
    }

    pub fn on_loss(&mut self, now: Nanos, charge: u64, trim: Option<Trim>) {
        self.trims |= trim.is_some();
        // With no grant yet, what vanished may have overflowed even the queue for headers, in an incast.
        let on_the_way = trim.map_or(self.trims && self.last_grant.is_some(), |trim| trim == Trim::Fabric);
        if on_the_way && self.has_window && self.speculation_paused_until <= now {
            // It never took the receiver's link, so its repair can go at once.
            self.speculative += charge;
        } else if !on_the_way || !self.has_window {
            (self.speculative, self.speculation_paused_until) =
                (0, now + SPECULATION_PAUSE_RTTS * self.base_rtt);
        }
        // The lost packet may have been the only one to carry the target.
        if !self.requested {
            self.announced = 0;
        }
    }

    pub fn on_resume(&mut self, now: Nanos, in_flight: u64, unsent: u64) {
        if unsent > self.max_speculative {
            return;
        }
        if self.speculation_paused_until <= now {
            let unspent = self.granted.saturating_sub(self.spent);
            self.speculative = self.speculative.max(self.max_speculative.saturating_sub(in_flight + unspent));
        }
        self.last_grant = self.last_grant.map(|_| now);
    }

    pub fn take_request(&mut self) -> bool {
        let is_unheard = self.announced <= self.granted;
        self.requested |= is_unheard;
        is_unheard
    }

    /// Among many senders, grants are far more than a round trip apart.
    pub fn probe_timeout(&self) -> Nanos {
        2 * self.grant_gap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn credit() -> PacedCredit {
        let fabric = Fabric::new(100_000_000_000, 14_000);
        let config = Config { standing_credit: 10_240, ..Config::for_fabric(fabric) };
        PacedCredit::new(&config, &fabric, Sizes::new(&config))
    }

    #[test]
    fn it_asks_only_for_what_speculation_does_not_cover() {
        let need = |unsent| Need { unsent, to_resend: 0, window: 100_000 };
        assert_eq!([10_240, 12_800].map(|unsent| credit().announce(need(unsent))), [0, 10]);
        assert_eq!(credit().announce(need(1 << 30)), to_units(3 * credit().quantum));
    }

    #[test]
    fn a_trim_in_the_fabric_is_refunded_and_one_at_the_last_hop_ends_speculation() {
        let mut credit = credit();
        credit.spend(10_240);
        credit.on_loss(0, 4096, Some(Trim::Fabric));
        assert!(credit.allows());
        credit.on_loss(0, 4096, Some(Trim::LastHop));
        credit.on_resume(1, 0, 0);
        assert!(!credit.allows() && credit.take_request());
        credit.announce(Need { unsent: 0, to_resend: 8192, window: 100_000 });
        assert!(!credit.take_request() && credit.on_grant(2, 16) && credit.allows());
    }
}
