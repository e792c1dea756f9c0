//! Sleeping beside a port that raises no interrupt.

use crate::lock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;
use uet_core::link::WaitObject;

const MIN_SLEEP_MICROS: u64 = 20;
/// What an idle link adds to the first packet's latency.
const MAX_SLEEP_MICROS: u64 = 1000;

/// Sleeps between polls, twice as long each time while nothing is sent or received.
#[derive(Default)]
pub(super) struct BackoffWaiter {
    rung: Mutex<bool>,
    wakeup: Condvar,
    micros: AtomicU64,
}

impl BackoffWaiter {
    pub fn reset_backoff(&self) {
        self.micros.store(0, Relaxed);
    }
}

impl WaitObject for BackoffWaiter {
    fn wait(&self, timeout: Option<Duration>) {
        let micros = (2 * self.micros.load(Relaxed)).clamp(MIN_SLEEP_MICROS, MAX_SLEEP_MICROS);
        self.micros.store(micros, Relaxed);
        let time = Duration::from_micros(micros).min(timeout.unwrap_or(Duration::MAX));
        let woken = self.wakeup.wait_timeout_while(lock(&self.rung), time, |rung| !*rung);
        *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
    }

    fn ring(&self) {
        if !std::mem::replace(&mut *lock(&self.rung), true) {
            self.wakeup.notify_one();
        }
    }
}
