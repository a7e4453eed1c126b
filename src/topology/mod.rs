//! The structure of one relation: validated edges, and the forms derived from them on demand.

mod adjacency;
mod blocks;
mod cache;
mod derived;
mod edges;
mod groups;
mod schedule;
mod strips;
mod tiles;
mod tiling;
mod walks;

pub(crate) use adjacency::Adjacency;
pub(crate) use cache::Cache;
pub(crate) use derived::Batch;
pub(crate) use edges::{MAX_COUNT, Topology, check_count, check_lengths};
pub(crate) use groups::Groups;
pub(crate) use strips::{StripOrders, in_order};
pub(crate) use tiling::Tiling;
