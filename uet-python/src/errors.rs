//! Errors as `uet.Error`.

use pyo3::prelude::*;
use uet::ErrorKind;

pub fn exception(kind: ErrorKind, message: impl ToString) -> PyErr {
    raise(uet::Error::new(kind, message.to_string()))
}

pub fn invalid(message: impl ToString) -> PyErr {
    exception(ErrorKind::Invalid, message)
}

pub fn raise(error: uet::Error) -> PyErr {
    convert(&error, error.to_string(), None)
}

/// For an error of the endpoint with this identity, which is part of every `uet.Peer`.
pub fn raise_for_endpoint(identity: u64, error: uet::Error) -> PyErr {
    let mut message = error.to_string();
    if error.kind() == ErrorKind::Timeout {
        // The library names only the setting, which has no effect on a call that gives its own timeout.
        message = message.replace("UET_TIMEOUT", "`timeout`, whose default is UET_TIMEOUT");
    }
    convert(&error, message, Some(identity))
}

fn convert(error: &uet::Error, message: String, identity: Option<u64>) -> PyErr {
    let make = |py: Python| -> PyResult<PyErr> {
        let peer = match (identity, error.peer()) {
            (Some(identity), Some(peer)) => {
                Some(py.import("uet._peer")?.call_method1("Peer", (peer.0, identity))?)
            }
            _ => None,
        };
        let kind = format!("{:?}", error.kind()).to_lowercase();
        let arguments = (kind, message, peer, error.rank());
        Ok(PyErr::from_value(py.import("uet._errors")?.call_method1("Error", arguments)?))
    };
    Python::attach(make).unwrap_or_else(|error| error)
}
