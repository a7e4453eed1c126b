//! The source files that are compiled as they are, and launches of their kernels.

use std::ffi::CStr;

use super::Cuda;
use crate::Result;
use crate::backend::shared::Shared;
use crate::dtype::Precision;

pub(super) const TENSOR_CORES: &str = include_str!("../../../cuda/tensor_cores.cuh");

#[derive(Clone, Copy, Hash)]
pub(super) enum File {
    Dense(Precision),
    Fold(Precision),
    Moves,
    Outer,
    Tiles { aligned: bool },
}

impl File {
    fn source(self) -> String {
        let tiles = || TENSOR_CORES.to_owned() + include_str!("../../../cuda/tiles.cu");
        match self {
            Self::Dense(_) => include_str!("../../../cuda/dense.cu").into(),
            Self::Fold(_) => include_str!("../../../cuda/fold.cu").into(),
            Self::Outer => TENSOR_CORES.to_owned() + include_str!("../../../cuda/outer.cu"),
            Self::Moves => include_str!("../../../cuda/moves.cu").into(),
            Self::Tiles { aligned: true } => format!("#define ALIGNED\n{}", tiles()),
            Self::Tiles { aligned: false } => tiles(),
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
        let precision = if let File::Dense(precision) | File::Fold(precision) = file {
            precision
        } else {
            Precision::F32
        };
        let mut queue = self.context.queue()?;
        let function = queue.kernels.get(("file", file), precision, || file.source(), name)?;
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
