//! Small matrix products in register blocks, for the dense tiles.

use super::lanes::Lanes;

/// What a cell without an edge holds; `backend/tiles.rs` says why.
pub(super) const ABSENT: f32 = -0.0;

#[inline(always)]
pub(super) fn is_absent(cell: f32) -> bool {
    cell.to_bits() == ABSENT.to_bits()
}

/// A matrix whose rows are `stride` apart, and whose columns are `step` apart.
#[derive(Clone, Copy)]
pub(super) struct Matrix {
    pub first: *mut f32,
    pub stride: usize,
    pub step: usize,
}

impl Matrix {
    pub fn transposed(self) -> Self {
        Self { stride: self.step, step: self.stride, ..self }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut f32 {
        self.first.wrapping_add(row * self.stride + column * self.step)
    }
}

/// A product `left x right` over an inner axis of `depth`. The columns of `right` are adjacent.
pub(super) type Product = (Matrix, Matrix, usize);

/// [`multiply`] where each left factor is a tile of cells, without the cells that are absent.
#[inline(always)]
pub(super) unsafe fn apply<L: Lanes<f32>>(
    lanes: L,
    out: Matrix,
    rows: usize,
    columns: usize,
    products: &[Product],
) {
    // SAFETY: the caller's promise.
    unsafe {
        multiply(lanes, out, rows, columns, products);
        // A value that is not finite spoils its column in every row, so one row shows them all.
        let first = std::slice::from_raw_parts(out.first, columns);
        if !first.iter().fold(true, |finite, value| finite & value.is_finite()) {
            apply_slowly(out, rows, columns, products);
        }
    }
}

#[cold]
unsafe fn apply_slowly(out: Matrix, rows: usize, columns: usize, products: &[Product]) {
    for row in 0..rows {
        // SAFETY: as for `multiply`.
        unsafe {
            let sums = std::slice::from_raw_parts_mut(out.at(row, 0), columns);
            sums.fill(0.0);
            for &(cells, right, depth) in products {
                for k in (0..depth).filter(|&k| !is_absent(*cells.at(row, k))) {
                    let (cell, line) = (*cells.at(row, k), right.at(k, 0));
                    (0..columns).for_each(|column| sums[column] += cell * *line.add(column));
                }
            }
        }
    }
}

/// `out = the sum of the products`, which are `[rows, columns]`.
#[inline(always)]
pub(super) unsafe fn multiply<L: Lanes<f32>>(
    lanes: L,
    out: Matrix,
    rows: usize,
    columns: usize,
    products: &[Product],
) {
    let widest = if L::MANY_REGISTERS { 4 } else { 2 };
    let (mut column, mut left) = (0, columns.div_ceil(L::LEN));
    while left > 0 {
        let vectors = left.div_ceil(left.div_ceil(widest));
        let last = (columns - column - (vectors - 1) * L::LEN).min(L::LEN);
        macro_rules! panel {
            ($vectors:literal) => {
                lanes.enter(
                    #[inline(always)]
                    || {
                        for row in (0..rows).step_by(6) {
                            // SAFETY: the caller's promise; the block lies within the matrices.
                            unsafe {
                                register_block::<L, $vectors>(
                                    lanes,
                                    out,
                                    products,
                                    row..rows,
                                    column,
                                    last,
                                )
                            }
                        }
                    },
                )
            };
        }
        match vectors {
            4 => panel!(4),
            3 => panel!(3),
            2 => panel!(2),
            _ => panel!(1),
        }
        (column, left) = (column + vectors * L::LEN, left - vectors);
    }
}

/// The first six of `rows` by `V` vectors, of which the last has `last` elements.
#[inline(always)]
unsafe fn register_block<L: Lanes<f32>, const V: usize>(
    lanes: L,
    out: Matrix,
    products: &[Product],
    rows: std::ops::Range<usize>,
    column: usize,
    last: usize,
) {
    let mut sums = [[lanes.splat(0.0); V]; 6];
    // SAFETY: the caller's promise. Rows past the end repeat the last one and are not stored.
    unsafe {
        for &(left, right, depth) in products {
            let starts = [0, 1, 2, 3, 4, 5].map(|i| left.at((rows.start + i).min(rows.end - 1), 0));
            for k in 0..depth {
                let mut line = [lanes.splat(0.0); V];
                for (v, vector) in line.iter_mut().enumerate() {
                    let from = right.first.add(k * right.stride + column + v * L::LEN);
                    *vector = if v + 1 < V {
                        lanes.load(from)
                    } else {
                        lanes.load_part(from, lanes.first(last))
                    };
                }
                for (sums, start) in sums.iter_mut().zip(starts) {
                    let factor = lanes.splat(*start.add(k * left.step));
                    for (sum, &vector) in sums.iter_mut().zip(&line) {
                        *sum = lanes.mul_add(factor, vector, *sum);
                    }
                }
            }
        }
        for (i, sums) in sums.into_iter().enumerate() {
            for (v, sum) in sums.into_iter().enumerate() {
                let to =
                    out.first.wrapping_add((rows.start + i) * out.stride + column + v * L::LEN);
                match (i < rows.len(), v + 1 < V || last == L::LEN) {
                    (true, true) => lanes.store(to, sum),
                    (true, false) => lanes.store_part(to, lanes.first(last), sum),
                    (false, _) => {}
                }
            }
        }
    }
}
