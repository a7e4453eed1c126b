//! The source files that are compiled as they are, and launches of their kernels.

use std::ffi::CStr;

use super::Cuda;
use crate::backend::neighbors::{Frame, Point, Search};
use crate::backend::shared::Shared;
use crate::{DType, Result};

/// `cuda/tensor_cores.cuh`, with products in TF32 if they may be `rough`.
pub(super) fn tensor_cores(rough: bool) -> String {
    format!("constexpr bool ROUGH = {rough};\n{}", include_str!("../../../cuda/tensor_cores.cuh"))
}

/// A file with the type of the rows that it is compiled for.
#[derive(Clone, Copy, Hash)]
pub(super) enum File {
    Dense(DType),
    Fold(DType),
    Moves,
    Neighbors,
    Outer { stored: DType, rough: bool },
    Tiles { stored: DType, rough: bool, aligned: bool },
}

impl File {
    fn source(self) -> String {
        match self {
            Self::Dense(_) => include_str!("../../../cuda/dense.cu").into(),
            Self::Fold(_) => include_str!("../../../cuda/fold.cu").into(),
            Self::Outer { rough, .. } => {
                tensor_cores(rough) + include_str!("../../../cuda/outer.cu")
            }
            Self::Moves => include_str!("../../../cuda/moves.cu").into(),
            Self::Neighbors => {
                [Frame::definition(), Point::definition(), Search::definition()].concat()
                    + include_str!("../../../cuda/neighbors.cu")
            }
            Self::Tiles { rough, aligned, .. } => {
                let aligned = if aligned { "#define ALIGNED\n" } else { "" };
                tensor_cores(rough) + aligned + include_str!("../../../cuda/tiles.cu")
            }
        }
    }

    fn stored(self) -> DType {
        match self {
            Self::Dense(stored) | Self::Fold(stored) => stored,
            Self::Outer { stored, .. } | Self::Tiles { stored, .. } => stored,
            Self::Moves | Self::Neighbors => DType::F32,
        }
    }
}

impl Cuda {
    /// Runs kernel `name`, whose parameter is an `A`, on a grid of blocks.
    pub(super) fn launch_grid<A: Shared + 'static>(
        &self,
        file: File,
        name: &'static CStr,
        grid: [usize; 2],
        block: u32,
        arguments: &A,
    ) -> Result<()> {
        file.stored().require_arithmetic("kernel")?;
        let mut queue = self.context.queue()?;
        let function = queue.kernels.get(("file", file), file.stored(), || file.source(), name)?;
        queue.launch(function, grid, block, arguments)
    }

    /// Like [`launch_grid`](Self::launch_grid), with at least so many threads.
    pub(super) fn launch<A: Shared + 'static>(
        &self,
        file: File,
        name: &'static CStr,
        threads: usize,
        arguments: &A,
    ) -> Result<()> {
        let block = if matches!(file, File::Tiles { .. }) || threads < 1 << 16 { 128 } else { 256 };
        self.launch_grid(file, name, [threads.div_ceil(block), 1], block as u32, arguments)
    }
}
