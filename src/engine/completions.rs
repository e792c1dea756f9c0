//! An endpoint's completion queue: what its program has posted and not yet polled, and events about peers.

use std::collections::VecDeque;
use uet_driver::Completion;

/// While this many events wait to be polled, no more peers are accepted.
const MAX_EVENTS: usize = 65_536;

#[derive(Default)]
pub(super) struct CompletionQueue {
    entries: VecDeque<Completion>,
    events: usize,
}

impl CompletionQueue {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn has_room_for_peers(&self) -> bool {
        self.events < MAX_EVENTS
    }

    pub fn push(&mut self, completion: Completion) {
        self.events += usize::from(completion.is_event());
        self.entries.push_back(completion);
    }

    /// Moves up to `max` entries to the end of `into`. Returns how many.
    pub fn drain_into(&mut self, into: &mut Vec<Completion>, max: usize) -> usize {
        let count = max.min(self.entries.len());
        for completion in self.entries.drain(..count) {
            self.events -= usize::from(completion.is_event());
            into.push(completion);
        }
        count
    }
}
