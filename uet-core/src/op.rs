//! Operations: what a caller asks for, and how each ends.

use crate::wire::{NackCode, ReturnCode};
use crate::{AtomicOp, DType, Delivery, RegionId, Remote, Span, Target};

/// A remote endpoint, numbered by the driver, which alone knows addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PeerId(pub u32);

/// The caller's name for an operation. It comes back in the operation's one [`Completion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OpId(pub u64);

/// The highest queue number: `ses.resource_index` has 12 bits.
pub(crate) const LAST_QUEUE: u16 = 0xFFF;

pub(crate) const NO_SUCH_QUEUE: OpError = OpError::Limit("queues are numbered from 0 to 4095");
pub(crate) const NOT_A_DATAGRAM: OpError =
    OpError::Limit("UUD carries only untagged messages of one packet: use RUD");

/// What a message does at its target. Offsets are into the region whose key is the message's tag.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Action {
    Send,
    Write { offset: u64 },
    Read { offset: u64 },
    Atomic { offset: u64, op: AtomicOp, dtype: DType },
    Fetch { offset: u64, op: AtomicOp, dtype: DType, operand: u64, compare: u64 },
}

/// A message to send, or an operation on a peer's memory.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Message {
    pub(crate) to: Target,
    pub(crate) action: Action,
    pub(crate) span: Span,
    pub(crate) header_data: Option<u64>,

    pub(crate) channel: u32,
    pub(crate) tag: Option<u64>,
    pub(crate) initiator: Option<u32>,
    pub(crate) lazy: bool,
    pub(crate) urgent: bool,
    pub(crate) delivery_complete: bool,
}

impl Message {
    /// An untagged message of less than 4 GiB. `data` must stay unchanged until the send completes.
    pub fn new(to: impl Into<Target>, data: Span) -> Self {
        Self {
            to: to.into(),
            action: Action::Send,
            span: data,
            header_data: None,
            channel: 0,
            tag: None,
            initiator: None,
            lazy: false,
            urgent: false,
            delivery_complete: false,
        }
    }

    fn on(at: Remote, action: Action, data: Span) -> Self {
        Self { action, tag: Some(at.key), ..Self::new(at.target, data) }
    }

    /// A write. With `immediate`, the target hears of it once all of it has landed.
    pub fn write(at: Remote, data: Span, immediate: Option<u64>) -> Self {
        Self { header_data: immediate, ..Self::on(at, Action::Write { offset: at.offset }, data) }
    }

    /// A read that fills `into`.
    pub fn read(at: Remote, into: Span) -> Self {
        Self::on(at, Action::Read { offset: at.offset }, into)
    }

    /// Applies `op` to an array, atomically for each element. The operands are big-endian.
    pub fn atomic(at: Remote, op: AtomicOp, dtype: DType, operands: Span) -> Self {
        Self::on(at, Action::Atomic { offset: at.offset, op, dtype }, operands)
    }

    /// Applies `op` to one element, given as bits. [`Completion::value`] is what it was before.
    pub fn fetch(at: Remote, op: AtomicOp, dtype: DType, operand: u64, compare: u64) -> Self {
        Self::on(
            at,
            Action::Fetch { offset: at.offset, op, dtype, operand, compare },
            Span::new(RegionId(0), 0),
        )
    }

    /// The same with another buffer, for a driver that is lent it later.
    pub fn with_data(self, data: Span) -> Self {
        Self { span: data, ..self }
    }

    /// The peer that it is for.
    pub fn peer(&self) -> PeerId {
        self.to.peer
    }

    /// Its length, if it can be sent.
    pub(crate) fn check(&self, payload_size: u32) -> Result<u32, OpError> {
        let Target { delivery, job, process, index, .. } = self.to;
        let Ok(len) = u32::try_from(self.span.len) else {
            return Err(OpError::Limit("a message must be shorter than 4 GiB: split it"));
        };
        if index > LAST_QUEUE {
            return Err(NO_SUCH_QUEUE);
        }
        if process > 0xFFF || job.is_some_and(|job| job >= 1 << 24) {
            return Err(OpError::Limit("a process must be below 4096, and a job below 2^24"));
        }
        if let Action::Atomic { op, .. } = self.action
            && (op.compares() || op == AtomicOp::Read)
        {
            return Err(OpError::Limit("that atomic takes one element: fetch with it"));
        }
        match (delivery, self.action) {
            (Delivery::Rud | Delivery::Rod, _) => Ok(len),
            (Delivery::Rudi, Action::Write { .. } | Action::Read { .. }) if self.header_data.is_none() => {
                Ok(len)
            }
            (Delivery::Rudi, _) => Err(OpError::Limit("RUDI carries only plain writes and reads: use RUD")),
            (Delivery::Uud, Action::Send) if self.tag.is_none() && len <= payload_size => Ok(len),
            (Delivery::Uud, _) => Err(NOT_A_DATAGRAM),
        }
    }

    /// Adds 64 bits that the receiver finds in [`Envelope::data`] and [`Completion::value`]. On a write
    /// they are its immediate data. Reads and atomics carry none, and ignore the call.
    pub fn data(self, data: u64) -> Self {
        match self.action {
            Action::Send | Action::Write { .. } => Self { header_data: Some(data), ..self },
            _ => self,
        }
    }

