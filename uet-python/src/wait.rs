//! Waiting without the GIL, in a way that Ctrl-C can end.

use crate::errors::{exception, raise};
use pyo3::prelude::*;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use uet::ErrorKind;

/// How long a wait goes without checking for signals.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Locks a mutex that is only ever held with the GIL, and never while Python code runs. So it is free after a fork.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A negative time counts as zero, and one too long for a `Duration` as no limit.
pub fn duration(seconds: Option<f64>) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds?.max(0.0)).ok()
}

/// Calls `attempt` until it has a result or `seconds` have passed, and runs signal handlers in between.
/// `attempt` is told how long it may block, and must release the GIL meanwhile.
pub fn retry<T>(
    py: Python,
    seconds: Option<f64>,
    mut attempt: impl FnMut(Duration) -> PyResult<Option<T>>,
) -> PyResult<Option<T>> {
    let deadline = duration(seconds).and_then(|time| Instant::now().checked_add(time));
    loop {
        let time = match deadline {
            Some(deadline) => deadline.saturating_duration_since(Instant::now()).min(SIGNAL_INTERVAL),
            None => SIGNAL_INTERVAL,
        };
        let result = attempt(time)?;
        if result.is_some() || time.is_zero() {
            return Ok(result);
        }
        py.check_signals()?;
    }
}

/// Runs `work` on a thread of its own. After Ctrl-C that thread is left to end by itself.
pub fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> uet::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Ok(result) => return result.map_err(raise),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(exception(ErrorKind::Internal, "uet panicked: please report it"));
            }
        }
    }
}
