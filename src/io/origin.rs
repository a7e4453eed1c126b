//! Where a data set was read from, so that a run can read it again.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::stated::Stated;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeFile {
    pub node_type: Option<String>,
    pub path: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EdgeFile {
    pub name: Option<String>,
    /// The node types of the sources and of the destinations.
    pub types: Option<[String; 2]>,
    pub path: PathBuf,
}

/// The columns that the user has named. Each file takes the first name that it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KeyColumns {
    pub id: Vec<String>,
    pub source: Vec<String>,
    pub target: Vec<String>,
    pub graph: Vec<String>,
}

/// With no file at all, it is the built-in Cora.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Origin {
    /// What `load` was given, or the folder of the tables.
    pub file: Option<PathBuf>,
    pub nodes: Vec<NodeFile>,
    pub edges: Vec<EdgeFile>,
    pub graphs: Option<PathBuf>,
    pub columns: KeyColumns,
    pub(super) text: Stated,
}

impl Origin {
    pub fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let nodes = self.nodes.iter_mut().map(|file| &mut file.path);
        let edges = self.edges.iter_mut().map(|file| &mut file.path);
        self.file.iter_mut().chain(nodes).chain(edges).chain(&mut self.graphs)
    }

    /// Tables for a prediction may come without the table of graphs that gave this column away.
    pub fn remember_graph_column(&mut self, name: &String) {
        if !self.columns.graph.contains(name) && self.file.as_ref().is_none_or(|own| own.is_dir()) {
            self.columns.graph.push(name.clone());
        }
    }

    /// With paths that hold in any working directory. A pipe cannot be read again, and JSON cannot
    /// hold a name that is not Unicode.
    pub(super) fn lasting(mut self) -> Option<Self> {
        let lasts = |path: &Path| path.to_str().is_some() && (path.is_file() || path.is_dir());
        for path in self.paths() {
            *path = std::path::absolute(&path).ok().filter(|path| lasts(path))?;
        }
        Some(self)
    }
}
