//! Errors: a kind for programs, and a sentence with the cause and the remedy for people.

use std::fmt;
use std::sync::Arc;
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
    /// A peer died, cannot be reached or refused a message.
    Peer,
    /// Ranks made different calls, or a message does not fit its receive.
    Mismatch,
    /// An operation outlasted its timeout.
    Timeout,
    /// Another rank failed, or a collective was abandoned midway.
    Aborted,
    /// The endpoint or group was closed first.
    Closed,
}

/// Why a call failed.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    code: Option<ReturnCode>,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string().into(), code: None }
    }

    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Invalid, message)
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

/// The error of an asynchronous call, with the buffer that the call had taken.
#[non_exhaustive]
pub struct Failed<T> {
    /// Why it failed.
    pub error: Error,
    /// The buffer, which may be partly written.
    pub buffer: Vec<T>,
    /// The input of a collective out of place. Otherwise it is empty.
    pub input: Vec<T>,
}

impl<T> From<Failed<T>> for Error {
    fn from(failed: Failed<T>) -> Self {
        failed.error
    }
}

impl<T> fmt::Display for Failed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> fmt::Debug for Failed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for Failed<T> {}
