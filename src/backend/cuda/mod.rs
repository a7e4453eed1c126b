//! The CUDA back end. The kernels are in `cuda/`; this side fills in their arguments.

mod blas;
mod closing;
mod codegen;
mod driver;
mod kernels;
mod sweep;
#[cfg(test)]
mod tests;
mod tiles;
mod words;

use std::ffi::CStr;

use smallvec::SmallVec;

use super::calls::{self, RowOp, Source};
use super::sweep::{Launch, Merge, Work};
use super::{Backend, Device, Ptr, Recording, TileAttention, TileGradients};
use crate::plan::Mode;
use crate::topology::{End, Schedule, Tile, Topology};
use crate::{DType, Result};
pub(super) use driver::count;
use driver::{Context, cu};
use words::{Padded, words};

pub(super) struct Cuda {
    context: Context,
}

/// A source file that is compiled as it is.
#[derive(Clone, Copy, Hash)]
enum File {
    Dense(DType),
    Moves,
    Tiles { aligned: bool },
}

/// The widest power of two, up to 16, that divides all `values`.
fn common_alignment(values: impl IntoIterator<Item = usize>) -> usize {
    1 << values.into_iter().fold(16, |bits, value| bits | value).trailing_zeros()
}

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Self> {
        Ok(Self { context: Context::open(ordinal)? })
    }

    fn launch_grid(
        &self,
        file: File,
        name: &'static CStr,
        grid: [usize; 2],
        block: u32,
        words: &[u64],
    ) -> Result<()> {
        let (dtype, prefix, text) = match file {
            File::Dense(dtype) => (dtype, "", include_str!("../../../cuda/dense.cu")),
            File::Moves => (DType::F32, "", include_str!("../../../cuda/moves.cu")),
            File::Tiles { aligned } => (
                DType::F32,
                if aligned { "#define ALIGNED\n" } else { "" },
                include_str!("../../../cuda/tiles.cu"),
            ),
        };
        let mut queue = self.context.queue()?;
        let function =
            queue.kernels.get(("file", file), dtype, || [prefix, text].concat(), name)?;
        queue.launch(function, grid, block, words)
    }

    fn launch(&self, file: File, name: &'static CStr, threads: usize, words: &[u64]) -> Result<()> {
        let block = if matches!(file, File::Tiles { .. }) || threads < 1 << 16 { 128 } else { 256 };
        self.launch_grid(file, name, [threads.div_ceil(block), 1], block as u32, words)
    }
}

impl Backend for Cuda {
    fn name(&self) -> String {
        self.context.name.clone()
    }

