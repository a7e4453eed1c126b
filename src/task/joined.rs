//! Joins a data set's node types into one and its relations into one, for the residual network.
//!
//! Types and relations then count only as an input of each node and edge, so the cost of a layer
//! does not grow with their number.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use foldhash::HashMap;

use super::data::{Data, NodeType, Structure};
use super::description::{Columns, Description, Level};
use super::encoding::{Column, DEGREES, ID, Rows, encode};
use super::frame::{Field, Frame, Source, row_name};
use super::{Architecture, Task, bad_data};
use crate::graph::{EDGES, NODES};
use crate::io::heading::Meaning;
use crate::io::undirected::REVERSE;
use crate::io::{budget, excerpt};
use crate::{Device, Error, HeteroGraph, Ids, Result, Tensor};

/// The graph that each node of a type is in.
pub fn owners(graph: &HeteroGraph, node_type: &str) -> Result<Vec<u32>> {
    let counts = (0..).zip(graph.batch_num_nodes(node_type)?);
    Ok(counts.flat_map(|(member, count)| std::iter::repeat_n(member, count)).collect())
}

/// An edge between nodes in their joined numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edge {
    pub src: u32,
    pub dst: u32,
    /// The place of its relation among the model's.
    pub kind: u32,
}

impl Edge {
    pub fn turned(self) -> Self {
        Self { src: self.dst, dst: self.src, ..self }
    }
}

/// A data set in the numbers of a model's node types and relations.
pub struct Joined {
    /// For each of the model's node types, its name in the data set, if that has it.
    pub names: Vec<Option<String>>,
    /// Where each of those types starts, and where the last one ends.
    pub firsts: Vec<usize>,
    /// One relation after another, in the data set's order.
    pub edges: Vec<Edge>,
    pub(super) degrees: OnceLock<[Vec<f64>; 2]>,
}

/// The kind of the edges of a relation that only mirrors another, in a model of links.
pub const MIRROR: u32 = u32::MAX;

impl Joined {
    /// Where the data set and the model each have only one node type or one relation, their names
    /// need not agree.
    pub fn new(
        graph: &HeteroGraph,
        types: &[&str],
        relations: &[[String; 3]],
        task: Task,
    ) -> Result<Self> {
        let is_single = types.len() == 1 && graph.node_types().len() == 1;
        let place = |name: &str| match types.iter().position(|own| is_single || *own == name) {
            Some(place) => Ok(place),
            None => Err(bad_data(format!(
                "in the model there is {}",
                Error::not_found("node type", name, types)
            ))),
        };
        let (mut names, mut firsts) = (vec![None; types.len()], vec![0]);
        for name in graph.node_types() {
            names[place(name)?] = Some(name.clone());
        }
        for name in &names {
            firsts.push(
                firsts[firsts.len() - 1]
                    + name.as_ref().map_or(Ok(0), |own| graph.nodes(own).map(|it| it.rows()))?,
            );
        }
        crate::topology::check_count("nodes", firsts[types.len()])?;
        budget::check("train", graph.num_edges(), 4 * size_of::<Edge>())?;
        let kinds: HashMap<_, u32> =
            relations.iter().map(|own| own.each_ref().map(|name| &**name)).zip(0..).collect();
        let mut edges = Vec::with_capacity(graph.num_edges());
        for relation in graph.relations().iter().filter(|own| own.num_edges() > 0) {
            let [from, to] = [place(relation.src_type())?, place(relation.dst_type())?];
            let between = |own: &[String; 3]| own[0] == types[from] && own[2] == types[to];
            let unnamed = || {
                let mut fitting = (0..).zip(relations).filter(|own| between(own.1));
                let is_alone = relation.name().trim_start_matches(REVERSE) == EDGES
                    || graph.relations().len() == 1;
                fitting.next().filter(|_| is_alone && fitting.next().is_none()).map(|own| own.0)
            };
            let mirrored =
                relation.name().strip_prefix(REVERSE).map(|name| [types[to], name, types[from]]);
            let mirror = || {
                mirrored
                    .filter(|names| task == Task::Links && kinds.contains_key(names))
                    .map(|_| MIRROR)
            };
            let kind = kinds
                .get(&[types[from], relation.name(), types[to]])
                .copied()
                .or_else(mirror)
                .or_else(unnamed);
            let known = relations.iter().map(|own| format!("({})", own.join(", ")));
            let unknown = || {
                bad_data(format!(
                    "in the model there is {}",
                    Error::not_found("relation", &relation.to_string(), known)
                ))
            };
            let kind = kind.ok_or_else(unknown)?;
            let edge = |(src, dst)| Edge {
                src: (firsts[from] + src) as u32,
                dst: (firsts[to] + dst) as u32,
                kind,
            };
            edges.extend(relation.edges().map(edge));
        }
        Ok(Self { names, firsts, edges, degrees: OnceLock::new() })
    }

    pub fn of_model(
        graph: &HeteroGraph,
        description: &Description,
        columns: &Columns,
    ) -> Result<Self> {
        let types = Vec::from_iter(columns.nodes.keys().map(|name| &**name));
        Self::new(graph, &types, &description.relations, description.target.task)
    }

    pub fn num_nodes(&self) -> usize {
        self.firsts[self.names.len()]
    }

    /// Each node's in-degree and out-degree.
    fn degrees(&self) -> &[Vec<f64>; 2] {
        self.degrees.get_or_init(|| {
            let [mut ins, mut outs] = [0; 2].map(|_| vec![0.0; self.num_nodes()]);
            for edge in &self.edges {
                ins[edge.dst as usize] += 1.0;
                outs[edge.src as usize] += 1.0;
            }
            [ins, outs]
        })
    }

