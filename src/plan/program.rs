//! The program that a back end runs for every edge and head.
//!
//! A value is a scalar or a vector for each head. A program names neither sizes nor the values of
//! its constants, so one compiled kernel serves them all.

use super::{Op, Storage};

/// Limits of one kernel. `cuda/sweep.cuh` has the same.
pub(crate) const MAX_INPUTS: usize = 20;
pub(crate) const MAX_OUTPUTS: usize = 16;
pub(crate) const MAX_CONSTANTS: usize = 24;
pub(crate) const MAX_WIDTHS: usize = 4;

/// What selects an input's row while a kernel walks the edges of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Place {
    Row,
    Neighbor,
    Edge,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Input {
    pub place: Place,
    pub storage: Storage,
    /// False if all heads read the same values.
    pub per_head: bool,
}

/// Operands are indices of earlier nodes, of inputs or of constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Load(u16),
    /// One of the four numbers of a [`Storage::Stats`] input.
    Stat(u16, u8),
    /// 1 where this edge is the one that a [`Storage::Winners`] input names.
    Won(u16),
    /// Dropout's factor for this edge and head.
    Keep,
    Constant(u16),
    Map(Op, [u16; 3]),
    /// The sum of a vector.
    Sum(u16),
}

impl Step {
    /// The nodes that this one reads.
    pub fn reads(&self) -> &[u16] {
        match self {
            Self::Map(op, args) => &args[..op.arity()],
            Self::Sum(arg) => std::slice::from_ref(arg),
            _ => &[],
        }
    }

    pub fn input(&self) -> Option<usize> {
        match *self {
            Self::Load(input) | Self::Stat(input, _) | Self::Won(input) => Some(input.into()),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub step: Step,
    /// An index into the launch's widths; 0 is a scalar.
    pub width: u8,
}

/// Where an output goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    /// Reduced over each row's edges.
    Row,
    /// Stored for each edge.
    Edge,
    /// Summed over all edges, into a few partial sums.
    Total,
}

/// A node's value, spread over `width` if it is a scalar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Output {
    pub node: u16,
    pub width: u8,
    pub target: Target,
}

/// How the edges of a row combine. All but `Sum` have at most one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Sum,
    /// A sum weighted by the softmax of the scalar `score`. Also writes the statistics.
    Softmax {
        score: u16,
    },
    /// The largest or smallest value where `keep` is not zero. Also writes the winners.
    Extremum {
        largest: bool,
        keep: Option<u16>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub inputs: Vec<Input>,
    pub nodes: Vec<Node>,
    pub outputs: Vec<Output>,
    pub mode: Mode,
}

impl Program {
    /// The node that the mode itself reads.
    pub fn control(&self) -> Option<u16> {
        match self.mode {
            Mode::Sum => None,
            Mode::Softmax { score } => Some(score),
            Mode::Extremum { keep, .. } => keep,
        }
    }

    /// Whether the kernel has to know which edge it is on.
    pub fn needs_edge_ids(&self) -> bool {
        matches!(self.mode, Mode::Extremum { .. })
            || self.outputs.iter().any(|output| output.target == Target::Edge)
            || self.inputs.iter().any(|input| input.place == Place::Edge)
            || self.nodes.iter().any(|node| matches!(node.step, Step::Won(_) | Step::Keep))
    }
}
