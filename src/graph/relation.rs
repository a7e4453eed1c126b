//! One kind of edge between two sets of nodes.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use super::{EDGES, NODES};
use crate::tensor::narrow_ids;
use crate::topology::Topology;
use crate::{End, Error, Id, Ids, Metric, Result, Tensor};

/// Directed edges from `num_src` source nodes to `num_dst` destination nodes, in the user's order.
///
/// This is what runs messages. Sorted forms and device copies are made on first use, are shared by
/// clones, and are freed with the last of them.
#[derive(Clone)]
pub struct Relation {
    pub(crate) topology: Arc<Topology>,
    pub(super) names: Arc<[String; 3]>,
    pub(crate) materialized: bool,
    /// For a block's relation, where it was cut from.
    pub(super) origin: Option<Arc<Origin>>,
}

// It never changes, and its caches take only finished values, so a panic leaves nothing half done.
impl UnwindSafe for Relation {}
impl RefUnwindSafe for Relation {}

/// Ties a block's relation to the graph's. It holds only references, so it costs nothing until a
/// layer asks for the graph's degrees.
pub(super) struct Origin {
    pub graph: Relation,
    /// For the block's sources and its destinations: their end of `graph`, and their ids there.
    pub nodes: [(End, Ids); 2],
    /// How many of the sources are also destinations of the block.
    pub kept_sources: usize,
}

impl Origin {
    /// The origin of the same edges turned round.
    pub fn reversed(&self) -> Self {
        let [sources, destinations] = self.nodes.clone();
        let kept_sources = destinations.1.len();
        Self { graph: self.graph.clone(), nodes: [destinations, sources], kept_sources }
    }
}

impl Relation {
    /// Edge `i` is `src[i] -> dst[i]`. Repeated edges are kept, and each one counts.
    pub fn new<I: Id>(num_src: usize, num_dst: usize, src: &[I], dst: &[I]) -> Result<Self> {
        let (src, dst) =
            (narrow_ids("graph", "source", src)?, narrow_ids("graph", "destination", dst)?);
        Topology::new(num_src, num_dst, src, dst).map(Self::unnamed)
    }

    /// Every source to every destination, with no edge stored. It runs `update_all` and `attend`
    /// for messages that fuse and read no edge data.
    pub fn complete(num_src: usize, num_dst: usize) -> Result<Self> {
        Topology::complete(num_src, num_dst).map(Self::unnamed)
    }

    /// An edge to each row of `points` from its `k` best matches, best first. As in DGL, a point
    /// is a candidate for itself.
    pub fn knn_graph(points: &Tensor, k: usize, metric: Metric) -> Result<Self> {
        let src = Ids::from_tensor(
            &points.top_k(points, k, metric)?.1.reshape(&[points.shape()[0] * k])?,
        )?;
        let dst = (0..src.len()).map(|edge| (edge / k) as u32).collect();
        Topology::new(points.shape()[0], points.shape()[0], src.values().into(), dst)
            .map(Self::unnamed)
    }

    pub(crate) fn named(names: Arc<[String; 3]>, topology: impl Into<Arc<Topology>>) -> Self {
        Self { topology: topology.into(), names, materialized: false, origin: None }
    }

    pub(crate) fn unnamed(topology: impl Into<Arc<Topology>>) -> Self {
        static NAMES: std::sync::LazyLock<Arc<[String; 3]>> =
            std::sync::LazyLock::new(|| [NODES, EDGES, NODES].map(String::from).into());
        Self::named(NAMES.clone(), topology)
    }

    /// Other edges under the same names.
    pub(crate) fn with_edges(
        &self,
        num_src: usize,
        num_dst: usize,
        src: Vec<u32>,
        dst: Vec<u32>,
    ) -> Result<Self> {
        Topology::new(num_src, num_dst, src, dst).map(|topology| self.with_topology(topology))
    }

    pub(crate) fn with_topology(&self, topology: Topology) -> Self {
        Self { materialized: self.materialized, ..Self::named(self.names.clone(), topology) }
    }

    /// The same edges, on which every operation copies features to the edges first, as frameworks
    /// without fusion do. This is the baseline of the benchmarks and the reference of the tests.
    pub fn materialized(&self) -> Self {
        Self { materialized: true, ..self.clone() }
    }

    /// Every edge turned round, keeping its id.
    pub fn reverse(&self) -> Self {
        let names = Arc::new([self.dst_type(), self.name(), self.src_type()].map(String::from));
        let origin = self.origin.as_ref().map(|origin| origin.reversed().into());
        Self { topology: self.topology.reversed(), names, origin, ..*self }
    }

    /// The relation's own name.
    pub fn name(&self) -> &str {
        &self.names[1]
    }

    /// The node type of the sources.
    pub fn src_type(&self) -> &str {
        &self.names[0]
    }

