//! The places that a value of a message can come from.

/// An end of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(clippy::exhaustive_enums, reason = "an edge has two ends")]
pub enum End {
    /// The source, `u`.
    Src,
    /// The destination, `v`.
    Dst,
}

impl End {
    pub(crate) const BOTH: [Self; 2] = [Self::Src, Self::Dst];

    pub(crate) fn other(self) -> Self {
        match self {
            Self::Src => Self::Dst,
            Self::Dst => Self::Src,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Src => "source",
            Self::Dst => "destination",
        }
    }
}

/// Which rows of a tensor an edge reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Node(End),
    Edge,
    Shared,
}

impl Side {
    /// The function that reads this side in an expression.
    pub fn name(self) -> &'static str {
        match self {
            Self::Node(End::Src) => "u",
            Self::Node(End::Dst) => "v",
            Self::Edge => "e",
            Self::Shared => "shared",
        }
    }
}
