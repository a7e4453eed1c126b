//! The CPU back end: rayon threads, and SIMD chosen at run time.
//!
//! Work is cut into tasks by its size alone, and each output element is written by one task, so
//! results do not depend on the number of threads.

mod board;
mod elementwise;
mod fold;
mod functions;
mod halves;
mod indexed;
mod lanes;
mod matmul;
mod memory;
mod merge;
mod neighbors;
mod network;
mod products;
mod real;
mod reduce;
mod sparse;
mod sweep;
mod threads;
mod tiles;
mod top_k;

use halves::Wide;
pub use lanes::Simd;
pub(crate) use lanes::prefetch;
use threads::Threads;

use super::calls::RowOp;
use super::capabilities::{BlockSize, NetworkLimits};
use super::neighbors::{Search, SearchStep};
use super::sweep::{Launch, Merge};
use super::{
    Address, Backend, Capabilities, Compiled, Device, Fold, IdList, NetworkCall, Outer, Ptr,
    TileAttention, TileGradients, Work, calls,
};
use crate::dtype::Precision;
use crate::{DType, Result};

pub(super) struct Cpu {
    threads: Threads,
    simd: Simd,
}

impl Cpu {
    pub fn new(threads: Option<usize>, simd: Simd) -> Self {
        Self { threads: Threads::new(threads.unwrap_or_else(rayon::current_num_threads)), simd }
    }
}

/// `len` elements of `T` from element `start` of `ptr`.
///
/// # Safety
/// They are within the buffer, and nothing writes them while the slice is in use.
#[inline(always)]
unsafe fn slice<'a, T>(ptr: impl Address, start: usize, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(ptr.host::<T>().add(start), len) }
}

/// # Safety
/// As for [`slice`], and nothing else reads them either.
#[inline(always)]
unsafe fn slice_mut<'a, T>(ptr: impl Address, start: usize, len: usize) -> &'a mut [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts_mut(ptr.host::<T>().add(start), len) }
}

/// Calls a kernel with the call's floating-point type.
macro_rules! real {
    ($dtype:expr, $module:ident::$kernel:ident($($arg:expr),*)) => {
        match $dtype.precision(stringify!($kernel))? {
            Precision::F64 => $module::$kernel::<f64>($($arg),*),
            Precision::F32 => $module::$kernel::<f32>($($arg),*),
        }
    };
}

impl Backend for Cpu {
    fn name(&self) -> String {
        let threads = self.threads.count();
        format!("cpu ({threads} thread{}, {})", if threads == 1 { "" } else { "s" }, self.simd)
    }

    fn as_cpu(&self) -> Option<&Self> {
        Some(self)
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            host_memory: true,
            builds_structure: false,
            narrow_rows: false,
            modern_products: true,
            tiles: true,
            stores_score_gradients: true,
            chunk_elements: 1 << 22,
            networks: Some(NetworkLimits {
                columns: usize::MAX,
                wave: network::TASK,
                elements: 1 << 22,
                most_waves: 256,
                interleaves_weights: false,
            }),
            block_size: BlockSize::Bytes(6 << 20),
            warps: None,
        }
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Ptr>> {
        Ok(memory::allocate(bytes))
    }

    fn free(&self, ptr: Ptr, bytes: usize) {
        memory::free(ptr, bytes);
    }

    fn available(&self) -> usize {
        memory::available()
    }

    fn upload(&self, to: Ptr, bytes: &[u8]) -> Result<()> {
        self.join(&[(Ptr(bytes.as_ptr().expose_provenance()), bytes.len())], to)
    }

    fn download(&self, from: Ptr, bytes: &mut [u8]) -> Result<()> {
        self.join(&[(from, bytes.len())], Ptr(bytes.as_mut_ptr().expose_provenance()))
    }

