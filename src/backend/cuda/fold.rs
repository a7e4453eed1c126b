//! Launches `cuda/fold.cu` and `cuda/outer.cu`, which sum what a strip of edges has computed.

use std::ffi::CStr;

use smallvec::SmallVec;

use super::Cuda;
use super::arguments::{self as args, JOBS};
use super::driver::Context;
use super::files::File;
use crate::backend::shared::{padded, pointer};
use crate::backend::work::OP;
use crate::backend::{Address, Buffer, Device, Fold, IdList, Outer, Ptr};
use crate::{DType, Reduce, Result};

/// The positions that a thread folds.
const SPAN: usize = 32;
const BLOCK: usize = 128;
/// The rows and columns of an outer product that a block sums.
const OUTER_SIDE: usize = 128;

pub(super) fn fold(cuda: &Cuda, device: &Device, edges: &IdList, jobs: &[Fold]) -> Result<()> {
    let (dtype, spans) = (jobs[0].out.dtype, edges.len().div_ceil(SPAN));
    let room = |job: &Fold| (spans * job.width * dtype.size()).next_multiple_of(16);
    let stored = jobs.iter().map(|job| job.values.dtype).find(|own| own.is_half()).unwrap_or(dtype);
    for jobs in jobs.chunks(JOBS) {
        let bytes = jobs.iter().map(|job| room(job) * (1 + usize::from(job.winners.is_some())));
        let scratch = Buffer::new(device, OP, &[bytes.sum()], 1)?;
        let mut free = scratch.ptr();
        let mut take = |job: &Fold| {
            let next = free.offset(room(job));
            std::mem::replace(&mut free, next)
        };
        let describe = |job: &Fold| args::FoldJob {
            width: job.width,
            packed: is_packed(job.width, dtype, [job.values.ptr, job.out.ptr, job.winners.ptr()]),
            largest: (job.by == Reduce::Max).into(),
            narrow: job.values.dtype.is_half().into(),
            keys: pointer(job.keys),
            order: pointer(job.order),
            values: pointer(job.values),
            out: pointer(job.out),
            winners: pointer(job.winners),
            carried: pointer(take(job)),
            carried_winners: pointer(job.winners.map(|_| take(job))),
        };
        let jobs: SmallVec<[_; JOBS]> = jobs.iter().map(describe).collect();
        launch(cuda, &[c"fold", c"fold_rest"], stored, edges, SPAN, &jobs)?;
    }
    Ok(())
}

pub(super) fn is_packed<const N: usize>(width: usize, dtype: DType, rows: [Ptr; N]) -> usize {
    rows.iter().fold(width * dtype.size(), |bits, ptr| bits | ptr.0).is_multiple_of(16).into()
}

/// Runs kernels of `cuda/fold.cu` on spans of `span_len` positions.
pub(super) fn launch(
    cuda: &Cuda,
    names: &[&'static CStr],
    stored: DType,
    edges: &IdList,
    span_len: usize,
    jobs: &[args::FoldJob],
) -> Result<()> {
    let (file, len) = (File::Fold(stored), edges.len());
    let packs = |job: &args::FoldJob| {
        job.width / if job.packed == 1 { 16 / stored.wide().size() } else { 1 }
    };
    jobs.chunks(JOBS).try_for_each(|jobs| {
        let threads = len.div_ceil(span_len) * jobs.iter().map(packs).max().unwrap_or(0);
        let grid = [threads.div_ceil(BLOCK), jobs.len()];
        let folds = args::Folds {
            len,
            span_len,
            edges: pointer(edges),
            jobs: padded(jobs.iter().copied()),
        };
        names.iter().try_for_each(|name| cuda.launch_grid(file, name, grid, BLOCK as u32, &folds))
    })
}

/// The blocks that share a product's result, or one part of an outer product.
pub(super) fn blocks([depth, width]: [usize; 2]) -> usize {
    depth.div_ceil(OUTER_SIDE) * width.div_ceil(OUTER_SIDE)
}

/// As many as give each multiprocessor the two blocks that it has registers for.
pub(super) fn outer_parts(context: &Context, shapes: &[[usize; 2]]) -> usize {
    2 * context.multiprocessors / shapes.iter().copied().map(blocks).sum::<usize>().max(1)
}

pub(super) fn outer(cuda: &Cuda, jobs: &[Outer]) -> Result<()> {
    let file = File::Outer { stored: jobs[0].left.dtype, rough: jobs[0].left.device.tf32() };
    jobs.chunks(JOBS).try_for_each(|jobs| {
        let most = jobs.iter().map(|job| job.parts * blocks([job.depth, job.width])).max();
        let grid = [most.unwrap_or(0), jobs.len()];
        let jobs =
            padded(jobs.iter().map(|&Outer { rows, depth, width, parts, left, right, sums }| {
                let (left, right, sums) = (pointer(left), pointer(right), pointer(sums));
                args::OuterJob { rows, depth, width, parts, left, right, sums }
            }));
        cuda.launch_grid(file, c"outer", grid, 256, &args::Outers { jobs })
    })
}
