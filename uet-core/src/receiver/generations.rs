//! The generations of our queues, as one foreign peer sees them.
//!
//! On ROD no message may overtake one that was refused. So a refusal moves its queue to the next generation, and what
//! was already on its way is refused for having the old one. Each peer has its own count, so none disturbs another.

use crate::wire::{Opcode, SesRequest};
use std::collections::BTreeMap;

/// By the queue's number, and whether it is the tagged one. Those of generation 0 are left out.
#[derive(Default)]
pub(super) struct Generations(BTreeMap<(u16, bool), u8>);

impl Generations {
    pub fn current(&self, send: &SesRequest) -> u8 {
        self.0.get(&queue(send)).copied().unwrap_or(0)
    }

    pub fn advance(&mut self, send: &SesRequest) {
        self.0.insert(queue(send), self.current(send).wrapping_add(1));
    }
}

fn queue(send: &SesRequest) -> (u16, bool) {
    (send.resource_index, matches!(send.opcode, Opcode::TAGGED_SEND | Opcode::DEFERRABLE_TSEND))
}
