//! What a graph file holds.

use std::collections::BTreeMap;

use crate::{Error, HeteroGraph, Ids, Result, Tensor};

/// The graphs of one file or folder.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Dataset {
    /// The graphs, in the file's order.
    pub graphs: Vec<HeteroGraph>,
    /// Tensors that belong to no node or edge. The classes of a graph classification set are
    /// `labels["labels"]`, with a row for each graph.
    pub labels: BTreeMap<String, Tensor>,
    /// The id that each graph had in the user's file, if those were not simply 0, 1, 2 and so on.
    pub graph_names: Option<Vec<String>>,
    /// What the reader left out or assumed. Show these to the user.
    pub warnings: Vec<String>,
}

impl Dataset {
    /// These graphs, with no labels.
    pub fn new(graphs: Vec<HeteroGraph>) -> Self {
        Self { graphs, ..Self::default() }
    }

    /// Keeps the rows `wanted` of each label that has one for each of `count` graphs.
    pub(super) fn select_labels(&mut self, wanted: &[usize], count: usize) -> Result<()> {
        let rows = Ids::new(wanted)?;
        for label in self.labels.values_mut().filter(|label| label.shape().first() == Some(&count))
        {
            *label = label.gather(&rows)?;
        }
        Ok(())
    }
}

/// The outcome of writing a file.
#[derive(Clone, Debug)]
#[must_use = "the warnings say what was left out"]
#[non_exhaustive]
pub struct Saved {
    /// What the format could not hold. Show these to the user.
    pub warnings: Vec<String>,
}

pub(super) fn check_indices(wanted: &[usize], count: usize) -> Result<()> {
    match wanted.iter().find(|&&index| index >= count) {
        Some(index) => Err(Error::invalid(
            "load",
            format!("there is no graph {index}: there are {count}, numbered from 0"),
        )),
        None => Ok(()),
    }
}
