//! Dense products. The `gemm` crate computes each block on one thread; the blocks are fixed by the
//! shape, so that the result does not depend on the thread count.

use super::real::Real;
use super::{Cpu, Device, slice};
use crate::Reduce;
use crate::Result;
use crate::backend::Address;
use crate::backend::Buffer;
use crate::backend::calls::{Matmul, Reduction};

/// Multiply-adds that make a task worth handing to another thread.
const TASK_WORK: usize = 1 << 22;
/// The most parts that a long inner axis is cut into.
const MAX_PARTS: usize = 32;

pub(super) fn matmul<T: Real>(cpu: &Cpu, device: &Device, call: &Matmul) -> Result<()> {
    let Matmul { batch, m, n, k, left, right, accumulate, .. } = *call;
    // A weight's gradient has a small result and a long inner axis, so that axis is what is cut.
    let parts = if k > m.max(n) && !accumulate {
        (k / 512).min(m * n * k / TASK_WORK).min((1 << 21) / (m * n))
    } else {
        1
    };
    let depth = k.div_ceil(parts.clamp(1, MAX_PARTS));
    let parts = k.div_ceil(depth);
    let block = |len: usize, other: usize| {
        let least = (TASK_WORK / (other * depth)).max(384).max(len / (64 / parts));
        len.div_ceil(len.div_ceil(least)).next_multiple_of(if len > least { 48 } else { 1 })
    };
    let (rows, columns) = if m >= n { (block(m, n), n) } else { (m, block(n, m)) };
    let (down, across) = (m.div_ceil(rows), n.div_ceil(columns));

    let partial = || Buffer::new(device, "matmul", &[batch, parts, m, n], size_of::<T>());
    let partial = (parts > 1).then(partial).transpose()?;
    let out =
        partial.as_ref().map_or(call.out, |partial| partial.view(0, call.out.dtype, usize::MAX));
    cpu.threads.ranges(
        batch * parts * down * across,
        TASK_WORK / (rows * columns * depth),
        |tasks| {
            for task in tasks {
                let (layer, row, column) =
                    (task / (down * across), task / across % down * rows, task % across * columns);
                let (matrix, first) = (layer / parts, layer % parts * depth);
                let (rows, columns, depth) =
                    (rows.min(m - row), columns.min(n - column), depth.min(k - first));
                let a =
                    matrix * left.batch_stride + row * left.row_stride + first * left.column_stride;
                let b = matrix * right.batch_stride
                    + first * right.row_stride
                    + column * right.column_stride;
                // SAFETY: the offsets select a block within each matrix, and blocks of `out` are disjoint.
                unsafe {
                    let out = out.host::<T>().add((layer * m + row) * n + column);
                    if m * n == 1 {
                        // A long sum in one `f32` accumulator would lose several digits.
                        let term = |i| {
                            slice::<T>(left.view, a + i * left.column_stride, 1)[0].wide()
                                * slice::<T>(right.view, b + i * right.row_stride, 1)[0].wide()
                        };
                        let sum: f64 = (0..depth).map(term).sum();
                        *out = T::of(if accumulate { (*out).wide() + sum } else { sum });
                        continue;
                    }
                    gemm::gemm(
                        rows,
                        columns,
                        depth,
                        out,
                        1,
                        n as isize,
                        accumulate,
                        left.view.host::<T>().add(a),
                        left.column_stride as isize,
                        left.row_stride as isize,
                        right.view.host::<T>().add(b),
                        right.column_stride as isize,
                        right.row_stride as isize,
                        if accumulate { T::ONE } else { T::ZERO },
                        T::ONE,
                        false,
                        false,
                        false,
                        gemm::Parallelism::None,
                    );
                }
            }
        },
    );
    if parts > 1 {
        let sum = Reduction {
            by: Reduce::Sum,
            outer: batch,
            len: parts,
            inner: m * n,
            piece: parts,
            input: out,
            mask: None,
            factors: None,
            out: call.out,
            winners: Default::default(),
        };
        super::reduce::reduce::<T>(cpu, &sum);
    }
    Ok(())
}
