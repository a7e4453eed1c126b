//! A relation's checked edges: where they come from, and their forms on the host.

use std::sync::{Arc, OnceLock};

use super::adjacency::Adjacency;
use super::cache::Cache;
use crate::backend::{Degrees, HostIds, IdList, Place, Sizes, Spot, Survey};
use crate::{Device, End, Error, Result};

/// The most nodes of one type, and the most edges of one relation.
pub(crate) const MAX_COUNT: usize = u32::MAX as usize - 1;

/// Where a relation's edges come from. All but the first two make a list only when it is asked for,
/// on the device that asks.
pub(super) enum Source {
    /// All pairs, of which none is stored.
    Complete,
    Host,
    Device(Box<Resident>),
    /// The disjoint union of relations that are neither batches nor on a device.
    Batch(Vec<Member>),
    Reversed(Arc<Topology>),
    /// The edges of a relation within one set of nodes, and then a loop at each node.
    Looped(Arc<Topology>),
    /// From each edge of a relation to the entry that its source has in a list.
    Grouped(Arc<Topology>, HostIds),
}

/// Edges in a GPU's memory.
pub(super) struct Resident {
    pub ends: [IdList; 2],
    pub degrees: [Degrees; 2],
    /// Where each destination's edges start, if they are in that order already.
    pub offsets: Option<IdList>,
    /// The survey that checked them, and their place in it.
    pub survey: Option<(Arc<Survey>, usize)>,
}

/// A part of a batch. Its sizes are repeated here so that adding them up reads no other memory.
#[derive(Clone)]
pub(super) struct Member {
    pub topology: Arc<Topology>,
    pub counts: [u32; 2],
    pub edges: u32,
    /// Where its mask was when it joined. Only a member without repeated edges has one.
    pub mask: Spot,
}

/// Where a member of batches has its lists on a device. Pairs are by end.
#[derive(Default)]
pub(super) struct Places {
    pub ends: [Place; 2],
    pub offsets: [Place; 2],
    pub neighbors: [Place; 2],
    pub order: [Place; 2],
}

/// Edges between two node sets, in the user's order.
// What a batch reads of each of its thousands of members comes first, to share cache lines.
#[repr(C)]
pub(crate) struct Topology {
    counts: [usize; 2],
    edges: usize,
    pub(super) mask_place: Place,
    pub(super) source: Source,
    /// A bit for each pair of nodes; `None` if an edge is repeated.
    pub(super) mask: OnceLock<Option<Box<[u32]>>>,
    pub(super) places: Places,
    degree_facts: [OnceLock<Degrees>; 2],
    endpoints: [OnceLock<Arc<Vec<u32>>>; 2],
    adjacency: [OnceLock<Arc<Adjacency>>; 2],
    pub cache: Cache,
}

/// The value of `slot`. It is built outside the lock, because building may use rayon, whose threads
/// may come back here.
#[inline]
pub(super) fn once<T>(slot: &OnceLock<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot.get() {
        Some(known) => Ok(known),
        None => fill(slot, build),
    }
}

#[cold]
fn fill<T>(slot: &OnceLock<T>, build: impl FnOnce() -> Result<T>) -> Result<&T> {
    Cache::timed(build).map(|value| slot.get_or_init(|| value))
}

impl Topology {
    pub fn new(num_src: usize, num_dst: usize, src: Vec<u32>, dst: Vec<u32>) -> Result<Self> {
        check_lengths(src.len(), dst.len())?;
        for (end, ids, count) in [(End::Src, &src, num_src), (End::Dst, &dst, num_dst)] {
            check_count("nodes", count)?;
            if ids.iter().copied().max().is_some_and(|largest| largest as usize >= count) {
                let edge = ids.iter().position(|&id| id as usize >= count).unwrap_or(0);
                let (name, id) = (end.name(), ids[edge]);
                let problem = format!("edge {edge} has {name} {id}, but there are {count} nodes");
                return Err(Error::invalid("graph", problem));
            }
        }
        let empty = Self::assemble([num_src, num_dst], src.len(), Source::Host);
        Ok(Self { endpoints: [src, dst].map(|ids| Arc::new(ids).into()), ..empty })
    }

    pub fn complete(num_src: usize, num_dst: usize) -> Result<Self> {
        check_count("nodes", num_src.max(num_dst))?;
        Ok(Self::assemble([num_src, num_dst], num_src * num_dst, Source::Complete))
    }

    pub(super) fn assemble(counts: [usize; 2], edges: usize, source: Source) -> Self {
        Self {
            counts,
            edges,
            source,
            mask: OnceLock::new(),
            mask_place: Place::default(),
            places: Places::default(),
            degree_facts: Default::default(),
            endpoints: Default::default(),
            adjacency: Default::default(),
            cache: Cache::default(),
        }
    }

    pub fn count(&self, end: End) -> usize {
        self.counts[end as usize]
    }

    pub fn counts(&self) -> [usize; 2] {
        self.counts
    }

    pub fn num_edges(&self) -> usize {
        self.edges
    }

    pub fn is_complete(&self) -> bool {
        matches!(self.source, Source::Complete)
    }

    pub fn sizes(&self, end: End) -> Sizes {
        let (rows, others) = (self.count(end), self.count(end.other()));
        Sizes { rows, others, edges: self.edges, complete: self.is_complete() }
    }

    /// The number of edges; an error for a complete relation.
    #[inline]
    pub fn stored_edges(&self, op: &'static str) -> Result<usize> {
        let problem = "a complete relation stores no edges, so it has no edge ids or edge data";
        if self.is_complete() { Err(Error::invalid(op, problem)) } else { Ok(self.edges) }
    }

