//! Launches the tile kernels of `cuda/tiles.cu`.

use super::arguments::{self as args, TERMS};
use super::files::File;
use super::{Cuda, common_alignment};
use crate::Result;
use crate::backend::shared::{In, padded, pointer};
use crate::backend::tiles::Piece;
use crate::backend::{Address, Buffer, Device, Ptr, Tile, TileAttention, TileGradients, View};

/// The lists that `pieces` returns.
#[derive(Clone, Copy, PartialEq)]
enum List {
    /// At most 32 by 32 cells.
    Scores,
    /// At most 16 whole rows.
    Strips,
    /// At most 48 whole rows.
    Rows,
    /// At most 48 whole columns, described as the rows of the transposed tile.
    Columns,
}

/// `0..len` in about equal spans of whole `unit`s, none above `most`.
#[inline(always)]
fn spans(len: u32, unit: u32, most: u32) -> impl Iterator<Item = (u32, u32)> {
    let (units, count) = (len.div_ceil(unit), len.div_ceil(most));
    // Most sides are one span, for which a new batch should not pay for divisions.
    let bound = move |index: u32| match count {
        1 => index * len,
        _ => ((index * units).div_ceil(count) * unit).min(len),
    };
    (0..count).map(move |index| (bound(index), bound(index + 1) - bound(index)))
}

pub(super) fn pieces(tiles: &[Tile]) -> (Vec<Piece>, Vec<usize>) {
    let mut lists = [(); 4].map(|()| Vec::with_capacity(tiles.len()));
    // The largest first, so that the last warps to start are short ones.
    let mut tiles = tiles.to_vec();
    tiles.sort_by_key(|tile| std::cmp::Reverse(tile.rows.div_ceil(16) * tile.columns.div_ceil(8)));
    for tile in tiles {
        let pitch = tile.pitch() as u32;
        let piece = |(row, rows), (column, columns)| Piece {
            row: tile.row + row,
            rows,
            column: tile.column + column,
            columns,
            pitch,
            unused: 0,
            first_cell: tile.first_cell + u64::from(row * pitch + column),
        };
        for rows in spans(tile.rows, 16, 32) {
            lists[List::Scores as usize]
                .extend(spans(tile.columns, 8, 32).map(|columns| piece(rows, columns)));
        }
        for (list, most) in [(List::Strips, 16), (List::Rows, 48)] {
            lists[list as usize]
                .extend(spans(tile.rows, 16, most).map(|rows| piece(rows, (0, tile.columns))));
        }
        lists[List::Columns as usize].extend(spans(tile.columns, 16, 48).map(|columns| {
            let own = piece((0, tile.rows), columns);
            Piece { row: own.column, rows: own.columns, column: own.row, columns: own.rows, ..own }
        }));
    }
    let ends = (1..=lists.len()).map(|count| lists[..count].iter().map(Vec::len).sum()).collect();
    (lists.concat(), ends)
}

struct Launcher<'a> {
    cuda: &'a Cuda,
    device: &'a Device,
    call: &'a TileAttention<'a>,
    file: File,
    /// The bytes of one relation's cells, for all heads.
    layer: usize,
}

impl<'a> Launcher<'a> {
    fn new(cuda: &'a Cuda, device: &'a Device, call: &'a TileAttention) -> Self {
        let addresses =
            [call.queries, call.keys, call.values].into_iter().chain(call.outputs.iter().copied());
        let (stored, size) = (call.queries.dtype, call.queries.dtype.size());
        let rows = [call.key_width, call.value_width].map(|width| size * width);
        let aligned = common_alignment(addresses.map(|view| view.ptr.0).chain(rows)) >= 4 * size;
        Self {
            cuda,
            device,
            call,
            file: File::Tiles { stored, rough: stored.is_half() || device.tf32(), aligned },
            layer: 4 * call.heads * call.tiles.cells,
        }
    }

    fn list(&self, list: List) -> (In<Piece>, usize) {
        let tiles = self.call.tiles;
        let first = tiles.piece_ends[..list as usize].last().copied().unwrap_or(0);
        let pieces = tiles.pieces.ptr().offset(first * size_of::<Piece>());
        (pointer(pieces), tiles.piece_ends[list as usize] - first)
    }

    fn scratch(&self, layers: usize) -> Result<Buffer> {
        Buffer::new(self.device, "attend", &[layers, self.call.heads, self.call.tiles.cells], 4)
    }

    /// Layer `i` of `out` becomes `rows[i] columns'`.
    fn scores(&self, rows: &[View], columns: View, width: usize, out: Ptr) -> Result<()> {
        let ((pieces, count), heads) = (self.list(List::Scores), self.call.heads);
        for (group, rows) in rows.chunks(TERMS).enumerate() {
            let scores = args::Scores {
                pieces,
                num_pieces: count,
                heads,
                width,
                cells: self.call.tiles.cells,
                count: rows.len(),
                columns: pointer(columns),
                rows: padded(rows.iter().map(pointer)),
                out: pointer(out.offset(group * TERMS * self.layer)),
            };
            self.cuda.launch(
                self.file,
                c"tile_scores",
                32 * count * heads * rows.len(),
                &scores,
            )?;
        }
        Ok(())
    }

