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
    let make = |py: Python| -> PyResult<PyErr> {
        let arguments = (format!("{:?}", error.kind()).to_lowercase(), error.to_string());
        Ok(PyErr::from_value(py.import("uet._errors")?.call_method1("Error", arguments)?))
    };
    Python::attach(make).unwrap_or_else(|error| error)
}
