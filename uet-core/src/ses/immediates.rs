//! Writes with immediate data that have landed, and the operations that wait for one.

use super::Events;
use crate::{Envelope, OpError, OpId, PeerId};
use std::collections::VecDeque;

#[derive(Default)]
pub(crate) struct Immediates {
    waiting: VecDeque<OpId>,
    landed: VecDeque<Envelope>,
}

impl Immediates {
    pub fn unclaimed(&self) -> usize {
        self.landed.len()
    }

    pub fn post(&mut self, op: OpId, events: &mut Events) {
        self.waiting.push_back(op);
        self.pair(events);
    }

    pub fn land(&mut self, write: Envelope, events: &mut Events) {
        self.landed.push_back(write);
        self.pair(events);
    }

    fn pair(&mut self, events: &mut Events) {
        if let (Some(&op), Some(&write)) = (self.waiting.front(), self.landed.front()) {
            self.waiting.pop_front();
            self.landed.pop_front();
            events.deliver(op, write);
        }
    }

    pub fn discard_from(&mut self, peer: PeerId) {
        self.landed.retain(|write| write.peer != peer);
    }

    /// Returns whether `op` was waiting.
    pub fn cancel_operation(&mut self, op: OpId, events: &mut Events) -> bool {
        let before = self.waiting.len();
        self.cancel(&mut |other| other == op, events);
        self.waiting.len() < before
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, events: &mut Events) {
        self.waiting.retain(|&op| chosen(op).then(|| events.complete(op, Err(OpError::Cancelled))).is_none());
    }
}
