//! The operations that are under way, and their deadlines.

use crate::{Completion, CompletionKind, Error};
use slotmap::{DefaultKey, Key, SlotMap};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use uet_core::{Nanos, OpId, PeerId, Span};

/// Names an operation to [`Driver::cancel`](crate::Driver::cancel). Once the operation has ended it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct OperationId(u64);

impl OperationId {
    /// The id as a number, for bindings.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// The reverse of [`OperationId::to_bits`]. Any other number names nothing.
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    pub(crate) fn for_core(self) -> OpId {
        OpId(self.0)
    }
}

/// An operation that has not ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Unfinished {
    /// Its id.
    pub id: OperationId,
    /// What it was posted with.
    pub context: u64,
    /// What it is.
    pub kind: CompletionKind,
    /// The peer that it names, if any.
    pub peer: Option<PeerId>,
    /// When it was posted.
    pub posted_at: Nanos,
}

pub(crate) struct Posted {
    pub context: u64,
    pub kind: CompletionKind,
    pub peer: Option<PeerId>,
    pub span: Option<Span>,
    pub posted_at: Nanos,
    /// Why the driver is ending it, which the core's completion cannot say.
    pub reason: Option<Error>,
}

impl Posted {
    pub fn completion(&self) -> Completion {
        Completion::new(self.context, self.kind, self.peer)
    }
}

pub(crate) struct PostedTable {
    table: SlotMap<DefaultKey, Posted>,
    /// Mixed into ids, so that those of another driver name nothing.
    salt: u64,
    /// Soonest first. An operation that ends leaves its entry to be skipped or swept later.
    deadlines: BinaryHeap<Reverse<(Nanos, OperationId)>>,
}

impl PostedTable {
    pub fn new(salt: u64) -> Self {
        Self { table: SlotMap::new(), salt, deadlines: BinaryHeap::new() }
    }

    pub fn insert(&mut self, posted: Posted) -> OperationId {
        OperationId(self.table.insert(posted).data().as_ffi() ^ self.salt)
    }

    pub fn get_mut(&mut self, id: OperationId) -> Option<&mut Posted> {
        self.table.get_mut(key(id, self.salt))
    }

    pub fn remove(&mut self, id: OperationId) -> Option<Posted> {
        self.table.remove(key(id, self.salt))
    }

    pub fn iter(&self) -> impl Iterator<Item = (OperationId, &Posted)> {
        self.table.iter().map(|(key, posted)| (OperationId(key.data().as_ffi() ^ self.salt), posted))
    }

    pub fn add_deadline(&mut self, id: OperationId, deadline: Nanos) {
        if self.deadlines.len() > 2 * self.table.len() + 16 {
            self.deadlines.retain(|&Reverse((_, id))| self.table.contains_key(key(id, self.salt)));
        }
        self.deadlines.push(Reverse((deadline, id)));
    }

    /// It may be early.
    pub fn next_deadline(&self) -> Option<Nanos> {
        self.deadlines.peek().map(|&Reverse((deadline, _))| deadline)
    }

    /// An operation whose deadline has passed. It may have ended already.
    pub fn pop_expired(&mut self, now: Nanos) -> Option<OperationId> {
        if self.next_deadline()? > now {
            return None;
        }
        self.deadlines.pop().map(|Reverse((_, id))| id)
    }
}

fn key(id: OperationId, salt: u64) -> DefaultKey {
    crate::slot_key(id.0 ^ salt)
}
