//! The messages that no receive has matched yet.

use super::MAX_SCANNED;
use crate::collections::{Index, IndexKey, Slab, Slot, local_hash};
use crate::{Envelope, Matching, PeerId};

struct Entry {
    /// The message's slot in the matcher.
    message: Slot,
    envelope: Envelope,
    in_order: bool,
    /// The number that it was claimed under, or 0.
    claim: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tag {
    Untagged,
    Exact(u64),
    Any,
}

/// A kind of search.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    tag: Tag,
    source: Option<PeerId>,
    queue: u16,
    in_order: bool,
}

impl IndexKey for Key {
    fn hash(self) -> usize {
        let tag = match self.tag {
            Tag::Exact(tag) => tag,
            Tag::Untagged => u64::MAX,
            Tag::Any => u64::MAX - 1,
        };
        local_hash(tag, (self.source, self.queue, self.in_order))
    }
}

/// A message is listed for each search that can find it: by its peer or any, and by its tag or any.
const KEYS_PER_ENTRY: Slot = 4;

/// An exact receive is one lookup. A wildcard receive scans the tagged messages of its queue and source.
#[derive(Default)]
pub(super) struct Unexpected {
    /// Those that are in order stand in their senders' order.
    entries: Slab<Entry>,
    out_of_order: usize,
    /// Set once there are too many messages to scan, until none is left.
    is_indexed: bool,
    by_key: Index<Key>,
    by_claim: Index<u64>,
    last_claim: u64,
}

impl Unexpected {
    /// How many messages count against the limit when another arrives. Those that are out of order
    /// must not use up the room of the one that they wait for.
    pub fn occupancy(&self, for_in_order: bool) -> usize {
        if for_in_order { self.entries.len() - self.out_of_order } else { self.entries.len() }
    }

    /// Returns the entry's own slot.
    pub fn push(&mut self, message: Slot, envelope: Envelope, in_order: bool) -> Slot {
        let slot = self.entries.push(Entry { message, envelope, in_order, claim: 0 });
        self.out_of_order += usize::from(!in_order);
        if self.is_indexed {
            self.index(slot);
        } else if self.entries.len() > MAX_SCANNED {
            self.is_indexed = true;
            let mut next = self.entries.first();
            while let Some(slot) = next {
                self.index(slot);
                next = self.entries.next(slot);
            }
        }
        slot
    }

    fn index(&mut self, slot: Slot) {
        let Entry { envelope, in_order, claim, .. } = self.entries[slot];
        if claim != 0 {
            return self.by_claim.push(claim, slot);
        }
        let first = slot * KEYS_PER_ENTRY;
        for (node, source) in [(first, Some(envelope.peer)), (first + 2, None)] {
            let key = |tag| Key { tag, source, queue: envelope.queue, in_order };
            self.by_key.push(key(envelope.tag.map_or(Tag::Untagged, Tag::Exact)), node);
            if envelope.tag.is_some() {
                self.by_key.push(key(Tag::Any), node + 1);
            }
        }
    }

    fn unindex(&mut self, slot: Slot) {
        self.by_claim.remove(slot);
        for node in 0..KEYS_PER_ENTRY {
            self.by_key.remove(slot * KEYS_PER_ENTRY + node);
        }
    }

    pub fn remove(&mut self, slot: Slot) {
        let entry = self.entries.remove(slot);
        self.out_of_order -= usize::from(!entry.in_order);
        if self.is_indexed {
            self.unindex(slot);
            self.is_indexed = !self.entries.is_empty();
        }
    }

    /// Hides an entry from all searches but those with the number that is returned.
    pub fn claim(&mut self, slot: Slot) -> u64 {
        self.last_claim += 1;
        self.entries[slot].claim = self.last_claim;
        if self.is_indexed {
            self.unindex(slot);
            self.index(slot);
        }
        self.last_claim
    }

    pub fn is_claimed(&self, slot: Slot) -> bool {
        self.entries[slot].claim != 0
    }

    /// Each message's slot in the matcher, oldest first.
    pub fn messages(&self) -> impl Iterator<Item = Slot> {
        self.entries.iter().map(|(_, entry)| entry.message)
    }

    /// The matcher's slot of the oldest message that a receive would take.
    pub fn find(&self, matching: &Matching) -> Option<Slot> {
        let takes = |&slot: &Slot| {
            let entry = &self.entries[slot];
            entry.claim == matching.claim
                && (entry.in_order || matching.any_order)
                && matching.fits(&entry.envelope)
        };
        let found = if !self.is_indexed {
            self.entries.iter().map(|(slot, _)| slot).find(takes)
        } else if matching.claim != 0 {
            self.by_claim.iter(matching.claim).find(takes)
        } else {
            let tag = match matching.tag {
                None => Tag::Untagged,
                Some(tag) if matching.ignored == 0 => Tag::Exact(tag),
                Some(_) => Tag::Any,
            };
            let search = |in_order| {
                let key = Key { tag, source: matching.source, queue: matching.queue, in_order };
                self.by_key.iter(key).map(|node| node / KEYS_PER_ENTRY).find(takes)
            };
            if matching.any_order { self.entries.older(search(true), search(false)) } else { search(true) }
        };
        Some(self.entries[found?].message)
    }
}
