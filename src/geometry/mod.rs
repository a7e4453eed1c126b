//! Graphs of points in space: neighbour lists, and functions of an edge's length.
//!
//! ```
//! use fusegraph::geometry::radius_graph;
//! use fusegraph::{Device, Tensor};
//!
//! let positions = Tensor::from_vec(vec![0.0f32, 3.0, 10.0], &[3, 1], &Device::cpu())?;
//! let neighbors = radius_graph(&positions, 4.0).build()?;
//! let lengths = neighbors.relation().apply_edges(neighbors.vectors(&positions)?.norm())?;
//! assert_eq!(lengths.to_vec::<f32>()?, [3.0, 3.0]);
//! # Ok::<(), fusegraph::Error>(())
//! ```

mod lattice;
mod neighbors;
mod radial;
mod search;

pub use neighbors::Neighbors;
pub use radial::{RadialBasis, cosine_cutoff, polynomial_cutoff};
pub use search::{NeighborSearch, knn_graph, radius_graph};
