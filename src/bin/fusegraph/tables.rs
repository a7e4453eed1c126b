//! The flags that give a graph as tables.

use std::path::{Path, PathBuf};

use fusegraph::io::Tables;

use crate::Result;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Tables, in CSV or Parquet")]
pub struct TableFlags {
    /// A table of nodes; may be repeated, and tables of one type are joined
    #[arg(long, value_name = "[TYPE=]FILE")]
    nodes: Vec<PathBuf>,
    /// A table of edges; may be repeated, and SRC:NAME:DST=FILE states the node types
    #[arg(long, value_name = "[NAME=]FILE")]
    edges: Vec<PathBuf>,
    /// A table with a row for each graph, whose id column the other tables have too
    #[arg(long, value_name = "FILE")]
    graph_table: Option<PathBuf>,
    /// The column of the nodes' ids; may be repeated [default: by its name]
    #[arg(long, value_name = "NAME")]
    id_column: Vec<String>,
    /// The column of the edges' sources; may be repeated [default: by its name]
    #[arg(long, value_name = "NAME")]
    source_column: Vec<String>,
    /// The column of the edges' destinations; may be repeated [default: by its name]
    #[arg(long, value_name = "NAME")]
    target_column: Vec<String>,
    /// The column that says which graph a row is of [default: the id of --graph-table]
    #[arg(long, value_name = "NAME")]
    graph_column: Vec<String>,
    /// Add the reverse of each edge, or of each relation between two node types
    #[arg(long)]
    pub undirected: bool,
}

/// The name and the file of `NAME=FILE`. A path that exists is a file, also if it holds a `=`.
pub fn named(given: &Path) -> (Option<&str>, &Path) {
    let parts = given.to_str().and_then(|text| text.split_once('='));
    let is_name = |name: &str| !name.is_empty() && !name.contains(['/', '\\']);
    match parts.filter(|(name, _)| is_name(name) && !given.exists()) {
        Some((name, file)) => (Some(name), Path::new(file)),
        None => (None, given),
    }
}

impl TableFlags {
    /// The tables' files.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.nodes
            .iter()
            .chain(&self.edges)
            .map(|own| named(own).1)
            .chain(self.graph_table.as_deref())
    }

    pub fn has_files(&self) -> bool {
        self.paths().next().is_some()
    }

    pub fn names_columns(&self) -> bool {
        [&self.id_column, &self.source_column, &self.target_column, &self.graph_column]
            .iter()
            .any(|own| !own.is_empty())
    }

    pub fn add_to(&self, mut tables: Tables) -> Result<Tables> {
        for given in &self.nodes {
            tables = match named(given) {
                (Some(node_type), file) => tables.typed_nodes(node_type, file),
                (None, file) => tables.nodes(file),
            };
        }
        for given in &self.edges {
            let (name, file) = named(given);
            tables = match name.map(|name| Vec::from_iter(name.split(':'))).as_deref() {
                None => tables.edges(file),
                Some([name]) => tables.named_edges(name, file),
                Some(all @ &[src, name, dst]) if !all.contains(&"") => {
                    tables.typed_edges((src, name, dst), file)
                }
                Some(_) => {
                    return Err(format!(
                        "--edges {}: write FILE, NAME=FILE or SRC:NAME:DST=FILE",
                        given.display()
                    )
                    .into());
                }
            };
        }
        tables = self.graph_table.iter().fold(tables, Tables::graph_table);
        tables = self.id_column.iter().rfold(tables, |all, name| all.id_column(name));
        tables = self.source_column.iter().rfold(tables, |all, name| all.source_column(name));
        tables = self.target_column.iter().rfold(tables, |all, name| all.target_column(name));
        Ok(self.graph_column.iter().rfold(tables, |all, name| all.graph_column(name)))
    }
}
