//! The memory of one sample on a device, and the counts that its kernels pass to each other.

use super::arena::{Arena, Span};
use super::launch::BLOCK;
use crate::Result;
use crate::backend::shared::{Pointer, pointer};
use crate::backend::{Device, IdList};

/// A number on the device, by its place among the workspace's counts.
#[derive(Clone, Copy)]
pub(super) struct Count(usize);

impl Count {
    pub const ZERO: Self = Self(0);
    /// For `grid_scan` in `cuda/blocks.cuh`.
    pub const TICKET: Self = Self(1);
    /// Not zero if a seed was given twice.
    pub const REPEATED: Self = Self(2);
    pub const RESERVED: usize = 3;
}

/// The counts as the host has read them.
pub(super) struct Counts(Vec<u32>);

impl Counts {
    pub fn get(&self, count: Count) -> usize {
        self.0[count.0] as usize
    }
}

/// The start of a list of nodes, of which only the device knows the length.
#[derive(Clone)]
pub(super) struct Nodes {
    pub ids: Span,
    pub count: Count,
    /// The count is at most this.
    pub most: usize,
}

pub(super) struct Workspace<'a> {
    pub device: &'a Device,
    /// For the lists that the sample keeps, and for those that it drops when it is done.
    kept: Arena,
    scratch: Arena,
    counts: Span,
    used: usize,
}

impl<'a> Workspace<'a> {
    pub fn new(device: &'a Device, [kept, mut scratch]: [Arena; 2], counts: usize) -> Result<Self> {
        let counts = scratch.zeros(device, Count::RESERVED + counts)?;
        Ok(Self { device, kept, scratch, counts, used: Count::RESERVED })
    }

    pub fn kept(&mut self, len: usize) -> Result<Span> {
        self.kept.take(self.device, len)
    }

    pub fn kept_zeros(&mut self, len: usize) -> Result<Span> {
        self.kept.zeros(self.device, len)
    }

    pub fn scratch(&mut self, len: usize) -> Result<Span> {
        self.scratch.take(self.device, len)
    }

    pub fn scratch_zeros(&mut self, len: usize) -> Result<Span> {
        self.scratch.zeros(self.device, len)
    }

    /// Room for what `grid_scan` leaves of a launch on so many threads.
    pub fn block_sums(&mut self, threads: usize) -> Result<Span> {
        self.scratch(threads.div_ceil(BLOCK))
    }

    /// A count that is 0 until a kernel writes it.
    pub fn new_count(&mut self) -> Result<Count> {
        self.device
            .check_graph()
            .that(self.used < self.counts.len, "a sample has no count left")?;
        self.used += 1;
        Ok(Count(self.used - 1))
    }

    pub fn at<E>(&self, count: Count) -> Pointer<E> {
        pointer(self.counts.word(count.0))
    }

    /// Waits for all counts.
    pub fn read(&self) -> Result<Counts> {
        self.counts.download().map(Counts)
    }
}

impl Nodes {
    /// The nodes, which are among `total`.
    pub fn list(&self, counts: &Counts, total: usize) -> Result<IdList> {
        self.ids.list(counts.get(self.count), total)
    }
}
