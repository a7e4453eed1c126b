//! Dot-product attention on dense tiles: the arguments that both back ends share.
//!
//! In a buffer of cells, a pair of nodes without an edge holds `-0.0`, and no edge ever does. The
//! products ignore the difference, since both zeros add nothing to a finite sum. Where a result is
//! not finite they compute it again without those cells, so a NaN reaches no row that has no edge
//! from it.

use bytemuck::{Pod, Zeroable};

use super::buffer::Buffer;
use super::device::Device;
use super::ids::IdList;
use super::shared::shared;
use super::view::{Check, View};
use crate::{DType, End, Result};

const OP: &str = "attend";

shared! {
    /// Destinations `row..row + rows` against sources `column..column + columns`. No two tiles share
    /// a destination or a source, so both gradients are written without conflict.
    #[derive(Debug, PartialEq, Pod, Zeroable)]
    pub(crate) struct Tile {
        pub row: u32,
        pub rows: u32,
        pub column: u32,
        pub columns: u32,
        /// Where the tile starts in a buffer of cells. Its rows are `pitch()` cells apart.
        pub first_cell: u64,
    }

    /// The part of a tile that one warp or block works on.
    #[derive(Pod, Zeroable)]
    pub(crate) struct Piece {
        pub(super) row: u32,
        pub(super) rows: u32,
        pub(super) column: u32,
        pub(super) columns: u32,
        pub(super) pitch: u32,
        pub(super) unused: u32,
        pub(super) first_cell: u64,
    }
}

impl Tile {
    /// The longest side.
    pub const MAX_SIDE: u32 = 512;
    /// A tile pays off when at least one cell in this many holds an edge.
    pub const CELLS_PER_EDGE: usize = 5;
    /// With fewer cells, or edges in a relation, a tile costs more to set up than it saves.
    pub const MIN_EDGES: usize = 48;

    /// Whole mask bytes, and rows aligned for vector loads.
    pub fn pitch(&self) -> usize {
        (self.columns as usize).next_multiple_of(8)
    }

    /// Whole mask words.
    pub fn cells(&self) -> usize {
        (self.rows as usize * self.pitch()).next_multiple_of(32)
    }
}

/// Tiles that lie within their relations, with a mask for each relation, in a device's memory.
pub(crate) struct Tiles {
    /// The sources and the destinations.
    counts: [usize; 2],
    pub(super) list: Vec<Tile>,
    pub(super) cells: usize,
    relations: usize,
    /// A bit for each cell, relation after relation.
    pub(super) masks: IdList,
    /// The lists of `Backend::tile_pieces` one after another, and where each ends.
    pub(super) pieces: Buffer,
    pub(super) piece_ends: Vec<usize>,
}

impl Tiles {
    /// `list` ascends at both ends, and each tile's cells follow those of the one before.
    pub fn new(
        counts: [usize; 2],
        list: Vec<Tile>,
        relations: usize,
        masks: IdList,
    ) -> Result<Self> {
        let check = Check { device: masks.device(), kernel: OP };
        let (mut row, mut column, mut cells) = (0, 0, 0);
        for tile in &list {
            let follows = tile.row as usize >= row
                && tile.column as usize >= column
                && tile.first_cell == cells as u64;
            let sides =
                [tile.rows, tile.columns].iter().all(|side| (1..=Tile::MAX_SIDE).contains(side));
            check.that(follows && sides, "tiles overlap")?;
            row = tile.row as usize + tile.rows as usize;
            (column, cells) = (tile.column as usize + tile.columns as usize, cells + tile.cells());
        }
        check.that(column <= counts[0] && row <= counts[1], "a tile leaves its relation")?;
        check.reads(masks.view(), DType::U32, &[relations, cells / 32])?;
        let (pieces, piece_ends) = check.device.backend().tile_pieces(&list);
        let pieces = Buffer::share(check.device, OP, pieces.into())?;
        Ok(Self { counts, list, cells, relations, masks, pieces, piece_ends })
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn cells(&self) -> usize {
        self.cells
    }

    /// Whether every node at `end` is in a tile.
    pub fn covers(&self, end: End) -> bool {
        let side = |tile: &Tile| if end == End::Dst { tile.rows } else { tile.columns } as usize;
        self.list.iter().map(side).sum::<usize>() == self.counts[end as usize]
    }
}

/// For each relation, `softmax(scale * queries keys') values` under its mask. The weights are `f32`,
/// and the others have one type. Rows outside every tile are left unwritten.
pub(crate) struct TileAttention<'a> {
    pub tiles: &'a Tiles,
    pub heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub scale: f32,
    pub queries: View<'a>,
    pub keys: View<'a>,
    pub values: View<'a>,
    /// `[relations, heads, cells]`: written forward and read backward.
    pub weights: View<'a>,
    /// Forward, each relation's output; backward, its gradient.
    pub outputs: &'a [View<'a>],
}

/// `None` where no gradient is wanted. If `keys` and `values` are the same, it receives their sum.
#[derive(Clone, Copy)]
pub(crate) struct TileGradients<'a> {
    pub queries: Option<View<'a>>,
    pub keys: Option<View<'a>>,
    pub values: Option<View<'a>>,
}

impl TileAttention<'_> {
    /// The shapes of the queries, keys, values and outputs.
    fn shapes(&self) -> [[usize; 3]; 4] {
        let ([sources, destinations], heads) = (self.tiles.counts, self.heads);
        let (key, value) = (self.key_width, self.value_width);
        [(destinations, key), (sources, key), (sources, value), (destinations, value)]
            .map(|(rows, width)| [rows, heads, width])
    }

    fn check(&self, check: Check) -> Result<()> {
        let ([queries, keys, values, outputs], tiles) = (self.shapes(), self.tiles);
        check.device.require_same(OP, tiles.masks.device())?;
        check.that(self.outputs.len() == tiles.relations, "each relation needs an output")?;
        let dtype = self.queries.dtype;
        let takes =
            dtype == DType::F32 || (dtype.is_half() && check.device.capabilities().narrow_rows);
        check.that(takes, "no tile kernel has this type")?;
        check.reads(self.queries, dtype, &queries)?;
        check.reads(self.keys, dtype, &keys)?;
        check.reads(self.values, dtype, &values)?;
        check.writes(self.weights, DType::F32, &[tiles.relations, self.heads, tiles.cells])?;
        self.outputs.iter().try_for_each(|&out| check.reads(out, dtype, &outputs))
    }
}

impl Device {
    pub(crate) fn tile_forward(&self, call: &TileAttention) -> Result<()> {
        let check = Check { device: self, kernel: OP };
        call.check(check)?;
        call.outputs.iter().try_for_each(|&out| check.writes(out, call.queries.dtype, &[0]))?;
        self.backend().tile_forward(self, call)
    }

    pub(crate) fn tile_backward(
        &self,
        call: &TileAttention,
        gradients: &TileGradients,
    ) -> Result<()> {
        let (check, TileGradients { queries, keys, values }) =
            (Check { device: self, kernel: OP }, *gradients);
        call.check(check)?;
        for (gradient, shape) in [queries, keys, values].into_iter().zip(call.shapes()) {
            gradient
                .into_iter()
                .try_for_each(|view| check.writes(view, call.queries.dtype, &shape))?;
        }
        let is_shared = keys.is_some() && keys.map(|view| view.ptr) == values.map(|view| view.ptr);
        check.that(!is_shared || call.key_width == call.value_width, "the widths differ")?;
        self.backend().tile_backward(self, call, gradients)
    }
}
