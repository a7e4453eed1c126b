//! Ties each structure kernel to its source file and to the struct that is its parameter.

use std::ffi::CStr;

use crate::backend::Device;
use crate::backend::shared::Shared;
use crate::{Error, Result};

/// A CUDA source file, with the definitions of its kernels' parameters.
pub(in crate::backend) struct Module {
    pub name: &'static str,
    pub source: fn() -> String,
}

/// The parameter of one kernel.
pub(super) trait Kernel: Shared + 'static {
    const MODULE: &'static Module;
    const NAME: &'static CStr;
}

/// Defines the parameters of the kernels in a file of `cuda/`, each with its kernel's name. The
/// file follows `cuda/blocks.cuh` and the structs named after `with`.
macro_rules! kernels {
    ($file:literal with [$($imported:ident),*];
     $($(#[$meta:meta])* $kernel:literal: struct $name:ident {
         $($(#[$doc:meta])* $field:ident: $type:ty),* $(,)?
     })*
    ) => {
        $crate::backend::shared::shared! {
            $($(#[$meta])* struct $name { $($(#[$doc])* $field: $type,)* })*
        }

        const MODULE: $crate::backend::structure::Module = $crate::backend::structure::Module {
            name: $file,
            source: || {
                use $crate::backend::shared::Shared;
                [$($imported::definition(),)* $($name::definition(),)*].concat()
                    + include_str!("../../../cuda/blocks.cuh")
                    + include_str!(concat!("../../../cuda/", $file))
            },
        };

        $(impl $crate::backend::structure::launch::Kernel for $name {
            const MODULE: &'static $crate::backend::structure::Module = &MODULE;
            const NAME: &'static std::ffi::CStr = $kernel;
        })*
    };
}
pub(super) use kernels;

pub(super) const OP: &str = "graph";
/// The threads of a block, unless a kernel says otherwise.
pub(super) const BLOCK: usize = 256;

impl Device {
    pub(super) fn launch_grid<K: Kernel>(
        &self,
        kernel: K,
        grid: [usize; 2],
        block: usize,
    ) -> Result<()> {
        if grid.contains(&0) {
            return Ok(());
        }
        self.backend().structure_kernel(K::MODULE, K::NAME, grid, block as u32, &kernel)
    }

    /// Runs a kernel on at least so many threads.
    pub(super) fn launch<K: Kernel>(&self, kernel: K, threads: usize) -> Result<()> {
        self.launch_grid(kernel, [threads.div_ceil(BLOCK), 1], BLOCK)
    }
}

/// Positions in a list are `u32`.
pub(super) fn check_len(len: usize) -> Result<()> {
    if len <= u32::MAX as usize {
        return Ok(());
    }
    Err(Error::invalid(OP, format!("a list of {len} ids is longer than the limit of {}", u32::MAX)))
}
