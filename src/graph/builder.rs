//! Assembles and validates a graph.

use std::collections::HashSet;

use super::{Features, HeteroGraph, Relation, type_position};
use crate::tensor::narrow_ids;
use crate::topology::{Topology, check_count};
use crate::{Error, Id, Result};

type Endpoints = Result<(Vec<u32>, Vec<u32>)>;

/// Collects node types and relations, from [`HeteroGraph::builder`]. Errors surface in
/// [`build`](Self::build).
#[derive(Debug, Default)]
#[must_use]
pub struct GraphBuilder {
    nodes: Vec<(String, usize)>,
    edges: Vec<([String; 3], Endpoints)>,
}

impl GraphBuilder {
    /// Adds a node type whose nodes are `0..count`.
    pub fn nodes(mut self, node_type: &str, count: usize) -> Self {
        self.nodes.push((node_type.into(), count));
        self
    }

    /// Adds the relation (source type, name, destination type). Edge `i` is `src[i] -> dst[i]`;
    /// repeated edges are kept.
    pub fn edges<I: Id>(self, relation: (&str, &str, &str), src: &[I], dst: &[I]) -> Self {
        let endpoints =
            || Ok((narrow_ids("graph", "source", src)?, narrow_ids("graph", "destination", dst)?));
        self.owned_edges(relation, endpoints())
    }

    /// Like [`edges`](Self::edges), without a copy.
    pub(crate) fn owned_edges(
        mut self,
        (src, name, dst): (&str, &str, &str),
        endpoints: Endpoints,
    ) -> Self {
        self.edges.push(([src, name, dst].map(Into::into), endpoints));
        self
    }

    /// Checks names and endpoints, and makes the graph.
    pub fn build(self) -> Result<HeteroGraph> {
        let mut names = HashSet::new();
        if let Some((name, _)) = self.nodes.iter().find(|(name, _)| !names.insert(name)) {
            return Err(Error::invalid("graph", format!("node type `{name}` is given twice")));
        }
        let mut triples = HashSet::new();
        if let Some((triple, _)) = self.edges.iter().find(|(triple, _)| !triples.insert(triple)) {
            return Err(Error::invalid(
                "graph",
                format!("relation ({}) is given twice", triple.join(", ")),
            ));
        }
        let (type_names, counts): (Vec<String>, Vec<usize>) = self.nodes.into_iter().unzip();
        counts.iter().try_for_each(|&count| check_count("nodes", count))?;
        let relation = |(names, endpoints): ([String; 3], Endpoints)| {
            let count = |name| type_position(&type_names, name).map(|index| counts[index]);
            let (num_src, num_dst) = (count(&names[0])?, count(&names[2])?);
            match endpoints.and_then(|(src, dst)| Topology::new(num_src, num_dst, src, dst)) {
                Ok(topology) => Ok(Relation::named(names.into(), topology)),
                Err(error) => Err(error.within(format_args!("relation ({})", names.join(", ")))),
            }
        };
        let relations = self.edges.into_iter().map(relation).collect::<Result<Vec<_>>>()?;
        let edges = relations.iter().map(|relation| Features::new(relation.num_edges())).collect();
        Ok(HeteroGraph {
            type_names,
            nodes: counts.into_iter().map(Features::new).collect(),
            relations,
            edges,
            batch: None,
        })
    }
}
