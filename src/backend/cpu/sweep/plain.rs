//! The sum of the neighbours' rows, when they lie in the cache. With so little work for an edge,
//! forming batches and requesting the next one would cost more than the sum itself.

use std::ops::Range;

use super::Job;
use super::code::{Base, Index, Term};
use super::combine::destination;
use crate::backend::cpu::lanes::{Kernel, Lanes, prefetch};
use crate::backend::cpu::real::Real;
use crate::backend::cpu::threads::Tasks;
use crate::backend::cpu::{Ptr, slice};
use crate::backend::sweep::Launch;
use crate::plan::{Mode, Target};
use crate::topology::Item;

pub(super) struct PlainSum<'a> {
    launch: &'a Launch<'a>,
    neighbors: &'a [u32],
    rows: Ptr,
    /// Elements in a row, with all its heads.
    len: usize,
}

impl<'a> PlainSum<'a> {
    /// `None` if the job is anything else.
    pub fn of(job: &Job<'a>) -> Option<Self> {
        const CACHED_BYTES: usize = 8 << 20;
        let (launch, call) = (job.launch, job.launch.call);
        let ([output], [terms]) = (&call.program.outputs[..], &job.code.outputs[..]) else {
            return None;
        };
        let [Term { scale: None, value }] = terms[..] else { return None };
        let Base::Tensor(rows) = value.base else { return None };
        let len = call.heads * call.widths[usize::from(output.width)];
        let plain = call.program.mode == Mode::Sum
            && output.target == Target::Row
            && job.code.body.is_empty()
            && (value.index, value.stride) == (Index::Neighbor, len)
            && call.topology.count(call.end.other()) * len * call.dtype.size() <= CACHED_BYTES;
        plain.then_some(Self { launch, neighbors: job.lists.neighbors?, rows, len })
    }

    /// Sums `V` vectors from `column` on into `out`. The last may be partial.
    #[inline(always)]
    unsafe fn block<T: Real, L: Lanes<T>, const V: usize>(
        &self,
        lanes: L,
        positions: Range<usize>,
        column: usize,
        out: *mut T,
    ) {
        let edges_ahead = if V > 2 { 8 } else { 16 };
        let (neighbors, len) = (self.neighbors, self.len);
        let first = self.rows.host::<T>().wrapping_add(column);
        let row = |neighbor: u32| first.wrapping_add(neighbor as usize * len);
        let last = (len - column - (V - 1) * L::LEN).min(L::LEN);
        let mut sums = [lanes.splat(T::ZERO); V];
        // SAFETY: the caller passes a block within a row, and `last` keeps it there.
        unsafe {
            for (position, &neighbor) in positions.clone().zip(&neighbors[positions]) {
                if let Some(&later) = neighbors.get(position + edges_ahead) {
                    for line in 0..(V * L::LEN * size_of::<T>()).div_ceil(64) {
                        prefetch(row(later).cast::<u8>().wrapping_add(64 * line));
                    }
                }
                for (v, sum) in sums.iter_mut().enumerate() {
                    let from = row(neighbor).add(v * L::LEN);
                    let value =
                        if v + 1 < V { lanes.load(from) } else { lanes.load_first(from, last) };
                    *sum = lanes.add(*sum, value);
                }
            }
            for (v, sum) in sums.into_iter().enumerate() {
                let to = out.add(column + v * L::LEN);
                if v + 1 < V || last == L::LEN {
                    lanes.store(to, sum);
                } else {
                    lanes.store_first(to, last, sum);
                }
            }
        }
    }
}

impl<T: Real> Kernel<T> for (&PlainSum<'_>, &Tasks) {
    #[inline(always)]
    fn run<L: Lanes<T>>(self, lanes: L) {
        let (sum, tasks) = self;
        let (launch, vectors) = (sum.launch, sum.len.div_ceil(L::LEN));
        while let Some(task) = tasks.take() {
            let (first, end) = (launch.work.tasks[task], launch.work.tasks[task + 1]);
            // SAFETY: task boundaries are indices of items.
            for item in unsafe { slice::<Item>(launch.work.items.ptr(), first, end - first) } {
                let out = destination(item, launch.call.outputs[0], launch.partials[0], sum.len);
                let mut done = 0;
                while done < vectors {
                    let positions = item.start as usize..item.start as usize + item.len as usize;
                    let (column, count) = (done * L::LEN, 1 << (vectors - done).min(8).ilog2());
                    // SAFETY: the block lies within a row, and an item belongs to one task.
                    unsafe {
                        match count {
                            8 => sum.block::<T, L, 8>(lanes, positions, column, out),
                            4 => sum.block::<T, L, 4>(lanes, positions, column, out),
                            2 => sum.block::<T, L, 2>(lanes, positions, column, out),
                            _ => sum.block::<T, L, 1>(lanes, positions, column, out),
                        }
                    }
                    done += count;
                }
            }
        }
    }
}
