//! What a sweep walks: a relation's rows cut into items, in a device's memory.

use bytemuck::{Pod, Zeroable};

use super::buffer::Buffer;
use super::device::Device;
use super::ids::IdList;
use super::shared::shared;
use super::view::Check;
use crate::Result;

pub(super) const OP: &str = "message passing";

/// A relation as seen from one end.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Sizes {
    pub rows: usize,
    /// The nodes at the other end.
    pub others: usize,
    pub edges: usize,
    /// Whether all pairs are edges, none of which is stored.
    pub complete: bool,
}

/// The slot of an item that covers its whole row and writes the result itself.
pub(crate) const NO_SLOT: u32 = u32::MAX;

shared! {
    /// `len` edges of `row` from position `start`. A piece of a hub writes to partial result `slot`.
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Item {
        pub row: u32,
        pub start: u32,
        pub len: u32,
        pub slot: u32,
    }

    /// A hub whose result is the merge, in order, of `count` partial results from `first_slot`.
    #[derive(Debug, PartialEq, Pod, Zeroable)]
    pub(crate) struct Split {
        pub row: u32,
        pub first_slot: u32,
        pub count: u32,
    }
}

impl Item {
    /// Flags in `len`, for a row that is walked in several blocks of neighbours.
    pub const RESUMES: u32 = 1 << 31;
    pub const PAUSES: u32 = 1 << 30;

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

/// Items and splits that stay within `sizes`, and the neighbour at each position. Work that a GPU
/// has built is padded with items without a row and splits without pieces.
pub(crate) struct Work {
    pub(super) sizes: Sizes,
    pub(super) items: Buffer,
    pub(super) num_items: usize,
    pub(super) splits: Option<Buffer>,
    pub(super) num_splits: usize,
    pub(super) slots: usize,
    /// Boundaries of runs of items with about equal work.
    pub(super) tasks: Vec<usize>,
    /// Boundaries of the tasks of each block of neighbours.
    pub(super) block_tasks: Vec<usize>,
    /// `None` for a complete relation, where a position is the neighbour itself.
    pub(super) neighbors: Option<IdList>,
    /// On a GPU, this work is the first block of neighbours, and these are the others.
    pub(super) later: Vec<Work>,
}

impl Work {
    /// Checks a schedule from the host and places it. `blocks` has the items of each block of
    /// neighbours.
    pub fn new(
        device: &Device,
        sizes: Sizes,
        mut blocks: Vec<Vec<Item>>,
        splits: Vec<Split>,
        neighbors: Option<IdList>,
    ) -> Result<Self> {
        let check = Check { device, kernel: OP };
        check.that(neighbors.is_none() == sizes.complete, "the neighbours are missing")?;
        neighbors.iter().try_for_each(|list| check.ids(list, sizes.edges, sizes.others))?;
        let end = |split: &Split| split.first_slot as usize + split.count as usize;
        let slots = splits.iter().map(end).max().unwrap_or(0);
        let positions = if sizes.complete { sizes.others } else { sizes.edges };
        // Only the CPU reads the flags in an item's length.
        let has_flags = device.capabilities().host_memory;
        let fits = |item: &Item| {
            let len = if has_flags { item.edges() } else { item.len as usize };
            (item.row as usize) < sizes.rows
                && item.start as usize + len <= positions
                && (item.slot == NO_SLOT || (item.slot as usize) < slots)
        };
        let in_range = blocks.iter().flatten().all(fits)
            && splits.iter().all(|split| (split.row as usize) < sizes.rows && split.count > 0);
        check.that(in_range, "a schedule leaves its relation")?;

        let (mut tasks, mut block_tasks) = (vec![0], vec![0]);
        for items in &blocks {
            cut_tasks(items, &mut tasks);
            block_tasks.push(tasks.len() - 1);
        }
        let items = if blocks.len() == 1 { blocks.remove(0) } else { blocks.concat() };
        Ok(Self {
            sizes,
            num_items: items.len(),
            num_splits: splits.len(),
            items: Buffer::share(device, OP, items.into())?,
            splits: (slots > 0).then(|| Buffer::share(device, OP, splits.into())).transpose()?,
            slots,
            tasks,
            block_tasks,
            neighbors,
            later: Vec::new(),
        })
    }
}

/// Appends the ends of runs of `items` with about equal work.
fn cut_tasks(items: &[Item], tasks: &mut Vec<usize>) {
    let first = tasks.last().copied().unwrap_or(0);
    let weight = |item: &Item| item.edges() + 1;
    let (share, mut load) = ((items.iter().map(weight).sum::<usize>() / 512).max(1024), 0);
    for (index, item) in items.iter().enumerate() {
        load += weight(item);
        if load >= share || index + 1 == items.len() {
            tasks.push(first + index + 1);
            load = 0;
        }
    }
}
