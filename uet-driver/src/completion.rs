//! The entries of the completion queue.

use crate::{Error, Result};
use bytes::Bytes;
use std::time::Duration;
use uet_core::{Envelope, PeerId};

/// What a [`Completion`] reports: the end of an operation, or an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CompletionKind {
    /// A send.
    Send,
    /// A receive.
    Recv,
    /// A write to a peer's memory.
    Write,
    /// A read of a peer's memory.
    Read,
    /// An atomic on an array.
    Atomic,
    /// An atomic that fetches its element.
    Fetch,
    /// A wait for a peer's write with immediate data.
    Immediate,
    /// A connection to a peer.
    Connect,
    /// A measurement of the path to a peer.
    Probe,
    /// An event: an unknown peer has connected, or a foreign one has been accepted. It comes before anything from that peer.
    PeerJoined,
    /// An event: a connected peer has closed, died or been replaced, and its id is no longer valid. It comes
    /// after the failures of that peer's operations. Messages that had arrived whole can still be received.
    PeerLeft,
}

/// The end of an operation, whose buffer is its caller's again; or an event about a peer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Completion {
    /// What the operation was posted with. An event has 0.
    pub context: u64,
    /// What has ended or happened.
    pub kind: CompletionKind,
    /// Why the operation failed, if it did. Its buffer may then be partly written.
    pub error: Option<Error>,
    /// The other end, if it is known.
    pub peer: Option<PeerId>,
    /// The tag, length and data of what was sent or received. A truncated message has its true length.
    pub envelope: Option<Envelope>,
    /// The bits that an atomic fetched, or the data of a message or a write. Otherwise it is 0.
    pub value: u64,
    /// What a probe or a connection found out.
    pub path: Option<Box<PathReport>>,
    /// A shared send buffer is released with the completion, so its owner's destructor never runs inside the driver.
    pub(crate) _sent: Option<Bytes>,
}

impl Completion {
    pub(crate) fn new(context: u64, kind: CompletionKind, peer: Option<PeerId>) -> Self {
        Self { context, kind, error: None, peer, envelope: None, value: 0, path: None, _sent: None }
    }

    /// The completion if its operation succeeded, and else the error.
    pub fn into_result(self) -> Result<Self> {
        match self.error {
            Some(error) => Err(error),
            None => Ok(self),
        }
    }

    /// Whether it reports a peer's coming or going, rather than an operation.
    pub fn is_event(&self) -> bool {
        matches!(self.kind, CompletionKind::PeerJoined | CompletionKind::PeerLeft)
    }
}

/// What probes found out about the way to a rank and back.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PathReport {
    /// The rank, in the whole job; or for an endpoint, the peer's id.
    pub rank: u32,
    /// Short probes sent, over all source ports in turn.
    pub sent: u32,
    /// Those of them that were answered.
    pub answered: u32,
    /// The longest UDP payload that was seen to get there, of a few that are tried.
    pub longest_datagram: usize,
    /// The quickest answer.
    pub least_rtt: Option<Duration>,
    /// Only from [`ProbePlan::Rates`](crate::ProbePlan::Rates): the bits per second of each entropy value's path,
    /// if it and the way back work. It is a lower bound: a train's time includes a round trip, and both hosts' work.
    pub rates: Vec<Option<u64>>,
}
