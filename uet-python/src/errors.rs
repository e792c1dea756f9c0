//! Errors as exceptions, and waiting in a way that Ctrl-C can end.

use pyo3::prelude::*;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use uet::ErrorKind;

/// How long a wait goes without looking for signals.
pub const SLICE: Duration = Duration::from_millis(50);

pub fn exception(kind: ErrorKind, message: impl ToString) -> PyErr {
    let arguments = (format!("{kind:?}").to_lowercase(), message.to_string());
    let make =
        |py: Python| Ok(PyErr::from_value(py.import("uet._errors")?.call_method1("Error", arguments)?));
    Python::attach(make).unwrap_or_else(|error: PyErr| error)
}

pub fn raise(error: uet::Error) -> PyErr {
    exception(error.kind(), error)
}

pub fn invalid(message: impl ToString) -> PyErr {
    exception(ErrorKind::Invalid, message)
}

/// Runs `work` on a thread of its own, which a signal leaves to end by itself.
pub fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce() -> uet::Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = channel();
    std::thread::Builder::new().spawn(move || _ = sender.send(work()))?;
    loop {
        let lent = &mut receiver;
        match py.detach(move || lent.recv_timeout(SLICE)) {
            Ok(result) => return result.map_err(raise),
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(exception(ErrorKind::System, "uet panicked: please report it"));
            }
        }
    }
}
