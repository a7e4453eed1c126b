//! Subgraphs, in DGL's order. The feature `_ID` holds the former number of what was selected.

use super::renumbering::{Renumbering, by_position};
use super::{HeteroGraph, Relation, RelationKey};
use crate::{End, Ids, Result};

impl HeteroGraph {
    /// The given nodes of each named type, in that order, and the edges between them.
    pub fn node_subgraph(&self, nodes: &[(&str, &Ids)]) -> Result<Self> {
        let numberings = self.numberings("node_subgraph", nodes)?;
        let edges = self.select_edges(|_, relation| {
            let [from, to] = self.end_types(relation)?;
            relation
                .leading_into(&relation.incident(End::Src, &numberings[from].old)?, &numberings[to])
        })?;
        edges.renumber(numberings)
    }

    /// All nodes, and the edges into the given ones.
    pub fn in_subgraph(&self, nodes: &[(&str, &Ids)]) -> Result<Self> {
        let numberings = self.numberings("in_subgraph", nodes)?;
        self.select_edges(|_, relation| {
            relation.incident(End::Dst, &numberings[self.end_types(relation)?[1]].old)
        })
    }

    /// All nodes, and the given edges of each named relation in that order. Follow it with
    /// [`compact`](Self::compact) to drop the nodes that they do not touch.
    pub fn edge_subgraph<K: RelationKey>(&self, edges: &[(K, &Ids)]) -> Result<Self> {
        let given = by_position("edge_subgraph", self.relations.len(), edges, |key| {
            key.position(&self.relations)
        })?;
        self.select_edges(|index, _| {
            Ok(given[index].cloned().unwrap_or_else(|| Ids::trusted(Vec::new())))
        })
    }

    /// Only the nodes that have an edge, numbered by first appearance: for each relation its
    /// sources and then its destinations.
    pub fn compact(&self) -> Result<Self> {
        let mut numberings = self.numberings("compact", &[])?;
        for relation in &self.relations {
            let (src, dst) = relation.ends("compact")?;
            for (index, nodes) in self.end_types(relation)?.into_iter().zip([src, dst]) {
                numberings[index].add(&mut nodes.to_vec());
            }
        }
        self.renumber(numberings)
    }

    fn select_edges(&self, choose: impl Fn(usize, &Relation) -> Result<Ids>) -> Result<Self> {
        self.map_relations(|index, relation| {
            let edges = choose(index, relation)?;
            Ok((relation.select(&edges)?, self.edges[index].subset(&edges)?))
        })
    }

    /// Keeps the numbered nodes, which include every endpoint. The result is no batch.
    fn renumber(&self, numberings: Vec<Renumbering>) -> Result<Self> {
        let graph = self.map_relations(|index, relation| {
            let ends = self.end_types(relation)?.map(|index| &numberings[index]);
            let mut features = self.edges[index].clone();
            features.membership.take();
            Ok((relation.renumbered(ends)?, features))
        })?;
        let nodes = self
            .nodes
            .iter()
            .zip(numberings)
            .map(|(table, numbering)| table.subset(&Ids::trusted(numbering.old)));
        Ok(Self { nodes: nodes.collect::<Result<_>>()?, batch: None, ..graph })
    }
}
