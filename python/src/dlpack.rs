//! Reads a DLPack capsule as a tensor, without a copy.

use std::sync::Arc;

use fusegraph::interop::{self, Region};
use fusegraph::{DType, Device, Tensor};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::error::exception;

/// DLPack's type of device, and its number.
pub type Place = (i32, i32);
pub const CPU: i32 = 1;
pub const CUDA: i32 = 2;
const PINNED: i32 = 3;

/// `DLTensor` of `dlpack.h`, with which a `DLManagedTensor` starts.
#[repr(C)]
struct Header {
    data: usize,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

fn dtype(header: &Header) -> Option<DType> {
    Some(match (header.code, header.bits, header.lanes) {
        (0, 8, 1) => DType::I8,
        (0, 16, 1) => DType::I16,
        (0, 32, 1) => DType::I32,
        (0, 64, 1) => DType::I64,
        (1, 8, 1) => DType::U8,
        (1, 16, 1) => DType::U16,
        (1, 32, 1) => DType::U32,
        (1, 64, 1) => DType::U64,
        (2, 16, 1) => DType::F16,
        (2, 32, 1) => DType::F32,
        (2, 64, 1) => DType::F64,
        (4, 16, 1) => DType::BF16,
        (6, 8, 1) => DType::Bool,
        _ => return None,
    })
}

/// The capsule is kept rather than consumed, so its own destructor releases the memory.
pub fn borrow(capsule: &Bound<PyAny>, device: &Device, place: Place) -> PyResult<Tensor> {
    // SAFETY: the call checks the object's type and name, and a capsule of this name holds a
    // `DLManagedTensor` for as long as it lives.
    let header = unsafe {
        pyo3::ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dltensor".as_ptr())
            .cast::<Header>()
            .as_ref()
    };
    let header = header.ok_or_else(|| PyErr::fetch(capsule.py()))?;
    let found = match header.device {
        [CPU | PINNED, _] => (CPU, 0),
        [kind, number] => (kind, number),
    };
    if found != place {
        return Err(PyValueError::new_err(format!("a tensor is not on {device}")));
    }
    let dtype = dtype(header).ok_or_else(|| {
        let Header { code, bits, .. } = header;
        PyTypeError::new_err(format!("DLPack type {code} of {bits} bits is not supported"))
    })?;
    let sizes = |list: *const i64| {
        // SAFETY: a list that is not null has an entry for each axis.
        let entry = |axis| usize::try_from(unsafe { list.offset(axis as isize).read() });
        let entries = (0..header.rank).map(entry).collect::<Result<Vec<_>, _>>();
        entries.map_err(|_| PyValueError::new_err("negative strides are not supported"))
    };
    let shape = sizes(header.shape)?;
    let strides = match header.strides.is_null() {
        true => (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect(),
        false => sizes(header.strides)?,
    };
    let bytes = interop::extent(dtype, &shape, &strides).unwrap_or(0);
    let (address, owner) = (header.data + header.byte_offset as usize, capsule.clone().unbind());
    // SAFETY: the capsule describes these bytes and keeps them alive, and its device was checked.
    // As for PyTorch's own operations, the caller orders other threads and streams that use them.
    let region = unsafe { Region::new(address, bytes, Arc::new(owner)) };
    interop::borrow(device, region, dtype, &shape, &strides).map_err(exception)
}

/// [`borrow`] for a tensor in host memory.
pub fn borrow_host(capsule: &Bound<PyAny>) -> PyResult<Tensor> {
    borrow(capsule, &Device::cpu(), (CPU, 0))
}
