//! Assembles and validates a graph.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::Arc;

use super::tensors::EdgeTensors;
use super::{Features, HeteroGraph, Relation, type_position};
use crate::tensor::narrow_ids;
use crate::topology::{Topology, check_count};
use crate::{Error, Id, Result, Tensor};

type Endpoints = Result<(Vec<u32>, Vec<u32>)>;

/// Relations on a GPU are checked together in groups of at most this many. They then share their
/// dense blocks, but each needs a few counters for every node meanwhile.
const CHECKED_TOGETHER: usize = 16;

#[derive(Debug)]
enum Edges {
    Lists(Vec<u32>, Vec<u32>),
    Tensors(Box<EdgeTensors>),
}

/// Collects node types and relations, from [`HeteroGraph::builder`]. Errors surface in
/// [`build`](Self::build).
#[derive(Debug, Default)]
#[must_use]
pub struct GraphBuilder {
    nodes: Vec<(String, usize)>,
    edges: Vec<([String; 3], Result<Edges>)>,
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

    /// Like [`edges`](Self::edges), from two vectors of integers. If they are on a GPU, the edges
    /// stay there, as with [`Relation::from_tensors`].
    pub fn edge_tensors(self, relation: (&str, &str, &str), src: &Tensor, dst: &Tensor) -> Self {
        self.with(
            relation,
            EdgeTensors::new(src, dst).map(|tensors| Edges::Tensors(tensors.into())),
        )
    }

    /// Like [`edges`](Self::edges), without a copy.
    pub(crate) fn owned_edges(self, relation: (&str, &str, &str), endpoints: Endpoints) -> Self {
        self.with(relation, endpoints.map(|(src, dst)| Edges::Lists(src, dst)))
    }

    fn with(mut self, (src, name, dst): (&str, &str, &str), edges: Result<Edges>) -> Self {
        self.edges.push(([src, name, dst].map(Into::into), edges));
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
        let ends = self.edges.iter().map(|(names, _)| {
            Ok([type_position(&type_names, &names[0])?, type_position(&type_names, &names[2])?])
        });
        let ends = ends.collect::<Result<Vec<_>>>()?;
        let (names, edges): (Vec<_>, Vec<_>) = self.edges.into_iter().unzip();
        let (type_names, names) = shared_names(type_names, names);
        let surveyed = survey(&edges, &ends, &counts)?;
        let relations = names.into_iter().zip(edges).zip(ends).zip(surveyed);
        let relations = relations.map(|(((names, edges), ends), surveyed)| {
            let [num_src, num_dst] = ends.map(|index| counts[index]);
            let on_host = || match edges? {
                Edges::Lists(src, dst) => Topology::new(num_src, num_dst, src, dst),
                Edges::Tensors(tensors) => tensors.on_host([num_src, num_dst]),
            };
            match surveyed.unwrap_or_else(on_host) {
                Ok(topology) => Ok(Relation::named(names, topology)),
                Err(error) => Err(error.within(format_args!("relation ({})", names.join(", ")))),
            }
        });
        let relations = relations.collect::<Result<Vec<_>>>()?;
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

/// The relations whose edges are on a GPU, checked there. `ends` are each one's node types.
fn survey(
    edges: &[Result<Edges>],
    ends: &[[usize; 2]],
    counts: &[usize],
) -> Result<Vec<Option<Result<Topology>>>> {
    let on_a_gpu = edges.iter().enumerate().filter_map(|(index, edges)| match edges {
        Ok(Edges::Tensors(tensors)) => Some((tensors.builder()?, index, &**tensors)),
        Ok(Edges::Lists(..)) | Err(_) => None,
    });
    let mut on_a_gpu: Vec<_> = on_a_gpu.collect();
    on_a_gpu.sort_by_key(|&(device, index, _)| (device.id(), ends[index]));
    let mut topologies: Vec<_> = edges.iter().map(|_| None).collect();
    let alike = on_a_gpu.chunk_by(|a, b| (a.0, ends[a.1]) == (b.0, ends[b.1]));
    for group in alike.flat_map(|alike| alike.chunks(CHECKED_TOGETHER)) {
        let (device, counts) = (group[0].0, ends[group[0].1].map(|index| counts[index]));
        let tensors: Vec<_> = group.iter().map(|own| own.2).collect();
        for (own, topology) in group.iter().zip(EdgeTensors::on_device(device, counts, &tensors)?) {
            topologies[own.1] = Some(topology);
        }
    }
    Ok(topologies)
}

/// The names of the node types, and those of each relation.
type Names = (Arc<[String]>, Vec<Arc<[String; 3]>>);

/// The graphs of a corpus have the same names. Sharing them with the graph before saves memory, and
/// lets a batch compare them by address.
fn shared_names(types: Vec<String>, relations: Vec<[String; 3]>) -> Names {
    thread_local! {
        static LAST: RefCell<Names> = RefCell::default();
    }
    LAST.with_borrow_mut(|last| {
        if *last.0 != *types || !last.1.iter().map(|names| &**names).eq(&relations) {
            *last = (types.into(), relations.into_iter().map(Arc::new).collect());
        }
        last.clone()
    })
}
