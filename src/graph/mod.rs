//! The heterogeneous graph store, and the operations that make one graph from another.

mod batch;
mod block;
mod builder;
mod communities;
mod degrees;
mod features;
mod petgraph;
mod relation;
mod renumbering;
mod selection;
mod subgraph;
mod tensors;
mod transform;

pub use self::petgraph::{EdgeWeight, NodeWeight};
pub use block::Block;
pub(crate) use block::BlockEdges;
pub use builder::GraphBuilder;
pub use features::{Features, FeaturesMut};
pub use relation::{Relation, RelationKey};
pub(crate) use renumbering::Renumbering;

use std::sync::Arc;

use crate::{Device, Error, Id, Result};

/// The name of the one node type of a homogeneous graph, and of its one relation, as in DGL.
pub(crate) const NODES: &str = "_N";
pub(crate) const EDGES: &str = "_E";

/// Typed nodes, relations between them, and named features on both.
///
/// An operation runs where its tensors are, and takes the structure there on first use. Clones are
/// cheap.
///
/// ```
/// use fusegraph::{Device, HeteroGraph, Tensor};
///
/// let mut graph = HeteroGraph::builder()
///     .nodes("user", 3)
///     .nodes("game", 2)
///     .edges(("user", "plays", "game"), &[0, 1, 2], &[0, 0, 1])
///     .build()?;
/// graph.nodes_mut("user")?.insert("age", Tensor::randn(&[3, 1], 0, &Device::cpu())?)?;
/// assert_eq!(graph.relation("plays")?.in_degrees(), [2, 1]);
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct HeteroGraph {
    type_names: Arc<[String]>,
    nodes: Vec<Features>,
    relations: Vec<Relation>,
    edges: Vec<Features>,
    /// For a batch, each node type's count in each member.
    batch: Option<Vec<Vec<usize>>>,
}

impl HeteroGraph {
    /// Starts a graph with several types.
    pub fn builder() -> GraphBuilder {
        GraphBuilder::default()
    }

    /// A graph with the one node type `_N` and the one relation `_E`. Edge `i` is `src[i] -> dst[i]`.
    pub fn homogeneous<I: Id>(num_nodes: usize, src: &[I], dst: &[I]) -> Result<Self> {
        Self::builder().nodes(NODES, num_nodes).edges((NODES, EDGES, NODES), src, dst).build()
    }

    /// The names of the node types, in the order that they were added.
    pub fn node_types(&self) -> &[String] {
        &self.type_names
    }

    /// The relations, in the order that they were added.
    pub fn relations(&self) -> &[Relation] {
        &self.relations
    }

    /// The relation with this name, or this (source type, name, destination type).
    pub fn relation(&self, key: impl RelationKey) -> Result<&Relation> {
        Ok(&self.relations[key.position(&self.relations)?])
    }

    /// The relation of a graph that has exactly one.
    pub fn sole_relation(&self) -> Result<&Relation> {
        relation::sole(&self.relations)
    }

    /// The nodes of one type: their count and features.
    pub fn nodes(&self, node_type: &str) -> Result<&Features> {
        Ok(&self.nodes[self.type_index(node_type)?])
    }

    /// Like [`nodes`](Self::nodes), to change features.
    pub fn nodes_mut(&mut self, node_type: &str) -> Result<FeaturesMut<'_>> {
        self.type_index(node_type).map(|index| FeaturesMut(&mut self.nodes[index]))
    }

    /// The features of one relation's edges, in edge order.
    pub fn edges(&self, key: impl RelationKey) -> Result<&Features> {
        Ok(&self.edges[key.position(&self.relations)?])
    }

    /// Like [`edges`](Self::edges), to change features.
    pub fn edges_mut(&mut self, key: impl RelationKey) -> Result<FeaturesMut<'_>> {
        key.position(&self.relations).map(|index| FeaturesMut(&mut self.edges[index]))
    }

    /// The number of nodes of all types.
    pub fn num_nodes(&self) -> usize {
        self.nodes.iter().map(Features::rows).sum()
    }

    /// The number of edges in all relations.
    pub fn num_edges(&self) -> usize {
        self.edges.iter().map(Features::rows).sum()
    }

    /// The same graph with every feature on `device`.
    pub fn to(&self, device: &Device) -> Result<Self> {
        let mut moved = self.clone();
        for table in moved.nodes.iter_mut().chain(&mut moved.edges) {
            table
                .tensors
                .values_mut()
                .try_for_each(|tensor| tensor.to(device).map(|new| *tensor = new))?;
        }
        Ok(moved)
    }

    pub(crate) fn type_index(&self, name: &str) -> Result<usize> {
        type_position(&self.type_names, name)
    }

    /// The type indices of a relation's source and destination.
    pub(crate) fn end_types(&self, relation: &Relation) -> Result<[usize; 2]> {
        Ok([self.type_index(relation.src_type())?, self.type_index(relation.dst_type())?])
    }

    /// The same nodes with other relations, each with its features.
    pub(crate) fn with_relations(&self, all: impl Iterator<Item = (Relation, Features)>) -> Self {
        let (relations, edges) = all.unzip();
        let (type_names, nodes) = (self.type_names.clone(), self.nodes.clone());
        Self { relations, edges, type_names, nodes, batch: self.batch.clone() }
    }

    /// The same nodes with new edges: a relation and its features for each of the present ones.
    fn map_relations(
        &self,
        mut new: impl FnMut(usize, &Relation) -> Result<(Relation, Features)>,
    ) -> Result<Self> {
        let made = self.relations.iter().enumerate().map(|(index, relation)| new(index, relation));
        Ok(self.with_relations(made.collect::<Result<Vec<_>>>()?.into_iter()))
    }
}

fn type_position(names: &[String], name: &str) -> Result<usize> {
    names
        .iter()
        .position(|known| known == name)
        .ok_or_else(|| Error::not_found("node type", name, names))
}
