//! Dot-product attention on dense tiles. One task takes a tile through all its steps and all
//! relations while its rows are in the cache.

use super::lanes::{Kernel, Lanes};
use super::reduce::{dot, softmax};
use super::threads::Tasks;
use super::{Cpu, Ptr, slice_mut};
use crate::backend::{TileAttention, TileGradients};
use crate::topology::Tile;

pub(super) fn forward(cpu: &Cpu, call: &TileAttention) {
    let count = call.work.tiling.tiles.len() * call.heads;
    cpu.threads.share(count, &|tasks| cpu.simd.run(Pass { call, gradients: None, tasks }));
}

pub(super) fn backward(cpu: &Cpu, call: &TileAttention, gradients: &TileGradients) {
    let count = call.work.tiling.tiles.len() * call.heads;
    cpu.threads
        .share(count, &|tasks| cpu.simd.run(Pass { call, gradients: Some(gradients), tasks }));
}

struct Pass<'a> {
    call: &'a TileAttention<'a>,
    gradients: Option<&'a TileGradients>,
    tasks: &'a Tasks,
}

/// A matrix whose rows are `stride` apart, and whose columns are `step` apart.
#[derive(Clone, Copy)]
struct View {
    first: *mut f32,
    stride: usize,
    step: usize,
}

impl View {
    fn transposed(self) -> Self {
        Self { stride: self.step, step: self.stride, ..self }
    }

    #[inline(always)]
    fn at(self, row: usize, column: usize) -> *mut f32 {
        self.first.wrapping_add(row * self.stride + column * self.step)
    }
}

/// A product `left x right` over an inner axis of `depth`. The columns of `right` are adjacent.
type Product = (View, View, usize);

/// One head of one tile.
struct Block<'a, L> {
    lanes: L,
    call: &'a TileAttention<'a>,
    tile: Tile,
    head: usize,
    /// Room for the transposed keys or values, and for two tiles of scalars.
    packed: &'a mut Vec<f32>,
    cells: &'a mut Vec<f32>,
}

impl Kernel<f32> for Pass<'_> {
    #[inline(always)]
    fn run<L: Lanes<f32>>(self, lanes: L) {
        let (call, mut packed, mut cells) = (self.call, Vec::new(), Vec::new());
        while let Some(task) = self.tasks.take() {
            let (tile, head) = (call.work.tiling.tiles[task / call.heads], task % call.heads);
            cells.resize(2 * tile.rows as usize * tile.pitch(), 0.0);
            let mut block =
                Block { lanes, call, tile, head, packed: &mut packed, cells: &mut cells };
            // SAFETY: a tile lies within the tensors, and shares no row or column with another.
            unsafe {
                match self.gradients {
                    None => block.forward(),
                    Some(gradients) => block.backward(gradients),
                }
            }
        }
    }
}

