//! Errors: a kind and a peer for programs, and a sentence with the cause and the remedy for people.

use std::fmt;
use std::sync::Arc;
use uet_core::PeerId;
use uet_core::wire::ReturnCode;

/// The result of most calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is wrong.
    Invalid,
    /// The operating system refused something.
    System,
    /// The group could not be formed.
    Rendezvous,
    /// A peer died, left or cannot be reached.
    Peer,
    /// Ranks made different calls, or a message does not fit its receive.
    Mismatch,
    /// An operation outlasted its timeout.
    Timeout,
    /// Another rank failed, or an operation was abandoned midway.
    Aborted,
    /// The endpoint or group was closed first.
    Closed,
    /// The caller cancelled the operation, or deregistered its memory.
    Cancelled,
    /// A receive took only the start of a longer message, as it had asked to.
    Truncated,
    /// The library panicked, or code that it called did.
    Internal,
}

/// Why a call failed.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    code: Option<ReturnCode>,
    peer: Option<PeerId>,
    peer_is_rank: bool,
}

impl Error {
    /// An error for a layer above the driver to raise. `message` should name the cause and the remedy.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into(), code: None, peer: None, peer_is_rank: false }
    }

    /// An error of the kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// The error of an operation that has waited for `whom` for this long.
    pub fn timeout(whom: impl fmt::Display, waited: std::time::Duration) -> Self {
        let remedy = "see whether the matching call was made, or raise UET_TIMEOUT";
        Self::new(ErrorKind::Timeout, format!("still waiting for {whom} after {waited:.1?}: {remedy}"))
    }

    /// The same error, with `context` and a colon before its sentence.
    #[must_use]
    pub fn context(&self, context: impl fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..*self }
    }

    /// The same error, about this rank of the whole job.
    #[must_use]
    pub fn with_rank(self, rank: u32) -> Self {
        self.with_peer(PeerId(rank), true)
    }

    pub(crate) fn with_peer(self, peer: PeerId, peer_is_rank: bool) -> Self {
        Self { peer: Some(peer), peer_is_rank, ..self }
    }

    pub(crate) fn with_code(self, code: Option<ReturnCode>) -> Self {
        Self { code, ..self }
    }

    /// The code with which a peer refused the operation, if it did.
    pub fn return_code(&self) -> Option<ReturnCode> {
        self.code
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The peer that the error is about, if it is about one.
    pub fn peer(&self) -> Option<PeerId> {
        self.peer
    }

    /// In a group: the rank that died, left, aborted or disagreed, by its number in the whole job.
    pub fn rank(&self) -> Option<u32> {
        self.peer.filter(|_| self.peer_is_rank).map(|peer| peer.0)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Readable, because it is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}
