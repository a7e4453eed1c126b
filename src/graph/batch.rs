//! Many small graphs as one, and back.

use std::hint::black_box;
use std::sync::Arc;

use super::{Features, HeteroGraph, Relation, RelationKey};
use crate::topology::{Batch, Topology};
use crate::{Error, Ids, Result};

/// So many members are read ahead at once; they fit the first cache.
const READ_AHEAD: usize = 32;

impl HeteroGraph {
    /// The disjoint union of graphs with the same types and features. A batch among them
    /// contributes its members.
    ///
    /// No edge is copied: each member is sorted once, keeps that on the device, and every batch
    /// that has it uses it again. So a new batch on each step costs little more than a fixed one.
    pub fn batch<'a>(graphs: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        let graphs: Vec<&Self> = graphs.into_iter().collect();
        let first =
            *graphs.first().ok_or_else(|| Error::invalid("batch", "there are no graphs"))?;
        let mut batches: Vec<_> =
            first.relations.iter().map(|_| Batch::with_capacity(graphs.len())).collect();
        let mut counts: Vec<_> =
            first.nodes.iter().map(|_| Vec::with_capacity(graphs.len())).collect();
        let mut has_data = first.tables().any(|table| !table.tensors.is_empty());
        for (index, &graph) in graphs.iter().enumerate() {
            if index % READ_AHEAD == 0 {
                Self::read_ahead(&graphs[index..graphs.len().min(index + READ_AHEAD)]);
            }
            has_data |= graph.tables().any(|table| table.row_names().is_some());
            if let Some(what) = graph.unlike(first) {
                let problem = format!("graph {index} has other {what} than graph 0");
                return Err(Error::invalid("batch", problem));
            }
            for (batch, relation) in batches.iter_mut().zip(&graph.relations) {
                batch.push(&relation.topology)?;
            }
            for (index, counts) in counts.iter_mut().enumerate() {
                match &graph.batch {
                    Some(members) => counts.extend(&members[index]),
                    None => counts.push(graph.nodes[index].rows()),
                }
            }
        }
        let relations =
            first.relations.iter().zip(batches).map(|(relation, batch)| {
                Ok(Relation::named(relation.names.clone(), batch.finish()?))
            });
        let relations = relations.collect::<Result<Vec<_>>>()?;
        let join = |rows: usize, table: &dyn Fn(&'a Self) -> &'a Features| {
            if !has_data {
                return Ok(Features::new(rows));
            }
            let parts: Vec<_> = graphs.iter().map(|&graph| table(graph)).collect();
            Features::concat(&parts, |_, _| true)
        };
        let nodes = (0..counts.len())
            .map(|index| join(counts[index].iter().sum(), &|graph| &graph.nodes[index]));
        let edges = (0..relations.len())
            .map(|index| join(relations[index].topology.num_edges(), &|graph| &graph.edges[index]));
        let (nodes, edges) = (nodes.collect::<Result<_>>()?, edges.collect::<Result<_>>()?);
        Ok(Self {
            type_names: first.type_names.clone(),
            relations,
            nodes,
            edges,
            batch: Some(counts),
        })
    }

    fn tables(&self) -> impl Iterator<Item = &Features> {
        self.nodes.iter().chain(&self.edges)
    }

    /// Brings what `batch` reads of `graphs` into the processor's cache, one level of pointers at
    /// a time. The misses of a level overlap, whereas `batch` would wait for each in turn.
    fn read_ahead(graphs: &[&Self]) {
        fn level(graphs: &[&HeteroGraph], read: impl Fn(&HeteroGraph) -> usize) {
            black_box(graphs.iter().fold(0, |all, graph| all ^ read(graph)));
        }
        let table = |all: usize, own: &Features| {
            all ^ own.rows() ^ own.tensors.len() ^ usize::from(own.row_names().is_some())
        };
        level(graphs, |own| {
            let lists = own.nodes.len() ^ own.relations.len() ^ own.edges.len();
            lists ^ own.type_names.len() ^ usize::from(own.batch.is_some())
        });
        level(graphs, |own| {
            let relations = own.relations.iter().map(|own| Arc::as_ptr(&own.topology).addr());
            own.tables().fold(relations.fold(0, usize::wrapping_add), table)
        });
        level(graphs, |own| {
            own.relations.iter().fold(0, |all, own| all ^ Batch::read_ahead(&own.topology))
        });
    }

    /// What keeps two graphs from being batched.
    fn unlike(&self, other: &Self) -> Option<&'static str> {
        // Graphs that were built one after another share their names, which saves reading them.
        fn same<T: PartialEq + ?Sized>(a: &Arc<T>, b: &Arc<T>) -> bool {
            Arc::ptr_eq(a, b) || a == b
        }
        let mut relations = self.relations.iter().zip(&other.relations);
        if !same(&self.type_names, &other.type_names)
            || self.relations.len() != other.relations.len()
            || !relations.all(|(a, b)| same(&a.names, &b.names))
        {
            return Some("node types or relations");
        }
        let mut tables =
            self.nodes.iter().zip(&other.nodes).chain(self.edges.iter().zip(&other.edges));
        let same_keys = |(a, b): (&Features, &Features)| {
            a.tensors.len() == b.tensors.len()
                && (a.tensors.is_empty() || a.tensors.keys().eq(b.tensors.keys()))
        };
        (!tables.all(same_keys)).then_some("feature names")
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
                let groups = self.edge_membership(index)?.topology.adjacency(crate::End::Dst)?;
                let edges = Ids::trusted(groups.edges[groups.row(member)].to_vec());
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
            let members = self.end_types(relation)?.map(|index| self.node_members(index));
            if let Some(edge) = relation.first_across(members)? {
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
        let membership = self.edge_membership(key.position(&self.relations)?)?;
        Ok(membership
            .topology
            .degrees(crate::End::Dst)?
            .into_iter()
            .map(|count| count as usize)
            .collect())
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
        let (table, members) = (&self.nodes[index], self.batch_size());
        let rows = table.rows();
        table.membership(|| {
            Topology::new(rows, members, (0..rows as u32).collect(), self.node_members(index))
        })
    }

    /// Likewise for edges. An edge is in its source's member, so transforms may reorder edges.
    pub(crate) fn edge_membership(&self, index: usize) -> Result<&Relation> {
        let relation = &self.relations[index];
        self.edges[index].membership(|| {
            let members = self.node_members(self.type_index(relation.src_type())?);
            relation.topology.grouped(members, self.batch_size())
        })
    }
}

impl Features {
    fn membership(&self, build: impl FnOnce() -> Result<Topology>) -> Result<&Relation> {
        match self.membership.get() {
            Some(known) => Ok(known),
            None => {
                build().map(|topology| self.membership.get_or_init(|| Relation::unnamed(topology)))
            }
        }
    }
}
