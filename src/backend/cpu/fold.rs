//! Sums that take in a strip of edges: folds by key, and outer products.

use super::lanes::vectorized;
use super::real::Real;
use super::{Cpu, slice, slice_mut};
use crate::Reduce;
use crate::backend::{Address, Fold, IdList, Outer};

/// Elements in a task.
const TASK: usize = 1 << 15;

pub(super) fn fold<T: Real>(cpu: &Cpu, edges: &IdList, jobs: &[Fold]) {
    let len = edges.len();
    let share = (TASK / jobs.iter().map(|job| job.width).max().unwrap_or(1)).max(16);
    let shares = len.div_ceil(share);
    cpu.threads.ranges(shares * jobs.len(), 1, |task| {
        let (job, start) = (&jobs[task.start % jobs.len()], task.start / jobs.len() * share);
        // SAFETY: each list has `len` ids.
        let ids = |list| unsafe { slice::<u32>(list, 0, len) };
        let (edges, keys, order, width) =
            (ids(edges), ids(job.keys), job.order.map(ids), job.width);
        let row = |index: usize| order.map_or(index, |order| order[index] as usize);
        // A run of equal keys belongs to the task in whose share it starts.
        let starts_run = |&index: &usize| index == 0 || keys[row(index - 1)] != keys[row(index)];
        let end = len.min(start + share);
        let Some(first) = (start..end).find(starts_run) else { return };
        let rows = (first..(end..len).find(starts_run).unwrap_or(len)).map(row);
        vectorized!(T, cpu.simd, {
            for row in rows {
                let at = keys[row] as usize * width;
                // SAFETY: the rows are in range, and only this task has this key.
                let (values, out) = unsafe {
                    (slice::<T>(job.values, row * width, width), slice_mut::<T>(job.out, at, width))
                };
                let Some(winners) = job.winners else {
                    out.iter_mut().zip(values).for_each(|(sum, &value)| *sum += value);
                    continue;
                };
                // SAFETY: as above.
                let winners = unsafe { slice_mut::<u32>(winners, at, width) };
                let (largest, edge) = (job.by == Reduce::Max, edges[row]);
                for ((best, winner), &value) in out.iter_mut().zip(winners).zip(values) {
                    let wins = (*winner == u32::MAX) | value.beats(*best, largest);
                    (*best, *winner) = if wins { (value, edge) } else { (*best, *winner) };
                }
            }
        });
    });
}

pub(super) const OUTER_PARTS: usize = 16;

pub(super) fn outer(cpu: &Cpu, jobs: &[Outer]) {
    let parts = jobs.iter().map(|job| job.parts).max().unwrap_or(0);
    cpu.threads.ranges(parts * jobs.len(), 1, |task| {
        let (part, Outer { rows, depth, width, parts, left, right, sums }) =
            (task.start / jobs.len(), jobs[task.start % jobs.len()]);
        let first = part * rows.div_ceil(parts);
        if first >= rows {
            return;
        }
        // SAFETY: the share of the rows is within both factors, and each task has its own sums.
        unsafe {
            gemm::gemm(
                depth,
                width,
                rows.div_ceil(parts).min(rows - first),
                sums.host::<f32>().add(part * depth * width),
                1,
                width as isize,
                true,
                left.host::<f32>().add(first * depth),
                depth as isize,
                1,
                right.host::<f32>().add(first * width),
                1,
                width as isize,
                1.0,
                1.0,
                false,
                false,
                false,
                gemm::Parallelism::None,
            );
        }
    });
}
