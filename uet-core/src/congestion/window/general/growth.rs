//! How fast the window grows: like CUBIC (RFC 9438) where there is a queue to share, and exponentially where not.

use crate::Nanos;

/// The most growth for each byte acknowledged, before and after congestion has been met. A round can overshoot by that.
pub(super) const MAX_GROWTH: f64 = 0.5;
const MAX_LATER_GROWTH: f64 = 0.2;
/// After congestion, this many rounds are slow. Then each round with no queue adds twice what the last did.
const SLOW_ROUNDS: u32 = 8;
/// CUBIC's constant, in packets for each second cubed.
const CUBIC: f64 = 0.4;

pub(super) struct Growth {
    max: f64,
    calm_rounds: u32,
    shares_until: Nanos,
    last_peak: f64,
    /// When the window is due to be back where it met congestion, in seconds.
    plateau: Option<f64>,
}

impl Growth {
    pub fn new() -> Self {
        Self { max: MAX_GROWTH, calm_rounds: u32::MAX, shares_until: 0, last_peak: 0.0, plateau: None }
    }

    /// A loss has cut the window. Both sizes are in packets.
    pub fn on_congestion(&mut self, now: Nanos, from: f64, to: f64) {
        // CUBIC's fast convergence: a flow whose share is shrinking aims to regain only half.
        let cut = if from < self.last_peak { (from - to) / 2.0 } else { from - to };
        (self.max, self.last_peak) = (MAX_LATER_GROWTH, to + cut);
        (self.calm_rounds, self.plateau) = (0, Some(seconds(now) + (cut.max(0.0) / CUBIC).cbrt()));
    }

    /// A queue has overflowed. If TCP shares it, the room that TCP's cut has made is not ours to take.
    pub fn share_until(&mut self, until: Nanos) {
        self.shares_until = until;
    }

    /// Delay holds the window where it is.
    pub fn on_delay(&mut self) {
        self.plateau = None;
    }

    pub fn on_round(&mut self, now: Nanos, has_queue: bool) {
        self.calm_rounds = self.calm_rounds.saturating_add(1);
        if has_queue || now < self.shares_until {
            self.calm_rounds = self.calm_rounds.min(SLOW_ROUNDS);
            self.plateau.get_or_insert(seconds(now));
        } else if self.calm_rounds > 2 * SLOW_ROUNDS {
            self.plateau = None;
        }
    }

    /// The growth for each byte acknowledged in the next round, given the window in packets.
    pub fn rate(&self, now: Nanos, window: f64, rtt: Nanos) -> f64 {
        let doublings = self.calm_rounds.saturating_sub(SLOW_ROUNDS).min(30);
        let step = (window / 16.0).min(1.0) * f64::from(1 << doublings);
        let cubic =
            self.plateau.map_or(0.0, |plateau| 3.0 * CUBIC * (seconds(now) - plateau).powi(2) * seconds(rtt));
        (step.max(cubic) / window).min(self.max)
    }
}

fn seconds(time: Nanos) -> f64 {
    time as f64 / 1e9
}