    /// The node type of the destinations.
    pub fn dst_type(&self) -> &str {
        &self.names[2]
    }

    /// The number of source nodes, with or without edges.
    pub fn num_src(&self) -> usize {
        self.topology.count(End::Src)
    }

    /// The number of destination nodes, with or without edges.
    pub fn num_dst(&self) -> usize {
        self.topology.count(End::Dst)
    }

    /// The number of edges.
    pub fn num_edges(&self) -> usize {
        self.topology.num_edges()
    }

    /// (source, destination) of each edge, in edge order.
    ///
    /// Edges that are on a GPU are copied to the host on the first call. If that fails, as it does
    /// while a step is recorded, there are none; [`to_tensors`](Self::to_tensors) gives the error.
    pub fn edges(&self) -> impl ExactSizeIterator<Item = (usize, usize)> + Clone + '_ {
        let (stored, num_src) = (self.ends("edges").ok(), self.num_src());
        let known = stored.is_some() || self.topology.is_complete();
        (0..if known { self.num_edges() } else { 0 }).map(move |edge| match stored {
            Some((src, dst)) => (src[edge] as usize, dst[edge] as usize),
            None => (edge % num_src, edge / num_src),
        })
    }

    /// The number of edges into each destination. [`degrees`](Self::degrees) gives them as a tensor.
    pub fn in_degrees(&self) -> Vec<usize> {
        self.degree_list(End::Dst)
    }

    /// The number of edges out of each source.
    pub fn out_degrees(&self) -> Vec<usize> {
        self.degree_list(End::Src)
    }

    /// Empty if a GPU's edges cannot be read, like [`edges`](Self::edges).
    fn degree_list(&self, end: End) -> Vec<usize> {
        self.topology.degrees(end).into_iter().flatten().map(|degree| degree as usize).collect()
    }

    /// The sources and the destinations.
    pub(crate) fn ends(&self, op: &'static str) -> Result<(&[u32], &[u32])> {
        Ok((self.topology.endpoints(op, End::Src)?, self.topology.endpoints(op, End::Dst)?))
    }

    /// One end of every edge, ready for gathers.
    pub(crate) fn end_ids(&self, op: &'static str, end: End) -> Result<Arc<Ids>> {
        self.topology.cache.get(&[end as u64], || match self.topology.home() {
            Some(device) => Ok(Ids::resident(self.topology.end_on(device, end)?)),
            None => Ok(Ids::trusted(self.topology.endpoints(op, end)?.clone())),
        })
    }

    pub(crate) fn end_type(&self, end: End) -> &str {
        &self.names[2 * end as usize]
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("({})", self.names.join(", ")))
    }
}

impl fmt::Debug for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Relation{self} with {} edges", self.num_edges())
    }
}

pub(super) fn sole(relations: &[Relation]) -> Result<&Relation> {
    let [relation] = relations else {
        return Err(Error::invalid(
            "graph",
            format!(
                "there are {} relations, not one; choose with `relation` among {:?}",
                relations.len(),
                relations.iter().take(20).map(Relation::name).collect::<Vec<_>>()
            ),
        ));
    };
    Ok(relation)
}

/// Names a relation: a `&str` if that is unique, a (source type, name, destination type) triple,
/// or a `&Relation` with those names.
pub trait RelationKey: sealed::Key {}
impl RelationKey for &str {}
impl RelationKey for &String {}
impl RelationKey for (&str, &str, &str) {}
impl RelationKey for &Relation {}

mod sealed {
    pub trait Key {
        /// Where the relation is among `relations`.
        fn position(&self, relations: &[super::Relation]) -> crate::Result<usize>;
    }
}
use sealed::Key;

impl Key for &String {
    fn position(&self, relations: &[Relation]) -> Result<usize> {
        self.as_str().position(relations)
    }
}

impl Key for &str {
    fn position(&self, relations: &[Relation]) -> Result<usize> {
        let mut found = (0..relations.len()).filter(|&index| relations[index].name() == *self);
        match (found.next(), found.next()) {
            (Some(index), None) => Ok(index),
            (None, _) => {
                Err(Error::not_found("relation", self, relations.iter().map(Relation::name)))
            }
            _ => Err(Error::invalid(
                "graph",
                format!("several relations are named `{self}`; give its node types too"),
            )),
        }
    }
}

impl Key for (&str, &str, &str) {
    fn position(&self, relations: &[Relation]) -> Result<usize> {
        let found = relations
            .iter()
            .position(|known| (known.src_type(), known.name(), known.dst_type()) == *self);
        found.ok_or_else(|| {
            Error::not_found(
                "relation",
                &format!("({}, {}, {})", self.0, self.1, self.2),
                relations,
            )
        })
    }
}

impl Key for &Relation {
    fn position(&self, relations: &[Relation]) -> Result<usize> {
        (self.src_type(), self.name(), self.dst_type()).position(relations)
    }
}
