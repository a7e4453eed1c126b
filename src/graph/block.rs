//! One layer's worth of a graph, with its own source and destination nodes.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};

use super::{HeteroGraph, Relation, RelationKey, Renumbering, relation, type_position};
use crate::backend::{Degrees, IdList, SampledEdges};
use crate::topology::Topology;
use crate::{End, Ids, Result};

/// Edges into some destination nodes, from the nodes that they need.
///
/// The destinations of each type are also its first sources, so a layer can take one tensor for
/// the sources and find the destinations' rows at its top.
///
/// Its relations remember the graph that they came from, so [`GraphConv`](crate::nn::GraphConv)
/// normalises by that graph's degrees. `in_degrees` and `out_degrees` count the block's own edges.
#[derive(Clone, Debug)]
pub struct Block {
    type_names: Arc<[String]>,
    src_nodes: Vec<Ids>,
    dst_nodes: Vec<Ids>,
    relations: Vec<Relation>,
    edge_ids: Vec<Arc<EdgeIds>>,
}

// It never changes, and its caches take only finished values, so a panic leaves nothing half done.
impl UnwindSafe for Block {}
impl RefUnwindSafe for Block {}

/// The edges of one relation that go into a block, with their ends in the block's numbers.
#[derive(Default)]
pub(crate) struct BlockEdges {
    pub src: Vec<u32>,
    pub dst: Vec<u32>,
    /// Where the edges' ids stand in `list`; without one, the ids themselves.
    pub positions: Vec<u32>,
    pub list: Option<Arc<Vec<u32>>>,
}

/// Looked up on request: each id costs a cache miss, and few models need them.
struct EdgeIds {
    positions: Positions,
    ids: OnceLock<Ids>,
}

enum Positions {
    /// In this list; without one, the ids themselves.
    Host(Vec<u32>, Option<Arc<Vec<u32>>>),
    /// In the adjacency that the graph's relation has on a GPU.
    Device(IdList, Arc<Topology>),
}

impl EdgeIds {
    fn get(&self) -> Result<&Ids> {
        if let Some(known) = self.ids.get() {
            return Ok(known);
        }
        let ids = match &self.positions {
            Positions::Host(positions, list) => {
                let id = |&at: &u32| list.as_ref().map_or(at, |list| list[at as usize]);
                Ids::trusted(positions.iter().map(id).collect::<Vec<_>>())
            }
            Positions::Device(positions, _) if positions.len() == 0 => {
                Ids::resident(positions.clone())
            }
            Positions::Device(positions, graph) => {
                let device = positions.device();
                let order = graph.edge_order(device, End::Dst, 1)?;
                Ids::resident(device.take(&order, positions, graph.num_edges())?)
            }
        };
        Ok(self.ids.get_or_init(|| ids))
    }
}

impl std::fmt::Debug for EdgeIds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.get() {
            Ok(ids) => ids.fmt(f),
            Err(error) => error.fmt(f),
        }
    }
}

impl Block {
    /// `numberings` hold the destinations. `choose` gets a relation's index, its destinations, and
    /// the numbering to which it adds its sources.
    pub(crate) fn new(
        graph: &HeteroGraph,
        numberings: &mut [Renumbering],
        mut choose: impl FnMut(usize, &[u32], &mut Renumbering) -> Result<BlockEdges>,
    ) -> Result<Self> {
        let nodes = |numberings: &[Renumbering]| -> Vec<Ids> {
            numberings.iter().map(|n| Ids::trusted(n.old.clone())).collect()
        };
        let dst_nodes = nodes(numberings);
        let mut edges = Vec::new();
        for (index, relation) in graph.relations.iter().enumerate() {
            let [from, to] = graph.end_types(relation)?;
            edges.push(choose(index, dst_nodes[to].values(), &mut numberings[from])?);
        }
        Self::assemble(graph, [nodes(numberings), dst_nodes], edges, |_, counts, edges| {
            let BlockEdges { src, dst, positions, list } = edges;
            Ok((Topology::new(counts[0], counts[1], src, dst)?, Positions::Host(positions, list)))
        })
    }

    /// A block that a GPU has drawn. `nodes` are its sources and its destinations by type, and each
    /// relation's edges come with what is known of their destinations' degrees.
    pub(crate) fn resident(
        graph: &HeteroGraph,
        nodes: [Vec<Ids>; 2],
        edges: Vec<(SampledEdges, Degrees)>,
    ) -> Result<Self> {
        Self::assemble(graph, nodes, edges, |relation, counts, (edges, in_degrees)| {
            let SampledEdges { ends, offsets, positions } = edges;
            let degrees = [Degrees::at_most(positions.len()), in_degrees];
            let topology = Topology::resident(counts, ends, degrees, Some(offsets));
            Ok((topology, Positions::Device(positions, relation.topology.clone())))
        })
    }

