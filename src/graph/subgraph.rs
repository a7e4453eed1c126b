//! Subgraphs, in DGL's order. The feature `_ID` holds the former number of what was selected.

use super::{HeteroGraph, Relation, RelationKey, Renumbering};
use crate::{End, Error, Ids, Result};

impl Relation {
    /// The edges with one of `nodes` at `end`, by that node's position and then by id.
    fn incident(&self, end: End, nodes: &[u32]) -> Vec<u32> {
        let Some(adjacency) = self.topology.adjacency(end) else { return Vec::new() };
        nodes
            .iter()
            .flat_map(|&node| &adjacency.edges[adjacency.row(node as usize)])
            .copied()
            .collect()
    }
}

impl HeteroGraph {
    /// The given nodes of each named type, in that order, and the edges between them.
    pub fn node_subgraph(&self, nodes: &[(&str, &Ids)]) -> Result<Self> {
        let numberings = self.numberings("node_subgraph", nodes)?;
        let edges = self.select_edges(|_, relation| {
            let ([from, to], (_, dst)) =
                (self.end_types(relation)?, relation.ends("node_subgraph")?);
            let mut edges = relation.incident(End::Src, &numberings[from].old);
            edges.retain(|&edge| numberings[to].get(dst[edge as usize]).is_some());
            Ok(Ids::trusted(edges))
        })?;
        edges.renumber(numberings)
    }

    /// All nodes, and the edges into the given ones.
    pub fn in_subgraph(&self, nodes: &[(&str, &Ids)]) -> Result<Self> {
        let numberings = self.numberings("in_subgraph", nodes)?;
        self.select_edges(|_, relation| {
            Ok(Ids::trusted(
                relation.incident(End::Dst, &numberings[self.end_types(relation)?[1]].old),
            ))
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
            let ([from, to], (src, dst)) = (
                self.end_types(relation)?.map(|index| &numberings[index]),
                relation.ends("subgraph")?,
            );
            let [src, dst] = [(from, src), (to, dst)]
                .map(|(new, ids)| ids.iter().filter_map(|&id| new.get(id)).collect());
            let mut features = self.edges[index].clone();
            features.membership.take();
            Ok((relation.with_edges(from.old.len(), to.old.len(), src, dst)?, features))
        })?;
        let nodes = self
            .nodes
            .iter()
            .zip(numberings)
            .map(|(table, numbering)| table.subset(&Ids::trusted(numbering.old)));
        Ok(Self { nodes: nodes.collect::<Result<_>>()?, batch: None, ..graph })
    }
}

/// Sorts named lists into `count` places.
pub(super) fn by_position<'a, K>(
    op: &'static str,
    count: usize,
    lists: &[(K, &'a Ids)],
    position: impl Fn(&K) -> Result<usize>,
) -> Result<Vec<Option<&'a Ids>>> {
    let mut places = vec![None; count];
    for (key, ids) in lists {
        if places[position(key)?].replace(*ids).is_some() {
            return Err(Error::invalid(op, "a node type or relation is named twice"));
        }
    }
    Ok(places)
}
