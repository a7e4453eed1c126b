//! The native half of the Python package. It reaches PyTorch only through Python objects, so it
//! does not link to libtorch.

mod call;
mod context;
mod error;
mod files;
mod geometry;
mod graph;
mod input;
mod output;
mod plan;
mod program;
mod sample;
mod torch;
mod transforms;
mod types;

use pyo3::prelude::*;

/// A forked child has rayon's global pool without its threads, and would wait for them forever.
/// This makes the calling thread a pool of its own.
#[pyfunction]
fn after_fork() {
    // It fails only where the thread is such a pool already.
    std::mem::forget(rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        after_fork,
        call::{Recording, explain, run},
        context::Context,
        files::{load, load_tensors, save, save_tensors},
        geometry::neighbors,
        graph::Structure,
        plan::Plan,
        program::Program,
        sample::{Sample, Sampler, Store},
        transforms::{to_block, to_simple, transform, unbatch},
        types::Types,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
