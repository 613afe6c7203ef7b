//! Which Python exception each error becomes.

use std::cell::Cell;

use pyo3::exceptions::{
    PyIndexError, PyKeyboardInterrupt, PyMemoryError, PyOverflowError, PyRuntimeError, PyTypeError,
    PyValueError,
};
use pyo3::prelude::*;
use wootz::Error;

pub type Result<T> = std::result::Result<T, Exception>;

/// A `PyErr` that `?` can also make from the library's errors, which the orphan rule forbids `PyErr` itself.
pub struct Exception(PyErr);

thread_local! {
    /// The library's errors cannot carry an exception, so one that a callback raises waits here meanwhile.
    static RAISED: Cell<Option<Exception>> = const { Cell::new(None) };
}

/// Runs Python code for the library. Its exception comes back when the library's error is raised.
pub fn callback<T>(run: impl FnOnce(Python) -> Result<T>) -> wootz::Result<T> {
    Python::attach(run).map_err(|exception| {
        RAISED.set(Some(exception));
        Error::Interrupted
    })
}

impl From<Error> for Exception {
    fn from(error: Error) -> Self {
        if let (Error::Interrupted, Some(raised)) = (&error, RAISED.take()) {
            return raised;
        }
        let raise = match error {
            Error::Axis { .. } | Error::Index { .. } | Error::NoEntries { .. } => PyIndexError::new_err,
            Error::TooLarge { .. } => PyOverflowError::new_err,
            Error::OutOfMemory { .. } => PyMemoryError::new_err,
            Error::File { .. } | Error::Device { .. } | Error::TooFewValues => PyRuntimeError::new_err,
            Error::Interrupted => PyKeyboardInterrupt::new_err,
            _ => PyValueError::new_err,
        };
        Exception(raise(error.to_string()))
    }
}

impl From<PyErr> for Exception {
    fn from(error: PyErr) -> Self {
        Exception(error)
    }
}

impl From<Exception> for PyErr {
    fn from(exception: Exception) -> Self {
        exception.0
    }
}

pub fn value_error(message: impl Into<String>) -> Exception {
    PyValueError::new_err(message.into()).into()
}

pub fn runtime_error(message: impl Into<String>) -> Exception {
    PyRuntimeError::new_err(message.into()).into()
}

pub fn type_error(message: impl Into<String>) -> Exception {
    PyTypeError::new_err(message.into()).into()
}

/// Says what was `needed` in place of `object`.
pub fn expected(needed: &str, object: &Bound<PyAny>) -> String {
    let name = object.get_type().name();
    format!("expected {needed}, not {}", name.map_or("that".into(), |name| name.to_string()))
}
