//! The receives that no message has matched yet.

use super::{MAX_SCANNED, Receive};
use crate::collections::{Index, IndexKey, Slab, Slot, local_hash};
use crate::{Envelope, Matching, OpId, PeerId};
use rustc_hash::FxHashMap;

/// Receives with the same key take exactly the same messages.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    /// With the ignored bits cleared.
    tag: u64,
    ignored: u64,
    source: PeerId,
    queue: u16,
    has_tag: bool,
    has_source: bool,
}

impl Key {
    fn new(queue: u16, source: Option<PeerId>, tag: Option<u64>, ignored: u64) -> Self {
        Self {
            tag: tag.unwrap_or(0) & !ignored,
            ignored,
            source: source.unwrap_or(PeerId(0)),
            queue,
            has_tag: tag.is_some(),
            has_source: source.is_some(),
        }
    }
}

impl IndexKey for Key {
    fn hash(self) -> usize {
        local_hash(self.tag, (self.ignored, self.source, self.queue, self.has_source))
    }
}

/// A set of ignored bits, and how many receives use it.
struct Mask {
    ignored: u64,
    receives: usize,
}

/// A message is looked up twice (from its peer, from any) for exact tags, and twice more for each
/// mask in use on its queue. Programs use very few masks, however many receives they post.
#[derive(Default)]
pub(super) struct Posted {
    receives: Slab<Receive>,
    /// Set once there are too many receives to scan, until none is left.
    is_indexed: bool,
    by_key: Index<Key>,
    by_op: Index<OpId>,
    by_source: Index<PeerId>,
    masks_by_queue: FxHashMap<u16, Vec<Mask>>,
}

/// An untagged receive has no bits to ignore.
fn ignored_bits(matching: &Matching) -> u64 {
    if matching.tag.is_some() { matching.ignored } else { 0 }
}

impl Posted {
    pub fn push(&mut self, receive: Receive) {
        let slot = self.receives.push(receive);
        if self.is_indexed {
            self.index(slot);
        } else if self.receives.len() > MAX_SCANNED {
            self.is_indexed = true;
            let mut next = self.receives.first();
            while let Some(slot) = next {
                self.index(slot);
                next = self.receives.next(slot);
            }
        }
    }

    fn index(&mut self, slot: Slot) {
        let Receive { op, matching, .. } = self.receives[slot];
        let ignored = ignored_bits(&matching);
        self.by_key.push(Key::new(matching.queue, matching.source, matching.tag, ignored), slot);
        self.by_op.push(op, slot);
        if let Some(source) = matching.source {
            self.by_source.push(source, slot);
        }
        if ignored != 0 {
            let masks = self.masks_by_queue.entry(matching.queue).or_default();
            match masks.iter_mut().find(|mask| mask.ignored == ignored) {
                Some(mask) => mask.receives += 1,
                None => masks.push(Mask { ignored, receives: 1 }),
            }
        }
    }

    pub fn remove(&mut self, slot: Slot) -> Receive {
        let receive = self.receives.remove(slot);
        if self.is_indexed {
            self.unindex(slot, &receive.matching);
            self.is_indexed = !self.receives.is_empty();
        }
        receive
    }

    fn unindex(&mut self, slot: Slot, matching: &Matching) {
        self.by_key.remove(slot);
        self.by_op.remove(slot);
        self.by_source.remove(slot);
        let ignored = ignored_bits(matching);
        if ignored != 0
            && let Some(masks) = self.masks_by_queue.get_mut(&matching.queue)
            && let Some(at) = masks.iter().position(|mask| mask.ignored == ignored)
        {
            masks[at].receives -= 1;
            if masks[at].receives == 0 {
                masks.swap_remove(at);
            }
        }
    }

    pub fn receives(&self) -> &Slab<Receive> {
        &self.receives
    }

    /// The oldest receive that fits the message.
    pub fn find(&self, message: &Envelope) -> Option<Slot> {
        if !self.is_indexed {
            return self.scan(|receive| receive.matching.fits(message));
        }
        let mut oldest = self.find_with_mask(message, 0);
        if message.tag.is_some()
            && let Some(masks) = self.masks_by_queue.get(&message.queue)
        {
            for mask in masks {
                oldest = self.receives.older(oldest, self.find_with_mask(message, mask.ignored));
            }
        }
        oldest
    }

    fn find_with_mask(&self, message: &Envelope, ignored: u64) -> Option<Slot> {
        let first = |source| self.by_key.first(Key::new(message.queue, source, message.tag, ignored));
        self.receives.older(first(Some(message.peer)), first(None))
    }

    pub fn find_op(&self, op: OpId) -> Option<Slot> {
        if self.is_indexed { self.by_op.first(op) } else { self.scan(|receive| receive.op == op) }
    }

    /// A receive that names `peer` as its source.
    pub fn find_source(&self, peer: PeerId) -> Option<Slot> {
        if self.is_indexed {
            self.by_source.first(peer)
        } else {
            self.scan(|receive| receive.matching.source == Some(peer))
        }
    }

    fn scan(&self, wanted: impl Fn(&Receive) -> bool) -> Option<Slot> {
        self.receives.iter().find(|(_, receive)| wanted(receive)).map(|(slot, _)| slot)
    }
}
