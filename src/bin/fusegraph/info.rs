//! The `info` command.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::PathBuf;

use fusegraph::io::{Dataset, Tables};
use fusegraph::{DType, Features, Relation, Tensor};
use serde::Serialize;

use crate::console::printable;
use crate::input;
use crate::tables::TableFlags;

/// Show the types, counts, degrees and features of a graph file
#[derive(clap::Args)]
pub struct Args {
    /// A graph file or folder, or a data set's name [default: the built-in Cora]
    file: Option<PathBuf>,
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
    /// Also print how long loading took
    #[arg(long)]
    time: bool,
    #[command(flatten)]
    tables: TableFlags,
    #[command(flatten)]
    reading: input::Reading,
}

/// Every count is a total over the graphs.
#[derive(Default, Serialize)]
struct Summary<'a> {
    graphs: usize,
    nodes: usize,
    edges: usize,
    node_types: Listed<&'a str, NodeType<'a>>,
    relations: Listed<(&'a str, &'a str, &'a str), Edges<'a>>,
    labels: Vec<Field<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    load_ms: Option<f64>,
}

#[derive(Default, Serialize)]
struct NodeType<'a> {
    name: &'a str,
    nodes: usize,
    original_ids: bool,
    features: Fields<'a>,
}

#[derive(Default, Serialize)]
struct Edges<'a> {
    src_type: &'a str,
    name: &'a str,
    dst_type: &'a str,
    edges: usize,
    self_loops: usize,
    in_degree: Degrees,
    out_degree: Degrees,
    features: Fields<'a>,
}

#[derive(Serialize)]
struct Field<'a> {
    name: &'a str,
    dtype: String,
    shape: Vec<usize>,
    /// For a column of text, how many different cells it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    categories: Option<usize>,
}

/// Items in the order that their keys first came.
#[derive(Serialize)]
#[serde(transparent, bound = "T: Serialize")]
struct Listed<K, T> {
    items: Vec<T>,
    #[serde(skip)]
    places: HashMap<K, usize>,
}

impl<K, T> Default for Listed<K, T> {
    fn default() -> Self {
        Self { items: Vec::new(), places: HashMap::new() }
    }
}

impl<K: Eq + std::hash::Hash, T> Listed<K, T> {
    fn entry(&mut self, key: K, new: impl FnOnce() -> T) -> &mut T {
        let place = *self.places.entry(key).or_insert_with(|| {
            self.items.push(new());
            self.items.len() - 1
        });
        &mut self.items[place]
    }
}

/// By name, type and the shape of a row.
type Fields<'a> = Listed<(&'a str, DType, &'a [usize]), Field<'a>>;

#[derive(Default, Serialize)]
struct Degrees {
    min: usize,
    median: usize,
    mean: f64,
    max: usize,
    /// The number of nodes of degree 0.
    zero: usize,
    /// The number of nodes of each degree.
    #[serde(skip)]
    histogram: BTreeMap<usize, usize>,
}

impl<'a> Field<'a> {
    fn new(name: &'a str, tensor: &Tensor, categories: Option<&[String]>) -> Self {
        let (dtype, shape) = (tensor.dtype().to_string(), tensor.shape().into());
        Self { name, dtype, shape, categories: categories.map(<[_]>::len) }
    }

    /// Adds the rows of each feature to its field.
    fn add(
        fields: &mut Fields<'a>,
        table: &'a Features,
        categories: impl Fn(&str) -> Option<&'a [String]>,
    ) {
        for (name, tensor) in table.iter() {
            let empty = || {
                let mut field = Self::new(name, tensor, categories(name));
                field.shape[0] = 0;
                field
            };
            fields.entry((name, tensor.dtype(), &tensor.shape()[1..]), empty).shape[0] +=
                table.rows();
        }
    }
}

impl Degrees {
    /// Counts the degrees of `nodes` nodes from one end of each edge.
    fn add(&mut self, nodes: usize, ends: impl ExactSizeIterator<Item = usize>) {
        // A small file can have billions of nodes without edges.
        let degrees: Vec<u32> = if nodes / 4 > ends.len() {
            let mut degrees = HashMap::new();
            ends.for_each(|node| *degrees.entry(node).or_default() += 1);
            degrees.into_values().collect()
        } else {
            let mut degrees = vec![0; nodes];
            ends.for_each(|node| degrees[node] += 1);
            degrees
        };
        if nodes > degrees.len() {
            *self.histogram.entry(0).or_default() += nodes - degrees.len();
        }
        degrees
            .into_iter()
            .for_each(|degree| *self.histogram.entry(degree as usize).or_default() += 1);
    }

    fn finish(&mut self, edges: usize) {
        let (nodes, mut seen) = (self.histogram.values().sum::<usize>(), 0);
        let middle = self.histogram.iter().find(|(_, count)| {
            seen += **count;
            2 * seen >= nodes
        });
        self.median = middle.map_or(0, |(degree, _)| *degree);
        self.min = self.histogram.keys().next().copied().unwrap_or(0);
        self.max = self.histogram.keys().next_back().copied().unwrap_or(0);
        self.zero = self.histogram.get(&0).copied().unwrap_or(0);
        self.mean = edges as f64 / nodes.max(1) as f64;
    }
}

