//! Dropout and products that visit only a matrix's [`Nonzeros`].

use super::elementwise::noise_key;
use super::lanes::vectorized;
use super::real::Real;
use super::{Cpu, slice, slice_mut};
use crate::backend::calls::{Noise, Reduction};
use crate::backend::nonzeros::{Cell, Nonzeros};
use crate::backend::{Buffer, View};
use crate::{DType, Reduce, Result, rng};

/// Multiply-adds that make a task worth handing to another thread.
const TASK_WORK: usize = 1 << 17;

/// Where a row's cells start, and the cells.
#[inline(always)]
fn row_of(matrix: &Nonzeros, row: usize) -> (usize, &[Cell]) {
    assert!(row < matrix.shape[0]);
    // SAFETY: see `Nonzeros`.
    unsafe {
        let [first, end] = slice::<[u32; 2]>(&matrix.spans, row, 1)[0].map(|at| at as usize);
        (first, slice(&matrix.cells, first, end - first))
    }
}

/// Runs `$body` on the first columns `$at` of blocks that cover `$n`, each of a constant `$len`.
macro_rules! in_blocks {
    ($n:expr, |$at:ident, $len:ident| $body:block) => {
        let mut $at = 0;
        in_blocks!($n, $at, $len, $body, 64 16 4 1);
    };
    ($n:expr, $at:ident, $len:ident, $body:block, $($size:literal)*) => {$(
        for _ in 0..($n - $at) / $size {
            const $len: usize = $size;
            $body
            $at += $len;
        }
    )*};
}

impl Cpu {
    pub(in crate::backend) fn drop_cells(&self, matrix: &Nonzeros, noise: Noise, left: &Nonzeros) {
        let (rows, key, scale) = (matrix.shape[0], noise_key(&noise), noise.scale as f32);
        let threshold = noise.threshold;
        self.threads.ranges(rows, TASK_WORK / (8 + 8 * matrix.len / rows), |rows| {
            vectorized!(f32, self.simd, {
                for row in rows {
                    let ((first, cells), mut count) = (row_of(matrix, row), 0);
                    // SAFETY: `left` has the room of `matrix`, and a row is one task's.
                    let (kept, span) = unsafe {
                        let span = slice_mut::<[u32; 2]>(&left.spans, row, 1);
                        (slice_mut::<Cell>(&left.cells, first, cells.len()), span)
                    };
                    for &Cell { column, value } in cells {
                        let stays = rng::cell_bits(key, row as u32, column) >= threshold;
                        kept[count] =
                            Cell { column, value: value * [0.0, scale][usize::from(stays)] };
                        count += usize::from(stays | !value.is_finite());
                    }
                    span[0] = [first as u32, (first + count) as u32];
                }
            });
        });
    }

    pub(in crate::backend) fn place_cells(&self, matrix: &Nonzeros, out: View) {
        let [rows, width] = matrix.shape;
        self.threads.ranges(rows, TASK_WORK / width, |rows| {
            for row in rows {
                // SAFETY: `out` has the matrix's shape, and a row is one task's.
                let out = unsafe { slice_mut::<f32>(out, row * width, width) };
                out.fill(0.0);
                row_of(matrix, row)
                    .1
                    .iter()
                    .for_each(|cell| out[cell.column as usize] = cell.value);
            }
        });
    }

    pub(in crate::backend) fn gather_cells(
        &self,
        matrix: &Nonzeros,
        right: View,
        n: usize,
        out: View,
    ) {
        let rows = matrix.shape[0];
        self.threads.ranges(rows, TASK_WORK / (n * (1 + matrix.len / rows)), |rows| {
            vectorized!(f32, self.simd, {
                for row in rows {
                    let cells = row_of(matrix, row).1;
                    in_blocks!(n, |at, LEN| {
                        let mut sums = [0f32; LEN];
                        for cell in cells {
                            // SAFETY: `right` has `n` numbers for each column of the matrix.
                            let line =
                                unsafe { slice::<f32>(right, cell.column as usize * n + at, LEN) };
                            (0..LEN).for_each(|i| sums[i] += cell.value * line[i]);
                        }
                        // SAFETY: `out` has `n` for each row, and a row is one task's.
                        unsafe { slice_mut(out, row * n + at, LEN) }.copy_from_slice(&sums);
                    });
                }
            });
        });
    }

    /// The transposed product, as a sum over parts of the rows that depend on the sizes alone.
    pub(in crate::backend) fn spread_cells(
        &self,
        matrix: &Nonzeros,
        right: View,
        n: usize,
        out: View,
    ) -> Result<()> {
        let [rows, width] = matrix.shape;
        let each = rows.div_ceil((matrix.len / (8 * width)).clamp(1, 32));
        let (parts, inner) = (rows.div_ceil(each), width * n);
        let partial = Buffer::new(out.device, "matmul", &[parts, inner], size_of::<f32>())?;
        let input = partial.view(0, DType::F32, parts * inner);
        self.threads.ranges(rows, each, |rows| {
            // SAFETY: each part is one task's.
            let sums = unsafe { slice_mut::<f32>(input, rows.start / each * inner, inner) };
            sums.fill(0.0);
            vectorized!(f32, self.simd, {
                for row in rows {
                    let cells = row_of(matrix, row).1;
                    in_blocks!(n, |at, LEN| {
                        let mut line = [0f32; LEN];
                        // SAFETY: `right` has `n` numbers for each row of the matrix.
                        line.copy_from_slice(unsafe { slice(right, row * n + at, LEN) });
                        for cell in cells {
                            let sums = &mut sums[cell.column as usize * n + at..][..LEN];
                            (0..LEN).for_each(|i| sums[i] += cell.value * line[i]);
                        }
                    });
                }
            });
        });
        let (by, mask, factors, winners) = (Reduce::Sum, None, None, None);
        let sum = Reduction {
            by,
            outer: 1,
            len: parts,
            inner,
            piece: parts,
            input,
            mask,
            factors,
            out,
            winners,
        };
        super::reduce::reduce::<f32>(self, &sum);
        Ok(())
    }
}
