//! Finding slots by a key that many may share.

use super::{NO_SLOT, Slot};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// The slots with one key form a ring, so the one before the oldest is the newest.
#[derive(Clone, Copy)]
struct Node<K> {
    key: K,
    previous: Slot,
    next: Slot,
}

pub(crate) struct Index<K> {
    /// The oldest slot of each key. The table is read at random, so it holds no keys and stays in cache.
    oldest: HashTable<Slot>,
    /// By slot. One that is not in the index has no `next`.
    nodes: Vec<Node<K>>,
}

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self { oldest: HashTable::new(), nodes: Vec::new() }
    }
}

fn hash(key: impl Hash) -> u64 {
    FxBuildHasher.hash_one(key)
}

impl<K: Copy + Eq + Hash> Index<K> {
    /// Adds a slot that is not in the index, behind the others with this key.
    pub fn push(&mut self, key: K, slot: Slot) {
        if self.nodes.len() <= slot as usize {
            self.nodes.resize(slot as usize + 1, Node { key, previous: NO_SLOT, next: NO_SLOT });
        }
        let nodes = &mut self.nodes;
        let key_of = |slot: &Slot| nodes[*slot as usize].key;
        match self.oldest.entry(hash(key), |other| key_of(other) == key, |other| hash(key_of(other))) {
            Entry::Vacant(entry) => {
                entry.insert(slot);
                nodes[slot as usize] = Node { key, previous: slot, next: slot };
            }
            Entry::Occupied(entry) => {
                let oldest = *entry.get();
                let newest = nodes[oldest as usize].previous;
                nodes[slot as usize] = Node { key, previous: newest, next: oldest };
                nodes[newest as usize].next = slot;
                nodes[oldest as usize].previous = slot;
            }
        }
    }

    /// Does nothing if the slot is not in the index.
    pub fn remove(&mut self, slot: Slot) {
        let Some(&Node { key, previous, next }) = self.nodes.get(slot as usize) else { return };
        if next == NO_SLOT {
            return;
        }
        if let Ok(mut entry) = self.oldest.find_entry(hash(key), |&oldest| oldest == slot) {
            if next == slot {
                entry.remove();
            } else {
                *entry.get_mut() = next;
            }
        }
        self.nodes[previous as usize].next = next;
        self.nodes[next as usize].previous = previous;
        self.nodes[slot as usize].next = NO_SLOT;
    }

    /// The oldest slot with this key.
    pub fn first(&self, key: K) -> Option<Slot> {
        self.oldest.find(hash(key), |&slot| self.nodes[slot as usize].key == key).copied()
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
