//! Operations and their outcomes, in terms that suit both the driver and the strict peer.

use uet_core::wire::ReturnCode;

/// A test's name for an operation.
pub type Ticket = u64;

/// What an operation does. Atomics work on u64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Sends the data, with this tag if any.
    Send(Option<u64>),
    /// Takes a message with this tag, or with none, that is no longer than the data.
    Receive(Option<u64>),
    /// Writes the data, with this immediate value if any.
    Write(Option<u64>),
    /// Waits for a write's immediate value.
    AwaitImmediate,
    /// Reads as many bytes as the data has.
    Read,
    /// Adds the data, which is little-endian, to an array.
    Sum,
    /// Adds this to one element, and fetches what that was.
    FetchSum(u64),
    /// Replaces one element if it is `compare`, and fetches what it was.
    #[allow(missing_docs, reason = "the variant explains them")]
    Swap { compare: u64, swap: u64 },
}

/// An operation with the one other host.
#[derive(Clone, Debug)]
pub struct Work {
    /// What it does.
    pub verb: Verb,
    /// Its buffer.
    pub data: Vec<u8>,
    /// By ROD rather than RUD.
    pub is_ordered: bool,
    /// With `dc`.
    pub is_delivery_complete: bool,
    /// The key of the other host's region.
    pub key: u64,
    /// The place in that region.
    pub offset: u64,
}

impl Work {
    /// By RUD, and with no key.
    pub fn new(verb: Verb, data: Vec<u8>) -> Self {
        Self { verb, data, is_ordered: false, is_delivery_complete: false, key: 0, offset: 0 }
    }
}

/// Why an operation failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The target said so.
    Code(ReturnCode),
    /// The target is gone, or its PDC is.
    Peer(String),
    /// Anything else.
    Other(String),
}

/// How an operation ended.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Why it failed, if it did.
    pub failure: Option<Failure>,
    /// What it read or received.
    pub data: Vec<u8>,
    /// What it fetched, or the immediate value.
    pub value: u64,
    /// Of a strict peer's send: a response put it on the overflow list.
    pub was_unexpected: bool,
}

impl Outcome {
    pub(super) fn failed(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}
