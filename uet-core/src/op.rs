//! Operations: what a caller asks for, and how each ends.

use crate::Span;
use crate::wire::{NackCode, ReturnCode};

/// A remote endpoint, numbered by the driver, which alone knows addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PeerId(pub u32);

/// The caller's name for an operation. It comes back in the operation's one [`Completion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpId(pub u64);

/// The highest queue number: `ses.resource_index` has 12 bits.
pub(crate) const LAST_QUEUE: u16 = 0xFFF;

/// A message to send.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Message {
    pub(crate) to: PeerId,
    pub(crate) data: Span,
    pub(crate) tag: Option<u64>,
    pub(crate) queue: u16,
    pub(crate) initiator: Option<u32>,
    pub(crate) lazy: bool,
    pub(crate) urgent: bool,
}

impl Message {
    /// An untagged message of less than 4 GiB. `data` must stay unchanged until the send completes.
    pub fn new(to: PeerId, data: Span) -> Self {
        Self { to, data, tag: None, queue: 0, initiator: None, lazy: false, urgent: false }
    }

    /// Makes it a tagged message.
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Addresses one of the peer's 4,096 queues. A message matches only receives on its own.
    pub fn queue(self, queue: u16) -> Self {
        Self { queue, ..self }
    }

    /// Names its sender otherwise than [`Config::initiator`](crate::Config::initiator) does.
    pub fn initiator(self, initiator: u32) -> Self {
        Self { initiator: Some(initiator), ..self }
    }

    /// Nobody waits for this send to complete, so its ACK may wait for data to ride with.
    pub fn lazy(self) -> Self {
        Self { lazy: true, ..self }
    }

    /// Lets a message of one packet pass queued data and congestion control, and so leave send order.
    pub fn urgent(self) -> Self {
        Self { urgent: true, ..self }
    }
}

/// Which message a receive takes: the first that fits, in the order each peer sent them.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Matching {
    pub(crate) source: Option<PeerId>,
    tag: Option<u64>,
    ignored: u64,
    pub(crate) queue: u16,
    pub(crate) any_order: bool,
}

impl Matching {
    /// Untagged messages from any peer.
    pub fn untagged() -> Self {
        Self { source: None, tag: None, ignored: 0, queue: 0, any_order: false }
    }

    /// Messages with this tag from any peer.
    pub fn tag(tag: u64) -> Self {
        Self { tag: Some(tag), ..Self::untagged() }
    }

    /// Only from `peer`. The receive then fails if that peer dies.
    pub fn from(self, peer: PeerId) -> Self {
        Self { source: Some(peer), ..self }
    }

    /// Leaves these bits of the tag out of the comparison.
    pub fn ignoring(self, ignored: u64) -> Self {
        Self { ignored, ..self }
    }

    /// Looks at another queue than 0.
    pub fn queue(self, queue: u16) -> Self {
        Self { queue, ..self }
    }

    /// Takes a message even if an earlier one is still missing. Right for tags that are unique.
    pub fn any_order(self) -> Self {
        Self { any_order: true, ..self }
    }

    /// The peer that it is restricted to, if any.
    pub fn source(&self) -> Option<PeerId> {
        self.source
    }

    pub(crate) fn fits(&self, message: &Envelope) -> bool {
        let tags_agree = match (self.tag, message.tag) {
            (Some(wanted), Some(tag)) => (wanted ^ tag) & !self.ignored == 0,
            (wanted, tag) => wanted == tag,
        };
        tags_agree && self.queue == message.queue && self.source.is_none_or(|peer| peer == message.peer)
    }
}

/// What is known of a message apart from its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The other end.
    pub peer: PeerId,
    /// Its queue.
    pub queue: u16,
    /// Its tag, if it has one.
    pub tag: Option<u64>,
    /// What its sender calls itself.
    pub initiator: u32,
    /// Its length in bytes.
    pub len: u32,
}

/// The end of an operation. The endpoint never names that operation's span again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The operation.
    pub op: OpId,
    /// The message that was sent or received. After an error a receive's span may be partly written.
    pub result: Result<Envelope, OpError>,
}

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpError {
    /// Nothing came from the peer for [`Config::peer_timeout`](crate::Config::peer_timeout).
    #[error("the peer stopped answering: check that it is running and that UDP passes both ways")]
    PeerSilent(PeerId),
    /// The peer is heard, but acknowledged nothing for that long.
    #[error("the peer is alive but our data does not reach it: check the path MTU and the firewall")]
    Undeliverable(PeerId),
    /// The peer gave up the connection. The message may have been partly placed, so it is not resent.
    #[error("the peer dropped the connection ({1}): it restarted, or took this process for dead")]
    Reset(PeerId, NackCode),
    /// The peer answered a send with an error.
    #[error("the peer refused the message ({1}): check that its receive is posted and large enough")]
    Refused(PeerId, ReturnCode),
    /// The sender abandoned the message that this receive had matched, or sent it inconsistently.
    #[error("the peer abandoned its message before the end: see its log for the cause")]
    Abandoned(PeerId),
    /// The message does not fit the receive. Nothing was placed.
    #[error("a message of {len} bytes does not fit the receive's {room} bytes and element size")]
    DoesNotFit {
        /// The sender.
        peer: PeerId,
        /// The message's length.
        len: u32,
        /// The receive's.
        room: u64,
    },
    /// The operation is beyond a limit.
    #[error("{0}")]
    Limit(&'static str),
    /// The caller cancelled it.
    #[error("the operation was cancelled")]
    Cancelled,
}

impl OpError {
    /// The peer that the error is about.
    pub fn peer(&self) -> Option<PeerId> {
        match *self {
            Self::PeerSilent(peer)
            | Self::Undeliverable(peer)
            | Self::Reset(peer, _)
            | Self::Refused(peer, _)
            | Self::Abandoned(peer)
            | Self::DoesNotFit { peer, .. } => Some(peer),
            Self::Limit(_) | Self::Cancelled => None,
        }
    }
}
