//! A user's own tables of nodes, edges and graphs, as text or Parquet.

mod assemble;
mod columns;
mod dates;
mod files;
mod names;
mod numbers;
#[cfg(feature = "parquet")]
mod parquet;
mod rows;
mod sheet;
mod values;

use std::path::Path;

pub(crate) use dates::in_form as date_in_form;
pub(crate) use files::read_links;
pub(super) use files::{edges, folder, node_data, read};
pub(super) use sheet::is_parquet;

use super::origin::{EdgeFile, NodeFile, Origin};
use super::{Dataset, Loader};
use crate::Result;

/// Tables that make a graph together, in CSV or Parquet, gzipped or not.
///
/// Numbers, vectors and dates become tensors. Text becomes each row's place among the column's
/// distinct cells, which [`Dataset::node_categories`] lists. Columns get lower-case names with
/// underscores, and nodes are in the order of their ids. `docs/tables.md` has the rules.
///
/// ```
/// use fusegraph::io::Tables;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let (accounts, payments) = (folder.path().join("a.csv"), folder.path().join("p.csv"));
/// std::fs::write(&accounts, "id,country\nann,SE\nbo,DK\n").unwrap();
/// std::fs::write(&payments, "from,to,amount\nann,bo,12.5\n").unwrap();
/// let dataset = Tables::new().nodes(&accounts).edges(&payments).load()?;
/// assert_eq!(dataset.graphs[0].num_edges(), 1);
/// assert_eq!(dataset.node_categories("_N", "country").unwrap(), ["DK", "SE"]);
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Tables(pub(crate) Origin);

impl Tables {
    /// With no table yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a table of nodes of the type `_N`. Tables of one type are joined, and a column that one
    /// of them lacks is missing in its rows.
    pub fn nodes(mut self, path: impl AsRef<Path>) -> Self {
        self.0.nodes.push(NodeFile { node_type: None, path: path.as_ref().into() });
        self
    }

    /// Adds a table of nodes of this type.
    pub fn typed_nodes(mut self, node_type: &str, path: impl AsRef<Path>) -> Self {
        self.0
            .nodes
            .push(NodeFile { node_type: Some(node_type.into()), path: path.as_ref().into() });
        self
    }

    /// Adds a table of edges of the relation `_E`, or of triples. The node types of an edge follow
    /// from its ids.
    pub fn edges(self, path: impl AsRef<Path>) -> Self {
        self.with_edges(None, None, path.as_ref())
    }

    /// Adds a table of edges of the relation `name`.
    pub fn named_edges(self, name: &str, path: impl AsRef<Path>) -> Self {
        self.with_edges(Some(name), None, path.as_ref())
    }

    /// Adds a table of edges of the relation (source type, name, destination type). A type without
    /// a table has the nodes that its edges name.
    pub fn typed_edges(self, (src, name, dst): (&str, &str, &str), path: impl AsRef<Path>) -> Self {
        self.with_edges(Some(name), Some([src.into(), dst.into()]), path.as_ref())
    }

    fn with_edges(mut self, name: Option<&str>, types: Option<[String; 2]>, path: &Path) -> Self {
        self.0.edges.push(EdgeFile { name: name.map(Into::into), types, path: path.into() });
        self
    }

    /// A table with a row for each graph, whose id column the other tables have too. Its other
    /// columns become the data set's `labels`.
    pub fn graph_table(mut self, path: impl AsRef<Path>) -> Self {
        self.0.graphs = Some(path.as_ref().into());
        self
    }

    /// Takes the tables of a folder that are called `nodes`, `edges` and `graphs`. A file in its
    /// place is a table of edges.
    pub fn folder(mut self, path: impl AsRef<Path>) -> Self {
        self.0.file = Some(path.as_ref().into());
        self
    }

    /// The column of the nodes' ids. Call it again for tables that name theirs otherwise; the name
    /// that was given last is tried first.
    pub fn id_column(mut self, name: &str) -> Self {
        self.0.columns.id.insert(0, name.into());
        self
    }

    /// The column of the edges' sources, like [`id_column`](Self::id_column).
    pub fn source_column(mut self, name: &str) -> Self {
        self.0.columns.source.insert(0, name.into());
        self
    }

    /// The column of the edges' destinations, like [`id_column`](Self::id_column).
    pub fn target_column(mut self, name: &str) -> Self {
        self.0.columns.target.insert(0, name.into());
        self
    }

    /// The column that says which graph a row is of, like [`id_column`](Self::id_column). With it,
    /// several graphs need no table of their own.
    pub fn graph_column(mut self, name: &str) -> Self {
        self.0.columns.graph.insert(0, name.into());
        self
    }

    /// For the command: whether any of those columns is named.
    #[doc(hidden)]
    pub fn names_columns(&self) -> bool {
        self.0.columns != Default::default()
    }

    /// Reads the tables. An edge to an unknown id, a repeated id or a missing column is an error
    /// that names the file, row and column. [`Loader::load_tables`] settles what text leaves in doubt.
    pub fn load(&self) -> Result<Dataset> {
        Loader::new().load_tables(self)
    }
}
