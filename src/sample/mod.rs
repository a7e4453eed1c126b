//! Mini-batches: sampled neighbourhoods, batches of graphs, negative edges, and inference a layer
//! at a time. Everything is seeded, and gives the same batches at any thread count.

mod batches;
mod layerwise;
mod neighbors;

pub use batches::{GraphLoader, negative_edges, overlap, shuffled_batches};
pub use layerwise::layerwise;
pub use neighbors::{EdgeBatch, NeighborSampler};
