//! Fused message passing for graph neural networks, on the CPU and on CUDA.
//!
//! A message is an [`Expr`] over source ([`u`]), destination ([`v`]), edge ([`e`]) and [`shared`]
//! tensors. A [`Relation`] runs it straight from node data, forward and backward, and never copies
//! features onto the edges.
//!
//! ```
//! use fusegraph::{Device, Relation, Tape, Tensor, u, v};
//!
//! let device = Device::auto()?;
//! let cites = Relation::new(3, 3, &[0, 1, 2, 2], &[1, 2, 0, 1])?;
//! let tape = Tape::new();
//! let h = tape.watch(&Tensor::randn(&[3, 16], 0, &device)?);
//!
//! // Score, softmax and weighted sum in one pass.
//! let score = -(u(&h) - v(&h)).square().sum();
//! let out = cites.attend(score, u(&h))?;
//! let gradients = tape.backward(&out.sum_all()?)?;
//! assert_eq!(gradients.get(&h)?.shape(), [3, 16]);
//! # Ok::<(), fusegraph::Error>(())
//! ```

// Parts of the shared layers serve only the CUDA back end.
#![cfg_attr(
    not(any(feature = "cuda-13000", feature = "cuda-12000")),
    allow(dead_code, unused_imports)
)]

#[cfg(all(feature = "cuda-13000", feature = "cuda-12000"))]
compile_error!("enable one CUDA version: for `cuda-12000`, set `default-features = false`");

// Each module imports only those above it, except in its tests.
mod cache;
mod error;

mod dtype;
mod pages;
mod rng;
mod shape;

mod ir;

mod backend;

mod topology;

mod planner;

mod tensor;

mod graph;

mod exec;

mod message;

pub mod geometry;
pub mod io;

pub mod nn;

pub mod optim;
pub mod sample;

#[cfg(feature = "mpi")]
pub mod cluster;

pub mod task;

pub use backend::{CpuBuilder, Device, MemoryLimit, MemoryStats, Replay, Simd};
pub use dtype::{DType, Element};
pub use error::{Error, Result};
pub use exec::Plan;
pub use graph::{
    Block, EdgeWeight, Features, FeaturesMut, GraphBuilder, HeteroGraph, NodeWeight, Relation,
    RelationKey,
};
pub use ir::{End, Reduce};
pub use message::{
    Cross, Expr, attend_each, builtin, concat, e, explain_each, lookup, multi_attend,
    multi_edge_softmax, multi_update_all, shared, u, v,
};
pub use rng::Rng;
#[cfg(feature = "interop")]
#[doc(hidden)]
pub use tensor::interop;
pub use tensor::{Gradients, Id, Ids, Metric, Operand, Tape, Tensor};
pub use {ndarray, petgraph};

/// Not part of the stable interface: `fusegraph bench` reads it.
///
/// The host time that this process has spent building the cached forms of relations and ids. That
/// includes compiling any kernel that a build is the first to use, so warm up before measuring.
#[doc(hidden)]
pub fn time_spent_preparing() -> std::time::Duration {
    topology::Cache::build_time()
}

/// Compiles and runs the code in the docs.
#[cfg(doctest)]
mod docs {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide/first-model.md")]
    struct FirstModel;
    #[doc = include_str!("../docs/guide/expressions.md")]
    struct Expressions;
    #[doc = include_str!("../docs/guide/own-layer.md")]
    struct OwnLayer;
    #[doc = include_str!("../docs/guide/batches.md")]
    struct Batches;
    #[doc = include_str!("../docs/guide/forces.md")]
    struct Forces;
    #[doc = include_str!("../docs/guide/serving.md")]
    struct Serving;
    #[doc = include_str!("../docs/messages.md")]
    struct Messages;
    #[doc = include_str!("../docs/precision.md")]
    struct Precision;
    #[doc = include_str!("../docs/memory.md")]
    struct Memory;
    #[doc = include_str!("../docs/commands.md")]
    struct Commands;
}
