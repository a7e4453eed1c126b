//! Builds a graph's structure where its edges are, on a device that has kernels for that.
//!
//! Most files here go with a file in `cuda/`. Every result is an [`IdList`](super::IdList) or a
//! [`Work`](super::Work) whose bounds hold whatever the inputs contain. Buffers are sized by upper
//! bounds, so the host waits only where a function says that it reads a number back.

mod arena;
mod draw;
mod launch;
mod lists;
mod neighbors;
mod numbering;
mod odds;
mod pinned;
mod sample;
mod schedule;
mod shelf;
mod sort;
mod splice;
mod survey;
mod workspace;

pub(crate) use draw::Hop;
pub(super) use launch::Module;
pub(crate) use lists::Other;
pub(crate) use neighbors::{Found, Grid, MAX_BINS};
pub(crate) use odds::{Banned, WeightSums};
pub(crate) use pinned::PinnedRows;
pub(crate) use sample::SampledEdges;
pub(super) use shelf::Shelf;
pub(crate) use shelf::{Place, Spot};
pub(crate) use sort::Sorted;
pub(crate) use survey::{Degrees, Ends, Survey};

#[cfg(test)]
mod tests;
