//! Pinned host memory that kernels read across the bus, at the address that the host uses.

use cudarc::driver::sys::{self, CUresult};

use super::closing::between_captures;
use super::driver::{Context, check, cu};
use crate::Result;
use crate::backend::{Address, Ptr};

/// It retains the GPU's context, because it may be freed after its device has closed.
pub(super) struct Block {
    host: Ptr,
    device: sys::CUdevice,
    context: usize,
}

impl Block {
    /// `None` if the system cannot pin so much.
    pub fn new(context: &Context, bytes: usize) -> Result<Option<Self>> {
        context.bind()?;
        let (mut retained, mut host) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: the driver writes a local.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&mut retained, context.device))? };
        let mut block =
            Self { host: Ptr::NULL, device: context.device, context: retained.expose_provenance() };
        // SAFETY: the context is current, and the driver writes a local.
        match unsafe { sys::cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => return Ok(None),
            result => check("cuMemHostAlloc", result)?,
        }
        block.host = Ptr(host.expose_provenance());
        Ok(Some(block))
    }

    pub fn ptr(&self) -> Ptr {
        self.host
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Self { host, device, context } = *self;
        // Failures are ignored: the driver may be shutting down with the process.
        // SAFETY: the context is retained until the last call, and the memory is freed only once
        // the kernels that may read it have ended.
        between_captures(move || unsafe {
            let mut current = std::ptr::null_mut();
            sys::cuCtxGetCurrent(&mut current);
            sys::cuCtxSetCurrent(std::ptr::with_exposed_provenance_mut(context));
            if !host.is_null() {
                sys::cuCtxSynchronize();
                sys::cuMemFreeHost(host.host());
            }
            sys::cuCtxSetCurrent(current);
            sys::cuDevicePrimaryCtxRelease_v2(device);
        });
    }
}
