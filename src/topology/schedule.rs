//! Cuts rows into work items of bounded length. The cut depends on the graph alone, never on the
//! thread count, which is what makes sums repeatable.

use super::adjacency::Adjacency;
use crate::backend::{Item, NO_SLOT, Sizes, Split};

pub(crate) struct Schedule {
    pub items: Vec<Item>,
    pub splits: Vec<Split>,
    slots: usize,
}

impl Schedule {
    /// Items of at most `limit` edges, in row order. A complete relation has no adjacency.
    pub fn new(
        adjacency: Option<&Adjacency>,
        Sizes { rows, others, .. }: Sizes,
        limit: usize,
    ) -> Self {
        let mut schedule = Self { items: Vec::with_capacity(rows), splits: Vec::new(), slots: 0 };
        for row in 0..rows as u32 {
            let span = adjacency.map_or(0..others, |a| a.row(row as usize));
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
