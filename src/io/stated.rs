//! What a caller says about a text file, in place of what a reader would guess.

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

/// The forms of a text file that holds one graph. `docs/formats.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum TextFormat {
    /// A source and a destination in each row.
    EdgeList,
    /// An edge list below a line with the numbers of nodes and edges.
    CountedEdges,
    /// A head, a relation and a tail in each row.
    Triples,
    /// A dense adjacency matrix.
    Matrix,
    /// In each row, a node and then the destinations of its edges.
    AdjacencyList,
    /// The graph format of the METIS partitioner.
    Metis,
}

/// `None` leaves a choice to the reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stated {
    pub format: Option<TextFormat>,
    pub separator: Option<u8>,
    pub header: Option<bool>,
    /// The character that starts a comment, if there is one.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub comment: Option<Option<u8>>,
    pub encoding: Option<&'static Encoding>,
}

/// Keeps a stated `null` apart from a key that is absent.
fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Option<u8>>, D::Error> {
    Option::deserialize(value).map(Some)
}
