//! A batch of consecutive edges, which may span several rows, and the prefetching of the next.

use super::code::Index;
use crate::backend::cpu::lanes::prefetch;
use crate::topology::Item;

pub(super) const MAX_BATCH: usize = 64;

/// The part of an item that lies in the batch.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub item: Item,
    pub start: usize,
    pub end: usize,
    pub opens: bool,
    pub closes: bool,
}

/// The edge lists of a relation; `None` where they are implicit or not needed.
#[derive(Clone, Copy)]
pub(super) struct Lists<'a> {
    pub neighbors: Option<&'a [u32]>,
    pub edges: Option<&'a [u32]>,
    pub edge_steps: [u32; 2],
}

/// Entries past `len` are stale but valid, so kernels may round `len` up.
pub(super) struct Batch {
    pub len: usize,
    /// The position after the batch's last edge.
    pub next_position: usize,
    pub indices: [[u32; MAX_BATCH]; 5],
    pub segments: Vec<Segment>,
}

impl Batch {
    pub fn new() -> Self {
        let mut indices = [[0; MAX_BATCH]; 5];
        indices[Index::Position as usize] = std::array::from_fn(|i| i as u32);
        Self { len: 0, next_position: 0, indices, segments: Vec::with_capacity(MAX_BATCH) }
    }

    /// Takes up to `most` edges from the front of `items`, of whose first `done` are taken already.
    #[inline(always)]
    pub fn fill(&mut self, items: &mut &[Item], done: &mut usize, most: usize, lists: Lists) {
        self.segments.clear();
        self.len = 0;
        let [rows, neighbors, edges, ..] = &mut self.indices;
        while let [item, rest @ ..] = *items
            && self.len < most
            && self.segments.len() < MAX_BATCH
        {
            let (first, left) = (item.start as usize + *done, item.len as usize - *done);
            let (start, end) = (self.len, most.min(self.len + left));
            let closes = end - start == left;
            rows[start..end].fill(item.row);
            if lists.neighbors.is_none() {
                for (i, neighbor) in (start..end).zip(first as u32..) {
                    let [row_step, step] = lists.edge_steps;
                    neighbors[i] = neighbor;
                    edges[i] =
                        item.row.wrapping_mul(row_step).wrapping_add(neighbor.wrapping_mul(step));
                }
            }
            self.segments.push(Segment { item: *item, start, end, opens: *done == 0, closes });
            (self.len, self.next_position) = (end, first + end - start);
            (*items, *done) = if closes { (rest, 0) } else { (*items, *done + end - start) };
        }
        // Stored items follow each other without gaps.
        for (list, to) in [(lists.neighbors, neighbors), (lists.edges, edges)] {
            if let Some(list) = list {
                to[..self.len]
                    .copy_from_slice(&list[self.next_position - self.len..self.next_position]);
            }
        }
    }
}

/// A tensor that is read at random: its address, the bytes of a row, and the list of rows.
pub(super) type Stream<'a> = (usize, usize, &'a [u32]);

/// Requests the next batch's rows a few at a time from inside the arithmetic loops. Requested all
/// at once, they would fill the processor's miss queue and stall it.
pub(super) struct Prefetcher<'a> {
    streams: &'a [Stream<'a>],
    position: usize,
    end: usize,
    /// Edges to request for each tick, in 256ths, learned from the previous batch.
    rate: usize,
    credit: usize,
    ticks: usize,
}

impl<'a> Prefetcher<'a> {
    pub fn new(streams: &'a [Stream<'a>]) -> Self {
        Self { streams, position: 0, end: 0, rate: 0, credit: 0, ticks: 0 }
    }

    /// Completes the requests for the batch that ends at `position`, and aims at `count` more.
    #[inline(always)]
    pub fn advance(&mut self, position: usize, count: usize) {
        let Some(&(_, _, list)) = self.streams.first() else { return };
        while self.position < self.end {
            self.request();
        }
        (self.position, self.end) = (position, list.len().min(position + count));
        (self.rate, self.ticks) = ((256 * count).div_ceil(self.ticks.max(1)), 0);
    }

    #[inline(always)]
    pub fn tick(&mut self) {
        self.ticks += 1;
        if self.position < self.end {
            self.credit += self.rate;
            while self.credit >= 256 && self.position < self.end {
                self.credit -= 256;
                self.request();
            }
            self.credit &= 255;
        }
    }

    #[inline(always)]
    fn request(&mut self) {
        for &(base, bytes, list) in self.streams {
            let start = base + list[self.position] as usize * bytes;
            let mut line = start & !63;
            while line < start + bytes.min(2048) {
                prefetch(std::ptr::without_provenance(line));
                line += 64;
            }
        }
        self.position += 1;
    }
}
