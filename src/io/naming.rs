//! What the names of other libraries' arrays say.

use std::collections::BTreeMap;

use super::source::excerpt;
use crate::{Error, Result};

/// Names that PyG and the heterophilous benchmarks use, and DGL's for them.
const RENAMED: [(&str, &str); 5] = [
    ("node_features", "feat"),
    ("x", "feat"),
    ("node_labels", "label"),
    ("y", "label"),
    ("valid_mask", "val_mask"),
];

const OF_EDGES: [&str; 6] = ["edge", "etype", "weight", "w", "e", "efeat"];
const OF_NODES: [&str; 16] = [
    "node",
    "ntype",
    "feat",
    "feature",
    "attr",
    "label",
    "mask",
    "pos",
    "x",
    "y",
    "z",
    "h",
    "batch",
    "degree",
    "embedding",
    "year",
];

/// Gives the fields DGL's names, where those are free.
pub(super) fn rename<T>(fields: &mut BTreeMap<String, T>) {
    for (old, new) in RENAMED {
        if !fields.contains_key(new)
            && let Some(field) = fields.remove(old)
        {
            fields.insert(new.into(), field);
        }
    }
}

/// Whether an array that fits the nodes as well as the edges belongs to the edges.
pub(super) fn is_of_edges(name: &str) -> Result<bool> {
    let lower = name.to_lowercase();
    if lower.starts_with("edge") {
        return Ok(true);
    }
    let says = |word: &str| {
        let among = |words: &[&str]| {
            words.iter().any(|&own| own == word || Some(own) == word.strip_suffix('s'))
        };
        (among(&OF_EDGES) || among(&OF_NODES)).then(|| among(&OF_EDGES))
    };
    lower.split(['_', '.', ' ', '-']).find_map(says).ok_or_else(|| {
        let name = excerpt(name);
        let problem = format!(
            "there are as many nodes as edges, so `{name}` may belong to either; \
             name it `node_{name}` or `edge_{name}`"
        );
        Error::invalid("load", problem)
    })
}