    fn zero(&self, ptr: Ptr, bytes: usize) -> Result<()> {
        // SAFETY: the back end's contract; the ranges are disjoint.
        self.threads.ranges(bytes, 1 << 20, |r| unsafe {
            ptr.host::<u8>().add(r.start).write_bytes(0, r.len())
        });
        Ok(())
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn join(&self, parts: &[(Ptr, usize)], mut out: Ptr) -> Result<()> {
        for &(from, bytes) in parts {
            // SAFETY: the back end's contract; the ranges are disjoint.
            self.threads.ranges(bytes, 1 << 20, |range| unsafe {
                let (from, to) = (from.offset(range.start), out.offset(range.start));
                from.host::<u8>().copy_to_nonoverlapping(to.host(), range.len());
            });
            out = out.offset(bytes);
        }
        Ok(())
    }

    fn map(&self, call: &calls::Map, narrowest: DType) -> Result<()> {
        real!(narrowest, elementwise::map(self, call));
        Ok(())
    }

    fn dropout(&self, call: &calls::Dropout) -> Result<()> {
        let (input, out) = (Wide::of(self, call.input)?, Wide::room(call.out)?);
        let call = calls::Dropout { input: input.view(), out: out.view(), ..*call };
        real!(call.out.dtype, elementwise::dropout(self, &call));
        out.store(self);
        Ok(())
    }

    fn update(&self, call: &calls::Update) -> Result<()> {
        real!(call.param.dtype, elementwise::update(self, call));
        Ok(())
    }

    fn reduce(&self, call: &calls::Reduction) -> Result<()> {
        let input = Wide::of(self, call.input)?;
        let call = calls::Reduction { input: input.view(), ..*call };
        real!(call.out.dtype, reduce::reduce(self, &call));
        Ok(())
    }

    fn rows(&self, call: &calls::RowKernel) -> Result<()> {
        let (input, out, mut op) = (Wide::of(self, call.input)?, Wide::room(call.out)?, call.op);
        let second;
        if let RowOp::SoftmaxGrad { grad: view } | RowOp::Dot { other: view, .. } = &mut op {
            second = Wide::of(self, *view)?;
            *view = second.view();
        }
        let call = calls::RowKernel { op, input: input.view(), out: out.view(), ..*call };
        real!(call.out.dtype, reduce::rows(self, &call));
        out.store(self);
        Ok(())
    }

    fn scatter(&self, call: &calls::Scatter) -> Result<()> {
        let (input, out) = (Wide::of(self, call.input)?, Wide::of(self, call.out)?);
        let call = calls::Scatter { input: input.view(), out: out.view(), ..*call };
        real!(call.out.dtype, indexed::scatter(self, &call));
        out.store(self);
        Ok(())
    }

    fn top_k(&self, call: &calls::TopK) -> Result<()> {
        real!(call.scores.dtype, top_k::top_k(self, call));
        Ok(())
    }

    fn convert(&self, call: &calls::Convert) -> Result<()> {
        indexed::convert(self, call);
        Ok(())
    }

    fn gather(&self, call: &calls::Gather) -> Result<()> {
        indexed::gather(self, call);
        Ok(())
    }

    fn matmul(&self, device: &Device, call: &calls::Matmul) -> Result<()> {
        let (left, right) = (Wide::of(self, call.left.view)?, Wide::of(self, call.right.view)?);
        let out = if call.accumulate { Wide::of(self, call.out) } else { Wide::room(call.out) }?;
        let mut call = calls::Matmul { out: out.view(), ..*call };
        (call.left.view, call.right.view) = (left.view(), right.view());
        real!(call.out.dtype, matmul::matmul(self, device, &call))?;
        out.store(self);
        Ok(())
    }

    fn total_rows(&self, work: &Work) -> usize {
        work.tasks.len() - 1
    }

    fn sweep(&self, launch: &Launch) -> Result<()> {
        real!(launch.call.dtype, sweep::sweep(self, launch));
        Ok(())
    }

    fn merge(&self, call: &Merge) -> Result<()> {
        real!(call.launch.call.dtype, merge::merge(self, call));
        Ok(())
    }

    fn network(&self, _: &Device, call: &NetworkCall) -> Result<()> {
        real!(call.compiled.precision.dtype(), network::network(self, call));
        Ok(())
    }

    fn network_totals(&self, _: &Compiled, _: DType, len: usize) -> usize {
        len.div_ceil(network::TASK)
    }

    fn fold(&self, _: &Device, edges: &IdList, jobs: &[Fold]) -> Result<()> {
        real!(jobs[0].out.dtype, fold::fold(self, edges, jobs));
        Ok(())
    }

    fn outer(&self, jobs: &[Outer]) -> Result<()> {
        fold::outer(self, jobs);
        Ok(())
    }

    fn outer_parts(&self, _: &[[usize; 2]]) -> usize {
        fold::OUTER_PARTS
    }

    fn search(&self, step: SearchStep, call: &Search) -> Result<()> {
        neighbors::search(self, step, call);
        Ok(())
    }

    fn tile_forward(&self, _: &Device, call: &TileAttention) -> Result<()> {
        tiles::forward(self, call);
        Ok(())
    }

    fn tile_backward(
        &self,
        _: &Device,
        call: &TileAttention,
        gradients: &TileGradients,
    ) -> Result<()> {
        tiles::backward(self, call, gradients);
        Ok(())
    }
}
