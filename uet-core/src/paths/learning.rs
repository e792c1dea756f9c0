//! Our way to choose a path.
//!
//! A value that delivered cleanly is reused for as many packets as it delivered (REPS), so each
//! path is fed at the rate it drains. When there is none to reuse, the values are walked in turn,
//! skipping those that are resting after congestion or loss. Where each packet is timed, a quick
//! delivery earns more than one reuse and a slow one less, which evens out queues before they mark.

use super::News;
use crate::{Nanos, SECOND};
use std::collections::VecDeque;

/// Of each pair, the first is for spraying by burst and the second by packet.
const MAX_RECYCLED: [usize; 2] = [32, 16];
/// One choice in this many explores anyway, or an idle path would never be found.
const EXPLORE_EVERY: [u32; 2] = [8, 256];
/// The reuses lost for each round trip of lateness, and won for each of earliness. More would oscillate.
const LATE_COST: f32 = 1.2;
const EARLY_GAIN: f32 = 0.8;
const MARK_COST: f32 = 0.1;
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

pub(crate) struct Learning {
    count: u16,
    cursor: u16,
    choices: u32,
    /// Clean values, each with the packets that it may still carry.
    recycled: VecDeque<(u16, u16)>,
    /// By entropy value; empty until the first trouble.
    trouble: Vec<Trouble>,
    by_packet: bool,
    /// The fraction of a reuse that has been earned.
    carry: f32,
}

impl Learning {
    pub fn new(count: u16, cursor: u16, by_packet: bool) -> Self {
        Self {
            count,
            cursor,
            choices: 0,
            recycled: VecDeque::new(),
            trouble: Vec::new(),
            by_packet,
            carry: 0.5,
        }
    }

    /// The value for the next burst. Follow it with [`Learning::spend`].
    pub fn choose(&mut self, now: Nanos) -> u16 {
        self.choices = self.choices.wrapping_add(1);
        while let Some(&(entropy, _)) = self.recycled.front() {
            if self.trouble_on(entropy).rest_until > now {
                self.recycled.pop_front();
            } else if self.choices.is_multiple_of(EXPLORE_EVERY[usize::from(self.by_packet)]) {
                break;
            } else {
                return entropy;
            }
        }
        self.explore(now)
    }

    /// A burst left. An exploring one also uses up the oldest good news, which would else go stale.
    pub fn spend(&mut self, packets: u16) {
        if let Some((_, left)) = self.recycled.front_mut() {
            *left = left.saturating_sub(packets);
            if *left == 0 {
                self.recycled.pop_front();
            }
        }
    }

    /// The next value in turn that is not resting.
    pub fn explore(&mut self, now: Nanos) -> u16 {
        for skipped in 0..=self.count {
            self.cursor = if self.cursor + 1 == self.count { 0 } else { self.cursor + 1 };
            let trouble = self.trouble_on(self.cursor);
            if trouble.rest_until <= now || (trouble.strikes == 0 && skipped >= CONGESTED_SKIPS) {
                break;
            }
        }
        self.cursor
    }

    pub fn learn(&mut self, entropy: u16, news: News, now: Nanos, rtt: Nanos) {
        match news {
            News::Clean => self.on_clean(entropy),
            News::Timed { lateness, marked } => {
                self.on_delivery(entropy);
                let cost = lateness * if lateness > 0.0 { LATE_COST } else { EARLY_GAIN }
                    + if marked { MARK_COST } else { 0.0 };
                self.carry += (1.0 - cost).clamp(0.0, 2.0);
                while self.carry >= 1.0 {
                    self.carry -= 1.0;
                    self.on_clean(entropy);
                }
            }
            News::Congested | News::Trimmed => self.on_congested(entropy, now, rtt),
            News::Lost => self.on_lost(entropy, now, rtt),
        }
    }

