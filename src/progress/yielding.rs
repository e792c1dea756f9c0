//! Sharing a core while polling. Yielding is what lets ranks outnumber cores, but on a core of our own
//! it only delays the next look at the link.

#[cfg(all(test, loom))]
pub(super) use loom::thread::yield_now;
use std::cell::Cell;
#[cfg(not(all(test, loom)))]
pub(super) use std::thread::yield_now;
use std::time::{Duration, Instant};

/// A yield that takes this long let another thread run.
const CONTENDED_YIELD: Duration = Duration::from_micros(4);
/// After such a yield, this many idle polls all yield.
const CONTENDED_POLLS: i32 = 64;
/// Otherwise one idle poll in this many does.
const YIELD_INTERVAL: i32 = 16;

thread_local! {
    /// Above 0, polls that will still yield. Below, polls since one did.
    static CONTENTION: Cell<i32> = const { Cell::new(0) };
}

/// Call it after each poll that found nothing.
pub(super) fn back_off() {
    let contention = CONTENTION.replace(CONTENTION.get() - 1);
    if contention > 0 || contention <= -YIELD_INTERVAL || cfg!(all(test, loom)) {
        let start = Instant::now();
        yield_now();
        CONTENTION.set(if start.elapsed() >= CONTENDED_YIELD {
            CONTENDED_POLLS
        } else {
            (contention - 1).max(0)
        });
    }
}