    /// `build` gets a relation of the graph, the block's counts at its ends, and its `edges`.
    fn assemble<E>(
        graph: &HeteroGraph,
        [src_nodes, dst_nodes]: [Vec<Ids>; 2],
        edges: Vec<E>,
        build: impl Fn(&Relation, [usize; 2], E) -> Result<(Topology, Positions)>,
    ) -> Result<Self> {
        let relations = graph.relations.iter().zip(edges).map(|(relation, edges)| {
            let [from, to] = graph.end_types(relation)?;
            let nodes = [&src_nodes[from], &dst_nodes[to]];
            let (topology, positions) = build(relation, nodes.map(Ids::len), edges)?;
            Ok((
                relation.with_topology(topology).cut_from(relation, nodes, dst_nodes[from].len()),
                Arc::new(EdgeIds { positions, ids: OnceLock::new() }),
            ))
        });
        let (relations, edge_ids) = relations.collect::<Result<_>>()?;
        Ok(Self { type_names: graph.type_names.clone(), src_nodes, dst_nodes, relations, edge_ids })
    }

    /// The graph's node types.
    pub fn node_types(&self) -> &[String] {
        &self.type_names
    }

    /// The relations, in the graph's order and in the block's node numbers.
    pub fn relations(&self) -> &[Relation] {
        &self.relations
    }

    /// The relation with this name, or this (source type, name, destination type).
    pub fn relation(&self, key: impl RelationKey) -> Result<&Relation> {
        Ok(&self.relations[key.position(&self.relations)?])
    }

    /// The relation of a block that has exactly one.
    pub fn sole_relation(&self) -> Result<&Relation> {
        relation::sole(&self.relations)
    }

    /// The graph's id of each source of this type: the rows of the features to gather.
    pub fn src_nodes(&self, node_type: &str) -> Result<&Ids> {
        Ok(&self.src_nodes[type_position(&self.type_names, node_type)?])
    }

    /// The graph's id of each destination of this type.
    pub fn dst_nodes(&self, node_type: &str) -> Result<&Ids> {
        Ok(&self.dst_nodes[type_position(&self.type_names, node_type)?])
    }

    /// The graph's id of each edge of a relation.
    pub fn edge_ids(&self, key: impl RelationKey) -> Result<&Ids> {
        self.edge_ids[key.position(&self.relations)?].get()
    }
}

#[cfg(feature = "interop")]
impl Block {
    /// The same edges as a graph in which node type `T` is `T_src` and `T_dst`. Not part of the
    /// stable interface.
    #[doc(hidden)]
    pub fn to_graph(&self) -> HeteroGraph {
        let named =
            |end: &'static str| self.type_names.iter().map(move |name| format!("{name}{end}"));
        let relations = self.relations.iter().map(|own| {
            let (from, to) = (own.src_type(), own.dst_type());
            let names = [format!("{from}_src"), own.name().into(), format!("{to}_dst")];
            Relation::named(names.into(), own.topology.clone())
        });
        let nodes = self.src_nodes.iter().chain(&self.dst_nodes);
        HeteroGraph {
            type_names: named("_src").chain(named("_dst")).collect(),
            nodes: nodes.map(|ids| super::Features::new(ids.len())).collect(),
            relations: relations.collect(),
            edges: self.relations.iter().map(|own| super::Features::new(own.num_edges())).collect(),
            batch: None,
        }
    }
}

impl HeteroGraph {
    /// The block of all edges into the given destinations, in edge order. With `None`, those are
    /// the nodes that have an in-edge, ascending.
    pub fn to_block(&self, destinations: Option<&[(&str, &Ids)]>) -> Result<Block> {
        let mut numberings = self.numberings("to_block", destinations.unwrap_or_default())?;
        for (name, numbering) in
            self.type_names.iter().zip(&mut numberings).filter(|_| destinations.is_none())
        {
            let into = self.relations.iter().filter(|relation| relation.dst_type() == name);
            let mut reached: Vec<u32> =
                into.flat_map(|relation| relation.edges().map(|edge| edge.1 as u32)).collect();
            reached.sort_unstable();
            numbering.add(&mut reached);
        }
        let edges = self.relations.iter().map(|relation| {
            let (to, (src, dst)) =
                (&numberings[self.end_types(relation)?[1]], relation.ends("to_block")?);
            let (src, dst, positions) = (0..src.len())
                .filter_map(|edge| Some((src[edge], to.get(dst[edge])?, edge as u32)))
                .collect();
            Ok(BlockEdges { src, dst, positions, list: None })
        });
        let mut edges = edges.collect::<Result<Vec<_>>>()?;
        Block::new(self, &mut numberings, |index, _, sources| {
            sources.add(&mut edges[index].src);
            Ok(std::mem::take(&mut edges[index]))
        })
    }
}