    fn on_clean(&mut self, entropy: u16) {
        self.on_delivery(entropy);
        match self.recycled.back_mut() {
            Some((last, packets)) if *last == entropy => *packets = (*packets + 1).min(128),
            _ => {
                if self.recycled.len() >= MAX_RECYCLED[usize::from(self.by_packet)] {
                    self.recycled.pop_front();
                }
                self.recycled.push_back((entropy, 1));
            }
        }
    }

    /// A packet got through, but marked, late or trimmed.
    fn on_congested(&mut self, entropy: u16, now: Nanos, rtt: Nanos) {
        self.on_delivery(entropy);
        let trouble = self.trouble_mut(entropy);
        trouble.rest_until = trouble.rest_until.max(now + 2 * rtt);
    }

    /// One loss may be chance, so the rest starts short and grows fourfold while losses go on.
    fn on_lost(&mut self, entropy: u16, now: Nanos, rtt: Nanos) {
        let trouble = self.trouble_mut(entropy);
        if trouble.strikes == 0 || trouble.rest_until <= now {
            trouble.strikes = (trouble.strikes + 1).min(12);
            trouble.rest_until = now + rtt.saturating_mul(1 << (2 * trouble.strikes)).min(LONGEST_REST);
        }
    }

    fn on_delivery(&mut self, entropy: u16) {
        if let Some(trouble) = self.trouble.get_mut(usize::from(entropy)).filter(|it| it.strikes > 0) {
            *trouble = Trouble::default();
        }
    }

    pub fn is_usable(&self, entropy: u16, now: Nanos) -> bool {
        self.by_packet && self.trouble_on(entropy).rest_until <= now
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

    fn send(paths: &mut Learning, now: Nanos, packets: usize) -> Vec<u16> {
        let mut one = || {
            let entropy = paths.choose(now);
            paths.spend(1);
            entropy
        };
        (0..packets).map(|_| one()).collect()
    }

    #[test]
    fn a_clean_value_is_reused_once_for_each_delivery() {
        let mut paths = Learning::new(8, 0, false);
        [5, 5, 7].into_iter().for_each(|entropy| paths.on_clean(entropy));
        assert_eq!(send(&mut paths, 0, 5), [5, 5, 7, 1, 2]);
    }

    #[test]
    fn a_quick_value_gains_traffic_from_a_slow_one() {
        let mut paths = Learning::new(100, 0, true);
        for (entropy, lateness) in [(50, -0.5), (60, 0.5)] {
            (0..10).for_each(|_| paths.learn(entropy, News::Timed { lateness, marked: false }, 0, 100));
        }
        assert_eq!(send(&mut paths, 0, 19), [&[50; 14][..], &[60; 4], &[1]].concat());
    }

    #[test]
    fn a_congested_value_rests_unless_most_are() {
        let mut paths = Learning::new(8, 0, false);
        paths.on_clean(2);
        paths.on_congested(2, 0, 50);
        assert!(!send(&mut paths, 99, 20).contains(&2));
        assert!(send(&mut paths, 100, 8).contains(&2));
        (1..8).for_each(|entropy| paths.on_congested(entropy, 100, 100));
        assert!(send(&mut paths, 101, 20).iter().filter(|&&entropy| entropy == 0).count() < 10);
    }

    #[test]
    fn a_dead_value_is_tried_ever_less_and_taken_back_when_it_heals() {
        let mut paths = Learning::new(4, 0, false);
        let mut tries = 0;
        for now in (0..1_000_000).step_by(100) {
            if send(&mut paths, now, 1) == [3] {
                tries += 1;
                paths.on_lost(3, now, 100);
            }
        }
        assert!((3..10).contains(&tries), "{tries} tries");
        paths.on_clean(3);
        assert!(send(&mut paths, 1_000_000, 4).contains(&3));
    }

    #[test]
    fn when_all_look_dead_all_are_tried() {
        let mut paths = Learning::new(4, 0, false);
        (0..4).for_each(|entropy| paths.on_lost(entropy, 0, 100));
        assert_eq!(send(&mut paths, 1, 4), [1, 2, 3, 0]);
    }
}
