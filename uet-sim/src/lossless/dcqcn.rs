//! DCQCN's sender, as Mellanox NICs run it. Its timers make no events: their effect is computed at the next use.

use crate::{MICROSECOND, Picos};

/// The settings of RoCE's congestion control. Both sets are those of the HPCC paper's evaluation (SIGCOMM 2019).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dcqcn {
    /// A NIC vendor's timers: it may cut every 4 us, and raises every 300 us.
    #[default]
    Vendor,
    /// The DCQCN paper's (SIGCOMM 2015): it may cut every 50 us, and raises every 55 us.
    Paper,
    /// PFC alone, as some training clusters run.
    Off,
}

#[derive(Clone, Copy)]
pub(super) struct Timers {
    alpha: Picos,
    pub decrease: Picos,
    increase: Picos,
}

impl Dcqcn {
    pub(super) fn timers(self) -> Option<Timers> {
        let [alpha, decrease, increase] = match self {
            Self::Vendor => [1, 4, 300],
            Self::Paper => [50, 50, 55],
            Self::Off => return None,
        }
        .map(|time| time * MICROSECOND);
        Some(Timers { alpha, decrease, increase })
    }
}

const GAIN: f64 = 1.0 / 256.0;
/// The two steps of increase and the minimum rate, as fractions of the line rate:
/// 20 Mb/s, 200 Mb/s and 1 Gb/s at 100 Gb/s.
const ADDITIVE: f64 = 0.0002;
const HYPER: f64 = 0.002;
const MIN_RATE: f64 = 0.01;

/// One connection's rate limiter. Rates are fractions of the line rate.
pub(super) struct ReactionPoint {
    pub rate: f64,
    target: f64,
    alpha: f64,
    /// Increases since the last cut.
    stage: u32,
    /// When `alpha` and the rate last changed. Neither does before the first notification.
    clocks: Option<(Picos, Picos)>,
}

impl Default for ReactionPoint {
    fn default() -> Self {
        Self { rate: 1.0, target: 1.0, alpha: 1.0, stage: 0, clocks: None }
    }
}

impl ReactionPoint {
    /// Cuts the rate. The receiver sends at most one CNP in `Timers::decrease`.
    pub fn on_cnp(&mut self, now: Picos, timers: Timers) {
        self.advance(now, timers);
        let quiet = self.clocks.map_or(0, |(since, _)| ((now - since) / timers.alpha).max(1));
        if quiet > 0 {
            self.alpha = self.alpha * (1.0 - GAIN).powf(quiet as f64) + GAIN;
        }
        // Cuts with no increase between them keep the target from before the first.
        if self.stage > 0 {
            self.target = self.rate;
        }
        self.rate = (self.rate * (1.0 - self.alpha / 2.0)).max(MIN_RATE);
        self.stage = 0;
        self.clocks = Some((now, now));
    }

    pub fn advance(&mut self, now: Picos, timers: Timers) {
        while let Some((_, since)) = &mut self.clocks
            && now >= *since + timers.increase
            && self.rate < 1.0 - 1e-9
        {
            *since += timers.increase;
            // Fast recovery, then additive increase, then hyper increase.
            let step = match self.stage {
                0 => 0.0,
                1 => ADDITIVE,
                _ => HYPER,
            };
            self.target = (self.target + step).min(1.0);
            self.rate = self.rate.midpoint(self.target);
            self.stage += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_halves_at_first_recovers_towards_its_target_and_cuts_less_after_quiet() {
        let (mut reaction, timers) = (ReactionPoint::default(), Dcqcn::Vendor.timers().unwrap());
        reaction.on_cnp(0, timers);
        assert_eq!(reaction.rate, 0.5);
        reaction.advance(600 * MICROSECOND, timers);
        assert_eq!(reaction.rate, 0.875);
        reaction.on_cnp(600 * MICROSECOND, timers);
        assert!((0.83..0.84).contains(&reaction.rate) && reaction.target == 0.875, "{}", reaction.rate);
    }
}
