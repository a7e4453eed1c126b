//! Many small graphs as one, and back.

use super::{Features, HeteroGraph, Relation, RelationKey};
use crate::topology::Topology;
use crate::{Error, Ids, Result};

impl HeteroGraph {
    /// The disjoint union of graphs with the same types and features. A batch among them
    /// contributes its members. Graphs that have been used are not sorted again.
    pub fn batch<'a>(graphs: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let graphs: Vec<&Self> = graphs.into_iter().collect();
        let first =
            *graphs.first().ok_or_else(|| Error::invalid("batch", "there are no graphs"))?;
        let tables = |graph: &'a Self| graph.nodes.iter().chain(&graph.edges);
        for (index, &graph) in graphs.iter().enumerate() {
            let same_types = graph.type_names == first.type_names
                && graph
                    .relations
                    .iter()
                    .map(|r| &r.names)
                    .eq(first.relations.iter().map(|r| &r.names));
            if !same_types
                || !tables(graph)
                    .zip(tables(first))
                    .all(|(a, b)| a.tensors.keys().eq(b.tensors.keys()))
            {
                let what = if same_types { "feature names" } else { "node types or relations" };
                return Err(Error::invalid(
                    "batch",
                    format!("graph {index} has other {what} than graph 0"),
                ));
            }
        }
        let join = |table: &dyn Fn(&'a Self) -> &'a Features| {
            Features::concat(
                &graphs.iter().map(|&graph| table(graph)).collect::<Vec<_>>(),
                |_, _| true,
            )
        };
        let mut batch = first.map_relations(|index, relation| {
            let parts: Vec<&Topology> =
                graphs.iter().map(|graph| &*graph.relations[index].topology).collect();
            Ok((
                Relation::named(relation.names.clone(), Topology::batch(&parts)?),
                join(&|graph| &graph.edges[index])?,
            ))
        })?;
        let types = 0..first.nodes.len();
        batch.nodes =
            types.clone().map(|index| join(&|graph| &graph.nodes[index])).collect::<Result<_>>()?;
        batch.batch = Some(
            types
                .map(|index| graphs.iter().flat_map(|graph| graph.node_counts(index)).collect())
                .collect(),
        );
        Ok(batch)
    }

    /// The members of a batch, with their features.
    pub fn unbatch(&self) -> Result<Vec<Self>> {
        let starts = |index| {
            let ends = self
                .node_counts(index)
                .into_iter()
                .scan(0, |end, count| Some(*end + count as u32).inspect(|new| *end = *new));
            std::iter::once(0).chain(ends).collect::<Vec<u32>>()
        };
        let starts: Vec<_> = (0..self.nodes.len()).map(starts).collect();
        let member = |member: usize| {
            let span = |index: usize| starts[index][member]..starts[index][member + 1];
            let mut graph = self.map_relations(|index, relation| {
                let groups = self.edge_membership(index)?.topology.adjacency(crate::End::Dst);
                let edges = Ids::trusted(
                    groups.map_or(vec![], |groups| groups.edges[groups.row(member)].into()),
                );
                let ([from, to], (src, dst)) =
                    (self.end_types(relation)?.map(span), relation.ends("unbatch")?);
                let local = edges.iter().map(|edge| (src[edge] - from.start, dst[edge] - to.start));
                let (src, dst) = local.unzip();
                Ok((
                    relation.with_edges(from.len(), to.len(), src, dst)?,
                    self.edges[index].gather(&edges)?,
                ))
            })?;
            for (index, nodes) in graph.nodes.iter_mut().enumerate() {
                *nodes = nodes.gather(&Ids::trusted(span(index).collect::<Vec<_>>()))?;
            }
            Ok(Self { batch: None, ..graph })
        };
        (0..self.batch_size()).map(member).collect()
    }

    /// Marks the graph as a batch, given each node type's count in each member. Files do not store
    /// this. No edge may join two members.
    pub fn into_batch(mut self, counts: Vec<Vec<usize>>) -> Result<Self> {
        let total = |counts: &[usize]| {
            counts.iter().try_fold(0usize, |total, &count| total.checked_add(count))
        };
        let fits = |(own, nodes): (&Vec<usize>, &Features)| {
            own.len() == counts[0].len() && total(own) == Some(nodes.rows())
        };
        if counts.len() != self.nodes.len() || !counts.iter().zip(&self.nodes).all(fits) {
            return Err(Error::invalid(
                "into_batch",
                "each node type needs a count for each member, and they must add up to its nodes",
            ));
        }
        self.batch = Some(counts);
        self.nodes
            .iter_mut()
            .chain(&mut self.edges)
            .for_each(|table| drop(table.membership.take()));
        for relation in &self.relations {
            let [from, to] = self.end_types(relation)?.map(|index| self.node_members(index));
            if let Some(edge) = relation.edges().position(|(src, dst)| from[src] != to[dst]) {
                return Err(Error::invalid(
                    "into_batch",
                    format!("edge {edge} of {relation} joins two members"),
                ));
            }
        }
        Ok(self)
    }

    /// The number of members; 1 for a graph that is no batch.
    pub fn batch_size(&self) -> usize {
        self.batch.as_ref().and_then(|counts| counts.first()).map_or(1, Vec::len)
    }

    /// The nodes of one type in each member.
    pub fn batch_num_nodes(&self, node_type: &str) -> Result<Vec<usize>> {
        Ok(self.node_counts(self.type_index(node_type)?))
    }

    /// The edges of one relation in each member.
    pub fn batch_num_edges(&self, key: impl RelationKey) -> Result<Vec<usize>> {
        Ok(self.edge_membership(key.position(&self.relations)?)?.in_degrees())
    }

    fn node_counts(&self, index: usize) -> Vec<usize> {
        self.batch
            .as_ref()
            .map_or_else(|| vec![self.nodes[index].rows()], |counts| counts[index].clone())
    }

    fn node_members(&self, index: usize) -> Vec<u32> {
        (0..)
            .zip(self.node_counts(index))
            .flat_map(|(member, count)| std::iter::repeat_n(member, count))
            .collect()
    }

    /// The relation whose edge `i` goes from node `i` to its member.
    pub(crate) fn node_membership(&self, index: usize) -> Result<&Relation> {
        self.membership(&self.nodes[index], || Ok(self.node_members(index)))
    }

    /// Likewise for edges. An edge is in its source's member, so transforms may reorder edges.
    pub(crate) fn edge_membership(&self, index: usize) -> Result<&Relation> {
        let relation = &self.relations[index];
        self.membership(&self.edges[index], || {
            let members = self.node_members(self.type_index(relation.src_type())?);
            Ok(relation.edges().map(|(src, _)| members[src]).collect())
        })
    }

    fn membership<'a>(
        &self,
        table: &'a Features,
        members: impl FnOnce() -> Result<Vec<u32>>,
    ) -> Result<&'a Relation> {
        if let Some(known) = table.membership.get() {
            return Ok(known);
        }
        let topology = Topology::new(
            table.rows(),
            self.batch_size(),
            (0..table.rows() as u32).collect(),
            members()?,
        )?;
        Ok(table.membership.get_or_init(|| Relation::unnamed(topology)))
    }
}
