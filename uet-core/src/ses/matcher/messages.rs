//! The messages that have begun to arrive and have not been received yet.

use super::Receive;
use crate::collections::{Index, Slab, Slot};
use crate::ses::Tokens;
use crate::{Envelope, OpId, PeerId, RegionId};

/// Names a message for its PDC, whose packets may still arrive after the message has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct MessageKey {
    slot: Slot,
    serial: u64,
}

/// Where a message's bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body {
    /// Into its receive.
    Direct,
    /// Into a buffer from `Memory::stash`, even if its receive is posted midway, and from there in one copy.
    Buffered(RegionId),
    /// Nowhere: the sender keeps them until asked.
    Deferred(Tokens),
}

pub(super) struct Incoming {
    pub envelope: Envelope,
    pub body: Body,
    /// The bytes that have not arrived.
    pub missing: u32,
    /// Every message that its sender sent before it is known.
    pub in_order: bool,
    /// Its first packet has arrived, so `envelope.data` is known.
    pub has_first_packet: bool,
    pub receive: Option<Receive>,
    /// Its slot among the unexpected messages, while it has no receive.
    pub unexpected: Option<Slot>,
}

#[derive(Default)]
pub(super) struct Messages {
    pub all: Slab<Incoming>,
    pub by_peer: Index<PeerId>,
    /// By the id of their receives.
    pub by_op: Index<OpId>,
    /// The deferred ones, by their senders' tokens.
    pub by_token: Index<(PeerId, u32)>,
}

impl Messages {
    pub fn index(&mut self, slot: Slot) {
        let message = &self.all[slot];
        self.by_peer.push(message.envelope.peer, slot);
        if let Some(receive) = &message.receive {
            self.by_op.push(receive.op, slot);
        }
        if let Body::Deferred(tokens) = message.body {
            self.by_token.push((message.envelope.peer, tokens.sender), slot);
        }
    }

    pub fn remove(&mut self, slot: Slot) -> Incoming {
        self.by_peer.remove(slot);
        self.by_op.remove(slot);
        self.by_token.remove(slot);
        self.all.remove(slot)
    }

    pub fn key(&self, slot: Slot) -> MessageKey {
        MessageKey { slot, serial: self.all.serial(slot).unwrap_or(0) }
    }

    /// `None` if the message has ended.
    pub fn slot(&self, key: MessageKey) -> Option<Slot> {
        if self.all.serial(key.slot) == Some(key.serial) { Some(key.slot) } else { None }
    }

    /// The deferred message with these tokens, if it has a receive and so waits for its restart.
    pub fn find_restarting(&self, peer: PeerId, tokens: Tokens) -> Option<Slot> {
        self.by_token
            .iter((peer, tokens.sender))
            .find(|&slot| self.all[slot].body == Body::Deferred(tokens) && self.all[slot].receive.is_some())
    }
}
