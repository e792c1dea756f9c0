//! Our way to choose a path in a fabric.
//!
//! A value that delivered cleanly is reused for as many packets as it delivered (REPS), so each
//! path is fed at the rate it drains. When there is none to reuse, the values are taken in turn. A
//! quick delivery earns more than one reuse and a slow one less, which evens out queues before they mark.

use super::PathFeedback;
use super::rotation::Rotation;
use crate::Nanos;
use std::collections::VecDeque;

const MAX_RECYCLED: usize = 16;
/// One choice in this many explores anyway, or an idle path would never be found.
const EXPLORE_EVERY: u32 = 256;
/// The reuses lost for each round trip later than average, and won for each one earlier. More would oscillate.
const LATE_COST: f32 = 1.2;
const EARLY_GAIN: f32 = 0.8;
const MARK_COST: f32 = 0.1;

pub(crate) struct Learning {
    pub rotation: Rotation,
    choices: u32,
    /// Clean values, each with the packets that it may still carry.
    recycled: VecDeque<(u16, u16)>,
    /// The fraction of a reuse that has been earned.
    carry: f32,
}

impl Learning {
    pub fn new(rotation: Rotation) -> Self {
        Self { rotation, choices: 0, recycled: VecDeque::new(), carry: 0.5 }
    }

    /// The value for the next burst. Follow it with [`Learning::spend`].
    pub fn choose(&mut self, now: Nanos) -> u16 {
        self.choices = self.choices.wrapping_add(1);
        while let Some(&(entropy, _)) = self.recycled.front() {
            if self.rotation.is_backed_off(entropy, now) {
                self.recycled.pop_front();
            } else if self.choices.is_multiple_of(EXPLORE_EVERY) {
                break;
            } else {
                return entropy;
            }
        }
        self.rotation.step(now)
    }

    /// A burst left. An exploring one also uses up the oldest recycled value, which would else go stale.
    pub fn spend(&mut self, packets: u16) {
        if let Some((_, left)) = self.recycled.front_mut() {
            *left = left.saturating_sub(packets);
            if *left == 0 {
                self.recycled.pop_front();
            }
        }
    }

    pub fn learn(&mut self, entropy: u16, feedback: PathFeedback, now: Nanos, rtt: Nanos) {
        self.rotation.learn(entropy, feedback, now, rtt);
        match feedback {
            PathFeedback::Clean => self.recycle(entropy),
            PathFeedback::Timed { relative_delay, marked } => {
                let cost = relative_delay * if relative_delay > 0.0 { LATE_COST } else { EARLY_GAIN }
                    + if marked { MARK_COST } else { 0.0 };
                self.carry += (1.0 - cost).clamp(0.0, 2.0);
                while self.carry >= 1.0 {
                    self.carry -= 1.0;
                    self.recycle(entropy);
                }
            }
            PathFeedback::Congested | PathFeedback::Trimmed | PathFeedback::Lost => {}
        }
    }

    fn recycle(&mut self, entropy: u16) {
        match self.recycled.back_mut() {
            Some((last, packets)) if *last == entropy => *packets = (*packets + 1).min(128),
            _ => {
                if self.recycled.len() >= MAX_RECYCLED {
                    self.recycled.pop_front();
                }
                self.recycled.push_back((entropy, 1));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn send(paths: &mut Learning, packets: usize) -> Vec<u16> {
        let mut one = || {
            let entropy = paths.choose(0);
            paths.spend(1);
            entropy
        };
        (0..packets).map(|_| one()).collect()
    }

    #[test]
    fn a_clean_value_is_reused_once_for_each_delivery_unless_it_rests() {
        let mut paths = Learning::new(Rotation::new(8, 0));
        [5, 5, 6, 7].into_iter().for_each(|entropy| paths.learn(entropy, PathFeedback::Clean, 0, 100));
        paths.learn(6, PathFeedback::Congested, 0, 100);
        assert_eq!(send(&mut paths, 5), [5, 5, 7, 1, 2]);
    }

    #[test]
    fn a_quick_value_gains_traffic_from_a_slow_one() {
        let mut paths = Learning::new(Rotation::new(100, 0));
        for (entropy, relative_delay) in [(50, -0.5), (60, 0.5)] {
            (0..10).for_each(|_| {
                paths.learn(entropy, PathFeedback::Timed { relative_delay, marked: false }, 0, 100)
            });
        }
        assert_eq!(send(&mut paths, 19), [&[50; 14][..], &[60; 4], &[1]].concat());
    }
}
