//! The public handle on a back end and its memory.

use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::allocator::Allocator;
use super::cpu::Cpu;
use super::cuda::Cuda;
use super::structure::Shelf;
use super::{Backend, Capabilities, MemoryLimit, MemoryStats, Simd};
use crate::{DType, Error, Result};

struct Inner {
    id: u64,
    backend: Box<dyn Backend>,
    capabilities: Capabilities,
    allocator: Allocator,
    shelf: Shelf,
    tf32: AtomicBool,
    /// How many `Tf32Hold` live.
    tf32_holds: AtomicU64,
    /// Serves all requests in the place of `allocator`.
    #[cfg(feature = "interop")]
    foreign: Option<Box<dyn super::foreign::Allocate>>,
}

impl Inner {
    fn new(backend: impl Backend + 'static) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            capabilities: backend.capabilities(),
            backend: Box::new(backend),
            allocator: Allocator::default(),
            shelf: Shelf::default(),
            tf32: false.into(),
            tf32_holds: 0.into(),
            #[cfg(feature = "interop")]
            foreign: None,
        }
    }
}

/// Allows TF32 while it lives, and leaves the user's own setting alone.
pub(crate) struct Tf32Hold(Device);

impl Drop for Tf32Hold {
    fn drop(&mut self) {
        self.0.0.tf32_holds.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.allocator.release(&*self.backend);
    }
}

/// Where tensors live and kernels run. Clones refer to the same device and share its budget.
///
/// ```
/// let device = fusegraph::Device::auto()?;
/// device.set_memory_limit(Some("2GiB".parse()?));
/// assert!(device.memory_stats().budget <= 2 << 30);
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Inner>);

impl Device {
    fn new(backend: impl Backend + 'static) -> Self {
        Self(Arc::new(Inner::new(backend)))
    }

    /// The process's shared CPU device, onto which files load. It has as many threads as rayon's
    /// global pool.
    pub fn cpu() -> Self {
        static SHARED: OnceLock<Device> = OnceLock::new();
        SHARED.get_or_init(|| Self::new(Cpu::new(None, Simd::best()))).clone()
    }

    /// Sets up a CPU device with threads and a budget of its own.
    pub fn cpu_builder() -> CpuBuilder {
        CpuBuilder { threads: None, simd: Simd::best() }
    }

