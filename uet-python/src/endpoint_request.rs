//! An endpoint's operation, and its completion as Python sees it.

use crate::errors::{exception, raise_for_endpoint};
use crate::guard::{Outcome, RequestGuard};
use crate::wake::TokenWaker;
use pyo3::prelude::*;
use uet::{Envelope, ErrorKind, PendingOperation};

/// The fields that an operation has no use for are 0 or `None`.
#[pyclass(frozen, get_all)]
#[derive(Default)]
pub struct Completion {
    peer: u32,
    /// A message's tag, or the key of the region that was written.
    tag: Option<u64>,
    length: u32,
    data: Option<u64>,
    truncated: bool,
    /// The bits that an atomic fetched.
    value: u64,
}

impl From<Envelope> for Completion {
    fn from(Envelope { peer, tag, len, data, .. }: Envelope) -> Self {
        Self { peer: peer.0, tag, length: len, data, ..Self::default() }
    }
}

impl From<uet::Completion> for Completion {
    fn from(completion: uet::Completion) -> Self {
        let mut converted = completion.envelope.map(Self::from).unwrap_or_default();
        if let Some(peer) = completion.peer {
            converted.peer = peer.0;
        }
        converted.truncated = completion.error.is_some_and(|error| error.kind() == ErrorKind::Truncated);
        converted.value = completion.value;
        converted
    }
}

#[pyclass(frozen)]
pub struct EndpointRequest {
    pub guard: RequestGuard<PendingOperation>,
    /// The endpoint's, for the peers that errors name.
    pub identity: u64,
}

#[pymethods]
impl EndpointRequest {
    /// Returns `None` if the time is up.
    fn wait(&self, py: Python, seconds: Option<f64>) -> PyResult<Option<Completion>> {
        match self.guard.wait(py, seconds, PendingOperation::wait_timeout)? {
            Outcome::Ended(Ok(completion)) => Ok(Some(completion.into())),
            Outcome::Ended(Err(error)) => Err(raise_for_endpoint(self.identity, error)),
            Outcome::Cancelled => Err(exception(ErrorKind::Cancelled, "the operation was cancelled")),
            Outcome::TimedOut => Ok(None),
        }
    }

    fn poll(&self, py: Python, waker: &TokenWaker) -> PyResult<bool> {
        self.guard.poll(py, &waker.0)
    }

    /// An operation that has ended keeps its result.
    fn cancel(&self, py: Python) -> PyResult<()> {
        let test = |operation: &mut PendingOperation, time| {
            // Without this, a message that arrived between the test and the cancellation would be lost.
            operation.cancel_unmatched();
            operation.wait_timeout(time)
        };
        match self.guard.wait(py, Some(0.0), test)? {
            Outcome::TimedOut => self.guard.cancel(py),
            Outcome::Ended(_) | Outcome::Cancelled => Ok(()),
        }
    }
}
