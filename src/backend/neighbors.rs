//! The arguments of a neighbour search, whose steps are in `cuda/neighbors.cu` and
//! `cpu/neighbors.rs`.
//!
//! Space is cut into bins at least as wide as the radius, and bins are hashed into as many buckets as
//! there are points, so memory and time do not depend on how far the points are spread. Bins that
//! follow each other along the first axis get consecutive buckets, which keeps a search in the cache.

use bytemuck::{Pod, Zeroable};

use super::shared::{In, Out, shared};

shared! {
    /// How the points of one graph are binned and compared.
    #[derive(Debug, Pod, Zeroable)]
    pub(crate) struct Frame {
        /// The vectors by which the graph repeats, one after another; zeros along an open axis.
        pub cell: [f64; 9],
        /// The dot product of a position with each of these three is its place, counted in bins.
        pub to_bins: [f64; 9],
        /// A neighbour is nearer than the root of this.
        pub square: f64,
        /// The bins in a cell along each axis; 0 if the axis is open.
        pub bins: [u32; 3],
        /// How many bins away a neighbour can be.
        pub reach: [u32; 3],
        /// The point after the graph's last.
        pub end: u32,
        /// The most neighbours of a point.
        pub most: u32,
    }

    /// A point, in the order of the buckets.
    #[derive(Pod, Zeroable)]
    pub(super) struct Point {
        pub place: [f64; 3],
        pub bin: [i32; 3],
        /// By how many cells it lies outside the cell.
        pub wraps: [i32; 3],
        pub graph: u32,
        pub id: u32,
    }

    /// What the steps read and write. Each takes one point at a time.
    #[derive(Default)]
    pub(super) struct Search {
        pub len: usize,
        /// Points are binned by their first three coordinates, and compared by all.
        pub width: usize,
        pub positions: In<f64>,
        pub graphs: usize,
        pub frames: In<Frame>,
        /// Whether a point is its own neighbour.
        pub loops: usize,
        /// A power of two.
        pub buckets: usize,
        pub keys: Out<u32>,
        /// The points by bucket, and where each bucket starts.
        pub order: In<u32>,
        pub starts: In<u32>,
        pub points: Out<Point>,
        /// Each point's count of neighbours, and later where its edges start.
        pub offsets: Out<u32>,
        /// The sum of the counts. They stop once it passes `limit`.
        pub total: Out<u64>,
        pub limit: usize,
        pub sources: Out<u32>,
        pub destinations: Out<u32>,
        /// Three for each edge, or null.
        pub shifts: Out<i32>,
        /// Each edge's squared length if the nearest are kept, and else null.
        pub squares: Out<f64>,
        /// A flag for each point that has all its edges, and then one for each graph in which a
        /// point does not.
        pub flags: Out<u32>,
    }
}

#[derive(Clone, Copy)]
pub(super) enum SearchStep {
    /// Writes `keys`.
    Hash,
    /// Writes `points`.
    Arrange,
    /// Writes `offsets` and `total`. With an infinite radius, each point has the most.
    Count,
    /// Writes the edges of each point whose flag is not set, and the flags.
    Fill,
}
