//! Finding slots by a key that many may share: a chained hash table whose links are slot numbers.

use super::{NO_SLOT, Slot};
use crate::{OpId, PeerId};
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

pub(crate) trait IndexKey: Copy + Eq {
    fn hash(self) -> usize;
}

/// Ids and tags are mostly counters. This hash keeps runs of them in neighbouring buckets, so a table that
/// is larger than the cache is still read in sequence.
pub(crate) fn local_hash(counter: u64, rest: impl Hash) -> usize {
    (FxBuildHasher.hash_one((counter >> 8, rest)) as usize).wrapping_add(counter as usize & 0xFF)
}

impl IndexKey for u64 {
    fn hash(self) -> usize {
        local_hash(self, ())
    }
}

impl IndexKey for OpId {
    fn hash(self) -> usize {
        local_hash(self.0, ())
    }
}

impl IndexKey for PeerId {
    fn hash(self) -> usize {
        local_hash(self.0.into(), ())
    }
}

impl IndexKey for (PeerId, u32) {
    fn hash(self) -> usize {
        local_hash(self.1.into(), self.0)
    }
}

#[derive(Clone, Copy)]
struct Node<K> {
    key: K,
    /// The slots with one key form a ring, so the one before the oldest is the newest.
    previous: Slot,
    /// `NO_SLOT` if the slot is not in the index.
    next: Slot,
    /// For a key's oldest slot: that of the next key in its bucket.
    chain: Slot,
    is_oldest: bool,
}

pub(crate) struct Index<K> {
    /// A power of two of them, and more than there are keys.
    buckets: Vec<Slot>,
    keys: usize,
    nodes: Vec<Node<K>>,
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { buckets: Vec::new(), keys: 0, nodes: Vec::new() }
    }
}

impl<K: IndexKey> Index<K> {
    /// Adds a slot that is not in the index, behind the others with this key.
    pub fn push(&mut self, key: K, slot: Slot) {
        let absent = Node { key, previous: NO_SLOT, next: NO_SLOT, chain: NO_SLOT, is_oldest: false };
        if self.nodes.len() <= slot as usize {
            self.nodes.resize(slot as usize + 1, absent);
        }
        if let Some(oldest) = self.first(key) {
            let newest = self.nodes[oldest as usize].previous;
            self.nodes[slot as usize] = Node { previous: newest, next: oldest, ..absent };
            self.nodes[newest as usize].next = slot;
            self.nodes[oldest as usize].previous = slot;
            return;
        }
        if self.keys >= self.buckets.len() {
            self.grow();
        }
        self.keys += 1;
        self.nodes[slot as usize] = Node { previous: slot, next: slot, is_oldest: true, ..absent };
        self.add_to_bucket(slot);
    }

    fn bucket(&self, key: K) -> usize {
        key.hash() & (self.buckets.len() - 1)
    }

    fn add_to_bucket(&mut self, slot: Slot) {
        let bucket = self.bucket(self.nodes[slot as usize].key);
        self.nodes[slot as usize].chain = std::mem::replace(&mut self.buckets[bucket], slot);
    }

    fn grow(&mut self) {
        self.buckets = vec![NO_SLOT; (4 * self.buckets.len()).max(16)];
        for slot in 0..self.nodes.len() {
            if self.nodes[slot].is_oldest {
                self.add_to_bucket(slot as Slot);
            }
        }
    }

    /// Does nothing if the slot is not in the index.
    #[inline]
    pub fn remove(&mut self, slot: Slot) {
        if self.nodes.get(slot as usize).is_some_and(|node| node.next != NO_SLOT) {
            self.unlink(slot);
        }
    }

    fn unlink(&mut self, slot: Slot) {
        let Node { key, previous, next, chain, is_oldest } = self.nodes[slot as usize];
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
        self.nodes[slot as usize].next = NO_SLOT;
        self.nodes[slot as usize].is_oldest = false;
        if !is_oldest {
            return;
        }
        // The key's next slot takes this one's place in the bucket, if there is one.
        let mut replacement = chain;
        if next == slot {
            self.keys -= 1;
        } else {
            replacement = next;
            self.nodes[next as usize].chain = chain;
            self.nodes[next as usize].is_oldest = true;
        }
        let bucket = self.bucket(key);
        let mut before = self.buckets[bucket];
        if before == slot {
            self.buckets[bucket] = replacement;
            return;
        }
        while self.nodes[before as usize].chain != slot {
            before = self.nodes[before as usize].chain;
        }
        self.nodes[before as usize].chain = replacement;
    }

    /// The oldest slot with this key.
    pub fn first(&self, key: K) -> Option<Slot> {
        if self.keys == 0 {
            return None;
        }
        let mut slot = self.buckets[self.bucket(key)];
        while slot != NO_SLOT {
            let node = &self.nodes[slot as usize];
            if node.key == key {
                return Some(slot);
            }
            slot = node.chain;
        }
        None
    }

    /// The slots with this key, oldest first.
    pub fn iter(&self, key: K) -> impl Iterator<Item = Slot> {
        let first = self.first(key);
        std::iter::successors(first, move |&slot| {
            let next = Some(self.nodes[slot as usize].next);
            if next == first { None } else { next }
        })
    }
}
