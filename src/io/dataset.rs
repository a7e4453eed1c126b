//! What a graph file holds.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::heading::{Heading, Meaning, Owner};
use super::origin::Origin;
use super::source::excerpt;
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
    pub(crate) headings: BTreeMap<Owner, BTreeMap<String, Arc<Heading>>>,
    pub(crate) origin: Option<Origin>,
    /// Whether it was made from a user's tables, in which any column may be a feature.
    pub(crate) is_tabular: bool,
    /// The column by which those tables told their graphs apart.
    pub(crate) graph_column: Option<String>,
    pub(crate) is_undirected: bool,
}

impl Dataset {
    /// These graphs, with no labels.
    pub fn new(graphs: Vec<HeteroGraph>) -> Self {
        Self { graphs, ..Self::default() }
    }

    /// The names behind a column of text in a table of nodes. The feature holds each row's place
    /// among them, or -1 for an empty cell.
    pub fn node_categories(&self, node_type: &str, feature: &str) -> Option<&[String]> {
        self.categories(&Owner::Nodes(node_type.into()), feature)
    }

    /// Likewise for the edges of all relations.
    pub fn edge_categories(&self, feature: &str) -> Option<&[String]> {
        self.categories(&Owner::Edges, feature)
    }

    /// Likewise for a column of the table of graphs, which is among the [`labels`](Self::labels).
    pub fn graph_categories(&self, label: &str) -> Option<&[String]> {
        self.categories(&Owner::Graphs, label)
    }

    fn categories(&self, owner: &Owner, name: &str) -> Option<&[String]> {
        match &self.headings.get(owner)?.get(name)?.meaning {
            Meaning::Text(names) => Some(names),
            _ => None,
        }
    }

    pub(super) fn set_heading(&mut self, owner: &Owner, name: &str, heading: Heading) {
        self.headings.entry(owner.clone()).or_default().insert(name.into(), heading.into());
    }

    /// The warnings of a format that holds only numbers.
    pub(super) fn lost_text(&self) -> impl Iterator<Item = String> {
        let all = self.headings.values().flatten();
        all.filter(|(_, heading)| matches!(heading.meaning, Meaning::Text(_))).map(|(name, _)| {
            format!("the text of `{}` is written as its places in sorted order", excerpt(name))
        })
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
