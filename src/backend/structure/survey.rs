//! Launches `cuda/survey.cu`: all that the host needs to know of new edges, in one read-back.

use bytemuck::{Pod, Zeroable};

use super::launch::{BLOCK, OP, check_len, kernels};
use crate::backend::shared::{Code, In, Out, code, pointer, shared};
use crate::backend::{Address, Buffer, Device, IdList, Ptr, Tile, View, reach};
use crate::{DType, Result};

shared! {
    /// One end of each edge.
    struct EndList {
        ids: In<()>,
        dtype: Code<DType>,
        step: usize,
        /// The nodes at this end.
        count: usize,
        narrowed: Out<u32>,
        degrees: Out<u32>,
    }

    /// The sources of one destination in all relations: the complement of the lowest, and one more
    /// than the highest.
    struct Span {
        not_low: u32,
        end: u32,
    }

    /// Consecutive destinations and sources that have no edge to any others. If they are a tile,
    /// `byte` is where it starts in a mask, and `pitch` the bytes of its rows; else both are 0.
    struct Run {
        row: u32,
        row_end: u32,
        column: u32,
        column_end: u32,
        edges: u32,
        byte: u32,
        pitch: u32,
    }

    /// Of one relation. Pairs are by end.
    #[derive(Pod, Zeroable)]
    struct Report {
        out_of_range: u32,
        rest: u32,
        most_edges: [u32; 2],
        unreached: [u32; 2],
    }
}

kernels! {
    "survey.cu" with [Tile, EndList, Span, Run, Report];
    c"check_edges": struct CheckEdges {
        src: EndList, dst: EndList, len: usize, spans: Out<Span>, report: Out<Report>,
    }
    c"find_tiles": struct FindTiles {
        spans: In<Span>, rows: usize,
        /// Each relation's in-degrees, `stride` apart.
        degrees: In<u32>,
        stride: usize, relations: usize, max_side: usize, min_edges: usize, cells_per_edge: usize,
        most_tiles: usize, mask_bytes: usize,
        /// For each destination, the number of its run from 1, or else 0.
        run_of: Out<u32>,
        runs: Out<Run>, num_tiles: Out<u32>, tiles: Out<Tile>,
    }
    c"fill_masks": struct FillMasks {
        src: In<u32>, dst: In<u32>, len: usize, run_of: In<u32>, runs: In<Run>,
        mask: Out<u32>, left_out: Out<u32>,
    }
    c"summarize": struct Summarize {
        /// For each relation, `stride` apart: out-degrees, in-degrees, and who is left out of tiles.
        nodes: Out<u32>,
        stride: usize, counts: [usize; 2], run_of: In<u32>, runs: In<Run>, masks: Out<u8>,
        mask_bytes: usize, reports: Out<Report>,
    }
}

/// What is known of the degrees at one end of a relation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Degrees {
    /// No node has more edges.
    pub most: usize,
    /// Whether every node is known to have an edge.
    pub reaches_all: bool,
}

impl Degrees {
    pub const OF_NO_NODES: Self = Self { most: 0, reaches_all: true };

    pub fn at_most(most: usize) -> Self {
        Self { most, reaches_all: false }
    }

    /// Of the nodes of both.
    pub fn beside(self, other: Self) -> Self {
        Self { most: self.most.max(other.most), reaches_all: self.reaches_all && other.reaches_all }
    }
}

/// One end of some edges: `len` integers of 32 or 64 bits that are `step` apart.
#[derive(Clone, Copy)]
pub(crate) struct Ends<'a> {
    pub view: View<'a>,
    pub len: usize,
    pub step: usize,
}

impl IdList {
    pub fn as_ends(&self) -> Ends<'_> {
        Ends { view: self.view(), len: self.len(), step: 1 }
    }
}

/// One relation of a survey.
pub(crate) struct Surveyed {
    /// `None` if an id was out of range.
    pub ends: Option<[IdList; 2]>,
    pub degrees: [Degrees; 2],
    /// How many edges no tile serves.
    pub rest: usize,
    /// If there are tiles and such edges: 1 for each destination of those, and else 0.
    pub left_out: Option<IdList>,
}

