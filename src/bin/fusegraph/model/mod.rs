//! The models that `train` builds and `predict` restores.

mod data;
mod description;
mod examples;
mod network;

pub use data::{Data, View};
pub use description::{Description, Kind, Settings, Task};
pub use examples::Examples;
pub use network::Network;

/// The files of a run's folder.
pub const WEIGHTS: &str = "model.safetensors";
pub const DESCRIPTION: &str = "model.json";

pub type ByType = std::collections::BTreeMap<String, fusegraph::Tensor>;
