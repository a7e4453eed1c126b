//! Dot-product attention on dense tiles. One task takes a tile through all its steps and all
//! relations while its rows are in the cache.

use super::lanes::{LaneJob, Lanes};
use super::products::{ABSENT, Matrix, Product, apply, is_absent, multiply};
use super::reduce::{dot, softmax};
use super::threads::Tasks;
use super::{Cpu, Ptr, slice, slice_mut};
use crate::backend::Address;
use crate::backend::Tile;
use crate::backend::{TileAttention, TileGradients};

pub(super) fn forward(cpu: &Cpu, call: &TileAttention) {
    let count = call.tiles.list.len() * call.heads;
    cpu.threads.share(count, &|tasks| cpu.simd.run(Pass { call, gradients: None, tasks }));
}

pub(super) fn backward(cpu: &Cpu, call: &TileAttention, gradients: &TileGradients) {
    let count = call.tiles.list.len() * call.heads;
    cpu.threads
        .share(count, &|tasks| cpu.simd.run(Pass { call, gradients: Some(gradients), tasks }));
}

struct Pass<'a> {
    call: &'a TileAttention<'a>,
    gradients: Option<&'a TileGradients<'a>>,
    tasks: &'a Tasks,
}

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

impl LaneJob<f32> for Pass<'_> {
    #[inline(always)]
    fn run<L: Lanes<f32>>(self, lanes: L) {
        let (call, mut packed, mut cells) = (self.call, Vec::new(), Vec::new());
        while let Some(task) = self.tasks.take() {
            let (tile, head) = (call.tiles.list[task / call.heads], task % call.heads);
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
    fn features(&self, ptr: impl Address, row: u32, width: usize) -> Matrix {
        let first =
            ptr.host::<f32>().wrapping_add((row as usize * self.call.heads + self.head) * width);
        Matrix { first, stride: self.call.heads * width, step: 1 }
    }

    fn weights(&self, relation: usize) -> Matrix {
        let start = (relation * self.call.heads + self.head) * self.call.tiles.cells
            + self.tile.first_cell as usize;
        Matrix {
            first: self.call.weights.host::<f32>().wrapping_add(start),
            stride: self.tile.pitch(),
            step: 1,
        }
    }

    fn scratch(&mut self, index: usize) -> Matrix {
        let first = self.cells.as_mut_ptr().wrapping_add(index * self.cells.len() / 2);
        Matrix { first, stride: self.tile.pitch(), step: 1 }
    }

    /// The tile's rows of a source tensor, as a `[width, columns]` matrix.
    #[inline(always)]
    unsafe fn pack(&mut self, ptr: impl Address, width: usize) -> Matrix {
        let (from, columns) =
            (self.features(ptr, self.tile.column, width), self.tile.columns as usize);
        let stride = columns.next_multiple_of(16);
        self.packed.resize(self.packed.len().max(width * stride + 16), 0.0);
        let first = self.packed.as_mut_ptr();
        let to =
            Matrix { first: first.wrapping_add(first.align_offset(64).min(16)), stride, step: 1 };
        for group in (0..columns).step_by(4) {
            let rows = [0, 1, 2, 3].map(|i| from.at((group + i).min(columns - 1), 0));
            // SAFETY: the rows are `width` long, and `stride` leaves room for a whole group.
            unsafe {
                let put = |k, four| to.at(k, group).cast::<[f32; 4]>().write(four);
                // Four by four, which the compiler turns in registers.
                for k in (0..width / 4).map(|block| 4 * block) {
                    let [a, b, c, d] = rows.map(|row| row.add(k).cast::<[f32; 4]>().read());
                    (0..4).for_each(|i| put(k + i, [a[i], b[i], c[i], d[i]]));
                }
                (width / 4 * 4..width).for_each(|k| put(k, rows.map(|row| *row.add(k))));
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
                let first = (relation * call.tiles.cells + tile.first_cell as usize) / 8;
                let masks = slice::<u8>(&call.tiles.masks, first, tile.cells() / 8);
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
                    for (weights, bits) in weights.as_chunks_mut::<8>().0.iter_mut().zip(mask) {
                        for (i, weight) in weights.iter_mut().enumerate() {
                            *weight = if u32::from(*bits) & 1 << i != 0 { *weight } else { ABSENT };
                        }
                    }
                }
                let out = self.features(out, tile.row, call.value_width);
                apply(lanes, out, rows, call.value_width, &[(weights, values, columns)]);
            }
        }
    }

    #[inline(always)]
    unsafe fn backward(&mut self, gradients: &TileGradients) {
        let (call, tile, lanes) = (self.call, self.tile, self.lanes);
        let (rows, columns) = (tile.rows as usize, tile.columns as usize);
        let (key_width, value_width) = (call.key_width, call.value_width);
        self.cells.fill(ABSENT);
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
                    for (d_weight, &weight) in d_weights.iter_mut().zip(&*weights) {
                        *d_weight = if is_absent(weight) { 0.0 } else { *d_weight };
                    }
                    let delta = dot(weights, d_weights);
                    for ((total, &weight), d_weight) in
                        cells(d_scores, row).iter_mut().zip(&*weights).zip(&*d_weights)
                    {
                        // Adding zero turns a negative zero into a positive one.
                        let sum = *total + call.scale * weight * (d_weight - delta) + 0.0;
                        *total = if is_absent(weight) { *total } else { sum };
                    }
                }
            }
            let into_keys =
                (d_scores.transposed(), self.features(call.queries, tile.row, key_width), rows);
            if !gradients.queries.is_null() {
                let keys = self.features(call.keys, tile.column, key_width);
                apply(
                    lanes,
                    self.features(gradients.queries, tile.row, key_width),
                    rows,
                    key_width,
                    &[(d_scores, keys, columns)],
                );
            }
            if gradients.keys.ptr() == gradients.values.ptr() {
                into_sources.push(into_keys);
            } else if !gradients.keys.is_null() {
                apply(
                    lanes,
                    self.features(gradients.keys, tile.column, key_width),
                    columns,
                    key_width,
                    &[into_keys],
                );
            }
            if !gradients.values.is_null() {
                apply(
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
unsafe fn cells<'a>(tile: Matrix, row: usize) -> &'a mut [f32] {
    // SAFETY: the caller passes a row of a tile that this task owns.
    unsafe { slice_mut(Ptr(tile.first.expose_provenance()), row * tile.stride, tile.stride) }
}
