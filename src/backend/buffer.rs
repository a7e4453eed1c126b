//! Owned device memory.

use std::any::Any;
use std::sync::Arc;

use super::device::Device;
use super::view::View;
use crate::{DType, Result};

/// An address on some device. The default is null.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub(super) struct Ptr(pub usize);

impl Ptr {
    pub const NULL: Self = Self(0);

    pub fn offset(self, bytes: usize) -> Self {
        Self(self.0 + bytes)
    }
}

/// Something in device memory. What is absent is at null.
pub(super) trait Address {
    fn ptr(&self) -> Ptr;

    #[inline(always)]
    fn is_null(&self) -> bool {
        self.ptr() == Ptr::NULL
    }

    #[inline(always)]
    fn host<T>(&self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.ptr().0)
    }
}

impl Address for Ptr {
    #[inline(always)]
    fn ptr(&self) -> Ptr {
        *self
    }
}

impl<A: Address> Address for &A {
    #[inline(always)]
    fn ptr(&self) -> Ptr {
        A::ptr(self)
    }
}

impl<A: Address> Address for Option<A> {
    #[inline(always)]
    fn ptr(&self) -> Ptr {
        self.as_ref().map_or(Ptr::NULL, A::ptr)
    }
}

impl Address for Buffer {
    /// A step that is being recorded keeps this memory for its replays.
    fn ptr(&self) -> Ptr {
        self.device.allocator().touch(self.ptr);
        self.ptr
    }
}

enum Origin {
    /// A block of this capacity from the device's allocator.
    Allocator(usize),
    /// Read-only memory that `_owner` keeps alive, of which `counted` bytes count as in use.
    Borrowed { _owner: Arc<dyn Any + Send + Sync>, counted: usize },
    /// A block from another framework's allocator, which gets it back when the owner is dropped.
    #[cfg(feature = "interop")]
    Foreign(super::foreign::Owner),
}

pub(crate) struct Buffer {
    ptr: Ptr,
    bytes: usize,
    origin: Origin,
    device: Device,
}

impl Buffer {
    /// Uninitialised memory for `shape` elements of `size` bytes. `op` and `shape` name the
    /// request if it is refused.
    pub fn new(device: &Device, op: &'static str, shape: &[usize], size: usize) -> Result<Self> {
        let bytes = crate::shape::elements(shape).saturating_mul(size);
        let mut found = Self::allocate(device, bytes)?;
        if found.is_none() && device.shelf().give_back() {
            found = Self::allocate(device, bytes)?;
        }
        let (ptr, origin) = found.ok_or_else(|| device.out_of_memory(op, shape, bytes))?;
        Ok(Self { ptr, bytes, origin, device: device.clone() })
    }

    fn allocate(device: &Device, bytes: usize) -> Result<Option<(Ptr, Origin)>> {
        #[cfg(feature = "interop")]
        if let Some(source) = device.foreign_allocator() {
            let region = super::foreign::allocate(source, device, bytes);
            return Ok(region.map(|region| (Ptr(region.address), Origin::Foreign(region.owner))));
        }
        let block = device.allocator().allocate(device.backend(), bytes)?;
        Ok(block.map(|(ptr, capacity)| (ptr, Origin::Allocator(capacity))))
    }

