//! Launches `cuda/fold.cu` and `cuda/outer.cu`, which sum what a strip of edges has computed.

use super::Cuda;
use super::arguments::{self as args, JOBS};
use super::driver::Context;
use super::files::File;
use crate::backend::shared::{padded, pointer};
use crate::backend::work::OP;
use crate::backend::{Address, Buffer, Device, Fold, IdList, Outer};
use crate::{Reduce, Result};

/// The positions that a thread folds.
const SPAN: usize = 32;
const BLOCK: usize = 128;
/// The rows and columns of an outer product that a block sums.
const OUTER_SIDE: usize = 128;

pub(super) fn fold(cuda: &Cuda, device: &Device, edges: &IdList, jobs: &[Fold]) -> Result<()> {
    let (dtype, spans) = (jobs[0].out.dtype, edges.len().div_ceil(SPAN));
    let file = File::Fold(dtype.precision(OP)?);
    let room = |job: &Fold| (spans * job.width * dtype.size()).next_multiple_of(16);
    for jobs in jobs.chunks(JOBS) {
        let bytes = jobs.iter().map(|job| room(job) * (1 + usize::from(job.winners.is_some())));
        let scratch = Buffer::new(device, OP, &[bytes.sum()], 1)?;
        let (mut free, mut threads) = (scratch.ptr(), 0);
        let mut take = |job: &Fold| {
            let next = free.offset(room(job));
            std::mem::replace(&mut free, next)
        };
        let described = padded(jobs.iter().map(|job| {
            let addresses = job.values.ptr.0 | job.out.ptr.0 | job.winners.ptr().0;
            let packed = (addresses | (job.width * dtype.size())).is_multiple_of(16);
            threads = threads.max(spans * job.width / if packed { 16 / dtype.size() } else { 1 });
            args::FoldJob {
                width: job.width,
                packed: packed.into(),
                largest: (job.by == Reduce::Max).into(),
                keys: pointer(job.keys),
                order: pointer(job.order),
                values: pointer(job.values),
                out: pointer(job.out),
                winners: pointer(job.winners),
                carried: pointer(take(job)),
                carried_winners: pointer(job.winners.map(|_| take(job))),
            }
        }));
        let folds = args::Folds { len: edges.len(), edges: pointer(edges), jobs: described };
        for name in [c"fold", c"fold_rest"] {
            cuda.launch_grid(
                file,
                name,
                [threads.div_ceil(BLOCK), jobs.len()],
                BLOCK as u32,
                &folds,
            )?;
        }
    }
    Ok(())
}

/// The blocks that share one part of an outer product.
fn blocks([depth, width]: [usize; 2]) -> usize {
    depth.div_ceil(OUTER_SIDE) * width.div_ceil(OUTER_SIDE)
}

/// As many as give each multiprocessor the two blocks that it has registers for.
pub(super) fn outer_parts(context: &Context, shapes: &[[usize; 2]]) -> usize {
    super::network::tune("TUNE_PARTS", 2) * context.multiprocessors
        / shapes.iter().copied().map(blocks).sum::<usize>().max(1)
}

pub(super) fn outer(cuda: &Cuda, jobs: &[Outer]) -> Result<()> {
    jobs.chunks(JOBS).try_for_each(|jobs| {
        let most = jobs.iter().map(|job| job.parts * blocks([job.depth, job.width])).max();
        let grid = [most.unwrap_or(0), jobs.len()];
        let jobs =
            padded(jobs.iter().map(|&Outer { rows, depth, width, parts, left, right, sums }| {
                let (left, right, sums) = (pointer(left), pointer(right), pointer(sums));
                args::OuterJob { rows, depth, width, parts, left, right, sums }
            }));
        cuda.launch_grid(File::Outer, c"outer", grid, 256, &args::Outers { jobs })
    })
}
