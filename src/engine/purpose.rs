//! What each of the core's operations is for, packed into its id.

use rustc_hash::FxHashMap;
use uet_collective::Token;
use uet_core::{OpId, RegionId};

const TOKEN_BITS: u32 = 22;
const COPY: u64 = 1 << 63;

/// Counts up, and wraps after 2^41 calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TaskId(u64);

impl TaskId {
    pub(super) fn next(self) -> Self {
        Self((self.0 + 1) % (COPY >> TOKEN_BITS))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Task(TaskId, Token),
    /// The send of a copy, which may outlive its task.
    Copy(u64),
    /// The receive that waits for another rank's failure.
    Abort,
}

impl From<Purpose> for OpId {
    fn from(purpose: Purpose) -> Self {
        OpId(match purpose {
            Purpose::Task(task, token) => task.0 << TOKEN_BITS | u64::from(token.0),
            Purpose::Copy(number) => COPY | number,
            Purpose::Abort => u64::MAX,
        })
    }
}

impl From<OpId> for Purpose {
    fn from(OpId(id): OpId) -> Self {
        match id {
            u64::MAX => Self::Abort,
            COPY.. => Self::Copy(id - COPY),
            _ => Self::Task(TaskId(id >> TOKEN_BITS), Token(id as u32 % (1 << TOKEN_BITS))),
        }
    }
}

/// Copies that are being sent, each with the task that waits for it, if any.
pub(super) struct Copies {
    /// No task waits for a copy up to this size.
    pub small: u64,
    open: FxHashMap<u64, (RegionId, Option<TaskId>)>,
    count: u64,
}

impl Copies {
    pub fn new(small: u64) -> Self {
        Self { small, open: FxHashMap::default(), count: 0 }
    }

    pub fn add(&mut self, region: RegionId, task: Option<TaskId>) -> OpId {
        self.count += 1;
        self.open.insert(self.count, (region, task));
        Purpose::Copy(self.count).into()
    }

    pub fn remove(&mut self, number: u64) -> Option<(RegionId, Option<TaskId>)> {
        self.open.remove(&number)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
