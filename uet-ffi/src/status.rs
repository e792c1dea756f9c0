//! Errors and panics as a code and a message.

use crate::handles::uet_peer;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use uet::{ErrorKind, PeerId};

/// What became of a call. Errors are negative, and later versions may add some.
pub type uet_status = i32;
/// It succeeded.
pub const UET_OK: uet_status = 0;
/// The request has not ended yet, or no message has arrived yet.
pub const UET_PENDING: uet_status = 1;
/// A setting or an argument is wrong.
pub const UET_ERR_INVALID: uet_status = -1;
/// The operating system refused something.
pub const UET_ERR_SYSTEM: uet_status = -2;
/// The group could not be formed.
pub const UET_ERR_RENDEZVOUS: uet_status = -3;
/// A rank or a peer died, left or cannot be reached.
pub const UET_ERR_PEER: uet_status = -4;
/// Ranks made different calls, or a message does not fit its receive.
pub const UET_ERR_MISMATCH: uet_status = -5;
/// An operation outlasted UET_TIMEOUT, or its own timeout.
pub const UET_ERR_TIMEOUT: uet_status = -6;
/// The group was aborted, here or on another rank; or a peer abandoned a message midway.
pub const UET_ERR_ABORTED: uet_status = -7;
/// The group or the endpoint was closed first.
pub const UET_ERR_CLOSED: uet_status = -8;
/// A fault of the library's. Please report it.
pub const UET_ERR_INTERNAL: uet_status = -9;
/// The operation was cancelled, or its region was deregistered.
pub const UET_ERR_CANCELLED: uet_status = -10;
/// A receive with UET_TRUNCATE took only the start of a longer message.
pub const UET_ERR_TRUNCATED: uet_status = -11;
/// There is no such operation to cancel.
pub const UET_ERR_NOT_FOUND: uet_status = -12;

/// What uet_last_error_rank returns for an error that is about no rank.
pub const UET_NO_RANK: u32 = 0xFFFF_FFFF;

#[derive(Default)]
struct LastError {
    message: CString,
    rank: Option<u32>,
    peer: uet_peer,
}

thread_local! {
    static LAST: RefCell<LastError> = RefCell::default();
}

pub struct Failure {
    status: uet_status,
    message: String,
    subject: Subject,
}

/// Whom a failure is about.
#[derive(Clone, Copy)]
enum Subject {
    Nobody,
    Rank(u32),
    /// Only its endpoint can make a handle of it: see [`Failure::name_peer`].
    PeerId(PeerId),
    Peer(uet_peer),
}

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl Failure {
    pub fn new(status: uet_status, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), subject: Subject::Nobody }
    }

    /// Turns the id of the peer that it is about, if any, into a handle.
    pub fn name_peer(mut self, handle: impl FnOnce(PeerId) -> uet_peer) -> Self {
        if let Subject::PeerId(id) = self.subject {
            self.subject = Subject::Peer(handle(id));
        }
        self
    }
}

impl From<uet::Error> for Failure {
    fn from(error: uet::Error) -> Self {
        let subject = match (error.rank(), error.peer()) {
            (Some(rank), _) => Subject::Rank(rank),
            (None, Some(peer)) => Subject::PeerId(peer),
            (None, None) => Subject::Nobody,
        };
        Self { status: status_of(error.kind()), message: error.to_string(), subject }
    }
}

pub fn status_of(kind: ErrorKind) -> uet_status {
    match kind {
        ErrorKind::Invalid => UET_ERR_INVALID,
        ErrorKind::System => UET_ERR_SYSTEM,
        ErrorKind::Rendezvous => UET_ERR_RENDEZVOUS,
        ErrorKind::Peer => UET_ERR_PEER,
        ErrorKind::Mismatch => UET_ERR_MISMATCH,
        ErrorKind::Timeout => UET_ERR_TIMEOUT,
        ErrorKind::Aborted => UET_ERR_ABORTED,
        ErrorKind::Closed => UET_ERR_CLOSED,
        ErrorKind::Cancelled => UET_ERR_CANCELLED,
        ErrorKind::Truncated => UET_ERR_TRUNCATED,
        _ => UET_ERR_INTERNAL,
    }
}

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(UET_ERR_INVALID, message)
}

pub fn pending() -> Failure {
    Failure::new(UET_PENDING, String::new())
}

pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("{name} is null")))
}

/// The body of every exported function that can fail or panic.
pub fn guard(body: impl FnOnce() -> Result) -> uet_status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Failure::new(UET_ERR_INTERNAL, format!("uet panicked: {}", text.unwrap_or_default())))
    });
    let Err(Failure { status, message, subject }) = outcome else { return UET_OK };
    if status < UET_OK {
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let mut error = LastError { message, rank: None, peer: 0 };
        match subject {
            Subject::Rank(rank) => error.rank = Some(rank),
            Subject::Peer(peer) => error.peer = peer,
            Subject::PeerId(_) | Subject::Nobody => {}
        }
        // A destructor may call after this thread's storage has gone.
        let _ = LAST.try_with(|last| last.replace(error));
    }
    status
}

/// The message of this thread's latest error, valid until its next. It is never null.
#[unsafe(no_mangle)]
pub extern "C" fn uet_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().message.as_ptr()).unwrap_or(c"".as_ptr())
}

/// The rank that this thread's latest error is about, or UET_NO_RANK: the one that died, left, aborted or
/// disagreed. It is its number in the whole job, even if a subgroup had the error.
#[unsafe(no_mangle)]
pub extern "C" fn uet_last_error_rank() -> u32 {
    LAST.try_with(|last| last.borrow().rank).ok().flatten().unwrap_or(UET_NO_RANK)
}

/// The peer of an endpoint that this thread's latest error is about, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn uet_last_error_peer() -> uet_peer {
    LAST.try_with(|last| last.borrow().peer).unwrap_or(0)
}
