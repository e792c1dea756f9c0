//! Items in numbered slots, linked in the order they were added.

use super::{NO_SLOT, Slot};

struct Entry<T> {
    item: Option<T>,
    serial: u64,
    previous: Slot,
    /// The next item, or in a free entry the next free one.
    next: Slot,
}

pub(crate) struct Slab<T> {
    entries: Vec<Entry<T>>,
    first: Slot,
    last: Slot,
    free: Slot,
    len: usize,
    last_serial: u64,
}

impl<T> Default for Slab<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), first: NO_SLOT, last: NO_SLOT, free: NO_SLOT, len: 0, last_serial: 0 }
    }
}

fn occupied(slot: Slot) -> Option<Slot> {
    if slot == NO_SLOT { None } else { Some(slot) }
}

impl<T> Slab<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn push(&mut self, item: T) -> Slot {
        self.last_serial += 1;
        let entry = Entry { item: Some(item), serial: self.last_serial, previous: self.last, next: NO_SLOT };
        let slot = match occupied(self.free) {
            Some(slot) => {
                self.free = self.entries[slot as usize].next;
                self.entries[slot as usize] = entry;
                slot
            }
            None => {
                self.entries.push(entry);
                (self.entries.len() - 1) as Slot
            }
        };
        match occupied(self.last) {
            Some(last) => self.entries[last as usize].next = slot,
            None => self.first = slot,
        }
        self.last = slot;
        self.len += 1;
        slot
    }

    pub fn remove(&mut self, slot: Slot) -> T {
        let entry = &mut self.entries[slot as usize];
        let item = entry.item.take().expect("the slot is occupied");
        let (previous, next) = (entry.previous, entry.next);
        entry.next = self.free;
        self.free = slot;
        match occupied(previous) {
            Some(previous) => self.entries[previous as usize].next = next,
            None => self.first = next,
        }
        match occupied(next) {
            Some(next) => self.entries[next as usize].previous = previous,
            None => self.last = previous,
        }
        self.len -= 1;
        if self.len == 0 {
            // The next items then lie side by side again, which the cache likes.
            self.entries.clear();
            self.free = NO_SLOT;
        }
        item
    }

    /// A number that grows with each item added, and so tells an item from its slot's later ones.
    pub fn serial(&self, slot: Slot) -> Option<u64> {
        let entry = self.entries.get(slot as usize)?;
        entry.item.as_ref().and(Some(entry.serial))
    }

    /// Whichever item was added first.
    pub fn older(&self, one: Option<Slot>, other: Option<Slot>) -> Option<Slot> {
        match (one, other) {
            (Some(a), Some(b)) if self.serial(b) < self.serial(a) => other,
            _ => one.or(other),
        }
    }

    pub fn first(&self) -> Option<Slot> {
        occupied(self.first)
    }

    /// A loop that removes items must ask this before it removes `slot`.
    pub fn next(&self, slot: Slot) -> Option<Slot> {
        occupied(self.entries[slot as usize].next)
    }

    /// Oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (Slot, &T)> {
        std::iter::successors(self.first(), |&slot| self.next(slot)).map(|slot| (slot, &self[slot]))
    }
}

impl<T> std::ops::Index<Slot> for Slab<T> {
    type Output = T;

    fn index(&self, slot: Slot) -> &T {
        self.entries[slot as usize].item.as_ref().expect("the slot is occupied")
    }
}

impl<T> std::ops::IndexMut<Slot> for Slab<T> {
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        self.entries[slot as usize].item.as_mut().expect("the slot is occupied")
    }
}