    fn is_host(&self) -> bool {
        false
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Ptr>> {
        self.context.allocate(bytes)
    }

    fn free(&self, ptr: Ptr, _: usize) {
        // A failure means that the context is gone, and the memory with it.
        // SAFETY: the block is ours, and the call waits for kernels that use it.
        let _ = self.context.bind().and_then(|()| unsafe { cu!(cuMemFree_v2(ptr.0 as u64)) });
    }

    fn available(&self) -> usize {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes two locals.
        let asked = self
            .context
            .bind()
            .and_then(|()| unsafe { cu!(cuMemGetInfo_v2(&mut free, &mut total)) });
        // On failure the allocation itself reports the real cause.
        asked.map_or(usize::MAX, |()| free)
    }

    fn upload(&self, to: Ptr, bytes: &[u8]) -> Result<()> {
        let queue = self.context.host_queue()?;
        // SAFETY: the contract covers `to`. The driver has read pageable memory when it returns.
        unsafe {
            cu!(cuMemcpyHtoDAsync_v2(to.0 as u64, bytes.as_ptr().cast(), bytes.len(), queue.stream))
        }
    }

    fn download(&self, from: Ptr, bytes: &mut [u8]) -> Result<()> {
        let queue = self.context.host_queue()?;
        // SAFETY: the contract covers `from`, and the copy ends before `bytes` is used again.
        unsafe {
            cu!(cuMemcpyDtoHAsync_v2(
                bytes.as_mut_ptr().cast(),
                from.0 as u64,
                bytes.len(),
                queue.stream
            ))?;
            cu!(cuStreamSynchronize(queue.stream))
        }
    }

    fn zero(&self, ptr: Ptr, bytes: usize) -> Result<()> {
        let queue = self.context.queue()?;
        // SAFETY: the back end's contract.
        unsafe { cu!(cuMemsetD8Async(ptr.0 as u64, 0, bytes, queue.stream)) }
    }

    fn synchronize(&self) -> Result<()> {
        let queue = self.context.host_queue()?;
        // SAFETY: the stream is ours.
        unsafe { cu!(cuStreamSynchronize(queue.stream)) }
    }

    fn map(&self, call: &calls::Map) -> Result<()> {
        let last = call.walk.shape.len() - 1;
        let inputs: [(Ptr, f64, usize); 3] = std::array::from_fn(|i| match call.inputs[i] {
            Source::Tensor(ptr) => (ptr, 0.0, call.walk.strides[i][last]),
            Source::Constant(value) => (Ptr::NULL, value, 0),
        });
        let packs = inputs.iter().zip(&call.walk.strides).all(|(&(ptr, _, step), strides)| {
            step == 0
                || (step == 1
                    && ptr.0 % 16 == 0
                    && strides[..last].iter().all(|stride| stride % 4 == 0))
        });
        let packs =
            packs && call.walk.shape[last].is_multiple_of(4) && call.out.0.is_multiple_of(16);
        let (name, threads) = if packs {
            (c"map_vector", call.walk.len() / 4)
        } else {
            (c"map_scalar", call.walk.len())
        };
        self.launch(
            File::Dense(call.dtype),
            name,
            threads,
            &words![call.walk, Padded(&inputs, 3), call.op as usize, call.out],
        )
    }

    fn convert(&self, call: &calls::Convert) -> Result<()> {
        let [from, to] =
            [call.from, call.to].map(|(ptr, dtype)| (ptr, dtype as usize, dtype.size()));
        self.launch(File::Moves, c"convert", call.walk.len(), &words![call.walk, from, to])
    }

    fn join(&self, parts: &[(Ptr, usize)], mut out: Ptr) -> Result<()> {
        const PARTS: usize = 128;
        for parts in parts.chunks(PARTS) {
            let size =
                common_alignment(parts.iter().flat_map(|part| [part.0.0, part.1]).chain([out.0]));
            let mut table: SmallVec<[(Ptr, Ptr, usize); PARTS]> = SmallVec::new();
            for &(from, bytes) in parts {
                table.push((from, out, bytes / size));
                out = out.offset(bytes);
            }
            let blocks =
                table.iter().map(|part| part.2.div_ceil(512)).max().unwrap_or(0).clamp(1, 1 << 16);
            self.launch_grid(
                File::Moves,
                c"join",
                [blocks, parts.len()],
                256,
                &words![size, Padded(&table, PARTS)],
            )?;
        }
        Ok(())
    }

    fn dropout(&self, call: &calls::Dropout) -> Result<()> {
        let calls::Dropout { dtype, noise, rows, width, row_ids, input, out } = *call;
        self.launch(
            File::Dense(dtype),
            c"dropout",
            (rows * width).div_ceil(4),
            &words![noise, rows, width, row_ids, input, out],
        )
    }

    fn reduce(&self, call: &calls::Reduction) -> Result<()> {
        let calls::Reduction { fold, dtype, outer, len, inner, piece, input, mask, out, winners } =
            *call;
        let (pieces, lanes) = (len.div_ceil(piece), if inner == 1 { lanes_for(piece) } else { 1 });
        let words =
            words![fold, outer, len, inner, piece, pieces, lanes, input, mask, out, winners];
        self.launch(File::Dense(dtype), c"reduce", outer * pieces * inner * lanes, &words)
    }

    fn rows(&self, call: &calls::Rows) -> Result<()> {
        let (null, no_mask, lanes) = (Ptr::NULL, calls::Mask::default(), lanes_for(call.width));
        let (op, other, mask, labels, losses) = match call.op {
            RowOp::Softmax(mask) => (0usize, null, mask, null, null),
            RowOp::SoftmaxGrad { grad } => (1, grad, no_mask, null, null),
            RowOp::CrossEntropy { labels, losses } => (2, null, no_mask, labels, losses),
            RowOp::Dot { other, .. } => (3, other, no_mask, null, null),
        };
        let (other_rows, stride) = if let RowOp::Dot { rows, stride, .. } = call.op {
            (rows, stride)
        } else {
            (call.rows, 1)
        };
        let words = words![
            op, call.rows, call.width, lanes, other_rows, stride, call.input, other, mask, labels,
            losses, call.out
        ];
        self.launch(File::Dense(call.dtype), c"rows", call.rows * lanes, &words)
    }

    fn matmul(&self, _: &Device, call: &calls::Matmul) -> Result<()> {
        let mut queue = self.context.queue()?;
        let stream = queue.stream;
        match &mut queue.blas {
            Some(blas) => blas.multiply(stream, call),
            empty => empty.insert(blas::Blas::new()?).multiply(stream, call),
        }
    }

    fn gather(&self, call: &calls::Gather) -> Result<()> {
        let calls::Gather { rows, ids, repeat, winners, input, out, .. } = *call;
        let bytes = call.width * call.dtype.size();
        let size = if winners.is_null() {
            common_alignment([bytes, input.0, out.0])
        } else {
            call.dtype.size()
        };
        let width = bytes / size;
        self.launch(
            File::Moves,
            c"gather",
            rows * width,
            &words![size, rows, width, repeat, ids, winners, input, out],
        )
    }

    fn scatter(&self, call: &calls::Scatter) -> Result<()> {
        let calls::Scatter {
            fold,
            dtype,
            groups,
            width,
            ids,
            offsets,
            positions,
            input,
            out,
            winners,
        } = *call;
        let words = words![fold, groups, width, ids, offsets, positions, input, out, winners];
        self.launch(File::Dense(dtype), c"scatter", groups * width, &words)
    }

    fn update(&self, call: &calls::Update) -> Result<()> {
        let calls::Update { len, beta1, beta2, epsilon, clock, param, grad, first, second, .. } =
            *call;
        let words = words![
            len,
            beta1,
            beta2,
            epsilon,
            call.coupled_decay,
            call.decoupled_decay,
            clock,
            grad,
            param,
            first,
            second
        ];
        self.launch(File::Dense(call.dtype), c"update", len, &words)
    }

    fn top_k(&self, call: &calls::TopK) -> Result<()> {
        let calls::TopK {
            dtype,
            by_distance,
            k,
            width,
            num_queries,
            num_keys,
            queries,
            keys,
            scores,
            ids,
        } = *call;
        let words =
            words![by_distance, k, width, num_queries, num_keys, queries, keys, scores, ids];
        self.launch(File::Dense(dtype), c"top_k", num_queries, &words)
    }

    fn schedule(&self, topology: &Topology, end: End) -> Schedule {
        sweep::schedule(&self.context, topology, end)
    }

    fn total_rows(&self, work: &Work) -> usize {
        sweep::total_rows(&self.context, work)
    }

    fn sweep(&self, launch: &Launch) -> Result<()> {
        sweep::run(&self.context, launch)
    }

    fn merge(&self, merge: &Merge) -> Result<()> {
        let Merge { launch, width, partial, out, adding } = *merge;
        let (call, work) = (launch.call, launch.work);
        let mode: usize = match call.program.mode {
            Mode::Sum => 0,
            Mode::Softmax { .. } => 1,
            Mode::Extremum { largest, .. } => 3 - usize::from(largest),
        };
        let words = words![
            mode,
            work.num_splits,
            call.heads,
            width,
            usize::from(adding),
            work.splits.ptr(),
            partial,
            launch.partial_extra,
            out,
            call.extra
        ];
        self.launch(
            File::Dense(call.dtype),
            c"merge",
            work.num_splits * call.heads * width.max(1),
            &words,
        )
    }

    fn tile_jobs(&self, tiles: &[Tile]) -> Vec<Vec<super::tiles::Piece>> {
        tiles::tile_jobs(tiles)
    }

    fn has_tile_kernels(&self) -> bool {
        self.context.compute_capability >= 80
    }

    fn tile_forward(&self, call: &TileAttention) -> Result<()> {
        tiles::forward(self, call)
    }

    fn tile_backward(&self, call: &TileAttention, gradients: &TileGradients) -> Result<()> {
        tiles::backward(self, call, gradients)
    }

    fn capture(&self, step: &mut dyn FnMut() -> Result<()>) -> Result<Option<Recording>> {
        self.context.capture(step).map(Some)
    }

    fn replay(&self, recording: &Recording) -> Result<()> {
        self.context.replay(recording)
    }

    fn kernels_compiled(&self) -> usize {
        self.context.queue().map_or(0, |queue| queue.kernels.compiled)
    }
}

/// How many lanes share a row of `len` elements.
fn lanes_for(len: usize) -> usize {
    len.div_ceil(4).next_power_of_two().min(32)
}
