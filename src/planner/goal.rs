//! What the planner is asked for.

use smallvec::SmallVec;

use crate::backend::Capabilities;
use crate::ir::{End, Reduce, TermId, Terms};
use crate::shape::{self, Shape};
use crate::{DType, Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Task {
    /// The value of each edge.
    Edges,
    /// The values combined at each destination. The control, if any, says which edges count.
    Reduce(Reduce),
    /// The edges that win `Reduce(Max)`.
    ArgMax,
    /// The softmax of the values over the edges at one end.
    Softmax(End),
    /// The values summed at each destination under the softmax of the control.
    Attend,
}

impl Task {
    /// The end by which edges are grouped.
    pub fn end(self) -> End {
        if let Self::Softmax(end) = self { end } else { End::Dst }
    }

    /// Whether the result has a row for each edge, and not for each destination.
    pub fn is_per_edge(self) -> bool {
        matches!(self, Self::Edges | Self::Softmax(_))
    }

    /// Whether a product with a weight may as well be taken of the result as of each message.
    pub fn is_linear(self, terms: &Terms, control: Option<TermId>) -> bool {
        let is_sum = match (self, control) {
            (Self::Reduce(by), None) => matches!(by, Reduce::Sum | Reduce::Mean),
            (Self::Attend, Some(score)) => terms[score].width() == 1,
            _ => false,
        };
        is_sum && !terms.has_mask()
    }

    pub fn reducer(self) -> Option<Reduce> {
        match self {
            Self::Reduce(by) => Some(by),
            Self::ArgMax => Some(Reduce::Max),
            Self::Edges | Self::Softmax(_) | Self::Attend => None,
        }
    }
}

/// A task on some terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Goal {
    pub task: Task,
    pub value: TermId,
    pub control: Option<TermId>,
    /// Of one row of the result.
    pub shape: Shape,
}

impl Goal {
    pub fn new(terms: &Terms, task: Task, value: TermId, control: Option<TermId>) -> Result<Self> {
        terms.require_real(value)?;
        let (score, message) =
            (control.map_or(&[][..], |id| &terms[id].shape), &terms[value].shape);
        if let (Task::Attend, Some(control)) = (task, control) {
            terms.require_real(control)?;
            // `[heads]` would line up with the width of `[heads, width]`.
            if score.len() < message.len() && score.last() > Some(&1) {
                let problem = format!(
                    "a score of shape {score:?} has fewer axes than its message of shape \
                     {message:?}; give a score for each head the shape [heads, 1]"
                );
                return Err(Error::shape(terms.op, problem));
            }
        }
        Ok(Self { task, value, control, shape: shape::broadcast(terms.op, score, message)? })
    }

    pub fn roots(&self) -> SmallVec<[TermId; 2]> {
        self.control.into_iter().chain([self.value]).collect()
    }
}

/// Which routes a plan may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Style {
    Fastest,
    /// Only strips, which have derivatives of every order. Any softmax is over destinations.
    Strips,
    /// The caller asked for tensors on the edges.
    Materialized,
}

/// All that a plan depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Request {
    pub terms: Terms,
    /// One for each result.
    pub goals: SmallVec<[Goal; 1]>,
    /// Of the results and of the products' factors.
    pub dtype: DType,
    /// Whether a relation joins all pairs and stores no edges.
    pub complete: bool,
    pub style: Style,
    pub capabilities: Capabilities,
}