    /// Opens GPU number `ordinal`. Each call gives a separate device, with its own stream and pool.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Cuda::open(ordinal).map(Self::new)
    }

    /// How many GPUs there are; 0 if CUDA is not installed.
    pub fn cuda_count() -> usize {
        super::cuda::count().unwrap_or(0)
    }

    /// For `fusegraph doctor`: what is installed, in lines, and how many GPUs the driver finds.
    /// It is not part of the stable interface.
    #[doc(hidden)]
    pub fn cuda_findings() -> (Vec<String>, usize) {
        super::cuda::findings()
    }

    /// The first GPU, or the CPU if CUDA is not installed or finds none; [`cuda`](Self::cuda) tells
    /// why. Every call gives the same device.
    pub fn auto() -> Result<Self> {
        static SHARED: OnceLock<Device> = OnceLock::new();
        if let Some(device) = SHARED.get() {
            return Ok(device.clone());
        }
        let device = match Self::cuda(0) {
            Err(Error::CudaUnavailable { .. }) => Self::cpu(),
            opened => opened?,
        };
        Ok(SHARED.get_or_init(|| device).clone())
    }

    /// Whether this is a GPU.
    pub fn is_cuda(&self) -> bool {
        !self.capabilities().host_memory
    }

    /// Waits until all submitted work is done. Reading a tensor does so by itself.
    pub fn synchronize(&self) -> Result<()> {
        self.backend().synchronize()
    }

    /// Live, pooled and peak bytes, and the budget.
    pub fn memory_stats(&self) -> MemoryStats {
        self.allocator().stats(self.backend())
    }

    /// Starts [`MemoryStats::peak`] afresh from the live bytes.
    pub fn reset_peak(&self) {
        self.allocator().reset_peak();
    }

    /// Gives pooled memory back to the system, and what the members of batches keep on the device.
    pub fn release_cached(&self) {
        self.shelf().give_back();
        self.allocator().release(self.backend());
    }

    /// Caps the budget, which is otherwise what the system has free.
    pub fn set_memory_limit(&self, limit: Option<MemoryLimit>) {
        self.allocator().set_limit(self.backend(), limit);
    }

    /// Lets a GPU round the factors of `f32` matrix products to TF32, which keeps 10 of their 23
    /// fraction bits, as PyTorch's `allow_tf32` does. It is off at first, and changes nothing on a
    /// CPU. A [`Replay`](crate::Replay) keeps the setting that it was recorded with.
    pub fn set_tf32(&self, allowed: bool) -> Result<()> {
        if allowed {
            self.require_modern("set_tf32", "TF32")?;
        }
        self.0.tf32.store(allowed, Ordering::Relaxed);
        Ok(())
    }

    /// Whether TF32 is [allowed](Self::set_tf32).
    pub fn tf32(&self) -> bool {
        self.0.tf32.load(Ordering::Relaxed) || self.0.tf32_holds.load(Ordering::Relaxed) > 0
    }

    pub(crate) fn hold_tf32(&self) -> Result<Tf32Hold> {
        self.require_modern("set_tf32", "TF32")?;
        self.0.tf32_holds.fetch_add(1, Ordering::Relaxed);
        Ok(Tf32Hold(self.clone()))
    }

    /// Refuses a type that the device cannot multiply matrices in.
    pub(crate) fn require_products(&self, op: &'static str, dtype: DType) -> Result<()> {
        if dtype == DType::BF16 { self.require_modern(op, "bf16") } else { Ok(()) }
    }

    fn require_modern(&self, op: &'static str, kind: &str) -> Result<()> {
        if self.capabilities().modern_products {
            return Ok(());
        }
        let problem = format!(
            "{self} is too old for {kind}, which needs compute capability 8.0; use f16 or f32"
        );
        Err(Error::dtype(op, problem))
    }

    /// With pooling off, every buffer has its exact size and is freed at once, so that a
    /// sanitizer sees overruns. Not part of the stable interface.
    #[doc(hidden)]
    pub fn set_pooling(&self, enabled: bool) {
        self.allocator().set_pooling(self.backend(), enabled);
    }

    /// How many kernels this device has compiled, not counting those found in the disk cache.
    pub fn kernels_compiled(&self) -> usize {
        self.backend().kernels_compiled()
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.0.capabilities
    }

    pub(super) fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    pub(super) fn shelf(&self) -> &Shelf {
        &self.0.shelf
    }

    pub(super) fn allocator(&self) -> &Allocator {
        &self.0.allocator
    }

    /// Whether this thread is recording a step for replay.
    pub(crate) fn is_recording(&self) -> bool {
        self.allocator().is_capturing()
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    /// Refuses a list on the host of `count` items of `size` bytes, if the CPU's budget has no room.
    pub(crate) fn check_host(op: &'static str, count: usize, size: usize) -> Result<()> {
        // Small requests pass unasked, since the answer costs a system call.
        let bytes = count.saturating_mul(size);
        let stats = (bytes >= 1 << 20).then(|| Self::cpu().memory_stats());
        match stats.is_some_and(|own| bytes > own.budget.saturating_sub(own.live)) {
            true => Err(Self::cpu().out_of_memory(op, &[count], bytes)),
            false => Ok(()),
        }
    }

    pub(crate) fn out_of_memory(&self, op: &'static str, shape: &[usize], bytes: usize) -> Error {
        let ((budget_text, stats), device) = (self.allocator().describe(), self.to_string());
        let [needed, in_use, budget] = [bytes, stats.live, stats.budget].map(|bytes| bytes as u64);
        Error::OutOfMemory { op, shape: shape.into(), needed, in_use, budget, budget_text, device }
    }

    pub(crate) fn require_same(&self, op: &'static str, other: &Self) -> Result<()> {
        if self == other {
            return Ok(());
        }
        let (left, mut right) = (self.to_string(), other.to_string());
        if left == right {
            right.insert_str(0, "a separately opened ");
        }
        Err(Error::DeviceMismatch { op, left, right })
    }
}

#[cfg(feature = "interop")]
impl Device {
    pub(super) fn with_allocator(
        backend: impl Backend + 'static,
        source: impl super::foreign::Allocate,
    ) -> Self {
        let mut inner = Inner::new(backend);
        inner.foreign = Some(Box::new(source));
        Self(Arc::new(inner))
    }

    pub(super) fn foreign_allocator(&self) -> Option<&dyn super::foreign::Allocate> {
        self.0.foreign.as_deref()
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Device {}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.backend().name())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}

/// Settings for a CPU device, from [`Device::cpu_builder`].
#[derive(Clone, Debug)]
#[must_use]
pub struct CpuBuilder {
    threads: Option<usize>,
    simd: Simd,
}

impl CpuBuilder {
    /// The number of threads. Results do not depend on it.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// The instructions that this crate's kernels use. Dense products always use the best.
    pub fn simd(self, simd: Simd) -> Self {
        Self { simd, ..self }
    }

    /// Starts the threads.
    pub fn build(self) -> Result<Device> {
        if self.threads == Some(0) {
            return Err(Error::invalid("device", "the number of threads must be at least 1"));
        }
        if !self.simd.is_supported() {
            return Err(Error::invalid("device", format!("this processor has no {}", self.simd)));
        }
        Ok(Device::new(Cpu::new(self.threads, self.simd)))
    }
}
