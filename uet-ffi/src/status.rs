//! Errors and panics as a code and a message.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use uet::ErrorKind;

/// What became of a call. Errors are negative, and later versions may add some.
pub type uet_status = i32;
/// It succeeded.
pub const UET_OK: uet_status = 0;
/// The request has not ended yet.
pub const UET_PENDING: uet_status = 1;
/// A setting or an argument is wrong.
pub const UET_ERR_INVALID: uet_status = -1;
/// The operating system refused something.
pub const UET_ERR_SYSTEM: uet_status = -2;
/// The group could not be formed.
pub const UET_ERR_RENDEZVOUS: uet_status = -3;
/// A rank died or cannot be reached.
pub const UET_ERR_PEER: uet_status = -4;
/// Ranks made different calls, or a message does not fit its receive.
pub const UET_ERR_MISMATCH: uet_status = -5;
/// An operation outlasted UET_TIMEOUT.
pub const UET_ERR_TIMEOUT: uet_status = -6;
/// The group was aborted, here or on another rank.
pub const UET_ERR_ABORTED: uet_status = -7;
/// The group was closed first.
pub const UET_ERR_CLOSED: uet_status = -8;
/// A fault of the library's. Please report it.
pub const UET_ERR_INTERNAL: uet_status = -9;

thread_local! {
    static LAST: RefCell<CString> = RefCell::default();
}

pub struct Failure(uet_status, String);

pub type Result<T = ()> = std::result::Result<T, Failure>;

impl From<uet::Error> for Failure {
    fn from(error: uet::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => UET_ERR_INVALID,
            ErrorKind::System => UET_ERR_SYSTEM,
            ErrorKind::Rendezvous => UET_ERR_RENDEZVOUS,
            ErrorKind::Peer => UET_ERR_PEER,
            ErrorKind::Mismatch => UET_ERR_MISMATCH,
            ErrorKind::Timeout => UET_ERR_TIMEOUT,
            ErrorKind::Aborted => UET_ERR_ABORTED,
            ErrorKind::Closed => UET_ERR_CLOSED,
            _ => UET_ERR_INTERNAL,
        };
        Self(status, error.to_string())
    }
}

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure(UET_ERR_INVALID, message.into())
}

pub fn pending() -> Failure {
    Failure(UET_PENDING, String::new())
}

pub fn given<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| invalid(format!("{name} is null")))
}

/// The body of every exported function that can fail or panic.
pub fn guard(body: impl FnOnce() -> Result) -> uet_status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Failure(UET_ERR_INTERNAL, format!("uet panicked: {}", text.unwrap_or_default())))
    });
    let Err(Failure(status, message)) = outcome else { return UET_OK };
    if status < UET_OK {
        // A destructor may call after this thread's storage has gone.
        let _ =
            LAST.try_with(|last| last.replace(CString::new(message.replace('\0', " ")).unwrap_or_default()));
    }
    status
}

/// The message of this thread's latest error, valid until its next. It is never null.
#[unsafe(no_mangle)]
pub extern "C" fn uet_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}
