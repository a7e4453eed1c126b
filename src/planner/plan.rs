//! A plan: the value that the executor runs and `explain` prints.

use std::sync::Arc;

use super::fusion::Binding;
use super::goal::Goal;
use super::passes::Passes;
use super::tiles::TileRoute;
use crate::DType;
use crate::ir::{TermId, Terms};

#[derive(Debug)]
pub(crate) struct Plan {
    /// The request's terms, followed by those that the planner made.
    pub terms: Terms,
    pub dtype: DType,
    /// Whether a mask leaves values out. A zero gradient then stays zero against any slope.
    pub masked: bool,
    /// What is computed before any edge is visited: the stages' operands, but for those that wait
    /// for a stage.
    pub hoisted: Vec<TermId>,
    pub stages: Vec<Stage>,
    /// A dense expression over the stages' results.
    pub result: TermId,
    /// The rewrites that were made or declined, each with its reason.
    pub notes: Vec<&'static str>,
}

/// One visit to the edges.
#[derive(Debug)]
pub(crate) struct Stage {
    pub goal: Goal,
    /// The terms that reach the edges as tensors.
    pub operands: Vec<TermId>,
    /// The term by which later stages, and the plan's result, read this one's.
    pub stored: TermId,
    pub route: Route,
}

#[derive(Debug)]
pub(crate) enum Route {
    Fused(Arc<Fused>),
    /// Dense operations on so many edges at a time, because of this limit of the fused kernel.
    Chunked {
        edges: usize,
        because: String,
    },
    /// Dense operations on all edges at once.
    Materialized,
}

#[derive(Debug)]
pub(crate) struct Fused {
    /// One for each of the passes' first operands.
    pub bindings: Vec<Binding>,
    pub heads: usize,
    /// The number of the call's dropout that the kernel draws.
    pub dropout: Option<usize>,
    pub passes: Passes,
    /// How dense blocks of the graph would run, or why they cannot.
    pub tiles: Result<TileRoute, &'static str>,
}