impl<'a> Edges<'a> {
    fn add(&mut self, relation: &'a Relation, table: &'a Features, dataset: &'a Dataset) {
        (self.src_type, self.name, self.dst_type) = key(relation);
        self.edges += relation.num_edges();
        if self.src_type == self.dst_type {
            self.self_loops += relation.edges().filter(|(u, v)| u == v).count();
        }
        self.in_degree.add(relation.num_dst(), relation.edges().map(|(_, v)| v));
        self.out_degree.add(relation.num_src(), relation.edges().map(|(u, _)| u));
        Field::add(&mut self.features, table, |name| dataset.edge_categories(name));
    }
}

fn key(relation: &Relation) -> (&str, &str, &str) {
    (relation.src_type(), relation.name(), relation.dst_type())
}

fn summarize(dataset: &Dataset) -> crate::Result<Summary<'_>> {
    let mut summary = Summary {
        graphs: dataset.graphs.len(),
        labels: dataset
            .labels
            .iter()
            .map(|(name, tensor)| Field::new(name, tensor, dataset.graph_categories(name)))
            .collect(),
        ..Summary::default()
    };
    for graph in &dataset.graphs {
        summary.nodes += graph.num_nodes();
        summary.edges += graph.num_edges();
        for name in graph.node_types() {
            let (table, total) =
                (graph.nodes(name)?, summary.node_types.entry(name, NodeType::default));
            total.name = name;
            total.nodes += table.rows();
            total.original_ids |= table.row_names().is_some();
            Field::add(&mut total.features, table, |column| dataset.node_categories(name, column));
        }
        for relation in graph.relations() {
            summary.relations.entry(key(relation), Edges::default).add(
                relation,
                graph.edges(relation)?,
                dataset,
            );
        }
    }
    for relation in &mut summary.relations.items {
        relation.in_degree.finish(relation.edges);
        relation.out_degree.finish(relation.edges);
    }
    Ok(summary)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn print_fields(out: &mut impl Write, fields: &[Field]) -> std::io::Result<()> {
    let width = fields.iter().map(|field| field.name.chars().count()).fold(10, usize::max).min(40);
    fields.iter().try_for_each(|Field { name, dtype, shape, categories }| {
        let text = categories
            .map(|count| format!(", text with {}", counted(count, "value")))
            .unwrap_or_default();
        writeln!(out, "  {:width$}  {dtype:4} {shape:?}{text}", printable(name))
    })
}

fn print(out: &mut impl Write, summary: &Summary) -> std::io::Result<()> {
    let totals = [(summary.graphs, "graph"), (summary.nodes, "node"), (summary.edges, "edge")];
    writeln!(out, "{}", totals.map(|(count, noun)| counted(count, noun)).join(", "))?;
    for NodeType { name, nodes, original_ids, features } in &summary.node_types.items {
        let ids = if *original_ids { ", with their original ids" } else { "" };
        writeln!(out, "\nnode type {}: {}{ids}", printable(name), counted(*nodes, "node"))?;
        print_fields(out, &features.items)?;
    }
    for relation in &summary.relations.items {
        let names = printable(&[relation.src_type, relation.name, relation.dst_type].join(", "));
        let (edges, loops) =
            (counted(relation.edges, "edge"), counted(relation.self_loops, "self loop"));
        writeln!(out, "\nrelation ({names}): {edges}, {loops}")?;
        for (name, degrees) in
            [("in-degree", &relation.in_degree), ("out-degree", &relation.out_degree)]
        {
            let Degrees { min, median, mean, max, zero, .. } = degrees;
            writeln!(
                out,
                "  {name:10}  min {min}, median {median}, mean {mean:.2}, max {max}; {} with none",
                counted(*zero, "node")
            )?;
        }
        print_fields(out, &relation.features.items)?;
    }
    if !summary.labels.is_empty() {
        writeln!(out, "\nlabels")?;
    }
    print_fields(out, &summary.labels)?;
    summary.load_ms.map_or(Ok(()), |time| writeln!(out, "\nloaded in {time:.1} ms"))
}

pub fn run(args: Args) -> crate::Result {
    let start = std::time::Instant::now();
    let mut dataset = args.reading.open_with(args.file.as_deref(), &args.tables, Tables::new())?;
    if args.tables.undirected {
        dataset = dataset.undirected()?;
    }
    let load_ms = args.time.then(|| 1000.0 * start.elapsed().as_secs_f64());
    let (summary, mut out) =
        (Summary { load_ms, ..summarize(&dataset)? }, std::io::stdout().lock());
    match args.json {
        true => writeln!(out, "{}", serde_json::to_string(&summary)?)?,
        false => print(&mut out, &summary)?,
    }
    Ok(())
}
