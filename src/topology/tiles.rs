//! Finds dense blocks: runs of destinations whose sources lie in one short range of ids.

use rayon::prelude::*;

use crate::backend::Tile;

/// The sources and the destinations of some edges.
pub(super) type Edges = (Vec<u32>, Vec<u32>);

/// The tiles common to some relations over the same nodes.
pub(super) struct Found {
    pub tiles: Vec<Tile>,
    /// A bit for each cell, relation after relation.
    pub masks: Vec<u32>,
    /// For each relation, the edges of the destinations that no tile serves.
    pub rest: Vec<Edges>,
}

/// The range of one destination's sources, and their number.
#[derive(Clone, Copy)]
struct Span {
    low: u32,
    high: u32,
    edges: u32,
}

impl Span {
    const EMPTY: Self = Self { low: u32::MAX, high: 0, edges: 0 };

    fn join(self, other: Self) -> Self {
        let edges = self.edges.saturating_add(other.edges);
        Self { low: self.low.min(other.low), high: self.high.max(other.high), edges }
    }

    fn is_narrow(&self) -> bool {
        self.edges > 0 && self.high - self.low < Tile::MAX_SIDE
    }
}

impl Found {
    /// `None` unless tiles serve at least half of the edges.
    pub fn new(lists: &[(&[u32], &[u32])], num_dst: usize) -> Option<Self> {
        let total: u64 = lists.iter().map(|(src, _)| src.len() as u64).sum();

        let spans = source_spans(lists, num_dst);
        let (tiles, served) = group_rows(&spans, lists.len() as u64);
        if tiles.is_empty() || 2 * served < total {
            return None;
        }
        let cells = tiles.iter().map(Tile::cells).sum::<usize>();
        // For each destination in a tile, its cell of source 0 (modulo 2^64).
        let mut origins = vec![None; num_dst];
        for tile in &tiles {
            for local in 0..tile.rows as usize {
                let row = tile.row as usize + local;
                let first = tile.first_cell as usize + local * tile.pitch();
                origins[row] =
                    spans[row].is_narrow().then(|| first.wrapping_sub(tile.column as usize));
            }
        }
        let mut masks = vec![0; lists.len() * cells / 32];
        let fill = |(mask, &(src, dst))| fill_mask(mask, &origins, src, dst);
        let rest: Vec<Edges> = bytemuck::cast_slice_mut(&mut masks)
            .par_chunks_mut(cells / 8)
            .zip(lists)
            .map(fill)
            .collect();
        let left: u64 = rest.iter().map(|(src, _)| src.len() as u64).sum();
        (2 * left <= total).then_some(Self { tiles, masks, rest })
    }
}

fn source_spans(lists: &[(&[u32], &[u32])], num_dst: usize) -> Vec<Span> {
    let scan = |&(src, dst): &(&[u32], &[u32])| {
        let mut spans = vec![Span::EMPTY; num_dst];
        for (&u, &v) in src.iter().zip(dst) {
            spans[v as usize] = spans[v as usize].join(Span { low: u, high: u, edges: 1 });
        }
        spans
    };
    let join = |a: Vec<Span>, b: Vec<Span>| a.iter().zip(b).map(|(a, b)| a.join(b)).collect();
    lists.par_iter().map(scan).reduce_with(join).unwrap_or_default()
}

/// The tiles worth having, and how many edges they hold.
fn group_rows(spans: &[Span], relations: u64) -> (Vec<Tile>, u64) {
    // Runs of rows (first, last, sources) whose source ranges ascend without overlap.
    let mut runs: Vec<(u32, u32, Span)> = Vec::new();
    for (row, span) in (0..).zip(spans).filter(|(_, span)| span.is_narrow()) {
        let mut run = (row, row, *span);
        while let Some((first, _, earlier)) = runs.pop_if(|(.., earlier)| earlier.high >= run.2.low)
        {
            run = (first, row, run.2.join(earlier));
        }
        runs.push(run);
    }
    let (mut tiles, mut served, mut first_cell) = (Vec::new(), 0, 0);
    for (first, last, span) in runs {
        let (rows, columns) = (last - first + 1, span.high - span.low + 1);
        let tile = Tile { row: first, rows, column: span.low, columns, first_cell };
        let (edges, cells) = (u64::from(span.edges), u64::from(rows) * u64::from(columns));
        if rows.max(columns) <= Tile::MAX_SIDE
            && edges.min(cells * relations) >= Tile::MIN_EDGES as u64 * relations
            && edges * Tile::CELLS_PER_EDGE as u64 >= cells * relations
        {
            first_cell += tile.cells() as u64;
            served += edges;
            tiles.push(tile);
        }
    }
    (tiles, served)
}

/// Sets the bit of each edge that a tile serves, and returns the others. A bit cannot count to
/// two, so a destination with a multi-edge leaves its tile altogether.
fn fill_mask(mask: &mut [u8], origins: &[Option<usize>], src: &[u32], dst: &[u32]) -> Edges {
    let mut left_out: Vec<bool> = origins.iter().map(Option::is_none).collect();
    let mut any = false;
    for (&u, &v) in src.iter().zip(dst) {
        let Some(origin) = origins[v as usize] else {
            any = true;
            continue;
        };
        let cell = origin.wrapping_add(u as usize);
        if mask[cell / 8] >> (cell % 8) & 1 == 1 {
            (left_out[v as usize], any) = (true, true);
        }
        mask[cell / 8] |= 1 << (cell % 8);
    }
    if !any {
        return Default::default();
    }
    let rest = src.iter().zip(dst).filter(|(_, v)| left_out[**v as usize]);
    rest.inspect(|&(&u, &v)| {
        if let Some(cell) = origins[v as usize].map(|origin| origin.wrapping_add(u as usize)) {
            mask[cell / 8] &= !(1 << (cell % 8));
        }
    })
    .unzip()
}
