//! The specification's ways to choose a path, to compare ours with.

use crate::Nanos;
use std::collections::VecDeque;

const REPS_RING: usize = 8;
const FROZEN_RTTS: u64 = 64;

/// Every value in turn. Switches hash them, so the order is as good as random.
pub(super) struct Walk {
    count: u16,
    at: u16,
}

impl Walk {
    pub fn new(count: u16, first: u16) -> Self {
        Self { count, at: first }
    }

    pub fn step(&mut self) -> u16 {
        self.at = if self.at + 1 == self.count { 0 } else { self.at + 1 };
        self.at
    }
}

/// Walks, and skips once each value that met congestion, unless most have.
pub(super) struct Bitmap {
    walk: Walk,
    flagged: Vec<bool>,
    flags: u16,
}

impl Bitmap {
    pub fn new(walk: Walk) -> Self {
        Self { flagged: vec![false; walk.count.into()], flags: 0, walk }
    }

    pub fn flag(&mut self, entropy: u16) {
        self.flags += u16::from(!std::mem::replace(&mut self.flagged[usize::from(entropy)], true));
    }

    pub fn choose(&mut self) -> u16 {
        loop {
            let (entropy, most_are_flagged) = (self.walk.step(), self.flags > self.walk.count / 2);
            let flagged = std::mem::take(&mut self.flagged[usize::from(entropy)]);
            self.flags -= u16::from(flagged);
            if !flagged || most_are_flagged {
                return entropy;
            }
        }
    }
}

/// Reuses each clean value once. After a loss it stops exploring for a while, and cycles through those it has.
pub(super) struct Reps {
    pub walk: Walk,
    /// The fresh values are at the back.
    ring: VecDeque<u16>,
    fresh: usize,
    frozen_until: Nanos,
}

impl Reps {
    pub fn new(walk: Walk) -> Self {
        Self { walk, ring: VecDeque::new(), fresh: 0, frozen_until: 0 }
    }

    pub fn recycle(&mut self, entropy: u16) {
        if self.ring.len() == REPS_RING {
            self.ring.pop_front();
        }
        self.ring.push_back(entropy);
        self.fresh = (self.fresh + 1).min(REPS_RING);
    }

    pub fn freeze(&mut self, now: Nanos, rtt: Nanos) {
        if self.frozen_until <= now {
            self.frozen_until = now + FROZEN_RTTS * rtt;
        }
    }

    pub fn choose(&mut self, now: Nanos) -> u16 {
        if self.fresh > 0 {
            self.fresh -= 1;
            self.ring[self.ring.len() - 1 - self.fresh]
        } else if now < self.frozen_until && !self.ring.is_empty() {
            self.ring.rotate_left(1);
            self.ring[0]
        } else {
            self.walk.step()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bitmap_skips_a_flagged_value_once() {
        let mut bitmap = Bitmap::new(Walk::new(4, 3));
        bitmap.flag(1);
        assert_eq!([(); 6].map(|()| bitmap.choose()), [0, 2, 3, 0, 1, 2]);
    }

    #[test]
    fn reps_recycles_then_explores_unless_it_is_frozen() {
        let mut reps = Reps::new(Walk::new(100, 0));
        [50, 60].into_iter().for_each(|entropy| reps.recycle(entropy));
        assert_eq!([(); 3].map(|()| reps.choose(0)), [50, 60, 1]);
        reps.freeze(0, 1);
        assert_eq!([0, 0, 0, FROZEN_RTTS].map(|now| reps.choose(now)), [60, 50, 60, 2]);
    }
}
