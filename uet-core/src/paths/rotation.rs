//! The entropy values in turn, but for those that are backed off after congestion or loss.

use super::PathFeedback;
use crate::{Nanos, SECOND};

/// When more values in a row than this are congested, the trouble is load and not placement.
const CONGESTED_SKIPS: u16 = 2;
/// A dead value is tried again at least this often, so that healing is noticed.
const MAX_BACKOFF: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Default)]
struct Backoff {
    backoff_until: Nanos,
    /// Losses with no delivery between them.
    losses: u8,
}

pub(crate) struct Rotation {
    pub count: u16,
    cursor: u16,
    /// By entropy value; empty until the first loss or congestion.
    backoff: Vec<Backoff>,
}

impl Rotation {
    pub fn new(count: u16, cursor: u16) -> Self {
        Self { count, cursor, backoff: Vec::new() }
    }

    pub fn step(&mut self, now: Nanos) -> u16 {
        for skipped in 0..=self.count {
            self.cursor = if self.cursor + 1 == self.count { 0 } else { self.cursor + 1 };
            let backoff = self.backoff_of(self.cursor);
            if backoff.backoff_until <= now || (backoff.losses == 0 && skipped >= CONGESTED_SKIPS) {
                break;
            }
        }
        self.cursor
    }

    pub fn is_backed_off(&self, entropy: u16, now: Nanos) -> bool {
        self.backoff_of(entropy).backoff_until > now
    }

    pub fn learn(&mut self, entropy: u16, feedback: PathFeedback, now: Nanos, rtt: Nanos) {
        if feedback == PathFeedback::Lost {
            return self.on_lost(entropy, now, rtt);
        }
        if let Some(backoff) = self.backoff.get_mut(usize::from(entropy)).filter(|it| it.losses > 0) {
            *backoff = Backoff::default();
        }
        if matches!(feedback, PathFeedback::Congested | PathFeedback::Trimmed) {
            let backoff = self.backoff_mut(entropy);
            backoff.backoff_until = backoff.backoff_until.max(now + 2 * rtt);
        }
    }

    /// One loss may be chance, so the back-off starts short and grows fourfold while losses go on.
    fn on_lost(&mut self, entropy: u16, now: Nanos, rtt: Nanos) {
        let backoff = self.backoff_mut(entropy);
        if backoff.losses == 0 || backoff.backoff_until <= now {
            backoff.losses = (backoff.losses + 1).min(12);
            backoff.backoff_until = now + rtt.saturating_mul(1 << (2 * backoff.losses)).min(MAX_BACKOFF);
        }
    }

    fn backoff_of(&self, entropy: u16) -> Backoff {
        self.backoff.get(usize::from(entropy)).copied().unwrap_or_default()
    }

    fn backoff_mut(&mut self, entropy: u16) -> &mut Backoff {
        self.backoff.resize(self.count.into(), Backoff::default());
        &mut self.backoff[usize::from(entropy)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(paths: &mut Rotation, now: Nanos, packets: usize) -> Vec<u16> {
        (0..packets).map(|_| paths.step(now)).collect()
    }

    #[test]
    fn a_congested_value_rests_unless_most_are() {
        let mut paths = Rotation::new(8, 0);
        paths.learn(2, PathFeedback::Congested, 0, 50);
        assert!(!send(&mut paths, 99, 20).contains(&2));
        assert!(send(&mut paths, 100, 8).contains(&2));
        (1..8).for_each(|entropy| paths.learn(entropy, PathFeedback::Congested, 100, 100));
        assert!(send(&mut paths, 101, 20).iter().filter(|&&entropy| entropy == 0).count() < 10);
    }

    #[test]
    fn a_dead_value_is_tried_ever_less_and_taken_back_when_it_heals() {
        let mut paths = Rotation::new(4, 0);
        let mut tries = 0;
        for now in (0..1_000_000).step_by(100) {
            if paths.step(now) == 3 {
                tries += 1;
                paths.learn(3, PathFeedback::Lost, now, 100);
            }
        }
        assert!((3..10).contains(&tries), "{tries} tries");
        paths.learn(3, PathFeedback::Clean, 1_000_000, 100);
        assert!(send(&mut paths, 1_000_000, 4).contains(&3));
    }

    #[test]
    fn when_all_look_dead_all_are_tried() {
        let mut paths = Rotation::new(4, 0);
        (0..4).for_each(|entropy| paths.learn(entropy, PathFeedback::Lost, 0, 100));
        assert_eq!(send(&mut paths, 1, 4), [1, 2, 3, 0]);
    }
}
