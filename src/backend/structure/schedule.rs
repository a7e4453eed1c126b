//! Launches `cuda/schedule.cu`, which cuts sorted rows into the items of a sweep.

use super::launch::{OP, check_len, kernels};
use super::sort::Sorted;
use crate::Result;
use crate::backend::shared::{In, Out, pointer};
use crate::backend::{Address, Buffer, Device, Item, Sizes, Split, Work};

kernels! {
    "schedule.cu" with [];
    c"count_pieces": struct CountPieces {
        offsets: In<u32>, rows: usize, long_row: usize, limit: usize, counts: Out<u32>,
    }
    c"write_items": struct WriteItems {
        offsets: In<u32>, rows: usize, long_row: usize, limit: usize,
        /// The scanned counts; null if no row is long.
        sums: In<u32>,
        /// The items before the first window.
        front: usize,
        slots: usize, num_splits: usize, items: Out<Item>, splits: Out<Split>,
    }
}

impl Device {
    /// The work of a sweep over `sorted`, of whose rows none has more than `most_edges`.
    pub(crate) fn schedule(
        &self,
        sizes: Sizes,
        sorted: &Sorted,
        most_edges: usize,
    ) -> Result<Work> {
        const WINDOW: usize = 512;
        let (Sizes { rows, edges, others, .. }, check) = (sizes, self.check_graph());
        check.that(!sizes.complete, "a complete relation is not sorted")?;
        check.ids(&sorted.offsets, rows + 1, edges + 1)?;
        check.ids(&sorted.neighbors, edges, others)?;
        let limit = self.capabilities().item_limit(sizes);
        let (long_row, offsets) = ((limit / 4).max(32), pointer(&sorted.offsets));

        // A row has at most one piece more than it has whole limits of edges.
        let hubs = if most_edges > limit { (edges / limit).min(rows) } else { 0 };
        let more_pieces = if hubs > 0 { edges / limit } else { 0 };
        let long_rows = if most_edges > long_row { (edges / long_row).min(rows) } else { 0 };
        let (front, slots) = (long_rows + more_pieces, hubs + more_pieces);
        check_len(front + rows)?;
        let sums = (front > 0).then(|| self.words(3 * rows + 1)).transpose()?;
        if sums.is_some() {
            self.launch(
                CountPieces { offsets, rows, long_row, limit, counts: pointer(&sums) },
                rows,
            )?;
            self.scan(sums.ptr(), 3 * rows + 1)?;
        }
        let items = Buffer::new(self, OP, &[front + rows], size_of::<Item>())?;
        let splits =
            (hubs > 0).then(|| Buffer::new(self, OP, &[hubs], size_of::<Split>())).transpose()?;
        let write = WriteItems {
            offsets,
            rows,
            long_row,
            limit,
            sums: pointer(&sums),
            front,
            slots,
            num_splits: hubs,
            items: pointer(&items),
            splits: pointer(&splits),
        };
        self.launch_grid(write, [rows.div_ceil(WINDOW), 1], WINDOW)?;
        Ok(Work {
            sizes,
            items,
            num_items: front + rows,
            splits,
            num_splits: hubs,
            slots,
            tasks: Vec::new(),
            block_tasks: Vec::new(),
            neighbors: Some(sorted.neighbors.clone()),
        })
    }
}
