//! Messages that are sent from memory of our own, and so may outlive their task.

use super::group::GroupId;
use super::{Purpose, TaskId};
use rustc_hash::FxHashMap;
use uet_collective::Token;
use uet_core::{OpId, PeerId, RegionId};

/// Beyond this many, tasks wait for their copies: a rank that only sends must not run away.
const MOST_UNAWAITED: usize = 1024;

pub(super) struct Copy {
    pub region: RegionId,
    pub group: GroupId,
    pub to: PeerId,
    pub waiter: Option<(TaskId, Token)>,
    /// Nothing depends on a notice's arrival, so it is no reason to stay.
    pub is_notice: bool,
}

pub(super) struct Copies {
    /// A copy up to this size leaves at once. A larger one would be left to the background thread.
    small: u64,
    open: FxHashMap<u64, Copy>,
    count: u64,
}

impl Copies {
    pub fn new(small: u64) -> Self {
        Self { small, open: FxHashMap::default(), count: 0 }
    }

    pub fn must_await(&self, len: u64) -> bool {
        len > self.small || self.open.len() >= MOST_UNAWAITED
    }

    pub fn add(&mut self, copy: Copy) -> OpId {
        self.count += 1;
        self.open.insert(self.count, copy);
        Purpose::Copy(self.count).into()
    }

    pub fn get(&self, number: u64) -> Option<&Copy> {
        self.open.get(&number)
    }

    pub fn remove(&mut self, number: u64) -> Option<Copy> {
        self.open.remove(&number)
    }

    pub fn owe_data(&self) -> bool {
        self.open.values().any(|copy| !copy.is_notice)
    }
}
