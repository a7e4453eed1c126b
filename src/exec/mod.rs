//! Runs a plan on tensors and records its backward. Each route has a file.

mod call;
mod chunked;
mod engine;
mod evaluate;
mod explain;
mod fused;
mod inputs;
mod materialized;
mod network;
mod run;
mod strips;
mod substitute;
mod tiled;

pub(crate) use call::Call;
pub use explain::Plan;
pub(crate) use inputs::Inputs;
