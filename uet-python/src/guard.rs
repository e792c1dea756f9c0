//! An operation together with the Python memory that it uses. Any thread may wait for it or cancel it.

use crate::errors::invalid;
use crate::memory::Memory;
use crate::wait::{lock, retry};
use pyo3::prelude::*;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, TryLockError};
use std::task::{Context, Waker};
use std::time::Duration;

/// How long a thread sleeps before it tries again for an operation that another thread is waiting for.
const RETRY_INTERVAL: Duration = Duration::from_micros(100);

/// What became of a wait.
pub enum Outcome<T> {
    Ended(T),
    Cancelled,
    TimedOut,
}

/// Keeps an operation's buffers until it has ended or been cancelled. Dropping a `P` must cancel it.
pub struct RequestGuard<P> {
    // Fields drop in this order, so the operation is cancelled before its buffers are released.
    operation: Mutex<Option<P>>,
    buffers: Mutex<[Option<Memory>; 2]>,
    /// Makes a waiting thread give way, which a mutex alone would not.
    is_cancelled: AtomicBool,
    process: u32,
}

impl<P: Send> RequestGuard<P> {
    /// `process` is the id of the process that the operation's engine belongs to.
    pub fn new(operation: P, buffers: [Option<Memory>; 2], process: u32) -> Self {
        Self {
            operation: Mutex::new(Some(operation)),
            buffers: Mutex::new(buffers),
            is_cancelled: AtomicBool::new(false),
            process,
        }
    }

    /// `wait_timeout` is the operation's own method, which has a result only once the operation has ended.
    pub fn wait<T: Send>(
        &self,
        py: Python,
        seconds: Option<f64>,
        wait_timeout: impl Fn(&mut P, Duration) -> Option<T> + Sync,
    ) -> PyResult<Outcome<T>> {
        let outcome = retry(py, seconds, |time| {
            if self.is_cancelled.load(Relaxed) {
                return Ok(Some(Outcome::Cancelled));
            }
            let outcome = self.try_with(py, |operation| match operation {
                Some(operation) => wait_timeout(operation, time).map(Outcome::Ended),
                None => Some(Outcome::Cancelled),
            })?;
            Ok(outcome.flatten())
        })?;
        match outcome {
            Some(Outcome::Ended(_)) => self.release_buffers(),
            // The cancelling thread may not have got that far, and the caller is about to reuse the buffers.
            Some(Outcome::Cancelled) => self.cancel(py)?,
            _ => {}
        }
        Ok(outcome.unwrap_or(Outcome::TimedOut))
    }

    /// Whether the operation has ended or been cancelled. If not, `waker` is woken when it is worth asking again.
    pub fn poll(&self, py: Python, waker: &Waker) -> PyResult<bool>
    where
        P: Future + Unpin,
    {
        let has_ended = self.try_with(py, |operation| match operation {
            Some(operation) => Pin::new(operation).poll(&mut Context::from_waker(waker)).is_ready(),
            None => true,
        })?;
        if has_ended.is_none() {
            // Another thread is using the operation, so the waker could not be left with it.
            waker.wake_by_ref();
        }
        Ok(has_ended == Some(true))
    }

    pub fn cancel(&self, py: Python) -> PyResult<()> {
        self.is_cancelled.store(true, Relaxed);
        while self.try_with(py, |operation| *operation = None)?.is_none() {}
        self.release_buffers();
        Ok(())
    }

    /// Uses the operation without the GIL. Returns nothing, after a short sleep, if another thread is using it.
    fn try_with<R: Send>(
        &self,
        py: Python,
        run: impl FnOnce(&mut Option<P>) -> R + Send,
    ) -> PyResult<Option<R>> {
        let result = py.detach(|| match self.operation.try_lock() {
            Ok(mut operation) => Some(run(&mut operation)),
            Err(TryLockError::Poisoned(poisoned)) => Some(run(&mut poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => {
                std::thread::sleep(RETRY_INTERVAL);
                None
            }
        });
        // A forked child lacks the thread that holds the lock, and would wait for ever.
        if result.is_none() && std::process::id() != self.process {
            return Err(invalid("the request belongs to the process from which this one was forked"));
        }
        Ok(result)
    }

    fn release_buffers(&self) {
        let buffers = std::mem::take(&mut *lock(&self.buffers));
        // The lock is free by now, as it must be while an object's destructor runs.
        drop(buffers);
    }
}
