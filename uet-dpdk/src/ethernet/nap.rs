//! Sleeping beside a port that raises no interrupt.

use crate::lock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;
use uet_core::link::Doorbell;

const SHORTEST_MICROS: u64 = 20;
/// What an idle link adds to the first packet's latency.
const LONGEST_MICROS: u64 = 1000;

/// Naps grow while nothing arrives.
#[derive(Default)]
pub(super) struct Nap {
    rung: Mutex<bool>,
    bell: Condvar,
    micros: AtomicU64,
}

impl Nap {
    pub fn shorten(&self) {
        self.micros.store(0, Relaxed);
    }
}

impl Doorbell for Nap {
    fn wait(&self, timeout: Option<Duration>) {
        let micros = (2 * self.micros.load(Relaxed)).clamp(SHORTEST_MICROS, LONGEST_MICROS);
        self.micros.store(micros, Relaxed);
        let time = Duration::from_micros(micros).min(timeout.unwrap_or(Duration::MAX));
        let woken = self.bell.wait_timeout_while(lock(&self.rung), time, |rung| !*rung);
        *woken.unwrap_or_else(PoisonError::into_inner).0 = false;
    }

    fn ring(&self) {
        if !std::mem::replace(&mut *lock(&self.rung), true) {
            self.bell.notify_one();
        }
    }
}
