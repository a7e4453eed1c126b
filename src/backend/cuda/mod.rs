//! The CUDA back end. The kernels are in `cuda/`; this side fills in their arguments.

mod arguments;
mod blas;
mod closing;
mod codegen;
mod dense;
mod driver;
mod files;
mod fold;
mod kernels;
mod libraries;
mod network;
mod network_source;
mod nvrtc;
mod pinned;
mod staging;
mod sweep;
mod tall;
#[cfg(test)]
mod tests;
mod tiles;

use std::any::Any;
use std::ffi::CStr;

use super::capabilities::BlockSize;
use super::neighbors::{Search, SearchStep};
use super::structure::Module;
use super::sweep::{Launch, Merge};
use super::tiles::Piece;
use super::{
    Backend, Capabilities, Compiled, Device, Fold, IdList, NetworkCall, Outer, Ptr, Recording,
    Tile, TileAttention, TileGradients, Work, calls,
};
use crate::{DType, Result};
use driver::{Context, cu};
pub(super) use driver::{count, findings};

pub(super) struct Cuda {
    context: Context,
}

/// The widest power of two, up to 16, that divides all `values`.
fn common_alignment(values: impl IntoIterator<Item = usize>) -> usize {
    1 << values.into_iter().fold(16, |bits, value| bits | value).trailing_zeros()
}

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Self> {
        Ok(Self { context: Context::open(ordinal)? })
    }
}

/// Defines trait methods that only forward to `dense.rs`.
macro_rules! forward {
    ($($name:ident($call:ty);)*) => {$(
        fn $name(&self, call: &$call) -> Result<()> {
            dense::$name(self, call)
        }
    )*};
}

impl Backend for Cuda {
    fn name(&self) -> String {
        self.context.name.clone()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            host_memory: false,
            builds_structure: true,
            narrow_rows: true,
            modern_products: self.context.compute_capability >= 80,
            tiles: self.context.compute_capability >= 80,
            // Scattered stores of a few bytes take longer than the gather that they would spare.
            stores_score_gradients: false,
            chunk_elements: 1 << 24,
            networks: network::limits(&self.context),
            // Two lines of each node take a third of the cache.
            block_size: BlockSize::Nodes((self.context.l2_bytes / (6 * 128)).max(1 << 15)),
            warps: Some(self.context.multiprocessors * 64),
        }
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
        let mut queue = self.context.host_queue()?;
        if let (stream, true) = (queue.stream, bytes.len() <= staging::Staging::MOST_BYTES) {
            // SAFETY: the contract covers `to`, and the queue has made the context current.
            return unsafe { queue.staging.upload(stream, to, bytes) };
        }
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

    forward! {
        convert(calls::Convert);
        dropout(calls::Dropout);
        reduce(calls::Reduction);
        rows(calls::RowKernel);
        gather(calls::Gather);
        scatter(calls::Scatter);
        update(calls::Update);
        top_k(calls::TopK);
    }

    fn map(&self, call: &calls::Map, narrowest: DType) -> Result<()> {
        dense::map(self, call, narrowest)
    }

    fn join(&self, parts: &[(Ptr, usize)], out: Ptr) -> Result<()> {
        dense::join(self, parts, out)
    }

    fn matmul(&self, device: &Device, call: &calls::Matmul) -> Result<()> {
        if let Some(done) = tall::multiply(self, device, call) {
            return done;
        }
        let mut queue = self.context.queue()?;
        let stream = queue.stream;
        match &mut queue.blas {
            Some(blas) => blas.multiply(stream, call),
            empty => empty.insert(blas::Blas::new()?).multiply(stream, call),
        }
    }

    fn total_rows(&self, work: &Work) -> usize {
        sweep::total_rows(&self.context, work)
    }

    fn sweep(&self, launch: &Launch) -> Result<()> {
        sweep::run(&self.context, launch)
    }

    fn merge(&self, merge: &Merge) -> Result<()> {
        sweep::merge(self, merge)
    }

    fn network(&self, device: &Device, call: &NetworkCall) -> Result<()> {
        network::run(self, device, call)
    }

    fn network_totals(&self, compiled: &Compiled, factors: DType, len: usize) -> usize {
        network::totals(&self.context, compiled, factors, len)
    }

    fn fold(&self, device: &Device, edges: &IdList, jobs: &[Fold]) -> Result<()> {
        fold::fold(self, device, edges, jobs)
    }

    fn outer(&self, jobs: &[Outer]) -> Result<()> {
        fold::outer(self, jobs)
    }

    fn outer_parts(&self, shapes: &[[usize; 2]]) -> usize {
        fold::outer_parts(&self.context, shapes)
    }

    fn tile_pieces(&self, tiles: &[Tile]) -> (Vec<Piece>, Vec<usize>) {
        tiles::pieces(tiles)
    }

    fn tile_forward(&self, device: &Device, call: &TileAttention) -> Result<()> {
        tiles::forward(self, device, call)
    }

    fn tile_backward(
        &self,
        device: &Device,
        call: &TileAttention,
        gradients: &TileGradients,
    ) -> Result<()> {
        tiles::backward(self, device, call, gradients)
    }

    fn search(&self, step: SearchStep, call: &Search) -> Result<()> {
        let name = match step {
            SearchStep::Hash => c"hash_points",
            SearchStep::Arrange => c"arrange_points",
            SearchStep::Count => c"count_neighbors",
            SearchStep::Fill => c"fill_neighbors",
        };
        self.launch(files::File::Neighbors, name, call.len, call)
    }

    fn structure_kernel(
        &self,
        module: &Module,
        name: &'static CStr,
        grid: [usize; 2],
        block: u32,
        arguments: &dyn Any,
    ) -> Result<()> {
        let mut queue = self.context.queue()?;
        let function = queue.kernels.get(module.name, DType::F32, module.source, name)?;
        queue.launch(function, grid, block, arguments)
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<Option<(Ptr, Box<dyn Any + Send + Sync>)>> {
        let block = pinned::Block::new(&self.context, bytes)?;
        Ok(block.map(|block| (block.ptr(), Box::new(block) as _)))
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
