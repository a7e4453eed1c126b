//! Hooks for bindings to other frameworks. They are not part of the stable interface.

use super::{Tape, Tensor, check_shape};
use crate::backend::Buffer;
pub use crate::backend::foreign::{Allocate, Owner, Region, cpu, cuda};
use crate::{DType, Device, Error, Result};

/// The bytes from the first element of a view to the end of its last. `strides` count elements.
pub fn extent(dtype: DType, shape: &[usize], strides: &[usize]) -> Option<usize> {
    if shape.contains(&0) {
        return Some(0);
    }
    let reach =
        |end: usize, (size, &stride): (&usize, _)| end.checked_add((size - 1).checked_mul(stride)?);
    shape.iter().zip(strides).try_fold(1, reach)?.checked_mul(dtype.size())
}

/// A tensor over `region`, which is not copied and never written.
pub fn borrow(
    device: &Device,
    region: Region,
    dtype: DType,
    shape: &[usize],
    strides: &[usize],
) -> Result<Tensor> {
    check_shape("borrow", shape)?;
    if shape.len() != strides.len()
        || extent(dtype, shape, strides).is_none_or(|bytes| bytes > region.bytes)
    {
        let problem =
            format!("shape {shape:?} with strides {strides:?} leaves its {} bytes", region.bytes);
        return Err(Error::shape("borrow", problem));
    }
    if region.address == 0 || !region.address.is_multiple_of(dtype.size()) {
        let problem = format!("{dtype} values cannot be at address {:#x}", region.address);
        return Err(Error::invalid("borrow", problem));
    }
    let mut tensor =
        Tensor::from_buffer("borrow", Buffer::borrow(device, region), 0, shape, dtype)?;
    if !tensor.is_empty() {
        // An axis of one element may come with any stride, and keeps the row-major one.
        for axis in (0..shape.len()).filter(|&axis| shape[axis] > 1) {
            tensor.strides[axis] = strides[axis];
        }
    }
    Ok(tensor)
}

/// Where a tensor's row-major elements are.
#[derive(Debug)]
pub struct Exported {
    /// Of a block that the device's [`Allocate`] gave.
    pub owner: Owner,
    /// In elements, from the start of the block.
    pub offset: usize,
}

/// Hands a tensor to the framework whose allocator its device uses. The elements are copied only
/// if they are borrowed or not row-major.
pub fn export(tensor: &Tensor) -> Result<Exported> {
    let in_place = tensor.buffer.foreign_owner().is_some() && tensor.is_contiguous();
    let dense = if in_place { tensor.detach() } else { tensor.copy()? };
    let owner = dense.memory().foreign_owner().cloned();
    let owner =
        owner.ok_or_else(|| Error::invalid("export", "the device has its own allocator"))?;
    Ok(Exported { owner, offset: dense.offset / dense.dtype.size() })
}

/// The gradient of each of `inputs`, as from [`Tape::backward_from`], or if they are to be `recorded`,
/// as from [`Tape::gradient_from`]. The tape can run again, but records nothing once it has run
/// unrecorded. No gradient shares memory with anything, so the caller may add to it in place.
pub fn gradients(
    tape: &Tape,
    seeds: &[(&Tensor, &Tensor)],
    inputs: &[&Tensor],
    recorded: bool,
) -> Result<Vec<Tensor>> {
    let own = |(gradient, input): (Option<Tensor>, &&Tensor)| match gradient {
        None => Tensor::zeros(input.shape(), input.dtype, input.device()),
        Some(gradient) if gradient.is_exclusive() => Ok(gradient),
        Some(gradient) => Ok(Tensor { track: gradient.track.clone(), ..gradient.copy()? }),
    };
    tape.between(seeds, inputs, recorded)?.into_iter().zip(inputs).map(own).collect()
}
