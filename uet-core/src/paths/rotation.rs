//! The entropy values in turn, but for those that are resting after congestion or loss.

use super::News;
use crate::{Nanos, SECOND};

/// When more values in a row than this are congested, the trouble is load and not placement.
const CONGESTED_SKIPS: u16 = 2;
/// A dead value is tried again at least this often, so that healing is noticed.
const LONGEST_REST: Nanos = 2 * SECOND;

#[derive(Clone, Copy, Default)]
struct Trouble {
    rest_until: Nanos,
    /// Losses with no delivery between them.
    strikes: u8,
}

pub(crate) struct Rotation {
    pub count: u16,
    cursor: u16,
    /// By entropy value; empty until the first trouble.
    trouble: Vec<Trouble>,
}

impl Rotation {
    pub fn new(count: u16, cursor: u16) -> Self {
        Self { count, cursor, trouble: Vec::new() }
    }

    pub fn step(&mut self, now: Nanos) -> u16 {
        for skipped in 0..=self.count {
            self.cursor = if self.cursor + 1 == self.count { 0 } else { self.cursor + 1 };
            let trouble = self.trouble_on(self.cursor);
            if trouble.rest_until <= now || (trouble.strikes == 0 && skipped >= CONGESTED_SKIPS) {
                break;
            }
        }
        self.cursor
    }

    pub fn is_resting(&self, entropy: u16, now: Nanos) -> bool {
        self.trouble_on(entropy).rest_until > now
    }

    pub fn learn(&mut self, entropy: u16, news: News, now: Nanos, rtt: Nanos) {
        if news == News::Lost {
            return self.on_lost(entropy, now, rtt);
        }
        if let Some(trouble) = self.trouble.get_mut(usize::from(entropy)).filter(|it| it.strikes > 0) {
            *trouble = Trouble::default();
        }
        if matches!(news, News::Congested | News::Trimmed) {
            let trouble = self.trouble_mut(entropy);
            trouble.rest_until = trouble.rest_until.max(now + 2 * rtt);
        }
    }

    /// One loss may be chance, so the rest starts short and grows fourfold while losses go on.
    fn on_lost(&mut self, entropy: u16, now: Nanos, rtt: Nanos) {
        let trouble = self.trouble_mut(entropy);
        if trouble.strikes == 0 || trouble.rest_until <= now {
            trouble.strikes = (trouble.strikes + 1).min(12);
            trouble.rest_until = now + rtt.saturating_mul(1 << (2 * trouble.strikes)).min(LONGEST_REST);
        }
    }

    fn trouble_on(&self, entropy: u16) -> Trouble {
        self.trouble.get(usize::from(entropy)).copied().unwrap_or_default()
    }

    fn trouble_mut(&mut self, entropy: u16) -> &mut Trouble {
        self.trouble.resize(self.count.into(), Trouble::default());
        &mut self.trouble[usize::from(entropy)]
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
        paths.learn(2, News::Congested, 0, 50);
        assert!(!send(&mut paths, 99, 20).contains(&2));
        assert!(send(&mut paths, 100, 8).contains(&2));
        (1..8).for_each(|entropy| paths.learn(entropy, News::Congested, 100, 100));
        assert!(send(&mut paths, 101, 20).iter().filter(|&&entropy| entropy == 0).count() < 10);
    }

    #[test]
    fn a_dead_value_is_tried_ever_less_and_taken_back_when_it_heals() {
        let mut paths = Rotation::new(4, 0);
        let mut tries = 0;
        for now in (0..1_000_000).step_by(100) {
            if paths.step(now) == 3 {
                tries += 1;
                paths.learn(3, News::Lost, now, 100);
            }
        }
        assert!((3..10).contains(&tries), "{tries} tries");
        paths.learn(3, News::Clean, 1_000_000, 100);
        assert!(send(&mut paths, 1_000_000, 4).contains(&3));
    }

    #[test]
    fn when_all_look_dead_all_are_tried() {
        let mut paths = Rotation::new(4, 0);
        (0..4).for_each(|entropy| paths.learn(entropy, News::Lost, 0, 100));
        assert_eq!(send(&mut paths, 1, 4), [1, 2, 3, 0]);
    }
}