impl<L: Lanes<f32>> Block<'_, L> {
    fn features(&self, ptr: Ptr, row: u32, width: usize) -> View {
        let first =
            ptr.host::<f32>().wrapping_add((row as usize * self.call.heads + self.head) * width);
        View { first, stride: self.call.heads * width, step: 1 }
    }

    fn weights(&self, relation: usize) -> View {
        let start = (relation * self.call.heads + self.head) * self.call.work.tiling.cells
            + self.tile.first_cell as usize;
        View {
            first: self.call.weights.host::<f32>().wrapping_add(start),
            stride: self.tile.pitch(),
            step: 1,
        }
    }

    fn scratch(&mut self, index: usize) -> View {
        let first = self.cells.as_mut_ptr().wrapping_add(index * self.cells.len() / 2);
        View { first, stride: self.tile.pitch(), step: 1 }
    }

    /// The tile's rows of a source tensor, as a `[width, columns]` matrix.
    #[inline(always)]
    unsafe fn pack(&mut self, ptr: Ptr, width: usize) -> View {
        let (from, columns) =
            (self.features(ptr, self.tile.column, width), self.tile.columns as usize);
        let stride = columns.next_multiple_of(16);
        self.packed.resize(self.packed.len().max(width * stride + 16), 0.0);
        let first = self.packed.as_mut_ptr();
        let to =
            View { first: first.wrapping_add(first.align_offset(64).min(16)), stride, step: 1 };
        for group in (0..columns).step_by(4) {
            let rows = [0, 1, 2, 3].map(|i| from.at((group + i).min(columns - 1), 0));
            for k in 0..width {
                // SAFETY: the rows are `width` long, and `stride` leaves room for a whole group.
                unsafe { to.at(k, group).cast::<[f32; 4]>().write(rows.map(|row| *row.add(k))) };
            }
        }
        to
    }

    #[inline(always)]
    unsafe fn forward(&mut self) {
        let (call, tile, lanes) = (self.call, self.tile, self.lanes);
        let (rows, columns, scores) = (tile.rows as usize, tile.columns as usize, self.scratch(0));
        let values = self.features(call.values, tile.column, call.value_width);
        // SAFETY: the caller's promise; the scratch and the weights hold a tile.
        unsafe {
            let queries = self.features(call.queries, tile.row, call.key_width);
            multiply(
                lanes,
                scores,
                rows,
                columns,
                &[(queries, self.pack(call.keys, call.key_width), call.key_width)],
            );
            for (relation, &out) in call.outputs.iter().enumerate() {
                let weights = self.weights(relation);
                let masks = &call.work.tiling.masks
                    [(relation * call.work.tiling.cells + tile.first_cell as usize) / 8..];
                for (row, mask) in masks.chunks(tile.pitch() / 8).take(rows).enumerate() {
                    let (scores, weights) = (cells(scores, row), cells(weights, row));
                    for ((to, from), bits) in weights
                        .as_chunks_mut::<8>()
                        .0
                        .iter_mut()
                        .zip(scores.as_chunks::<8>().0)
                        .zip(mask)
                    {
                        for i in 0..8 {
                            to[i] = if u32::from(*bits) & 1 << i != 0 {
                                from[i] * call.scale
                            } else {
                                f32::NEG_INFINITY
                            };
                        }
                    }
                    softmax(weights);
                }
                let out = self.features(out, tile.row, call.value_width);
                multiply(lanes, out, rows, call.value_width, &[(weights, values, columns)]);
            }
        }
    }

    #[inline(always)]
    unsafe fn backward(&mut self, gradients: &TileGradients) {
        let (call, tile, lanes) = (self.call, self.tile, self.lanes);
        let (rows, columns) = (tile.rows as usize, tile.columns as usize);
        let (key_width, value_width) = (call.key_width, call.value_width);
        self.cells.fill(0.0);
        let (d_scores, d_weights) = (self.scratch(0), self.scratch(1));
        let mut into_sources: smallvec::SmallVec<[Product; 8]> = Default::default();
        // SAFETY: as in `forward`.
        unsafe {
            let values = self.pack(call.values, value_width);
            for (relation, &upstream) in call.outputs.iter().enumerate() {
                let (upstream, weights) =
                    (self.features(upstream, tile.row, value_width), self.weights(relation));
                into_sources.push((weights.transposed(), upstream, rows));
                multiply(lanes, d_weights, rows, columns, &[(upstream, values, value_width)]);
                for row in 0..rows {
                    let (weights, d_weights) = (cells(weights, row), cells(d_weights, row));
                    let delta = dot(weights, d_weights);
                    for ((total, weight), d_weight) in
                        cells(d_scores, row).iter_mut().zip(&*weights).zip(&*d_weights)
                    {
                        *total += call.scale * weight * (d_weight - delta);
                    }
                }
            }
            let into_keys =
                (d_scores.transposed(), self.features(call.queries, tile.row, key_width), rows);
            if !gradients.queries.is_null() {
                let keys = self.features(call.keys, tile.column, key_width);
                multiply(
                    lanes,
                    self.features(gradients.queries, tile.row, key_width),
                    rows,
                    key_width,
                    &[(d_scores, keys, columns)],
                );
            }
            if gradients.keys == gradients.values {
                into_sources.push(into_keys);
            } else if !gradients.keys.is_null() {
                multiply(
                    lanes,
                    self.features(gradients.keys, tile.column, key_width),
                    columns,
                    key_width,
                    &[into_keys],
                );
            }
            if !gradients.values.is_null() {
                multiply(
                    lanes,
                    self.features(gradients.values, tile.column, value_width),
                    columns,
                    value_width,
                    &into_sources,
                );
            }
        }
    }
}

/// A whole row of a tile of scalars, padding included.
#[inline(always)]
unsafe fn cells<'a>(tile: View, row: usize) -> &'a mut [f32] {
    // SAFETY: the caller passes a row of a tile that this task owns.
    unsafe { slice_mut(Ptr(tile.first.expose_provenance()), row * tile.stride, tile.stride) }
}

/// `out = the sum of the products`, which are `[rows, columns]`.
#[inline(always)]
unsafe fn multiply<L: Lanes<f32>>(
    lanes: L,
    out: View,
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
    out: View,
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