    /// The GPU that has the edges, if the host does not.
    #[inline]
    pub fn home(&self) -> Option<&Device> {
        match &self.source {
            Source::Complete | Source::Host | Source::Batch(_) => None,
            Source::Device(resident) => Some(resident.ends[0].device()),
            Source::Reversed(from) | Source::Looped(from) | Source::Grouped(from, _) => from.home(),
        }
    }

    /// One end of every edge on the host; an error for a complete relation.
    pub fn endpoints(&self, op: &'static str, end: End) -> Result<&Arc<Vec<u32>>> {
        let edges = self.stored_edges(op)?;
        once(&self.endpoints[end as usize], || {
            let mut ids = Vec::new();
            match (&self.source, end) {
                (Source::Complete | Source::Host, _) => {}
                (Source::Device(resident), _) => ids = resident.ends[end as usize].download()?,
                (Source::Reversed(from), _) => return from.endpoints(op, end.other()).cloned(),
                (Source::Batch(members), _) => {
                    ids.reserve_exact(edges);
                    let mut first = 0;
                    for Member { topology, counts, .. } in members {
                        ids.extend(topology.endpoints(op, end)?.iter().map(|id| id + first));
                        first += counts[end as usize];
                    }
                }
                (Source::Looped(from), _) => {
                    Device::check_host(op, edges, 2 * size_of::<u32>())?;
                    ids.extend(
                        from.endpoints(op, end)?.iter().copied().chain(0..self.counts[0] as u32),
                    )
                }
                (Source::Grouped(..), End::Src) => ids.extend(0..edges as u32),
                (Source::Grouped(from, groups), End::Dst) => {
                    ids.extend(from.endpoints(op, End::Src)?.iter().map(|&id| groups[id as usize]))
                }
            }
            Ok(ids.into())
        })
    }

    /// The edges grouped by `end`, on the host; an error for a complete relation.
    pub fn adjacency(&self, end: End) -> Result<&Arc<Adjacency>> {
        once(&self.adjacency[end as usize], || match &self.source {
            Source::Reversed(from) => from.adjacency(end.other()).cloned(),
            Source::Batch(members) => {
                let parts = members.iter().map(|Member { topology, .. }| {
                    Ok((&**topology.adjacency(end)?, topology.count(end.other())))
                });
                Ok(Adjacency::join(&parts.collect::<Result<Vec<_>>>()?).into())
            }
            Source::Complete | Source::Host | Source::Device(_) => self.sort(end),
            Source::Looped(_) | Source::Grouped(..) => self.sort(end),
        })
    }

    fn sort(&self, end: End) -> Result<Arc<Adjacency>> {
        Device::check_host("graph", self.count(end), 2 * size_of::<u32>())?;
        let [rows, neighbors] = [end, end.other()].map(|end| self.endpoints("graph", end));
        Ok(Adjacency::sort(self.count(end), rows?, neighbors?).into())
    }

    /// The degree of each node at `end`, on the host.
    pub fn degrees(&self, end: End) -> Result<Vec<u32>> {
        let lengths = |offsets: &[u32]| offsets.windows(2).map(|pair| pair[1] - pair[0]).collect();
        if let Some(adjacency) = self.adjacency[end as usize].get() {
            return Ok(lengths(&adjacency.offsets));
        }
        if let Some(device) = self.home() {
            return Ok(lengths(&self.sorted(device, end)?.offsets.download()?));
        }
        if self.is_complete() {
            return Ok(vec![self.count(end.other()) as u32; self.count(end)]);
        }
        if let Source::Batch(members) = &self.source {
            let parts = members.iter().map(|member| member.topology.degrees(end));
            return Ok(parts.collect::<Result<Vec<_>>>()?.concat());
        }
        let mut degrees = vec![0; self.count(end)];
        self.endpoints("graph", end)?.iter().for_each(|&node| degrees[node as usize] += 1);
        Ok(degrees)
    }

    /// What can be said of the degrees at `end` without waiting for a device.
    pub fn degree_facts(&self, end: End) -> Result<Degrees> {
        let facts = once(&self.degree_facts[end as usize], || match &self.source {
            Source::Complete | Source::Host => {
                let degrees = self.degrees(end)?;
                let most = degrees.iter().copied().max().unwrap_or(0) as usize;
                Ok(Degrees { most, reaches_all: !degrees.contains(&0) })
            }
            Source::Device(resident) => Ok(resident.degrees[end as usize]),
            Source::Batch(members) => {
                members.iter().try_fold(Degrees::OF_NO_NODES, |all, member| {
                    Ok(all.beside(member.topology.degree_facts(end)?))
                })
            }
            Source::Reversed(from) => from.degree_facts(end.other()),
            Source::Looped(from) => {
                Ok(Degrees { most: from.degree_facts(end)?.most + 1, reaches_all: true })
            }
            Source::Grouped(..) if end == End::Src => Ok(Degrees { most: 1, reaches_all: true }),
            Source::Grouped(..) => Ok(Degrees::at_most(self.edges)),
        });
        facts.copied()
    }
}

pub(crate) fn check_count(what: &str, count: usize) -> Result<()> {
    if count <= MAX_COUNT {
        return Ok(());
    }
    Err(Error::invalid("graph", format!("{count} {what} are more than the limit of {MAX_COUNT}")))
}

pub(crate) fn check_lengths(sources: usize, destinations: usize) -> Result<()> {
    if sources != destinations {
        let problem = format!("{sources} sources but {destinations} destinations");
        return Err(Error::shape("graph", problem));
    }
    check_count("edges", sources)
}
