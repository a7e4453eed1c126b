//! The source files that are compiled as they are, and launches of their kernels.

use std::ffi::CStr;

use super::Cuda;
use crate::backend::neighbors::{Frame, Point, Search};
use crate::backend::shared::Shared;
use crate::ir::Op;
use crate::{DType, Result};

const RING: &str = include_str!("../../../cuda/ring.cuh");

/// `cuda/tensor_cores.cuh`, with products in TF32 if they may be `rough`.
pub(super) fn tensor_cores(rough: bool) -> String {
    format!("constexpr bool ROUGH = {rough};\n{}", include_str!("../../../cuda/tensor_cores.cuh"))
}

/// The fields of a call of `cuda/map.cu` that a kernel is compiled for.
#[derive(Clone, Copy, Hash)]
pub(super) struct Settled {
    pub op: Op,
    pub rank: usize,
    /// Whether each is a tensor, steps along the last axis, and is in 16 bits.
    pub inputs: [[bool; 3]; 3],
    pub narrow: bool,
}

impl Settled {
    fn statements(self) -> String {
        let Self { op, rank, inputs, narrow } = self;
        let inputs = inputs.iter().enumerate().map(|(i, [is_tensor, steps, narrow])| {
            format!("call.inputs[{i}] = {{call.inputs[{i}].data, {narrow}, call.inputs[{i}].constant, {steps}, {is_tensor}}};")
        });
        let inputs = String::from_iter(inputs);
        format!("call.op = Op::{op:?}, call.walk.rank = {rank}, call.narrow = {narrow}; {inputs}")
    }
}

/// A file with the type of the rows that it is compiled for.
#[derive(Clone, Copy, Hash)]
pub(super) enum File {
    Dense(DType),
    Fold(DType),
    Map(DType, Option<Settled>),
    Moves,
    Neighbors,
    Outer { stored: DType, rough: bool },
    Tall,
    Tiles { stored: DType, rough: bool, aligned: bool },
}

impl File {
    fn source(self) -> String {
        match self {
            Self::Dense(_) => include_str!("../../../cuda/dense.cu").into(),
            Self::Fold(_) => include_str!("../../../cuda/fold.cu").into(),
            Self::Map(_, settled) => {
                let body = settled.map(Settled::statements).unwrap_or_default();
                format!("INLINE void settle(Map& call) {{ {body} }}\n")
                    + include_str!("../../../cuda/map.cu")
            }
            Self::Outer { rough, .. } => {
                tensor_cores(rough) + RING + include_str!("../../../cuda/outer.cu")
            }
            Self::Tall => tensor_cores(false) + RING + include_str!("../../../cuda/tall.cu"),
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
            Self::Dense(stored) | Self::Fold(stored) | Self::Map(stored, _) => stored,
            Self::Outer { stored, .. } | Self::Tiles { stored, .. } => stored,
            Self::Moves | Self::Neighbors | Self::Tall => DType::F32,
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
