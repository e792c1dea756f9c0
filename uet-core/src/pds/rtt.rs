//! The round trip to a peer, smoothed over all paths, so that its variation includes their spread.

use crate::profile::Tuning;
use crate::{Nanos, SECOND};

/// Fewer than this in a row may be the peer's pause.
const MIN_SPURIOUS_RESENDS: u8 = 4;
const DEEP_QUEUE: Nanos = SECOND / 10;

pub(crate) struct RttEstimate {
    smoothed: Nanos,
    variation: Nanos,
    jitter: Nanos,
    probe_margin: u64,
    sampled: bool,
    /// Since the last sample.
    spurious_resends: u8,
}

impl RttEstimate {
    pub fn new(&Tuning { initial_rtt, jitter, probe_margin, .. }: &Tuning) -> Self {
        Self {
            smoothed: initial_rtt,
            variation: initial_rtt / 4,
            jitter,
            probe_margin,
            sampled: false,
            spurious_resends: 0,
        }
    }

    pub fn sample(&mut self, rtt: Nanos) {
        self.spurious_resends = 0;
        if std::mem::replace(&mut self.sampled, true) {
            // A paused peer must not slow recovery for many round trips afterwards.
            let rtt = rtt.min(4 * self.probe_timeout()).min(10 * SECOND);
            self.variation = (3 * self.variation + self.smoothed.abs_diff(rtt)) / 4;
            self.smoothed = (7 * self.smoothed + rtt) / 8;
        } else {
            self.smoothed = rtt.min(10 * SECOND);
            self.variation = self.smoothed / 4;
        }
    }

    /// A packet was resent too early. Its ACK is no sample, so if that goes on the estimate must grow until there is
    /// one (RFC 6298, section 5.5).
    pub fn on_spurious_resend(&mut self) {
        self.spurious_resends = self.spurious_resends.saturating_add(1);
        if (!self.sampled || self.spurious_resends >= MIN_SPURIOUS_RESENDS) && self.smoothed < SECOND / 4 {
            self.smoothed *= 2;
            self.variation = self.variation.max(self.smoothed / 4);
        }
    }

    /// A probe is too small to be a sample. But if it is far quicker than a long estimate, a deep queue has gone.
    pub fn on_probe_answered(&mut self, rtt: Nanos) {
        if self.probe_timeout() > DEEP_QUEUE.max(8 * rtt) {
            (self.smoothed, self.variation) = ((self.smoothed / 4).max(rtt), self.variation / 4);
        }
    }

    pub fn is_sampled(&self) -> bool {
        self.sampled
    }

    pub fn smoothed(&self) -> Nanos {
        self.smoothed.max(1)
    }

    /// How much later than its successors a packet may arrive, having taken a slower path.
    pub fn reordering_window(&self) -> Nanos {
        self.margin(4)
    }

    fn margin(&self, variations: u64) -> Nanos {
        (variations * self.variation).max(self.smoothed / 4).max(self.jitter)
    }

    /// The probe timeout (PTO): how long an ACK may take before a probe asks for it.
    pub fn probe_timeout(&self) -> Nanos {
        self.smoothed + self.margin(self.probe_margin)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spread_covers_unequal_paths_and_a_pause_is_soon_forgotten() {
        let mut rtt = RttEstimate::new(&Tuning { initial_rtt: 5000, jitter: 10, ..Tuning::GENERAL });
        (0..100).for_each(|turn| rtt.sample(if turn % 2 == 0 { 100 } else { 900 }));
        assert!(rtt.reordering_window() > 800);
        rtt.sample(SECOND);
        (0..40).for_each(|_| rtt.sample(100));
        assert!(rtt.probe_timeout() < 200, "{}", rtt.probe_timeout());
    }
}
