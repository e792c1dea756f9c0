//! The part of its link that a receiver grants. Without windows, nothing else keeps an
//! oversubscribed fabric from overflowing.

use crate::Nanos;

/// For each round trip: the cuts if all packets are marked, or trimmed, and the increase.
const MARK_CUT: f64 = 0.15;
const TRIM_CUT: f64 = 0.4;
const INCREASE: f64 = 0.04;

#[derive(Default)]
struct Interval {
    ends: Nanos,
    whole: u32,
    marked: u32,
    trimmed: u32,
}

pub(super) struct Throttle {
    rate: f64,
    base_rtt: Nanos,
    interval: Interval,
    marking: f64,
    /// The increase doubles with each.
    calm_intervals: u32,
}

impl Throttle {
    pub fn new(base_rtt: Nanos) -> Self {
        Self { rate: 1.0, base_rtt, interval: Interval::default(), marking: 0.0, calm_intervals: 0 }
    }

    pub fn rate(&self) -> f64 {
        self.rate
    }

    pub fn on_packet(&mut self, now: Nanos, marked: bool, trimmed: bool) {
        let count = if trimmed { &mut self.interval.trimmed } else { &mut self.interval.whole };
        *count = count.saturating_add(1);
        self.interval.marked = self.interval.marked.saturating_add((marked && !trimmed).into());
        if now < self.interval.ends {
            return;
        }
        let ended =
            std::mem::replace(&mut self.interval, Interval { ends: now + self.base_rtt, ..<_>::default() });
        let [whole, marked, trimmed] = [ended.whole, ended.marked, ended.trimmed].map(f64::from);
        self.marking = (self.marking + marked / whole.max(1.0)) / 2.0;
        if marked + trimmed > 0.0 {
            self.rate *= (1.0 - TRIM_CUT * trimmed / (trimmed + whole)) * (1.0 - MARK_CUT * self.marking);
            self.calm_intervals = 0;
        } else {
            self.calm_intervals = (self.calm_intervals + 1).min(6);
        }
        self.rate = (self.rate + INCREASE * f64::from(1 << self.calm_intervals)).min(1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trims_cut_more_than_marks_and_calm_soon_restores_the_rate() {
        let (mut throttle, mut now) = (Throttle::new(10), 0);
        let mut after = |intervals, marked, trimmed| {
            for _ in 0..intervals {
                now += 10;
                throttle.on_packet(now, marked, trimmed);
            }
            (100.0 * throttle.rate()).round()
        };
        assert_eq!(
            [after(99, true, false), after(99, false, true), after(4, false, false)],
            [27.0, 10.0, 100.0]
        );
    }
}
