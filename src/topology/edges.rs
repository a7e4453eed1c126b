//! A relation's checked edges, and their sorted forms on the host.

use std::sync::{Arc, OnceLock};

use super::adjacency::Adjacency;
use super::cache::Cache;
use crate::backend::Sizes;
use crate::{End, Error, Result};

/// The most nodes of one type, and the most edges of one relation.
pub(crate) const MAX_COUNT: usize = u32::MAX as usize - 1;

/// Edges between two node sets, in the user's order.
#[derive(Debug)]
pub(crate) struct Topology {
    counts: [usize; 2],
    /// `None` for a complete relation, which stores nothing.
    endpoints: Option<[Arc<Vec<u32>>; 2]>,
    adjacency: [OnceLock<Arc<Adjacency>>; 2],
    pub cache: Cache,
}

impl Topology {
    pub fn new(num_src: usize, num_dst: usize, src: Vec<u32>, dst: Vec<u32>) -> Result<Self> {
        if src.len() != dst.len() {
            let problem = format!("{} sources but {} destinations", src.len(), dst.len());
            return Err(Error::shape("graph", problem));
        }
        check_count("edges", src.len())?;
        for (name, ids, count) in [("source", &src, num_src), ("destination", &dst, num_dst)] {
            check_count("nodes", count)?;
            if ids.iter().copied().max().is_some_and(|largest| largest as usize >= count) {
                let edge = ids.iter().position(|&id| id as usize >= count).unwrap_or(0);
                let problem =
                    format!("edge {edge} has {name} {}, but there are {count} nodes", ids[edge]);
                return Err(Error::invalid("graph", problem));
            }
        }
        Ok(Self::assemble([num_src, num_dst], Some([src.into(), dst.into()])))
    }

    pub fn complete(num_src: usize, num_dst: usize) -> Result<Self> {
        check_count("nodes", num_src.max(num_dst))?;
        Ok(Self::assemble([num_src, num_dst], None))
    }

    fn assemble(counts: [usize; 2], endpoints: Option<[Arc<Vec<u32>>; 2]>) -> Self {
        Self { counts, endpoints, adjacency: Default::default(), cache: Cache::default() }
    }

    pub fn count(&self, end: End) -> usize {
        self.counts[end as usize]
    }

    pub fn num_edges(&self) -> usize {
        self.endpoints.as_ref().map_or(self.counts[0] * self.counts[1], |ends| ends[0].len())
    }

    pub fn is_complete(&self) -> bool {
        self.endpoints.is_none()
    }

    pub fn sizes(&self, end: End) -> Sizes {
        let (rows, others) = (self.count(end), self.count(end.other()));
        Sizes { rows, others, edges: self.num_edges(), complete: self.is_complete() }
    }

    /// The number of edges; an error for a complete relation.
    pub fn stored_edges(&self, op: &'static str) -> Result<usize> {
        self.endpoints(op, End::Src).map(|ids| ids.len())
    }

    /// Whether every node at `end` is known to have an edge.
    pub fn reaches_all(&self, end: End) -> bool {
        struct ReachesAll(bool);
        let find = || Ok(ReachesAll(!self.degrees(end).contains(&0)));
        self.cache.get(&[end as u64], find).is_ok_and(|found| found.0)
    }

    /// One end of every edge; an error for a complete relation.
    pub fn endpoints(&self, op: &'static str, end: End) -> Result<&Arc<Vec<u32>>> {
        let problem = "a complete relation stores no edges, so it has no edge ids or edge data";
        let ends = self.endpoints.as_ref().ok_or_else(|| Error::invalid(op, problem))?;
        Ok(&ends[end as usize])
    }

    /// The edges grouped by `end`; `None` for a complete relation.
    pub fn adjacency(&self, end: End) -> Option<&Arc<Adjacency>> {
        let ends = self.endpoints.as_ref()?;
        let slot = &self.adjacency[end as usize];
        if slot.get().is_none() {
            // Built outside the lock: the sort uses rayon, whose threads may come back here.
            let (rows, neighbors) = (&ends[end as usize], &ends[end.other() as usize]);
            let _ = slot.set(Adjacency::sort(self.count(end), rows, neighbors).into());
        }
        slot.get()
    }

    pub fn degrees(&self, end: End) -> Vec<u32> {
        let Some(ends) = &self.endpoints else {
            return vec![self.count(end.other()) as u32; self.count(end)];
        };
        let mut degrees = vec![0; self.count(end)];
        ends[end as usize].iter().for_each(|&node| degrees[node as usize] += 1);
        degrees
    }

    /// The same edges turned round, sharing all that has been built.
    pub fn reversed(&self) -> Self {
        fn swap<T>([a, b]: [T; 2]) -> [T; 2] {
            [b, a]
        }
        let turned = Self::assemble(swap(self.counts), self.endpoints.clone().map(swap));
        Self { adjacency: swap(self.adjacency.clone()), ..turned }
    }

    /// The disjoint union. Where every part is already sorted, the result is too, by copying.
    pub fn batch(parts: &[&Self]) -> Result<Self> {
        let total = |end| parts.iter().map(|part| part.count(end)).sum::<usize>();
        let counts = [total(End::Src), total(End::Dst)];
        let edges = parts.iter().map(|part| part.num_edges()).sum();
        check_count("nodes", counts[0].max(counts[1]))?;
        check_count("edges", edges)?;
        let shifted = |end| {
            let (mut ids, mut first) = (Vec::with_capacity(edges), 0);
            for part in parts {
                ids.extend(part.endpoints("batch", end)?.iter().map(|id| id + first));
                first += part.count(end) as u32;
            }
            Ok::<_, Error>(Arc::new(ids))
        };
        let joined = Self::assemble(counts, Some([shifted(End::Src)?, shifted(End::Dst)?]));
        for end in [End::Src, End::Dst] {
            let sorted = parts.iter().map(|part| {
                Some((&**part.adjacency[end as usize].get()?, part.count(end.other())))
            });
            if let Some(sorted) = sorted.collect::<Option<Vec<_>>>() {
                joined.adjacency[end as usize].get_or_init(|| Adjacency::join(&sorted).into());
            }
        }
        Ok(joined)
    }
}

pub(crate) fn check_count(what: &str, count: usize) -> Result<()> {
    if count <= MAX_COUNT {
        return Ok(());
    }
    Err(Error::invalid("graph", format!("{count} {what} are more than the limit of {MAX_COUNT}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_of_sorted_parts_is_sorted_without_sorting() {
        let a = Topology::new(3, 2, vec![2, 0, 1], vec![1, 1, 0]).unwrap();
        let b = Topology::new(2, 4, vec![1, 0], vec![3, 0]).unwrap();
        a.adjacency(End::Dst);
        b.adjacency(End::Dst);
        let joined = Topology::batch(&[&a, &b]).unwrap();
        let ends = joined.endpoints.as_ref().unwrap();
        assert_eq!(**joined.adjacency[1].get().unwrap(), Adjacency::sort(6, &ends[1], &ends[0]));
        assert!(joined.adjacency[0].get().is_none());
    }
}
