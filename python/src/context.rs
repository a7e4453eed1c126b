//! Where a call runs: a device, its stream, and the allocator that its results come from.

use std::sync::Arc;

use fusegraph::interop::{self, Allocate, Exported, Region};
use fusegraph::{Device, Tensor};
use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dlpack::{self, Place};
use crate::error::{detached, note_refusal};

/// A callable from a number of bytes to a new storage that has a `data_ptr()`.
struct Storages(Py<PyAny>);

// SAFETY: each block is a new storage on the context's device, which Python sees only once it is a
// result. It is made under the context's stream, so it is reused only in that stream's order.
unsafe impl Allocate for Storages {
    /// Takes the GIL for the call. Freeing never does: pyo3 defers it until the GIL is next held.
    fn allocate(&self, bytes: usize) -> Option<Region> {
        Python::attach(|py| {
            let attempt = || {
                let storage = self.0.call1(py, (bytes,))?;
                let address = storage.call_method0(py, intern!(py, "data_ptr"))?.extract(py)?;
                // SAFETY: the storage is new, on the context's device and of this size. It was
                // made under the context's stream, so it is reused only in that stream's order.
                Ok(unsafe { Region::new(address, bytes, Arc::new(storage)) })
            };
            attempt().map_err(note_refusal).ok()
        })
    }
}

#[pyclass(frozen, module = "fusegraph._native")]
pub struct Context {
    pub device: Device,
    place: Place,
}

#[pymethods]
impl Context {
    #[staticmethod]
    fn cpu(threads: usize, allocate: Py<PyAny>) -> Self {
        Self { device: interop::cpu(threads, Storages(allocate)), place: (dlpack::CPU, 0) }
    }

    #[staticmethod]
    fn cuda(py: Python, index: u16, stream: usize, allocate: Py<PyAny>) -> PyResult<Self> {
        // SAFETY: the package passes PyTorch's current stream on that GPU, and uses the context
        // only while that stream is current.
        let open = || unsafe { interop::cuda(index.into(), stream, Storages(allocate)) };
        Ok(Self { device: detached(py, open)?, place: (dlpack::CUDA, index.into()) })
    }
}

impl Context {
    pub fn borrow(&self, capsule: &Bound<PyAny>) -> PyResult<Tensor> {
        dlpack::borrow(capsule, &self.device, self.place)
    }
}

/// A result, which reaches Python as (storage, type name, offset, shape).
pub struct Output {
    memory: Exported,
    dtype: String,
    shape: Vec<usize>,
}

impl Output {
    pub fn new(tensor: &Tensor) -> fusegraph::Result<Self> {
        let (dtype, shape) = (tensor.dtype().to_string(), tensor.shape().into());
        Ok(Self { memory: interop::export(tensor)?, dtype, shape })
    }
}

impl<'py> IntoPyObject<'py> for Output {
    type Target = PyTuple;
    type Output = Bound<'py, PyTuple>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        let storage = self.memory.owner.downcast_ref::<Py<PyAny>>();
        let storage = storage.ok_or_else(|| PyRuntimeError::new_err("a result has no storage"))?;
        (storage, self.dtype, self.memory.offset, self.shape).into_pyobject(py)
    }
}
