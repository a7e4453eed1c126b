//! From a data set and the caller's choices to all that training needs.

mod columns;
mod examples;
mod links;

use crate::Result;
use crate::io::Dataset;
use crate::task::data::Data;
use crate::task::description::{Description, Level, Settings, Target};
use crate::task::examples::Examples;
use crate::task::frame::Source;
use crate::task::joined::Edge;
use crate::task::links::Links;
use crate::task::recipe::{Choices, Shape};
use crate::task::selection::listed;
use crate::task::{Task, bad_data};
use std::collections::BTreeMap;

pub enum Work {
    Examples(Examples),
    /// With the training links themselves.
    Links(Links, Vec<Edge>),
}

impl Work {
    /// What tells these examples or links from others.
    pub fn words(&self) -> Box<dyn Iterator<Item = u64> + '_> {
        match self {
            Self::Examples(examples) => examples.words(),
            Self::Links(links, train) => {
                let all = links.held_out.iter().flatten().chain(train);
                Box::new(all.flat_map(|own| [own.src, own.dst, own.kind]).map(u64::from))
            }
        }
    }
}

/// What is said to the user.
#[derive(Default)]
pub struct Remarks {
    /// What was chosen for them.
    pub notes: Vec<String>,
    /// What may be a mistake.
    pub warnings: Vec<String>,
    pub columns: Vec<ColumnUse>,
}

/// What training did with a column of the data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnUse {
    /// `nodes` or a node type, `edges`, or `graphs`.
    pub table: String,
    /// The column's name.
    pub name: String,
    /// In words for a user.
    pub treatment: String,
}

impl ColumnUse {
    fn new(table: impl Into<String>, name: &str, treatment: impl Into<String>) -> Self {
        Self { table: table.into(), name: name.into(), treatment: treatment.into() }
    }
}

/// What training and prediction do alike to a data set. Links get their reverses later, once some
/// are held out.
pub fn directed_as(settings: &Settings, is_links: bool, dataset: Dataset) -> Result<Dataset> {
    match dataset.graphs.len() {
        count @ 2.. if is_links => {
            Err(bad_data(format!("links are predicted in one graph, not in {count}")))
        }
        _ if settings.undirected && !is_links => dataset.undirected(),
        _ => Ok(dataset),
    }
}

pub struct Problem {
    pub description: Description,
    pub data: Data,
    pub work: Work,
    pub remarks: Remarks,
}

/// The name of the label, and whether it is one of whole graphs.
fn find_label(dataset: &Dataset, settings: &Settings) -> (String, bool) {
    let first = |name: &str| listed(name, |_| false)[0].to_owned();
    let is_like = |own: &str, name: &str| {
        [name, &first(name)]
            .iter()
            .any(|name| own == *name || own == crate::io::text::plain_name(name))
    };
    let of_graphs = |name: &str| dataset.labels.keys().any(|own| is_like(own, name));
    let of_nodes = |name: &str| {
        let graph = &dataset.graphs[0];
        graph
            .node_types()
            .iter()
            .flat_map(|own| graph.nodes(own))
            .any(|nodes| nodes.iter().any(|own| is_like(own.0, name)))
    };
    let usual = ["label", "glabel", "labels"]
        .into_iter()
        .find(|name| dataset.graphs.len() > 1 && of_graphs(name));
    let label = settings.label.as_deref().or(usual).unwrap_or("label");
    (label.into(), dataset.graphs.len() > 1 && (of_graphs(label) || !of_nodes(label)))
}

/// A graph that has nothing but edges, or whose edges have a split, asks for links.
fn asks_for_links(dataset: &Dataset, settings: &Settings) -> bool {
    let [graph] = &dataset.graphs[..] else { return false };
    let nodes = || graph.node_types().iter().flat_map(|own| graph.nodes(own));
    let has_split = graph
        .relations()
        .iter()
        .flat_map(|own| graph.edges(own))
        .any(|own| own.get("train_mask").is_ok());
    let is_bare = nodes().all(|own| own.iter().len() == 0) && settings.feature.is_none();
    let has_label = settings.label.is_some() || nodes().any(|own| own.get("label").is_ok());
    settings.val_edges.is_some()
        || settings.test_edges.is_some()
        || (!has_label && (has_split || is_bare))
}

/// `stored` describes the run that is resumed, and `start` the one whose weights begin this one.
pub fn new(
    dataset: Dataset,
    choices: &Choices,
    stored: Option<&Description>,
    start: Option<&Description>,
) -> Result<Problem> {
    let Some(first) = dataset.graphs.first() else {
        return Err(bad_data("the file holds no graph"));
    };
    let is_plain = first.relations().len() == 1 && first.node_types().len() == 1;
    let level = if dataset.graphs.len() > 1 {
        Level::Graph
    } else if is_plain {
        Level::Node
    } else {
        Level::HeteroNode
    };
    let mut settings = choices.settings(Shape::Prepared(level), stored, start)?;
    settings.undirected |= dataset.is_undirected;
    let is_links = settings
        .task
        .map_or_else(|| asks_for_links(&dataset, &settings), |task| task == Task::Links);
    let dataset = directed_as(&settings, is_links, dataset)?;
    let (label, of_graphs) = find_label(&dataset, &settings);
    let (is_several, merges_types) = (dataset.graphs.len() > 1, of_graphs && !dataset.is_tabular);
    let source = Source::new(dataset, is_several, merges_types)?;
    let graph = &source.graph;
    let level = match [graph.node_types().len(), graph.relations().len()] {
        _ if of_graphs => Level::Graph,
        [1, 1] => Level::Node,
        _ => Level::HeteroNode,
    };
    let relations = graph
        .relations()
        .iter()
        .map(|own| [own.src_type(), own.name(), own.dst_type()].map(String::from));
    let mut origin = source.dataset.origin.clone();
    origin
        .iter_mut()
        .zip(&source.dataset.graph_column)
        .for_each(|(own, name)| own.remember_graph_column(name));
    let description = Description {
        format_version: 0,
        level,
        settings,
        feature: String::new(),
        inputs: BTreeMap::new(),
        relations: relations.collect(),
        node_type: graph
            .node_types()
            .first()
            .cloned()
            .ok_or_else(|| bad_data("the graph has no nodes"))?,
        classes: 1,
        data_size: [graph.num_nodes(), graph.num_edges()],
        data_digest: None,
        target: Target::default(),
        columns: None,
        origin,
    };
    let mut maker =
        Maker { source: &source, choices, stored, start, description, remarks: Remarks::default() };
    let (data, work) = if is_links { maker.links()? } else { maker.examples(&label)? };
    let Maker { mut description, mut remarks, .. } = maker;
    choices.check(&description)?;
    description.format_version = description.lowest_version();
    let Description { target, settings, .. } = &description;
    let (model, what) = (settings.model.name(), description.question());
    remarks.notes.push(format!(
        "task {}: {what}, with {model}; {} picks the best epoch",
        target.task, target.metric
    ));
    Ok(Problem { description, data, work, remarks })
}

struct Maker<'a> {
    source: &'a Source,
    choices: &'a Choices,
    stored: Option<&'a Description>,
    start: Option<&'a Description>,
    description: Description,
    remarks: Remarks,
}

/// The rows of each table that statistics come from. `None` is all.
#[derive(Default)]
struct TrainingRows {
    nodes: BTreeMap<String, Vec<u32>>,
    edges: Option<Vec<u32>>,
    graphs: Vec<u32>,
}
