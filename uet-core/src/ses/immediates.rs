//! Writes with immediate data that have landed, and the operations that wait for one.

use super::Events;
use crate::collections::{Index, Slab, Slot};
use crate::{Envelope, OpError, OpId, PeerId};

/// At most one of the two queues has anything in it.
#[derive(Default)]
pub(crate) struct Immediates {
    waiting: Slab<OpId>,
    waiting_by_op: Index<OpId>,
    landed: Slab<Envelope>,
    landed_by_peer: Index<PeerId>,
}

impl Immediates {
    pub fn unclaimed(&self) -> usize {
        self.landed.len()
    }

    pub fn post(&mut self, op: OpId, events: &mut Events) {
        match self.landed.first() {
            Some(slot) => events.deliver(op, self.take_landed(slot)),
            None => self.waiting_by_op.push(op, self.waiting.push(op)),
        }
    }

    pub fn land(&mut self, write: Envelope, events: &mut Events) {
        match self.waiting.first() {
            Some(slot) => events.deliver(self.take_waiting(slot), write),
            None => self.landed_by_peer.push(write.peer, self.landed.push(write)),
        }
    }

    pub fn discard_from(&mut self, peer: PeerId) {
        while let Some(slot) = self.landed_by_peer.first(peer) {
            self.take_landed(slot);
        }
    }

    /// Returns whether `op` was waiting.
    pub fn cancel_operation(&mut self, op: OpId, events: &mut Events) -> bool {
        let mut found = false;
        while let Some(slot) = self.waiting_by_op.first(op) {
            events.complete(self.take_waiting(slot), Err(OpError::Cancelled));
            found = true;
        }
        found
    }

    pub fn cancel(&mut self, chosen: &mut impl FnMut(OpId) -> bool, events: &mut Events) {
        let mut next = self.waiting.first();
        while let Some(slot) = next {
            next = self.waiting.next(slot);
            if chosen(self.waiting[slot]) {
                events.complete(self.take_waiting(slot), Err(OpError::Cancelled));
            }
        }
    }

    fn take_waiting(&mut self, slot: Slot) -> OpId {
        self.waiting_by_op.remove(slot);
        self.waiting.remove(slot)
    }

    fn take_landed(&mut self, slot: Slot) -> Envelope {
        self.landed_by_peer.remove(slot);
        self.landed.remove(slot)
    }
}
