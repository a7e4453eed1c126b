//! Launches `cuda/schedule.cu`, which cuts sorted rows into the items of a sweep.

use super::launch::{OP, check_len, kernels};
use super::sort::Sorted;
use crate::Result;
use crate::backend::shared::{In, Out, pointer};
use crate::backend::{Address, Buffer, Device, IdList, Item, Sizes, Split, Work};

kernels! {
    "schedule.cu" with [];
    c"block_keys": struct BlockKeys {
        rows: In<u32>, neighbors: In<u32>, len: usize, count: usize, last: usize, scale: u64,
        keys: Out<u32>,
    }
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
        self.schedule_part(sizes, sorted, most_edges, sizes.edges)
    }

    /// The same for edges that are sorted by their block of neighbours, and then by row. It waits
    /// for the number of edges in each block.
    pub(crate) fn schedule_blocks(
        &self,
        sizes: Sizes,
        sorted: &Sorted,
        most_edges: usize,
    ) -> Result<Work> {
        let (Sorted { offsets, neighbors }, rows) = (sorted, sizes.rows);
        self.check_graph().that(rows > 0 && offsets.len() > rows, "there is no block")?;
        let offset = |at: usize| Ok::<_, crate::Error>(offsets.part(at, 1).download()?[0] as usize);
        let block = |first: usize| {
            let own =
                Sorted { offsets: offsets.part(first, rows + 1), neighbors: neighbors.clone() };
            let edges = offset(first + rows)?.saturating_sub(offset(first)?);
            self.schedule_part(sizes, &own, most_edges, edges)
        };
        let later = (1..(offsets.len() - 1) / rows).map(|index| block(index * rows));
        Ok(Work { later: later.collect::<Result<_>>()?, ..block(0)? })
    }

    /// For each edge, its row plus `count` times the block of its neighbour, which is the neighbour
    /// times `scale`, over 2^32.
    pub(crate) fn block_keys(
        &self,
        [rows, neighbors]: [&IdList; 2],
        count: usize,
        blocks: usize,
        scale: u64,
    ) -> Result<IdList> {
        let len = rows.len();
        self.check_graph().ids(rows, 0, count)?;
        self.check_graph().ids(neighbors, len, usize::MAX)?;
        check_len(count.saturating_mul(blocks))?;
        let (rows, neighbors) = (pointer(rows), pointer(neighbors));
        self.new_list(len, count * blocks, |keys| {
            self.launch(
                BlockKeys { rows, neighbors, len, count, last: blocks - 1, scale, keys },
                len,
            )
        })
    }

    /// `sorted` has offsets for `edges` of the relation's edges.
    fn schedule_part(
        &self,
        sizes: Sizes,
        sorted: &Sorted,
        most_edges: usize,
        edges: usize,
    ) -> Result<Work> {
        const WINDOW: usize = 512;
        let (Sizes { rows, others, .. }, check) = (sizes, self.check_graph());
        check.that(!sizes.complete, "a complete relation is not sorted")?;
        check.ids(&sorted.offsets, rows + 1, sizes.edges + 1)?;
        check.ids(&sorted.neighbors, sizes.edges, others)?;
        let limit = self.capabilities().item_limit(Sizes { edges, ..sizes });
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
            later: Vec::new(),
        })
    }
}
