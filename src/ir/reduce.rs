//! The one reducer type, for messages, dense axes and kernels alike.

/// How the messages into a node combine. A node that receives none gets zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// The largest of each element, or NaN if one is. Of equals, the lowest edge id gets the gradient.
    Max,
    /// The smallest of each element, like `Max`.
    Min,
    /// Their standard deviation, which divides by their number. It is taken about the mean, in a
    /// second pass, so that it keeps its digits. Where it is zero, so is its gradient.
    Std,
}

impl Reduce {
    pub(crate) const ALL: [Self; 5] = [Self::Sum, Self::Mean, Self::Max, Self::Min, Self::Std];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Max => "max",
            Self::Min => "min",
            Self::Std => "std",
        }
    }

    /// The reducer that a kernel runs. The caller makes a mean or a deviation from sums.
    pub(crate) fn in_kernel(self) -> Self {
        match self {
            Self::Sum | Self::Mean | Self::Std => Self::Sum,
            Self::Max | Self::Min => self,
        }
    }

    /// Whether one value wins, so that a kernel also writes down which.
    pub(crate) fn has_winner(self) -> bool {
        self.in_kernel() != Self::Sum
    }

    /// The value that changes no result.
    pub(crate) fn neutral(self) -> f64 {
        match self {
            Self::Sum | Self::Mean | Self::Std => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}
