//! What a rank remembers of groups that do not exist here, yet or any more, within a budget.

use super::tags::GroupId;
use std::collections::{BTreeMap, VecDeque};

/// For each of a record's two classes.
const BUDGET_BYTES: usize = 8 << 20;
/// What a record takes besides its text.
const OVERHEAD_BYTES: usize = 256;

/// When a class is over its budget, its oldest records are forgotten. Failures are a class of their own, so that
/// no number of groups that end well pushes a reason out.
pub(super) struct Records<T> {
    /// The second part of a key counts up.
    records: BTreeMap<(GroupId, u64), T>,
    next: u64,
    classes: [Class; 2],
}

#[derive(Default)]
struct Class {
    /// Oldest first, each with its size. One that has been taken still counts.
    keys: VecDeque<((GroupId, u64), usize)>,
    bytes: usize,
}

impl<T> Records<T> {
    pub fn new() -> Self {
        Self { records: BTreeMap::new(), next: 0, classes: Default::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// `reason` is the text of a failure.
    pub fn insert(&mut self, group: GroupId, record: T, reason: Option<usize>) {
        let (key, bytes) = ((group, self.next), OVERHEAD_BYTES + reason.unwrap_or(0));
        self.next += 1;
        self.records.insert(key, record);
        let class = &mut self.classes[usize::from(reason.is_some())];
        class.keys.push_back((key, bytes));
        class.bytes += bytes;
        while class.bytes > BUDGET_BYTES
            && let Some((oldest, bytes)) = class.keys.pop_front()
        {
            class.bytes -= bytes;
            self.records.remove(&oldest);
        }
    }

    pub fn latest(&self, group: GroupId) -> Option<&T> {
        self.records.range((group, 0)..=(group, u64::MAX)).next_back().map(|(_, record)| record)
    }

    /// Removes a group's records. They come oldest first.
    pub fn take(&mut self, group: GroupId) -> Vec<T> {
        let keys: Vec<_> = self.records.range((group, 0)..=(group, u64::MAX)).map(|(&key, _)| key).collect();
        keys.iter().filter_map(|key| self.records.remove(key)).collect()
    }

    /// Whether there is a record of a group with this channel.
    pub fn has_channel(&self, channel: u32) -> bool {
        let (first, last) = GroupId::with_channel(channel);
        self.records.range((first, 0)..=(last, u64::MAX)).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_class_forgets_only_its_own_oldest() {
        let (mut records, group) = (Records::new(), GroupId::of_job);
        records.insert(group(0), 0, Some(10));
        for job in 1..100_000 {
            records.insert(group(job), job, None);
        }
        assert_eq!([0, 1, 99_999].map(|job| records.latest(group(job))), [Some(&0), None, Some(&99_999)]);
        assert_eq!(records.records.len(), 1 + BUDGET_BYTES / OVERHEAD_BYTES);
        assert!(records.has_channel(group(0).channel()) && records.take(group(0)) == [0]);
        assert!(!records.has_channel(group(0).channel()));
    }
}
