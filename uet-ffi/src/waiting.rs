//! Requests.

use crate::calls::array;
use crate::status::{Result, UET_NO_RANK, given, guard, invalid, pending, uet_status};
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::time::Duration;
use uet::{InFlight, Received};

/// Waiting for up to this many requests allocates nothing.
const INLINE_REQUESTS: usize = 32;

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

pub fn report(received: Option<Received>, message: Option<&mut MaybeUninit<uet_message>>) {
    if let Some(message) = message {
        message.write(match received {
            Some(Received { from, count, .. }) => uet_message { rank: from, count },
            None => uet_message { rank: UET_NO_RANK, count: 0 },
        });
    }
}

/// A negative time is no limit.
pub fn timeout(milliseconds: i64) -> Duration {
    milliseconds.try_into().map_or(Duration::MAX, Duration::from_millis)
}

/// Waits for up to `timeout_ms`, or without limit if that is negative. Returns UET_PENDING if the time is up,
/// and else the operation's result, as often as it is asked. `message` may be null. For anything but a receive
/// it gets UET_NO_RANK and a count of 0.
#[unsafe(no_mangle)]
pub extern "C" fn uet_wait(
    request: Option<&mut uet_request>,
    timeout_ms: i64,
    message: Option<&mut MaybeUninit<uet_message>>,
) -> uet_status {
    guard(|| {
        let result = given(request, "request")?.0.wait_timeout(timeout(timeout_ms)).ok_or_else(pending)?;
        report(result?, message);
        Ok(())
    })
}

/// uet_wait for whichever of `count` requests ends first. They may belong to different groups. `index` gets that
/// request's position, or SIZE_MAX if none has ended. Null entries are skipped, so a loop can free the request
/// that has ended, put null in its place and call again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn uet_wait_any(
    requests: *const *mut uet_request,
    count: usize,
    timeout_ms: i64,
    index: Option<&mut MaybeUninit<usize>>,
    message: Option<&mut MaybeUninit<uet_message>>,
) -> uet_status {
    guard(|| {
        let index = given(index, "index")?.write(usize::MAX);
        // SAFETY: the caller has that many entries there.
        let entries = unsafe { &*array(requests, count, "requests")? };
        check_requests(entries)?;
        let mut flights = SmallVec::<[_; INLINE_REQUESTS]>::new();
        for (position, &entry) in entries.iter().enumerate() {
            // SAFETY: an entry is null or a request that only this thread is using, and none appears twice.
            if let Some(request) = unsafe { entry.as_mut() } {
                flights.push((position, &mut request.0));
            }
        }
        let ended = InFlight::wait_any(flights.iter_mut().map(|it| &mut *it.1), timeout(timeout_ms));
        let (position, flight) = &mut flights[ended.ok_or_else(pending)?];
        *index = *position;
        report(flight.wait()?, message);
        Ok(())
    })
}

fn check_requests(entries: &[*mut uet_request]) -> Result {
    let mut sorted: SmallVec<[_; INLINE_REQUESTS]> = entries.iter().filter(|it| !it.is_null()).collect();
    if sorted.is_empty() {
        return Err(invalid("there is no request to wait for: give at least one that is not null"));
    }
    sorted.sort_unstable();
    if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(invalid("a request appears twice: give each once"));
    }
    Ok(())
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