    /// Puts it on another channel than 0. Channels to one peer are served in turn, so a backlog on one
    /// does not hold up the others. Send order holds within a channel only. The number is not sent, and
    /// means nothing outside [`Delivery::Rud`].
    pub fn channel(self, channel: u32) -> Self {
        Self { channel, ..self }
    }

    /// Makes it a tagged message.
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Addresses one of the peer's 4,096 queues. A message matches only receives on its own.
    pub fn queue(self, queue: u16) -> Self {
        Self { to: self.to.index(queue), ..self }
    }

    /// Names its sender otherwise than [`Config::initiator`](crate::Config::initiator) does.
    pub fn initiator(self, initiator: u32) -> Self {
        Self { initiator: Some(initiator), ..self }
    }

    /// Nobody waits for this send to complete, so its ACK may wait for data to piggyback on.
    pub fn lazy(self) -> Self {
        Self { lazy: true, ..self }
    }

    /// A send completes only once a receive has its bytes, and not when the peer has stashed them. An empty
    /// one has none to wait for. Operations on memory always complete that late.
    pub fn delivery_complete(self) -> Self {
        Self { delivery_complete: true, ..self }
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
    pub(crate) tag: Option<u64>,
    pub(crate) ignored: u64,
    pub(crate) queue: u16,
    pub(crate) any_order: bool,
    pub(crate) truncating: bool,
    /// It takes only the message that was claimed under this number. Otherwise it is 0.
    pub(crate) claim: u64,
}

impl Matching {
    /// Untagged messages from any peer.
    pub fn untagged() -> Self {
        Self { source: None, tag: None, ignored: 0, queue: 0, any_order: false, truncating: false, claim: 0 }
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

    /// Takes the start of a message that is longer than the receive. Both ends then succeed, and
    /// [`Envelope::len`] is the whole message's length. A reduction takes whole elements only.
    pub fn truncating(self) -> Self {
        Self { truncating: true, ..self }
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
    /// Its tag, if it has one; or the key of the region that it is for.
    pub tag: Option<u64>,
    /// What its sender calls itself.
    pub initiator: u32,
    /// Its length in bytes.
    pub len: u32,
    /// The 64 bits of [`Message::data`], or a write's immediate data.
    pub data: Option<u64>,
}

/// The end of an operation. The endpoint never names that operation's span again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Completion {
    /// The operation.
    pub op: OpId,
    /// The message that was sent or received. After an error a receive's span may be partly written.
    pub result: Result<Envelope, OpError>,
    /// The bits that an atomic fetched, or the [`Envelope::data`] that arrived. Otherwise it is 0.
    pub value: u64,
}

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OpError {
    /// Nothing came from the peer for [`Config::peer_timeout`](crate::Config::peer_timeout).
    #[error(
        "the peer stopped answering: check that it is running and that UDP passes both ways, or if it was only paused, raise UET_PEER_TIMEOUT"
    )]
    PeerSilent(PeerId),
    /// The peer is heard, but acknowledged nothing for that long.
    #[error("the peer is alive but our data does not reach it: check the path MTU and the firewall")]
    Undeliverable(PeerId),
    /// The peer gave up the connection. The message may have been partly placed, so it is not resent.
    #[error(
        "the peer dropped the connection ({1}): it restarted, or took this process for dead after a pause longer than UET_PEER_TIMEOUT"
    )]
    Reset(PeerId, NackCode),
    /// The peer answered a send with an error.
    #[error("the peer refused the operation ({1}): {remedy}", remedy = remedy(*.1))]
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
    /// The caller removed the peer.
    #[error("the peer was removed from the endpoint")]
    Removed(PeerId),
}

fn remedy(code: ReturnCode) -> &'static str {
    match code {
        ReturnCode::BAD_JOB_ID | ReturnCode::BAD_PID => "it is another job or process",
        ReturnCode::BAD_INDEX | ReturnCode::BAD_MKEY => {
            "check the key and the index, and that the region is still registered"
        }
        ReturnCode::PERM_VIOLATION | ReturnCode::OP_VIOLATION => {
            "its access does not allow this job, operation or mode"
        }
        ReturnCode::BAD_GENERATION | ReturnCode::DISABLED_GEN => {
            "its index has changed, and part of an atomic may have been applied: use ROD, or atomics of one packet"
        }
        ReturnCode::BAD_ADDR => "check the offset and the length against the region's",
        ReturnCode::AMO_UNALIGNED => "the offset must be a multiple of the element's size",
        ReturnCode::AMO_UNSUPPORTED_OP
        | ReturnCode::AMO_UNSUPPORTED_DT
        | ReturnCode::AMO_UNSUPPORTED_SIZE => "use another atomic or type",
        ReturnCode::UNSUPPORTED_OP | ReturnCode::UNSUPPORTED_SIZE => {
            "use another operation, or the same MTU and UET_PAYLOAD on both ends"
        }
        _ => "check that its receive is posted and large enough",
    }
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
            | Self::Removed(peer)
            | Self::DoesNotFit { peer, .. } => Some(peer),
            Self::Limit(_) | Self::Cancelled => None,
        }
    }
}
