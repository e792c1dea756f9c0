//! Sharing a core while polling. Yielding is what lets ranks outnumber cores, but on a core of our own
//! it only delays the next look at the link.

use super::yield_now;
use std::cell::Cell;
use std::time::{Duration, Instant};

/// A yield that takes this long let somebody else run.
const TELLING: Duration = Duration::from_micros(4);
/// After one such, this many idle polls all yield. Otherwise one in `SELDOM` does.
const CROWDED_POLLS: i32 = 64;
const SELDOM: i32 = 16;

thread_local! {
    /// Above 0, polls that will still yield. Below, polls since one did.
    static CROWDING: Cell<i32> = const { Cell::new(0) };
}

pub(super) fn give_way() {
    let crowding = CROWDING.replace(CROWDING.get() - 1);
    if crowding > 0 || crowding <= -SELDOM || cfg!(all(test, loom)) {
        let start = Instant::now();
        yield_now();
        CROWDING.set(if start.elapsed() >= TELLING { CROWDED_POLLS } else { (crowding - 1).max(0) });
    }
}
