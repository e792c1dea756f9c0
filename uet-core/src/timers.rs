//! One wake-up time for each peer.

use crate::Nanos;
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// A timer is only ever moved earlier. Moving one later, as nearly every packet would, is left
/// until it fires and its owner finds nothing to do.
#[derive(Default)]
pub(crate) struct Timers {
    armed: Vec<Option<Nanos>>,
    heap: BinaryHeap<Reverse<(Nanos, usize)>>,
}

impl Timers {
    pub fn arm(&mut self, slot: usize, at: Nanos) {
        if self.armed.len() <= slot {
            self.armed.resize(slot + 1, None);
        }
        if self.armed[slot].is_some_and(|armed| armed <= at) {
            return;
        }
        self.armed[slot] = Some(at);
        self.heap.push(Reverse((at, slot)));
        if self.heap.len() > 2 * self.armed.len() + 4 {
            self.heap.clear();
            self.heap
                .extend(self.armed.iter().enumerate().filter_map(|(slot, at)| Some(Reverse(((*at)?, slot)))));
        }
    }

    pub fn disarm(&mut self, slot: usize) {
        if let Some(armed) = self.armed.get_mut(slot) {
            *armed = None;
        }
    }

    pub fn next(&mut self) -> Option<Nanos> {
        while let Some(&Reverse((at, slot))) = self.heap.peek() {
            if self.armed[slot] == Some(at) {
                return Some(at);
            }
            self.heap.pop();
        }
        None
    }

    /// Disarms and returns a slot whose time has come.
    pub fn pop_due(&mut self, now: Nanos) -> Option<usize> {
        self.next().filter(|&at| at <= now)?;
        let Reverse((_, slot)) = self.heap.pop()?;
        self.armed[slot] = None;
        Some(slot)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_slot_fires_once_at_its_earliest_time() {
        let mut timers = Timers::default();
        for (slot, at) in [(0, 50), (1, 30), (0, 20), (1, 90)] {
            timers.arm(slot, at);
        }
        assert_eq!((timers.next(), timers.pop_due(19)), (Some(20), None));
        assert_eq!([(); 3].map(|()| timers.pop_due(100)), [Some(0), Some(1), None]);
    }

    #[test]
    fn superseded_entries_do_not_pile_up() {
        let mut timers = Timers::default();
        for round in 0..1000 {
            timers.arm(0, 1_000_000 + round);
            timers.arm(0, round);
            assert_eq!(timers.pop_due(round), Some(0));
        }
        assert!(timers.heap.len() < 10);
    }
}
