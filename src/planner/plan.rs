//! A plan: the value that the executor runs and `explain` prints.

use std::sync::Arc;

use smallvec::SmallVec;

use super::fusion::Binding;
use super::goal::Goal;
use super::passes::Passes;
use super::strips::Strips;
use super::tiles::TileRoute;
use crate::DType;
use crate::ir::{TermId, Terms};

#[derive(Debug)]
pub(crate) struct Plan {
    /// The request's terms, followed by those that the planner made.
    pub terms: Terms,
    /// Of the results and of the products' factors. All else is computed in its wide type.
    pub dtype: DType,
    /// Whether a mask leaves values out. A zero gradient then stays zero against any slope.
    pub masked: bool,
    /// What is computed before any edge is visited: the stages' operands, but for those that wait
    /// for a stage.
    pub hoisted: Vec<TermId>,
    pub stages: Vec<Stage>,
    /// For each goal, a dense expression over the stages' results.
    pub results: Vec<TermId>,
    /// The rewrites that were made or declined, each with its reason.
    pub notes: Vec<&'static str>,
}

impl Plan {
    /// The type of an outcome: rounded only if nothing more is computed from it.
    pub fn dtype_of(&self, outcome: &Outcome) -> DType {
        if self.results.contains(&outcome.stored) { self.dtype } else { self.dtype.wide() }
    }
}

/// One result of a stage.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub goal: Goal,
    /// The term by which later stages, and the plan's results, read it.
    pub stored: TermId,
}

/// One visit to the edges.
#[derive(Debug)]
pub(crate) struct Stage {
    /// Only strips give more than one.
    pub outcomes: SmallVec<[Outcome; 1]>,
    /// The terms that reach the edges as tensors.
    pub operands: Vec<TermId>,
    pub route: Route,
}

#[derive(Debug)]
pub(crate) enum Route {
    Fused(Arc<Fused>),
    /// A bounded number of edges at a time, because of this limit of the fused kernel.
    Strips {
        strips: Arc<Strips>,
        because: String,
    },
    /// Dense operations on all edges at once.
    Materialized,
}

impl Route {
    /// Whether each step is a dense operation of its own.
    pub(super) fn is_dense(&self) -> bool {
        match self {
            Self::Fused(_) => false,
            Self::Strips { strips, .. } => strips.forward.network.is_err(),
            Self::Materialized => true,
        }
    }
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
