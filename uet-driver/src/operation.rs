//! What a caller can post, and the memory that goes with it.

use crate::{CompletionKind, Error, Result, UserBuffer};
use arrayvec::ArrayVec;
use bytes::Bytes;
use std::time::Duration;
use uet_core::link::Address;
use uet_core::{AtomicOp, DType, Matching, PeerId, Placement, Remote, Span, Target};

/// The most pieces that one [`Buffer`] can have.
pub const MAX_PIECES: usize = 4;

/// The local memory of an operation. These convert into one:
///
/// | Type | Use |
/// |---|---|
/// | [`Span`] | Part of a registered region |
/// | [`UserBuffer`] | A pointer and a length, with no registration |
/// | [`Bytes`] | Data to send, shared without a copy |
/// | `&[u8]` | Data to send, copied when it is posted |
#[derive(Debug)]
pub struct Buffer<'a>(pub(crate) Source<'a>);

#[derive(Debug)]
pub(crate) enum Source<'a> {
    One(Piece),
    Many(ArrayVec<Piece, MAX_PIECES>),
    Shared(Bytes),
    CopyOfSlice(&'a [u8]),
    CopyOfSpan(Span),
}

#[derive(Debug)]
pub(crate) enum Piece {
    Span(Span),
    User(UserBuffer),
}

impl Buffer<'_> {
    /// One message in several pieces: up to [`MAX_PIECES`] spans or user buffers, taken in order.
    pub fn pieces(pieces: impl IntoIterator<Item = impl Into<Self>>) -> Result<Self> {
        let mut all = ArrayVec::new();
        for piece in pieces {
            let Source::One(piece) = piece.into().0 else {
                return Err(Error::invalid("a piece must be a span of a region, or a user buffer"));
            };
            if all.try_push(piece).is_err() {
                return Err(Error::invalid(format!("a buffer has at most {MAX_PIECES} pieces: join some")));
            }
        }
        Ok(Self(Source::Many(all)))
    }

    /// Data to send that is copied out of `span` when it is posted, so that the span may change at once.
    pub fn copy_of(span: Span) -> Self {
        Self(Source::CopyOfSpan(span))
    }

    /// No bytes: for a message that is all in its tag and data.
    pub fn empty() -> Self {
        Self(Source::Many(ArrayVec::new()))
    }
}

impl From<Span> for Buffer<'_> {
    fn from(span: Span) -> Self {
        Self(Source::One(Piece::Span(span)))
    }
}

impl From<UserBuffer> for Buffer<'_> {
    fn from(buffer: UserBuffer) -> Self {
        Self(Source::One(Piece::User(buffer)))
    }
}

impl From<Bytes> for Buffer<'_> {
    fn from(bytes: Bytes) -> Self {
        Self(Source::Shared(bytes))
    }
}

impl<'a> From<&'a [u8]> for Buffer<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Source::CopyOfSlice(bytes))
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Buffer<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Source::CopyOfSlice(bytes))
    }
}

/// How long [`Operation::probe`] goes on.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ProbePlan {
    /// Until it is known whether full packets pass, or else which do. It fails if the peer is silent for this long.
    PathMtu(Duration),
    /// For about half a second, which is enough to measure loss. It tries the longest datagram of the link.
    Measure,
    /// Measure each path's rate, with five trains of about 100 KiB.
    Rates,
}

#[derive(Debug)]
pub(crate) enum Action {
    Send {
        to: Target,
        tag: Option<u64>,
    },
    Write(Remote),
    Read(Remote),
    Atomic {
        at: Remote,
        op: AtomicOp,
        dtype: DType,
    },
    Fetch {
        at: Remote,
        op: AtomicOp,
        dtype: DType,
        operand: u64,
        comparand: u64,
    },
    Recv(Matching),
    AwaitImmediate,
    /// Boxed, as an address would make every operation twice as long to move.
    Connect(Box<Address>),
    Probe(PeerId, ProbePlan),
}

/// What an operation's builder methods have set.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Modifiers {
    pub data: Option<u64>,
    pub channel: u32,
    pub initiator: Option<u32>,
    pub lazy: bool,
    pub urgent: bool,
    pub delivery_complete: bool,
    pub placement: Option<Placement>,
    pub timeout: Option<Duration>,
}

/// Something to post. A message, a write or a read is shorter than 4 GiB.
#[derive(Debug)]
#[must_use]
pub struct Operation<'a> {
    pub(crate) action: Action,
    pub(crate) buffer: Buffer<'a>,
    pub(crate) modifiers: Modifiers,
}

impl<'a> Operation<'a> {
    fn new(action: Action, buffer: impl Into<Buffer<'a>>) -> Self {
        Self { action, buffer: buffer.into(), modifiers: Modifiers::default() }
    }

    /// Sends a message, with or without a tag. It ends once the peer has all of it, which for a message
    /// above 1 MiB means once the peer has posted its receive.
    pub fn send(to: impl Into<Target>, tag: Option<u64>, data: impl Into<Buffer<'a>>) -> Self {
        Self::new(Action::Send { to: to.into(), tag }, data)
    }

