//! What each of the core's operations is for, packed into its id.

use uet_collective::Token;
use uet_core::OpId;

const TOKEN_BITS: u32 = 22;
const COPY: u64 = 1 << 63;
const DISCARD: u64 = u64::MAX - 1;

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
    /// The receive that waits for a notice from another rank.
    Notice,
    /// A receive that takes nothing, to be rid of a message.
    Discard,
}

impl From<Purpose> for OpId {
    fn from(purpose: Purpose) -> Self {
        OpId(match purpose {
            Purpose::Task(task, token) => task.0 << TOKEN_BITS | u64::from(token.0),
            Purpose::Copy(number) => COPY | number,
            Purpose::Notice => u64::MAX,
            Purpose::Discard => DISCARD,
        })
    }
}

impl From<OpId> for Purpose {
    fn from(OpId(id): OpId) -> Self {
        match id {
            u64::MAX => Self::Notice,
            DISCARD => Self::Discard,
            COPY.. => Self::Copy(id - COPY),
            _ => Self::Task(TaskId(id >> TOKEN_BITS), Token(id as u32 % (1 << TOKEN_BITS))),
        }
    }
}
