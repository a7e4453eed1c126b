//! The engine's errors as Python exceptions.

use std::cell::RefCell;

use fusegraph::Error;
use pyo3::exceptions::{
    PyKeyError, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;

thread_local! {
    /// What the allocation callback raised during the current call.
    static REFUSAL: RefCell<Option<PyErr>> = const { RefCell::new(None) };
}

pub fn note_refusal(error: PyErr) {
    REFUSAL.set(Some(error));
}

/// Runs `work` without the GIL. A failed allocation raises the allocator's own exception.
pub fn detached<T: Send>(
    py: Python,
    work: impl FnOnce() -> fusegraph::Result<T> + Send,
) -> PyResult<T> {
    let (result, refusal) = (py.detach(work), REFUSAL.take());
    result.map_err(|error| refusal.unwrap_or_else(|| exception(error)))
}

pub fn exception(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::DType { .. } => PyTypeError::new_err(message.replace("`cast`", "`Tensor.to`")),
        Error::NotFound { .. } => PyKeyError::new_err(message),
        Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
        Error::Cuda { .. } | Error::CudaUnavailable { .. } => PyRuntimeError::new_err(message),
        // Python picks the subclass, such as `FileNotFoundError`, from the number.
        Error::Io { cause, .. } => match cause.raw_os_error() {
            Some(number) => PyOSError::new_err((number, message)),
            None => PyOSError::new_err(message),
        },
        _ => PyValueError::new_err(message),
    }
}
