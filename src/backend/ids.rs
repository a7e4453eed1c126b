//! Lists of ids that kernels may index with. Each knows a bound on its values and never changes.

use std::sync::Arc;

use super::buffer::{Address, Buffer, Ptr};
use super::device::Device;
use super::view::View;
use crate::{DType, Result};

/// Ids on the host, whose largest is known.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostIds {
    values: Arc<Vec<u32>>,
    bound: usize,
}

impl HostIds {
    pub fn new(values: impl Into<Arc<Vec<u32>>>) -> Self {
        let values = values.into();
        let largest = values.iter().fold(0, |largest, &id| largest.max(id));
        Self { bound: largest as usize + usize::from(!values.is_empty()), values }
    }

    /// One more than the largest id; 0 if there is none.
    pub fn bound(&self) -> usize {
        self.bound
    }

    /// The list on `device`, which shares the memory if it is a CPU.
    pub fn on(&self, device: &Device, op: &'static str) -> Result<IdList> {
        let buffer = Buffer::share(device, op, self.values.clone())?.into();
        Ok(IdList { buffer, first: 0, len: self.values.len(), bound: self.bound })
    }
}

impl std::ops::Deref for HostIds {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.values
    }
}

/// Ids in a device's memory, all below a bound. Only the back ends make one, from checked ids or
/// with a kernel whose results cannot be out of range.
#[derive(Clone)]
pub(crate) struct IdList {
    buffer: Arc<Buffer>,
    /// The word of `buffer` at which the list starts.
    first: usize,
    len: usize,
    bound: usize,
}

impl IdList {
    /// The bound of a list of bits, whose words can be anything.
    pub const ANY_WORD: usize = 1 << 32;

    /// The first `len` words of `buffer`, which the work queued so far fills with ids below `bound`.
    pub(super) fn assume(buffer: Buffer, len: usize, bound: usize) -> Self {
        Self::assume_within(buffer.into(), 0, len, bound)
    }

    /// Likewise, from word `first` of a buffer that holds other lists too.
    pub(super) fn assume_within(
        buffer: Arc<Buffer>,
        first: usize,
        len: usize,
        bound: usize,
    ) -> Self {
        Self { buffer, first, len, bound }
    }

    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// Waits for the ids, and copies them to the host.
    pub fn download(&self) -> Result<Vec<u32>> {
        let mut ids = vec![0; self.len];
        self.device().download(self.view(), bytemuck::cast_slice_mut(&mut ids)).map(|()| ids)
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// All ids are below this.
    pub fn bound(&self) -> usize {
        self.bound
    }

    /// Up to `len` ids from `start`.
    pub fn part(&self, start: usize, len: usize) -> Self {
        let start = start.min(self.len);
        Self { first: self.first + start, len: len.min(self.len - start), ..self.clone() }
    }

    /// The ids as `u32` elements that cannot be written.
    pub fn view(&self) -> View<'_> {
        View { writable: false, ..self.buffer.view(4 * self.first, DType::U32, self.len) }
    }
}

impl Address for IdList {
    fn ptr(&self) -> Ptr {
        self.buffer.ptr().offset(4 * self.first)
    }
}
