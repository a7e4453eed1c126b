//! Conversion to and from petgraph, for its algorithms.

use std::collections::HashMap;

use petgraph::graph::{DiGraph, Graph, IndexType, NodeIndex};

use super::{Features, HeteroGraph};
use crate::Result;
use crate::topology::check_count;

/// What a petgraph node stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct NodeWeight<'a> {
    /// The node's type.
    pub node_type: &'a str,
    /// Its id within that type: the row of its features.
    pub id: usize,
}

/// What a petgraph edge stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct EdgeWeight<'a> {
    /// The name of the edge's relation.
    pub relation: &'a str,
    /// Its id within that relation: the row of its features.
    pub id: usize,
}

impl HeteroGraph {
    /// The structure as a petgraph graph, type after type and relation after relation.
    pub fn to_petgraph(&self) -> Result<DiGraph<NodeWeight<'_>, EdgeWeight<'_>>> {
        check_count("nodes", self.num_nodes())?;
        check_count("edges", self.num_edges())?;
        let mut graph = DiGraph::with_capacity(self.num_nodes(), self.num_edges());
        let mut firsts = Vec::new();
        for (node_type, rows) in self.type_names.iter().zip(self.nodes.iter().map(Features::rows)) {
            firsts.push(graph.node_count());
            (0..rows).for_each(|id| _ = graph.add_node(NodeWeight { node_type, id }));
        }
        for relation in &self.relations {
            let [from, to] = self.end_types(relation)?.map(|index| firsts[index]);
            for (id, (src, dst)) in relation.edges().enumerate() {
                graph.add_edge(
                    NodeIndex::new(from + src),
                    NodeIndex::new(to + dst),
                    EdgeWeight { relation: relation.name(), id },
                );
            }
        }
        Ok(graph)
    }

    /// From a petgraph graph whose weights tell each node's type and each edge's relation name.
    ///
    /// Types and relations are ordered by first appearance, and so are the nodes and edges within
    /// each. An undirected edge becomes two, unless it is a loop.
    pub fn from_petgraph<'a, N, E, Ty: petgraph::EdgeType, Ix: IndexType>(
        graph: &'a Graph<N, E, Ty, Ix>,
        node_type: impl Fn(&'a N) -> &'a str,
        relation: impl Fn(&'a E) -> &'a str,
    ) -> Result<Self> {
        let (mut types, mut type_places) = (Vec::<(&str, usize)>::new(), HashMap::new());
        let mut nodes = Vec::with_capacity(graph.node_count());
        for name in graph.node_weights().map(node_type) {
            let index = *type_places.entry(name).or_insert(types.len());
            types.extend((index == types.len()).then_some((name, 0)));
            nodes.push((name, types[index].1));
            types[index].1 += 1;
        }
        let (mut lists, mut places) = (Vec::new(), HashMap::new());
        for edge in graph.raw_edges() {
            let (a, b) = (nodes[edge.source().index()], nodes[edge.target().index()]);
            for (src, dst) in
                std::iter::once((a, b)).chain((!graph.is_directed() && a != b).then_some((b, a)))
            {
                let names = (src.0, relation(&edge.weight), dst.0);
                let index = *places.entry(names).or_insert(lists.len());
                lists.extend((index == lists.len()).then(|| (names, Vec::new(), Vec::new())));
                lists[index].1.push(src.1);
                lists[index].2.push(dst.1);
            }
        }
        let builder = types
            .iter()
            .fold(Self::builder(), |builder, (name, count)| builder.nodes(name, *count));
        lists
            .iter()
            .fold(builder, |builder, (names, src, dst)| builder.edges(*names, src, dst))
            .build()
    }
}
