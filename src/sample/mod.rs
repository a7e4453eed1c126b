//! Mini-batches: sampled neighbourhoods, batches of graphs, negative edges, and inference a layer
//! at a time. Everything is seeded, and gives the same batches at any thread count and on any
//! device.

mod batches;
mod draw;
mod excluded;
mod features;
mod layerwise;
mod neighbors;
mod resident;
mod weights;

pub use batches::{GraphLoader, negative_edges, overlap, shuffled_batches};
pub use features::{FeatureStore, FeatureStoreBuilder};
pub use layerwise::layerwise;
pub use neighbors::{EdgeBatch, NeighborSampler};

const OP: &str = "sample";