    /// Receives one message into the start of `buffer`.
    pub fn recv(matching: Matching, buffer: impl Into<Buffer<'a>>) -> Self {
        Self::new(Action::Recv(matching), buffer)
    }

    /// Writes to a peer's region. It ends once all has landed.
    pub fn write(at: Remote, data: impl Into<Buffer<'a>>) -> Self {
        Self::new(Action::Write(at), data)
    }

    /// Fills `buffer` from a peer's region.
    pub fn read(at: Remote, buffer: impl Into<Buffer<'a>>) -> Self {
        Self::new(Action::Read(at), buffer)
    }

    /// Applies `op` to as many elements as there are operands, atomically for each. The operands are
    /// little-endian, and are copied when it is posted.
    pub fn atomic(at: Remote, op: AtomicOp, dtype: DType, operands: impl Into<Buffer<'a>>) -> Self {
        Self::new(Action::Atomic { at, op, dtype }, operands)
    }

    /// Applies `op` to one element, and ends with what it was in [`Completion::value`](crate::Completion::value).
    /// All three values are the element's bits, in the low bytes. Most operations ignore the comparand.
    pub fn fetch(at: Remote, op: AtomicOp, dtype: DType, operand: u64, comparand: u64) -> Self {
        Self::new(Action::Fetch { at, op, dtype, operand, comparand }, Buffer::empty())
    }

    /// Waits for a write with [data](Self::data) to have landed in any region.
    pub fn await_immediate() -> Self {
        Self::new(Action::AwaitImmediate, Buffer::empty())
    }

    /// Makes this endpoint a peer of one that accepts peers, and finds the path MTU between them. It ends with
    /// the new peer's id. From then on each end notices when the other leaves or dies.
    pub fn connect(address: Address) -> Self {
        Self::new(Action::Connect(Box::new(address)), Buffer::empty())
    }

    /// Tests the path to a peer that knows this endpoint. The peer's program need not do anything.
    pub fn probe(peer: PeerId, plan: ProbePlan) -> Self {
        Self::new(Action::Probe(peer, plan), Buffer::empty())
    }

    /// Gives a send 64 bits of data for its receive's completion, or a write immediate data.
    pub fn data(mut self, data: u64) -> Self {
        self.modifiers.data = Some(data);
        self
    }

    /// Puts it on another channel than 0. Channels to a peer take turns, and messages keep their order only within one.
    pub fn channel(mut self, channel: u32) -> Self {
        self.modifiers.channel = channel;
        self
    }

    /// Sets what the receiver sees as [`Envelope::initiator`](uet_core::Envelope::initiator).
    pub fn initiator(mut self, initiator: u32) -> Self {
        self.modifiers.initiator = Some(initiator);
        self
    }

    /// Says that nobody waits for its completion, so the peer may hold the ACK until it has data to send.
    pub fn lazy(mut self) -> Self {
        self.modifiers.lazy = true;
        self
    }

    /// Has a send end only once a receive has its bytes, and not when the peer has stashed them. An empty send
    /// has none to wait for. Operations on memory always end that late.
    pub fn delivery_complete(mut self) -> Self {
        self.modifiers.delivery_complete = true;
        self
    }

    /// Lets a message of one packet pass queued data and congestion control, and so leave send order.
    pub fn urgent(mut self) -> Self {
        self.modifiers.urgent = true;
        self
    }

    /// Has a receive combine the message with its buffer. That needs [`MemoryTable::set_reducer`](crate::MemoryTable::set_reducer).
    pub fn placement(mut self, placement: Placement) -> Self {
        self.modifiers.placement = Some(placement);
        self
    }

    /// Fails it if it has not ended after this long. Without a timeout it waits for as long as its peer lives.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.modifiers.timeout = Some(timeout);
        self
    }
}

impl Operation<'_> {
    /// Another handle to its data, if that is shared. An owner of a lock holds one while it posts, so that
    /// a refusal never runs the data's destructor under the lock.
    pub fn shared_data(&self) -> Option<Bytes> {
        if let Source::Shared(bytes) = &self.buffer.0 { Some(bytes.clone()) } else { None }
    }
}

impl Action {
    pub fn kind(&self) -> CompletionKind {
        match self {
            Self::Send { .. } => CompletionKind::Send,
            Self::Write(_) => CompletionKind::Write,
            Self::Read(_) => CompletionKind::Read,
            Self::Atomic { .. } => CompletionKind::Atomic,
            Self::Fetch { .. } => CompletionKind::Fetch,
            Self::Recv(_) => CompletionKind::Recv,
            Self::AwaitImmediate => CompletionKind::Immediate,
            Self::Connect(_) => CompletionKind::Connect,
            Self::Probe(..) => CompletionKind::Probe,
        }
    }

    /// The peer that it names.
    pub fn peer(&self) -> Option<PeerId> {
        match *self {
            Self::Send { to, .. } => Some(to.peer()),
            Self::Write(at) | Self::Read(at) | Self::Atomic { at, .. } | Self::Fetch { at, .. } => {
                Some(at.peer())
            }
            Self::Recv(matching) => matching.source(),
            Self::Probe(peer, _) => Some(peer),
            Self::AwaitImmediate | Self::Connect(_) => None,
        }
    }
}