    /// The columns of the node type at this place, and those of `derived` that the graph gives it.
    pub fn frame(
        &self,
        source: &Source,
        place: usize,
        derived: impl Fn(&str) -> bool,
    ) -> Result<Frame> {
        let Some(name) = &self.names[place] else { return Ok(Frame::default()) };
        let (mut frame, cpu) = (source.frame(name)?.clone(), &Device::cpu());
        let (first, rows) = (self.firsts[place], frame.rows);
        for (end, column) in DEGREES.into_iter().enumerate().filter(|own| derived(own.1)) {
            let degrees = &self.degrees()[end][first..first + rows];
            let logs = degrees.iter().map(|own| own.ln_1p()).collect();
            frame.add(Field::new(
                column,
                Tensor::from_vec::<f64>(logs, &[rows], cpu)?,
                Meaning::Numbers,
            ));
        }
        if derived(ID) {
            let nodes = source.graph.nodes(name)?;
            let names = Meaning::Text((0..rows).map(|row| row_name(nodes, row)).collect());
            frame.add(Field::new(
                ID,
                Tensor::from_vec((0..rows as i64).collect(), &[rows], cpu)?,
                names,
            ));
        }
        Ok(frame)
    }

    /// The edges that a model of links takes for its links, each once. Of a symmetric relation
    /// that is stored both ways, they are those that lead to the higher node.
    pub fn links(&self, symmetric: &[bool]) -> Vec<u32> {
        let rises = |edge: &&Edge| {
            edge.kind != MIRROR && symmetric[edge.kind as usize] && edge.src < edge.dst
        };
        let mut rising = Vec::from_iter(self.edges.iter().filter(rises).copied());
        rising.sort_unstable();
        let is_link =
            |edge: &Edge| edge.kind != MIRROR && rising.binary_search(&edge.turned()).is_err();
        (0..).zip(&self.edges).filter(|own| is_link(own.1)).map(|own| own.0).collect()
    }

    /// The input of the model that `description` describes. For links, the structure has the edges
    /// `links` and after them their reverses.
    pub fn data(
        &self,
        source: &Source,
        (description, columns): (&Description, &Columns),
        links: Option<&[u32]>,
        notes: &mut Vec<String>,
    ) -> Result<Data> {
        let mut types = Vec::new();
        let mut read = |table: &str, columns: &[Column], frame: &Frame| {
            encode(columns, frame, notes).map_err(|error| match error {
                Error::NotFound { name, known, .. } => {
                    let files = frame.fields.values().find_map(|own| own.heading.files.clone());
                    let (place, known) = (files.unwrap_or(format!("the {table}")), if known.is_empty() { "none".into() } else { known.join(", ") });
                    bad_data(format!("{place}: there is no column `{}`, which the model reads; there are: {known}", excerpt(name)))
                }
                other => other,
            })
        };
        for (place, (name, own)) in columns.nodes.iter().enumerate() {
            let frame =
                self.frame(source, place, |name| own.iter().any(|column| column.name == name))?;
            types.push(NodeType {
                name: name.clone(),
                first: self.firsts[place],
                rows: read("nodes", own, &frame)?,
            });
        }
        let mut rows = (!columns.edges.is_empty())
            .then(|| read("edges", &columns.edges, &source.edges(&mut Vec::new())?))
            .transpose()?;
        let mut edges = std::borrow::Cow::from(&self.edges);
        if let Some(links) = links {
            let reverse = |edge: Edge| {
                let shift = if columns.symmetric[edge.kind as usize] {
                    0
                } else {
                    description.relations.len() as u32
                };
                Edge { kind: edge.kind + shift, ..edge.turned() }
            };
            let forward = links.iter().map(|&edge| self.edges[edge as usize]);
            edges = Vec::from_iter(forward.clone().chain(forward.map(reverse))).into();
            rows = rows.map(|own| own.gather(&Ids::trusted(links.repeat(2)))).transpose()?;
        }
        let structure = Structure {
            graph: graph_of(self.num_nodes(), edges.iter().copied())?,
            edges: rows,
            kinds: (description.kinds() > 1)
                .then(|| Ids::trusted(Vec::from_iter(edges.iter().map(|own| own.kind)))),
            needs_shares: description.settings.model == Architecture::Rgcn,
        };
        let mut members: Option<(Vec<u32>, Rows)> = None;
        if description.level == Level::Graph {
            let each = self.names.iter().flatten().map(|name| owners(&source.graph, name));
            members = Some((
                each.collect::<Result<Vec<_>>>()?.concat(),
                read("graphs", &columns.graphs, &source.graphs)?,
            ));
        }
        Ok(Data { structure, types, is_joined: true, members })
    }
}

/// The graph of one type and one relation that has these edges.
pub fn graph_of(nodes: usize, edges: impl Iterator<Item = Edge>) -> Result<HeteroGraph> {
    let ends = edges.map(|edge| (edge.src, edge.dst)).unzip();
    HeteroGraph::builder().nodes(NODES, nodes).owned_edges((NODES, EDGES, NODES), Ok(ends)).build()
}

/// The names of a graph's node types in the order that a joined graph has them.
pub fn sorted_types(graph: &HeteroGraph) -> Vec<&str> {
    BTreeMap::from_iter(graph.node_types().iter().map(|name| (&**name, ()))).into_keys().collect()
}
