//! The `convert` command.

use std::path::{Path, PathBuf};

use fusegraph::io::{self, Dataset, Loader, Tables};
use fusegraph::{HeteroGraph, Tensor};

use crate::tables::{self, TableFlags};
use crate::{console, input};

/// Write graphs as a DGL file or a CSV folder, or weights as safetensors
#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
pub struct Args {
    /// A graph file or folder, a data set's name, or a file of tensors; tables need none
    #[arg(value_name = "IN", required_unless_present_any = ["nodes", "edges"])]
    input: Option<PathBuf>,
    /// Where to write: NAME.bin, NAME.bin.gz, NAME.safetensors, or a folder with --to csv
    #[arg(value_name = "OUT")]
    output: PathBuf,
    /// The format, if OUT's ending does not give it
    #[arg(long, value_enum)]
    to: Option<Format>,
    /// Keep only these graphs, numbered from 0
    #[arg(long, value_delimiter = ',', value_name = "N,N,...")]
    graphs: Option<Vec<usize>>,
    /// Add a table's columns, or the tensors of a file such as feat.npy, as node features; may be
    /// repeated
    #[arg(long, value_name = "[NAME=]FILE")]
    node_data: Vec<PathBuf>,
    /// Replace OUT if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    tables: TableFlags,
    #[command(flatten)]
    reading: input::Reading,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// A file for DGL's load_graphs, gzipped if OUT ends in .gz
    Bin,
    /// A folder for DGL's CSVDataset
    Csv,
    /// Tensors, such as those of a PyTorch state_dict
    Safetensors,
}

fn format_of(path: &Path) -> crate::Result<Format> {
    let name = path.to_string_lossy().to_lowercase();
    match name.trim_end_matches(".gz").rsplit_once('.') {
        Some((_, "bin" | "dgl")) => Ok(Format::Bin),
        _ if name.ends_with(".safetensors") => Ok(Format::Safetensors),
        _ => Err(format!(
            "{}: the name must end in .bin, .bin.gz or .safetensors; for a CSV folder, add --to csv",
            path.display()
        )
        .into()),
    }
}

pub fn run(args: Args) -> crate::Result {
    let output = &args.output;
    let format = args.to.map_or_else(|| format_of(output), Ok)?;
    let is_empty_folder = output.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    if output.symlink_metadata().is_ok() && !is_empty_folder && !args.force {
        return Err(format!("{} exists; replace it with --force", output.display()).into());
    }
    let (file, has_tables) =
        (args.input.as_deref(), args.tables.has_files() || args.tables.names_columns());
    if format == Format::Safetensors {
        let is_graph = args.graphs.is_some()
            || !args.node_data.is_empty()
            || has_tables
            || args.tables.undirected;
        let file = file
            .filter(|_| !is_graph)
            .ok_or("--graphs, --node-data and tables apply to graphs, not to safetensors")?;
        return Ok(io::save_safetensors(output, &io::load_tensors(file)?)?);
    }
    let mut dataset = match (&args.graphs, file) {
        (None, _) => args.reading.open_with(file, &args.tables, Tables::new())?,
        (Some(indices), Some(file)) if !has_tables && !input::is_name(file) => args
            .reading
            .loader()?
            .load_subset(file, indices)
            .inspect(|it| console::warn(&it.warnings))?,
        _ => {
            return Err(
                "--graphs needs a file; convert tables or a named data set whole first".into()
            );
        }
    };
    for given in &args.node_data {
        add_node_data(&mut dataset, given, &args.reading.loader()?)
            .map_err(|error| format!("--node-data {}: {error}", given.display()))?;
    }
    if args.tables.undirected {
        dataset = dataset.undirected()?;
    }
    let saved = match format {
        Format::Csv => io::save_csv(output, &dataset)?,
        _ => io::save_dgl(output, &dataset)?,
    };
    console::warn(&saved.warnings);
    Ok(())
}

fn add_node_data(dataset: &mut Dataset, given: &Path, loader: &Loader) -> crate::Result {
    let (named, file) = tables::named(given);
    let [graph] = &mut dataset.graphs[..] else {
        return Err("there is not exactly one graph".into());
    };
    let [kind] = graph.node_types() else {
        return Err("there is not exactly one node type".into());
    };
    let kind = kind.clone();
    let read = loader.load_node_data(file, graph.nodes(&kind)?)?;
    console::warn(&read.warnings);
    if named.is_some() && read.tensors.len() != 1 {
        return Err(format!(
            "the file has {} tensors or columns, so it takes no name",
            read.tensors.len()
        )
        .into());
    }
    for (name, tensor) in read.tensors {
        if !read.is_by_id {
            if let Some(numbered) = numbered_by_id(graph, &kind, &tensor)? {
                *graph = numbered;
            }
            input::warn_of_order(graph.nodes(&kind)?, &format!("`{name}`"));
        }
        graph.nodes_mut(&kind)?.insert(named.unwrap_or(&name), tensor)?;
    }
    Ok(())
}

/// An edge list has no nodes without edges. If its ids are row numbers of `tensor`, this is the
/// graph with a node for every row.
fn numbered_by_id(
    graph: &HeteroGraph,
    kind: &str,
    tensor: &Tensor,
) -> crate::Result<Option<HeteroGraph>> {
    let (nodes, rows) = (graph.nodes(kind)?, tensor.shape().first().copied().unwrap_or(0));
    let ids: Option<Vec<usize>> = match nodes.row_names() {
        Some(names) => names.iter().map(|name| name.parse().ok().filter(|&id| id < rows)).collect(),
        None => Some((0..nodes.rows()).collect()),
    };
    let Some(ids) = ids.filter(|_| rows > nodes.rows() && nodes.iter().len() == 0) else {
        return Ok(None);
    };
    let mut builder = HeteroGraph::builder().nodes(kind, rows);
    for relation in graph.relations() {
        let (src, dst): (Vec<_>, Vec<_>) = relation.edges().map(|(u, v)| (ids[u], ids[v])).unzip();
        builder = builder.edges((kind, relation.name(), kind), &src, &dst);
    }
    let mut numbered = builder.build()?;
    for relation in graph.relations() {
        for (name, tensor) in graph.edges(relation)?.iter() {
            numbered.edges_mut(relation)?.insert(name, tensor.clone())?;
        }
    }
    console::warn(&[format!(
        "ids are taken as row numbers, which adds {} nodes without edges",
        rows - ids.len()
    )]);
    Ok(Some(numbered))
}
