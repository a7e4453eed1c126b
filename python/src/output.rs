//! Gives the engine memory from PyTorch's allocator, and makes its results PyTorch tensors.

use std::sync::Arc;

use fusegraph::interop::{self, Allocate, Region};
use fusegraph::{DType, Error, Tensor};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::error::note_refusal;
use crate::input::span;
use crate::torch::Torch;

/// A callable from a number of bytes to a new `torch.UntypedStorage`.
pub struct Storages(pub Py<PyAny>);

/// A storage, and the memory that it had when it was made.
pub struct Block {
    storage: Py<PyAny>,
    address: usize,
    bytes: usize,
}

impl Block {
    /// False once the storage has been freed or moved, which Python can do to a result's.
    pub fn is_in_place(&self, py: Python) -> PyResult<bool> {
        let (address, bytes) = span(self.storage.bind(py))?;
        Ok(address == self.address && bytes >= self.bytes)
    }
}

// SAFETY: each block is a new storage on the context's device, which Python sees only once it is a
// result; a tape runs again only while those are in place. It is made under the context's stream,
// so it is reused only in that stream's order.
unsafe impl Allocate for Storages {
    /// Takes the GIL for the call. Freeing never does: pyo3 defers it until the GIL is next held.
    fn allocate(&self, bytes: usize) -> Option<Region> {
        Python::attach(|py| {
            let attempt = || {
                let storage = self.0.call1(py, (bytes,))?;
                let address = storage.call_method0(py, intern!(py, "data_ptr"))?.extract(py)?;
                let owner = Arc::new(Block { storage, address, bytes });
                // SAFETY: the storage is new, on the context's device and of this size.
                Ok(unsafe { Region::new(address, bytes, owner) })
            };
            attempt().map_err(note_refusal).ok()
        })
    }
}

/// A result, which reaches Python as a tensor that is no view.
pub struct Output {
    pub block: Arc<Block>,
    /// In elements.
    offset: usize,
    dtype: DType,
    shape: Vec<usize>,
}

impl Output {
    pub fn new(tensor: &Tensor) -> fusegraph::Result<Self> {
        let memory = interop::export(tensor)?;
        let block = memory.owner.downcast();
        let block = block.map_err(|_| Error::invalid("export", "a result has no storage"))?;
        Ok(Self {
            block,
            offset: memory.offset,
            dtype: tensor.dtype(),
            shape: tensor.shape().into(),
        })
    }
}

impl<'py> IntoPyObject<'py> for Output {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (torch, storage) = (Torch::get(py)?, self.block.storage.bind(py));
        let unknown = || PyTypeError::new_err(format!("PyTorch has no type {}", self.dtype));
        let options = PyDict::new(py);
        options.set_item(intern!(py, "dtype"), torch.dtype(self.dtype).ok_or_else(unknown)?)?;
        options.set_item(intern!(py, "device"), storage.getattr(intern!(py, "device"))?)?;
        let tensor = torch.empty.bind(py).call((0,), Some(&options))?;
        let shape = PyTuple::new(py, self.shape)?;
        tensor.call_method1(intern!(py, "set_"), (storage, self.offset, shape))
    }
}
