//! A batch of consecutive edges, which may span several rows.

use super::code::Index;
use crate::backend::Address;
use crate::backend::Ptr;
use crate::backend::{Item, NO_SLOT};

pub(super) const MAX_BATCH: usize = 64;

/// A row for each edge of the batch and, where they are stored, of the next.
pub(super) type IndexList = [u32; 2 * MAX_BATCH];

/// The part of an item that lies in the batch.
#[derive(Clone, Copy, Default)]
pub(super) struct Segment {
    pub row: u32,
    pub slot: u32,
    pub start: u8,
    pub end: u8,
    /// Whether these are the first edges of the row or partial result, and whether the last.
    pub opens: bool,
    pub closes: bool,
}

impl Segment {
    #[inline(always)]
    pub fn edges(&self) -> std::ops::Range<usize> {
        self.start.into()..self.end.into()
    }

    /// The `len` elements that it writes: its row's, or its partial result's.
    #[inline(always)]
    pub fn destination<E>(&self, whole: impl Address, partial: Ptr, len: usize) -> *mut E {
        match self.slot {
            NO_SLOT => whole.host::<E>().wrapping_add(self.row as usize * len),
            slot => partial.host::<E>().wrapping_add(slot as usize * len),
        }
    }
}

/// The edge lists of a relation; `None` where they are implicit or not needed.
#[derive(Clone, Copy)]
pub(super) struct Lists<'a> {
    pub neighbors: Option<&'a [u32]>,
    pub edges: Option<&'a [u32]>,
    pub edge_steps: [u32; 2],
    /// Whether anything reads the list of rows.
    pub rows: bool,
}

/// Entries of its lists past `len` are valid rows, but may be stale.
pub(super) struct Batch<'a> {
    pub len: usize,
    lists: Lists<'a>,
    /// Windows on the stored lists, except at their very end.
    windows: [Option<&'a IndexList>; 5],
    indices: [IndexList; 5],
    segments: [Segment; MAX_BATCH],
    num_segments: usize,
}

impl<'a> Batch<'a> {
    pub fn new(lists: Lists<'a>) -> Self {
        let mut indices = [[0; 2 * MAX_BATCH]; 5];
        indices[Index::Position as usize] = std::array::from_fn(|i| (i % MAX_BATCH) as u32);
        let segments = [Segment::default(); MAX_BATCH];
        Self { len: 0, lists, windows: [None; 5], indices, segments, num_segments: 0 }
    }

    #[inline(always)]
    pub fn index(&self, index: Index) -> &IndexList {
        self.windows[index as usize].unwrap_or(&self.indices[index as usize])
    }

    #[inline(always)]
    pub fn segments(&self) -> &[Segment] {
        &self.segments[..self.num_segments]
    }

    /// Takes up to `most` edges in up to `most` segments from the front of `items`, of whose first
    /// `done` edges are taken already.
    #[inline(always)]
    pub fn fill(&mut self, items: &mut &[Item], done: &mut usize, most: usize) {
        let (most, lists) = (most.min(MAX_BATCH), self.lists);
        let [rows, neighbors, edges, ..] = &mut self.indices;
        let position = items.first().map_or(0, |item| item.start as usize + *done);
        let (mut len, mut count) = (0, 0);
        while let [item, rest @ ..] = *items
            && len < most
            && count < most
        {
            let left = item.edges() - *done;
            let end = most.min(len + left);
            let finished = end - len == left;
            // Whole groups cost less than a loop of exactly the right length.
            let mut group = len;
            while lists.rows && (group == len || group < end) {
                rows[group % MAX_BATCH..][..16].fill(item.row);
                group += 16;
            }
            if lists.neighbors.is_none() {
                for (i, neighbor) in (len..end).zip(item.start + *done as u32..) {
                    let [row_step, step] = lists.edge_steps;
                    neighbors[i] = neighbor;
                    edges[i] =
                        item.row.wrapping_mul(row_step).wrapping_add(neighbor.wrapping_mul(step));
                }
            }
            self.segments[count] = Segment {
                row: item.row,
                slot: item.slot,
                start: len as u8,
                end: end as u8,
                opens: (*done == 0) & !item.resumes(),
                closes: finished & !item.pauses(),
            };
            (*items, *done) = if finished { (rest, 0) } else { (*items, *done + end - len) };
            (len, count) = (end, count + 1);
        }
        (self.len, self.num_segments) = (len, count);
        // Stored items follow each other without gaps.
        for (list, index) in [(lists.neighbors, Index::Neighbor), (lists.edges, Index::Edge)] {
            let Some(list) = list.map(|list| &list[position..]) else { continue };
            self.windows[index as usize] = list.first_chunk();
            if list.len() < 2 * MAX_BATCH {
                self.indices[index as usize][..list.len()].copy_from_slice(list);
            }
        }
    }
}
