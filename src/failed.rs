//! The error of a call that had taken its caller's buffers.

use std::fmt;
use uet_driver::Error;

/// The error of an asynchronous call, with the buffer that the call had taken.
#[non_exhaustive]
pub struct Failed<T> {
    /// Why it failed.
    pub error: Error,
    /// The buffer, which may be partly written.
    pub buffer: Vec<T>,
    /// The input of a collective out of place. Otherwise it is empty.
    pub input: Vec<T>,
}

impl<T> From<Failed<T>> for Error {
    fn from(failed: Failed<T>) -> Self {
        failed.error
    }
}

impl<T> fmt::Display for Failed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> fmt::Debug for Failed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> std::error::Error for Failed<T> {}
