//! Devices that work in another framework's memory, and on its streams.

use std::any::Any;
use std::sync::Arc;

use super::cpu::Cpu;
use super::cuda::Cuda;
use super::{Device, Simd};
use crate::Result;

/// Keeps foreign memory alive. It may be dropped on any thread.
pub type Owner = Arc<dyn Any + Send + Sync>;

/// A span of another framework's memory.
#[derive(Debug)]
pub struct Region {
    pub(crate) address: usize,
    pub(crate) bytes: usize,
    pub(crate) owner: Owner,
}

impl Region {
    /// `bytes` bytes from `address`.
    ///
    /// # Safety
    /// They are memory of the device that the region is given to, and stay so while `owner` lives.
    /// Nothing else writes them while an operation uses them. On a GPU, work that is queued on the
    /// device's stream when `owner` is dropped must still find them untouched.
    pub unsafe fn new(address: usize, bytes: usize, owner: Owner) -> Self {
        // Frameworks give empty tensors a null address, which no slice may have.
        Self { address: if bytes == 0 { 256 } else { address }, bytes, owner }
    }
}

/// Another framework's allocator. No lock of the device is held during a call.
///
/// # Safety
/// Kernels write to the blocks, which a [`Region`] alone does not permit. So each block must be
/// writable memory of the device that the allocator is given to, and must overlap no other region
/// whose owner lives. Nothing else may read, write, move or free it until its owner is dropped or
/// is handed back by `export`; from then on, whoever changes the block must not use a tensor or a
/// tape that still reads it. On a GPU, work that was queued for the block's earlier user must be
/// ordered before whatever the device's stream is given next.
pub unsafe trait Allocate: Send + Sync + 'static {
    /// A block of at least `bytes`, aligned to 16; `None` if there is no room. A shorter or
    /// misaligned block counts as `None`.
    fn allocate(&self, bytes: usize) -> Option<Region>;
}

/// A CPU device whose tensors are in memory from `allocator`.
pub fn cpu(threads: usize, allocator: impl Allocate) -> Device {
    Device::with_allocator(Cpu::new(Some(threads.max(1)), Simd::best()), allocator)
}

/// A GPU device that queues its work on `stream`, in memory from `allocator`.
///
/// Open one for each stream. Each then has its own copy of a graph, which no other stream can
/// read before it is uploaded or after it is freed.
///
/// # Safety
/// `stream` is 0 or a `CUstream` of that GPU's primary context, and outlives the device's use.
pub unsafe fn cuda(ordinal: usize, stream: usize, allocator: impl Allocate) -> Result<Device> {
    // SAFETY: the caller's promise.
    Ok(Device::with_allocator(unsafe { Cuda::on_stream(ordinal, stream)? }, allocator))
}

pub(super) fn allocate(source: &dyn Allocate, device: &Device, bytes: usize) -> Option<Region> {
    let bytes = Some(bytes.max(1)).filter(|&bytes| bytes <= isize::MAX as usize / 2)?;
    let usable = |region: &Region| region.bytes >= bytes && region.address.is_multiple_of(16);
    let region = source.allocate(bytes).filter(usable)?;
    if !device.is_cuda() {
        // A large block is fresh from the system each time.
        crate::pages::ask_for_huge(region.address, region.bytes);
    }
    Some(region)
}

#[cfg(test)]
mod tests;
