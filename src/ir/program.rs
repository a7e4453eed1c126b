//! The program that a back end runs for every edge and head.
//!
//! A value is a scalar or a vector for each head. A program names neither sizes nor the values of
//! its constants, so one compiled kernel serves them all.

use super::op::Op;
use super::reduce::Reduce;
use crate::DType;

/// Limits of one kernel.
pub(crate) const MAX_INPUTS: usize = 20;
pub(crate) const MAX_OUTPUTS: usize = 16;
pub(crate) const MAX_CONSTANTS: usize = 24;
pub(crate) const MAX_WIDTHS: usize = 4;

/// How an operand's elements are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    Real,
    /// A mask, a byte an element.
    Bytes,
    /// Four reals a head: the largest score, the reciprocal of the softmax's denominator, the
    /// product of output and gradient, and padding.
    Stats,
    /// A `u32` an element: the edge that won a maximum or minimum. A complete relation can have
    /// more than 2^32 edges, so there it is the source node.
    Winners,
}

impl Storage {
    /// The type of an element, in a program that computes in `real`.
    pub fn dtype(self, real: DType) -> DType {
        match self {
            Self::Real | Self::Stats => real,
            Self::Bytes => DType::U8,
            Self::Winners => DType::U32,
        }
    }
}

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
            Self::Load(_) | Self::Stat(..) | Self::Won(_) | Self::Keep | Self::Constant(_) => &[],
        }
    }

    pub fn input(&self) -> Option<usize> {
        match *self {
            Self::Load(input) | Self::Stat(input, _) | Self::Won(input) => Some(input.into()),
            Self::Keep | Self::Constant(_) | Self::Map(..) | Self::Sum(_) => None,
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

/// How the edges of a row combine. All but a plain sum have at most one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// A maximum or minimum also writes its winners, and skips the edges where `keep` is zero.
    Reduce { by: Reduce, keep: Option<u16> },
    /// A sum weighted by the softmax of the scalar `score`. Also writes the statistics.
    Softmax { score: u16 },
}

impl Mode {
    pub const SUM: Self = Self::Reduce { by: Reduce::Sum, keep: None };

    pub fn has_winners(self) -> bool {
        matches!(self, Self::Reduce { by, .. } if by.has_winner())
    }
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
            Mode::Softmax { score } => Some(score),
            Mode::Reduce { keep, .. } => keep,
        }
    }

    /// Whether the kernel has to know which edge it is on.
    pub fn needs_edge_ids(&self) -> bool {
        self.mode.has_winners()
            || self.outputs.iter().any(|output| output.target == Target::Edge)
            || self.inputs.iter().any(|input| input.place == Place::Edge)
            || self.nodes.iter().any(|node| matches!(node.step, Step::Won(_) | Step::Keep))
    }
}
