//! Cuts rows into work items of bounded length. The cut depends on the graph alone, never on the
//! thread count, which is what makes sums repeatable.

use bytemuck::{Pod, Zeroable};

use super::{End, Topology};

/// The slot of an item that covers its whole row and writes the result itself.
pub(crate) const NO_SLOT: u32 = u32::MAX;

/// `len` edges of `row` from position `start`. A piece of a hub writes to partial result `slot`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Item {
    pub row: u32,
    pub start: u32,
    pub len: u32,
    pub slot: u32,
}

impl Item {
    /// Flags in `len`, for the pieces of [`Blocks`](super::Blocks).
    pub(super) const RESUMES: u32 = 1 << 31;
    pub(super) const PAUSES: u32 = 1 << 30;

    #[inline(always)]
    pub fn edges(&self) -> usize {
        (self.len & !(Self::RESUMES | Self::PAUSES)) as usize
    }

    /// Whether an earlier piece has started the result.
    #[inline(always)]
    pub fn resumes(&self) -> bool {
        self.len & Self::RESUMES != 0
    }

    /// Whether a later piece will finish the result.
    #[inline(always)]
    pub fn pauses(&self) -> bool {
        self.len & Self::PAUSES != 0
    }
}

/// A hub whose result is the merge, in order, of `count` partial results from `first_slot`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Split {
    pub row: u32,
    pub first_slot: u32,
    pub count: u32,
}

pub(crate) struct Schedule {
    pub items: Vec<Item>,
    pub splits: Vec<Split>,
    pub slots: usize,
}

impl Schedule {
    /// Items of at most `limit` edges, in row order.
    pub fn new(topology: &Topology, end: End, limit: usize) -> Self {
        let adjacency = topology.adjacency(end);
        let rows = topology.count(end);
        let mut schedule = Self { items: Vec::with_capacity(rows), splits: Vec::new(), slots: 0 };
        for row in 0..rows as u32 {
            let span = adjacency.map_or(0..topology.count(end.other()), |a| a.row(row as usize));
            let (start, len) = (span.start as u32, span.len() as u32);
            if span.len() <= limit {
                schedule.items.push(Item { row, start, len, slot: NO_SLOT });
                continue;
            }
            let step = len.div_ceil(len.div_ceil(limit as u32));
            let (first_slot, count) = (schedule.slots as u32, len.div_ceil(step));
            schedule.items.extend((0..count).map(|piece| Item {
                row,
                start: start + piece * step,
                len: step.min(len - piece * step),
                slot: first_slot + piece,
            }));
            schedule.splits.push(Split { row, first_slot, count });
            schedule.slots += count as usize;
        }
        schedule
    }

    /// Puts items of like length side by side, so that the lanes of a warp finish together. Long
    /// items go first; the others move only within a window, which keeps nearby rows together.
    pub fn sort_by_length(&mut self, long: usize) {
        const WINDOW: usize = 2048;
        let (mut first, mut rest): (Vec<Item>, Vec<Item>) =
            self.items.iter().partition(|item| item.len as usize > long);
        for window in std::iter::once(&mut first[..]).chain(rest.chunks_mut(WINDOW)) {
            window.sort_by_key(|item| std::cmp::Reverse(item.len));
        }
        first.append(&mut rest);
        self.items = first;
    }
}
