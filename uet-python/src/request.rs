//! A group's operations on Python's memory.

use crate::errors::{exception, invalid, raise};
use crate::guard::{Outcome, RequestGuard};
use crate::memory::Memory;
use pyo3::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use uet::{Collective, ErrorKind, InFlight, RawCalls};

/// Starts a group's operations.
pub struct Starter<'a> {
    pub calls: RawCalls<'a>,
    /// The id of the process that the group belongs to.
    pub process: u32,
}

impl Starter<'_> {
    pub fn collective(
        &self,
        collective: Collective,
        input: Option<&Bound<PyAny>>,
        output: &Bound<PyAny>,
    ) -> PyResult<Request> {
        let py = output.py();
        let input = input.map(|input| Memory::of_elements(input, false)).transpose()?;
        let (output, mut dtype) = Memory::of_elements(output, true)?;
        // A buffer that this rank does not use is empty, and of any type.
        if let Some((input, input_dtype)) = &input {
            if output.is_empty() {
                dtype = *input_dtype;
            } else if !input.is_empty() && *input_dtype != dtype {
                return Err(invalid(format!(
                    "the input is {input_dtype:?} and the output {dtype:?}: use one type"
                )));
            }
        }
        let input = input.map(|(memory, _)| memory);
        let operation = py.detach(|| {
            let input = input.as_ref().map(|input| input.bytes().cast_const());
            // SAFETY: the request keeps both buffers alive until the operation has ended or been dropped.
            // That Python leaves them alone meanwhile is the package's documented rule.
            unsafe { self.calls.collective(collective, dtype, input, output.bytes()) }
        });
        Ok(self.request(operation, [input, Some(output)]))
    }

    pub fn barrier(&self) -> Request {
        self.request(self.calls.barrier(), [None, None])
    }

    pub fn send(&self, to: u32, tag: u32, data: &Bound<PyAny>) -> PyResult<Request> {
        let (data, _) = Memory::of_elements(data, false)?;
        // SAFETY: as for a collective.
        let operation = unsafe { self.calls.send(to, tag, data.bytes()) };
        Ok(self.request(operation, [Some(data), None]))
    }

    pub fn recv(&self, from: Option<u32>, tag: u32, buffer: &Bound<PyAny>) -> PyResult<Request> {
        let (buffer, dtype) = Memory::of_elements(buffer, true)?;
        // SAFETY: as for a collective.
        let operation = unsafe { self.calls.recv(from, tag, dtype, buffer.bytes()) };
        Ok(self.request(operation, [None, Some(buffer)]))
    }

    fn request(&self, operation: InFlight, buffers: [Option<Memory>; 2]) -> Request {
        Request { guard: RequestGuard::new(operation, buffers, self.process), new_timeout: AtomicU64::new(0) }
    }
}

#[pyclass(frozen)]
pub struct Request {
    guard: RequestGuard<InFlight>,
    /// In nanoseconds, or 0. Whichever thread is waiting for the operation passes it on.
    new_timeout: AtomicU64,
}

#[pymethods]
impl Request {
    /// Returns `None` if the time is up, and else the sender and count of a receive, or zeros.
    fn wait(&self, py: Python, seconds: Option<f64>) -> PyResult<Option<(u32, usize)>> {
        let wait = |operation: &mut InFlight, time| {
            if let nanos @ 1.. = self.new_timeout.swap(0, Relaxed) {
                operation.set_timeout(Duration::from_nanos(nanos));
            }
            operation.wait_timeout(time)
        };
        match self.guard.wait(py, seconds, wait)? {
            Outcome::Ended(Ok(Some(received))) => Ok(Some((received.from, received.count))),
            Outcome::Ended(Ok(None)) => Ok(Some((0, 0))),
            Outcome::Ended(Err(error)) => Err(raise(error)),
            Outcome::Cancelled => Err(exception(ErrorKind::Aborted, "the operation was cancelled")),
            Outcome::TimedOut => Ok(None),
        }
    }

    /// Counted from the operation's start. It takes effect in the next wait, or the current one.
    fn set_timeout(&self, seconds: f64) {
        self.new_timeout.store(((seconds * 1e9) as u64).max(1), Relaxed);
    }

    fn cancel(&self, py: Python) -> PyResult<()> {
        self.guard.cancel(py)
    }
}