    /// Forward if `out` is null.
    fn softmax(&self, input: Ptr, out: Ptr) -> Result<()> {
        let (call, (strips, count)) = (self.call, self.list(List::Strips));
        let (relations, scale) = (call.outputs.len(), f64::from(call.scale));
        let softmax = args::Softmax {
            strips,
            heads: call.heads,
            cells: call.tiles.cells,
            relations,
            scale,
            masks: pointer(&call.tiles.masks),
            input: pointer(input),
            weights: pointer(call.weights),
            out: pointer(out),
            queries: pointer(call.queries),
            keys: pointer(call.keys),
            width: call.key_width,
        };
        let (name, depth) = if out.is_null() {
            (c"tile_softmax", relations.min(64))
        } else {
            (c"tile_softmax_backward", 1)
        };
        self.cuda.launch_grid(self.file, name, [count * call.heads, depth], 128, &softmax)
    }

    /// Each term is cells, features and output. Over `List::Columns` all share one output.
    fn apply(
        &self,
        list: List,
        width: usize,
        terms: impl Iterator<Item = (Ptr, Ptr, Ptr)>,
    ) -> Result<()> {
        let ((pieces, count), heads) = (self.list(list), self.call.heads);
        let (mut terms, mut add) = (terms.peekable(), false);
        while terms.peek().is_some() {
            let group: smallvec::SmallVec<[_; TERMS]> = terms.by_ref().take(TERMS).collect();
            let term = |&(cells, features, out): &(Ptr, Ptr, Ptr)| args::ApplyTerm {
                cells: pointer(cells),
                features: pointer(features),
                out: pointer(out),
            };
            let apply = args::Apply {
                pieces,
                num_pieces: count,
                heads,
                width,
                cells: self.call.tiles.cells,
                count: group.len(),
                add: usize::from(add),
                terms: padded(group.iter().map(term)),
            };
            let (name, outputs) = if list == List::Columns {
                (c"tile_apply_transposed", 1)
            } else {
                (c"tile_apply", group.len())
            };
            self.cuda.launch(
                self.file,
                name,
                32 * count * heads * outputs * width.div_ceil(32),
                &apply,
            )?;
            add = list == List::Columns;
        }
        Ok(())
    }

    /// Each relation's weights, with its output or upstream gradient.
    fn relations(&self) -> impl Iterator<Item = (Ptr, Ptr)> {
        self.call
            .outputs
            .iter()
            .enumerate()
            .map(|(index, view)| (self.call.weights.ptr.offset(index * self.layer), view.ptr))
    }
}

pub(super) fn forward(cuda: &Cuda, device: &Device, call: &TileAttention) -> Result<()> {
    let launcher = Launcher::new(cuda, device, call);
    let scores = launcher.scratch(1)?;
    launcher.scores(&[call.queries], call.keys, call.key_width, scores.ptr())?;
    launcher.softmax(scores.ptr(), Ptr::NULL)?;
    launcher.apply(
        List::Rows,
        call.value_width,
        launcher.relations().map(|(weights, out)| (weights, call.values.ptr, out)),
    )
}

pub(super) fn backward(
    cuda: &Cuda,
    device: &Device,
    call: &TileAttention,
    gradients: &TileGradients,
) -> Result<()> {
    let launcher = Launcher::new(cuda, device, call);
    let (d_weights, d_scores) = (launcher.scratch(call.outputs.len())?, launcher.scratch(1)?);
    launcher.scores(call.outputs, call.values, call.value_width, d_weights.ptr())?;
    launcher.softmax(d_weights.ptr(), d_scores.ptr())?;
    let into_keys = (d_scores.ptr(), call.queries.ptr, gradients.keys.ptr());
    let shared = gradients.keys.ptr() == gradients.values.ptr();
    if !gradients.values.is_null() {
        let terms = launcher
            .relations()
            .map(|(weights, upstream)| (weights, upstream, gradients.values.ptr()));
        launcher.apply(
            List::Columns,
            call.value_width,
            terms.chain(shared.then_some(into_keys)),
        )?;
    }
    if !gradients.keys.is_null() && !shared {
        launcher.apply(List::Columns, call.key_width, std::iter::once(into_keys))?;
    }
    if !gradients.queries.is_null() {
        launcher.apply(
            List::Rows,
            call.key_width,
            std::iter::once((d_scores.ptr(), call.keys.ptr, gradients.queries.ptr())),
        )?;
    }
    Ok(())
}
