//! Reads a PyTorch tensor in place.

use std::sync::Arc;

use fusegraph::interop::{self, Region};
use fusegraph::{DType, Device, Tensor};
use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error::exception;
use crate::torch::Torch;

/// Where a tensor's elements are at one moment. Holding a storage does not hold its memory, which
/// `resize_` frees or moves, so a later call must look again.
#[derive(PartialEq)]
pub struct Location {
    address: usize,
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

/// A tensor that lies wholly within its storage.
pub struct Input<'py> {
    location: Location,
    /// Whether the memory is a copy that Python cannot reach.
    is_private: bool,
    bytes: usize,
    storage: Bound<'py, PyAny>,
}

fn sizes(tuple: Bound<PyAny>) -> PyResult<Vec<usize>> {
    tuple.cast::<PyTuple>()?.iter_borrowed().map(|size| size.extract()).collect()
}

/// The address and the size in bytes that a storage has now.
pub fn span(storage: &Bound<PyAny>) -> PyResult<(usize, usize)> {
    let py = storage.py();
    let address = storage.call_method0(intern!(py, "data_ptr"))?.extract()?;
    Ok((address, storage.call_method0(intern!(py, "nbytes"))?.extract()?))
}

impl<'py> Input<'py> {
    /// `place` is the `torch.device` that the tensor must be on.
    pub fn new(tensor: &Bound<'py, PyAny>, place: &Py<PyAny>) -> PyResult<Self> {
        let (py, torch) = (tensor.py(), Torch::get(tensor.py())?);
        let device = tensor.getattr(intern!(py, "device"))?;
        if !device.eq(place)? {
            let problem = format!("one tensor is on {place} and another on {device}");
            return Err(PyValueError::new_err(problem));
        }
        let kind = tensor.getattr(intern!(py, "dtype"))?;
        let layout = tensor.getattr(intern!(py, "layout"))?;
        let Some(dtype) = torch.engine_dtype(&kind).filter(|_| layout.is(&torch.strided)) else {
            let problem = format!("a tensor of {kind} with layout {layout} is not supported");
            return Err(PyTypeError::new_err(problem));
        };
        let shape = sizes(tensor.getattr(intern!(py, "shape"))?)?;
        let strides = sizes(tensor.call_method0(intern!(py, "stride"))?)?;
        let skipped: usize = tensor.call_method0(intern!(py, "storage_offset"))?.extract()?;
        let skipped = skipped.saturating_mul(dtype.size());
        let bytes = interop::extent(dtype, &shape, &strides).unwrap_or(usize::MAX);

        let memory = tensor.call_method0(intern!(py, "untyped_storage"));
        let (storage, (start, size)) = match memory.and_then(|own| Ok((own.clone(), span(&own)?))) {
            Ok((storage, (start, size))) if start != 0 || size == 0 => (storage, (start, size)),
            // Some of PyTorch's derivatives are zeros that have no memory until they are copied.
            _ if tensor.call_method0("_is_zerotensor")?.is_truthy()? => {
                return Self::copy(tensor, place);
            }
            other => {
                let error = PyRuntimeError::new_err(
                    "a tensor has no memory of its own, so fusegraph cannot run on it; such are \
                     the tensors of torch.func and torch.export, and wrapper subclasses",
                );
                error.set_cause(py, other.err());
                return Err(error);
            }
        };
        if bytes > 0 && skipped.saturating_add(bytes) > size {
            return Err(PyRuntimeError::new_err(format!(
                "a tensor of shape {shape:?} needs {} bytes of its storage, which was freed or \
                 shrunk and has {size}",
                skipped.saturating_add(bytes)
            )));
        }
        if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
            return Self::copy(tensor, place);
        }
        let address = if bytes == 0 { 0 } else { start + skipped };
        let location = Location { address, dtype, shape, strides };
        Ok(Self { location, is_private: false, bytes, storage })
    }

    /// For a tensor whose values are not what its memory holds.
    fn copy(tensor: &Bound<'py, PyAny>, place: &Py<PyAny>) -> PyResult<Self> {
        Ok(Self { is_private: true, ..Self::new(&tensor.call_method0("clone")?, place)? })
    }

    /// `None` for a copy, which never moves.
    pub fn location(self) -> Option<Location> {
        (!self.is_private).then_some(self.location)
    }

    /// The engine's tensor over this memory.
    ///
    /// # Safety
    /// `device` is the place that the input was checked against. The result, and whatever views
    /// it, is read in a later call only if a new [`Input`] of the tensor has the same location.
    pub unsafe fn borrow(&self, device: &Device) -> PyResult<Tensor> {
        let Location { address, dtype, shape, strides } = &self.location;
        let owner = Arc::new(self.storage.clone().unbind());
        // SAFETY: the bytes were found within the storage, which the region keeps alive. As for
        // PyTorch's own operations, the user orders other threads and streams that change it.
        let region = unsafe { Region::new(*address, self.bytes, owner) };
        interop::borrow(device, region, *dtype, shape, strides).map_err(exception)
    }
}

/// A tensor in host memory, which the caller must not keep beyond its call.
pub fn borrow_host(tensor: &Bound<PyAny>) -> PyResult<Tensor> {
    let input = Input::new(tensor, &Torch::get(tensor.py())?.cpu)?;
    // SAFETY: the input is on the CPU, and ids and features to be saved are read at once.
    unsafe { input.borrow(&Device::cpu()) }
}
