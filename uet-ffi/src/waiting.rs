//! Requests.

use crate::status::{Result, given, guard, invalid, pending, uet_status};
use std::mem::MaybeUninit;
use std::time::Duration;
use uet::{InFlight, Received};

/// An operation that has been started. Its buffers are the library's until it has ended or been freed.
pub struct uet_request(pub InFlight);

/// A message that has been received.
#[repr(C)]
pub struct uet_message {
    /// The sender.
    pub rank: u32,
    /// How many elements it had.
    pub count: usize,
}

pub fn report(received: Option<Received>, message: Option<&mut MaybeUninit<uet_message>>) -> Result {
    if let Some(message) = message {
        let Received { from, count, .. } =
            received.ok_or_else(|| invalid("only a receive has a message: pass null"))?;
        message.write(uet_message { rank: from, count });
    }
    Ok(())
}

/// A negative time is no limit.
pub fn timeout(milliseconds: i64) -> Duration {
    milliseconds.try_into().map_or(Duration::MAX, Duration::from_millis)
}

/// Waits for up to `timeout_ms`, or without limit if that is negative. Returns UET_PENDING if the time is up,
/// and else the operation's result, as often as it is asked. For a receive, `message` may be other than null.
#[unsafe(no_mangle)]
pub extern "C" fn uet_wait(
    request: Option<&mut uet_request>,
    timeout_ms: i64,
    message: Option<&mut MaybeUninit<uet_message>>,
) -> uet_status {
    guard(|| {
        let time = timeout(timeout_ms);
        report(given(request, "request")?.0.wait_timeout(time).ok_or_else(pending)??, message)
    })
}

/// uet_wait with no time.
#[unsafe(no_mangle)]
pub extern "C" fn uet_test(
    request: Option<&mut uet_request>,
    message: Option<&mut MaybeUninit<uet_message>>,
) -> uet_status {
    uet_wait(request, 0, message)
}

/// Frees a request, or null. One that has not ended is cancelled at once, which for a collective fails its group.
#[unsafe(no_mangle)]
pub extern "C" fn uet_request_free(request: Option<Box<uet_request>>) {
    crate::group::free(request);
}