    /// `values` on `device`: shared if that is the CPU, and copied otherwise.
    pub fn share<T>(device: &Device, op: &'static str, values: Arc<Vec<T>>) -> Result<Self>
    where
        T: bytemuck::NoUninit + Send + Sync,
    {
        let bytes: &[u8] = bytemuck::cast_slice(&values);
        if !device.capabilities().host_memory {
            let buffer = Self::new(device, op, &[values.len()], size_of::<T>())?;
            if !bytes.is_empty() {
                device.backend().upload(buffer.ptr(), bytes)?;
            }
            return Ok(buffer);
        }
        let (ptr, bytes) = (Ptr(bytes.as_ptr().expose_provenance()), bytes.len());
        if !device.allocator().reserve(device.backend(), bytes) {
            return Err(device.out_of_memory(op, &[values.len()], bytes));
        }
        let origin = Origin::Borrowed { _owner: values, counted: bytes };
        Ok(Self { ptr, bytes, origin, device: device.clone() })
    }

    /// A file's bytes as a buffer of the shared CPU device. The system pages them in and out, so
    /// they do not count against the budget.
    pub fn map_file(file: &std::fs::File) -> std::io::Result<Self> {
        // SAFETY: the map is read-only. That the file does not change meanwhile cannot be
        // enforced, and is a documented condition of the public function.
        let map = unsafe { memmap2::Mmap::map(file)? };
        let (ptr, bytes) = (Ptr(map.as_ptr().expose_provenance()), map.len());
        let origin = Origin::Borrowed { _owner: Arc::new(map), counted: 0 };
        Ok(Self { ptr, bytes, origin, device: Device::cpu() })
    }

    /// The same host memory as a buffer of another CPU device.
    pub fn alias(self: &Arc<Self>, device: &Device) -> Result<Self> {
        let counted = match self.origin {
            Origin::Borrowed { counted, .. } => counted,
            _ => self.bytes,
        };
        if !device.allocator().reserve(device.backend(), counted) {
            return Err(device.out_of_memory("to", &[self.bytes], counted));
        }
        let origin = Origin::Borrowed { _owner: self.clone(), counted };
        Ok(Self { ptr: self.ptr, bytes: self.bytes, origin, device: device.clone() })
    }

    /// Up to `len` elements from byte `offset`: as many as the buffer has there, and none if they
    /// would not be aligned.
    pub fn view(&self, offset: usize, dtype: DType, len: usize) -> View<'_> {
        let ptr = self.ptr().offset(offset.min(self.bytes));
        let room = self.bytes.saturating_sub(offset) / dtype.size();
        let len = if ptr.0.is_multiple_of(dtype.size()) { len.min(room) } else { 0 };
        View { device: &self.device, ptr, dtype, len, writable: self.is_writable() }
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn is_replayed(&self) -> bool {
        self.device.allocator().is_pinned(self.ptr)
    }

    pub fn is_writable(&self) -> bool {
        !matches!(self.origin, Origin::Borrowed { .. })
    }

    /// The content, if it is in host memory. It must have been written.
    pub fn host_bytes(&self) -> Option<&[u8]> {
        // SAFETY: the buffer owns or keeps alive `bytes` bytes at this non-null host address, and
        // kernels write only to buffers that nothing else refers to.
        let bytes = || unsafe { std::slice::from_raw_parts(self.ptr.host(), self.bytes) };
        self.device.capabilities().host_memory.then(bytes)
    }

    /// Zeroes a new host buffer and lends it out to be filled.
    pub fn zeroed_host_bytes(&mut self) -> Result<Option<&mut [u8]>> {
        if !self.device.capabilities().host_memory || !self.is_writable() {
            return Ok(None);
        }
        self.device.backend().zero(self.ptr, self.bytes)?;
        // SAFETY: the allocator gave these bytes to this buffer alone, and they are initialised.
        Ok(Some(unsafe { std::slice::from_raw_parts_mut(self.ptr.host(), self.bytes) }))
    }
}

#[cfg(feature = "interop")]
impl Buffer {
    /// Another framework's memory, to be read only.
    pub fn borrow(device: &Device, region: super::foreign::Region) -> Self {
        let origin = Origin::Borrowed { _owner: region.owner, counted: 0 };
        Self { ptr: Ptr(region.address), bytes: region.bytes, origin, device: device.clone() }
    }

    /// The owner of the block, if that came from another framework's allocator.
    pub fn foreign_owner(&self) -> Option<&super::foreign::Owner> {
        if let Origin::Foreign(owner) = &self.origin { Some(owner) } else { None }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let allocator = self.device.allocator();
        match self.origin {
            Origin::Allocator(capacity) => {
                allocator.free(self.device.backend(), self.ptr, capacity)
            }
            Origin::Borrowed { counted, .. } => allocator.unreserve(counted),
            #[cfg(feature = "interop")]
            Origin::Foreign(_) => {}
        }
    }
}