/// Relations between the same nodes, and the tiles that they have in common.
pub(crate) struct Survey {
    pub relations: Vec<Surveyed>,
    pub tiles: Vec<Tile>,
    /// If there are tiles: the masks, each at the start of an equal share of this list.
    pub masks: Option<IdList>,
}

/// Hands out consecutive parts of a buffer that is yet to be allocated.
#[derive(Default)]
struct Layout {
    bytes: usize,
}

impl Layout {
    /// The offset of `count` new elements.
    fn add<E>(&mut self, count: usize) -> usize {
        let offset = self.bytes.next_multiple_of(align_of::<E>());
        self.bytes = offset.saturating_add(count.saturating_mul(size_of::<E>()));
        offset
    }
}

impl Device {
    /// Surveys the sources and destinations of some relations between `counts` nodes, and waits
    /// for the result.
    pub(crate) fn survey(&self, counts: [usize; 2], relations: &[[Ends; 2]]) -> Result<Survey> {
        let ([sources, rows], check) = (counts, self.check_graph());
        for &[src, dst] in relations {
            check_len(src.len)?;
            check.that(src.len == 0 || sources.min(rows) > 0, "edges need nodes")?;
            for Ends { view, step, .. } in [src, dst] {
                let is_id = matches!(view.dtype, DType::I32 | DType::I64 | DType::U32 | DType::U64);
                check.reads(
                    view,
                    if is_id { view.dtype } else { DType::I64 },
                    &[reach(&[src.len], &[step])],
                )?;
            }
        }
        let (count, edges) =
            (relations.len(), relations.iter().map(|own| own[0].len).sum::<usize>());
        let tiled = self.capabilities().tiles && edges >= Tile::MIN_EDGES * count.max(1);
        // A tile's sides add up to at least twice the root of its cells, and its padding is bounded.
        let most_tiles = (sources + rows) / (2 * Tile::MIN_EDGES.isqrt());
        let most_tiles = if tiled { most_tiles.min(edges / (Tile::MIN_EDGES * count)) } else { 0 };
        let padding = 7 * rows.min(most_tiles * Tile::MAX_SIDE as usize) + 31 * most_tiles;
        let mask_words = (Tile::CELLS_PER_EDGE * edges / count.max(1) + padding).div_ceil(32);
        let (tiled_rows, mask_words) = if tiled { (rows, mask_words) } else { (0, 0) };

        // What is read back comes first.
        let (mut layout, stride) = (Layout::default(), sources + rows + tiled_rows);
        let (reports, num_tiles) = (layout.add::<Report>(count), layout.add::<u32>(1));
        let (tiles, read_back) = (layout.add::<Tile>(most_tiles), layout.bytes);
        let (nodes, run_of) = (layout.add::<u32>(count * stride), layout.add::<u32>(tiled_rows));
        let (spans, runs) =
            (layout.add::<Span>(tiled_rows), layout.add::<Run>(tiled_rows.min(sources)));
        let zeros = |bytes: usize| {
            let buffer = Buffer::new(self, OP, &[bytes], 1)?;
            self.zero(buffer.view(0, DType::U8, bytes)).map(|()| buffer)
        };
        let (scratch, masks) =
            (zeros(layout.bytes)?, tiled.then(|| zeros(4 * count * mask_words)).transpose()?);
        let at = |offset: usize| scratch.ptr().offset(offset);
        let for_tiles = |offset: usize| if tiled { at(offset) } else { Ptr::NULL };
        // A relation's out-degrees are at 0, its in-degrees at `sources`, and then who is left out.
        let of_nodes = |relation: usize, first: usize| nodes + 4 * (relation * stride + first);

        let mut lists = Vec::with_capacity(count);
        for (index, views) in relations.iter().enumerate() {
            let (len, narrowed) =
                (views[0].len, [self.words(views[0].len)?, self.words(views[0].len)?]);
            let [src, dst] = [0, 1].map(|end| EndList {
                ids: pointer(views[end].view),
                dtype: code(views[end].view.dtype),
                step: views[end].step,
                count: counts[end],
                narrowed: pointer(&narrowed[end]),
                degrees: pointer(at(of_nodes(index, end * sources))),
            });
            let (spans, report) = (for_tiles(spans), at(reports + index * size_of::<Report>()));
            self.launch(
                CheckEdges { src, dst, len, spans: pointer(spans), report: pointer(report) },
                len,
            )?;
            let [src, dst] = narrowed;
            lists.push([IdList::assume(src, len, sources), IdList::assume(dst, len, rows)]);
        }
        if tiled {
            let find = FindTiles {
                spans: pointer(at(spans)),
                rows,
                degrees: pointer(at(of_nodes(0, sources))),
                stride,
                relations: count,
                max_side: Tile::MAX_SIDE as usize,
                min_edges: Tile::MIN_EDGES,
                cells_per_edge: Tile::CELLS_PER_EDGE,
                most_tiles,
                mask_bytes: 4 * mask_words,
                run_of: pointer(at(run_of)),
                runs: pointer(at(runs)),
                num_tiles: pointer(at(num_tiles)),
                tiles: pointer(at(tiles)),
            };
            self.launch_grid(find, [1, 1], rows.div_ceil(2).next_multiple_of(32).min(1024))?;
            for (index, [src, dst]) in lists.iter().enumerate() {
                let fill = FillMasks {
                    src: pointer(src),
                    dst: pointer(dst),
                    len: src.len(),
                    run_of: pointer(at(run_of)),
                    runs: pointer(at(runs)),
                    mask: pointer(masks.ptr().offset(4 * index * mask_words)),
                    left_out: pointer(at(of_nodes(index, sources + rows))),
                };
                self.launch(fill, src.len())?;
            }
        }
        let summarize = Summarize {
            nodes: pointer(at(nodes)),
            stride,
            counts,
            run_of: pointer(at(run_of)),
            runs: pointer(for_tiles(runs)),
            masks: pointer(&masks),
            mask_bytes: 4 * mask_words,
            reports: pointer(at(reports)),
        };
        self.launch_grid(summarize, [sources.max(rows).div_ceil(BLOCK), count], BLOCK)?;

        let mut bytes = vec![0; read_back];
        self.download(scratch.view(0, DType::U8, read_back), &mut bytes)?;
        let num_tiles = bytemuck::pod_read_unaligned::<u32>(&bytes[num_tiles..][..4]) as usize;
        let tiles: Vec<Tile> =
            bytemuck::pod_collect_to_vec(&bytes[tiles..][..num_tiles * size_of::<Tile>()]);
        let found: Vec<Report> =
            bytemuck::pod_collect_to_vec(&bytes[reports..][..count * size_of::<Report>()]);
        let surveyed = lists.into_iter().zip(found).enumerate().map(|(index, (ends, report))| {
            let rest = if tiles.is_empty() { ends[0].len() } else { report.rest as usize };
            let left_out = (rest > 0 && !tiles.is_empty()).then(|| {
                let flags = self.words(rows)?;
                let from = scratch.view(of_nodes(index, sources + rows), DType::U32, rows);
                self.join(&[from], flags.view(0, DType::U32, rows))?;
                Ok(IdList::assume(flags, rows, 2))
            });
            let degrees = [0, 1].map(|end| Degrees {
                most: report.most_edges[end] as usize,
                reaches_all: report.unreached[end] == 0,
            });
            let ends = (report.out_of_range == 0).then_some(ends);
            Ok(Surveyed { ends, degrees, rest, left_out: left_out.transpose()? })
        });
        let relations = surveyed.collect::<Result<_>>()?;
        let masks = masks.filter(|_| !tiles.is_empty());
        let masks = masks.map(|masks| IdList::assume(masks, count * mask_words, IdList::ANY_WORD));
        Ok(Survey { relations, tiles, masks })
    }
}
