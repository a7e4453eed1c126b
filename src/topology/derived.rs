//! Relations that are made from others. None of them copies an edge on the host.

use std::sync::Arc;

use super::edges::{Member, Resident, Source, Topology, check_count};
use crate::backend::{Degrees, Ends, HostIds, IdList};
use crate::{Device, End, Result};

/// The parts of a batch, as they are added.
pub(crate) struct Batch {
    members: Vec<Member>,
    counts: [usize; 2],
    edges: usize,
    /// How many members are on a GPU.
    resident: usize,
}

impl Batch {
    pub fn with_capacity(members: usize) -> Self {
        Self { members: Vec::with_capacity(members), counts: [0; 2], edges: 0, resident: 0 }
    }

    /// Reads what `push` does. The result means nothing.
    #[inline]
    pub fn read_ahead(part: &Arc<Topology>) -> usize {
        let flags = [part.is_complete(), part.mask_place.spot().is_set()].map(usize::from);
        Arc::strong_count(part) ^ part.num_edges() ^ flags[0] ^ flags[1]
    }

    /// A part that is a batch adds its members.
    #[inline]
    pub fn push(&mut self, part: &Arc<Topology>) -> Result<()> {
        let (counts, edges) = (part.counts(), part.stored_edges("batch")?);
        self.counts = [self.counts[0] + counts[0], self.counts[1] + counts[1]];
        self.edges += edges;
        if let Source::Batch(members) = &part.source {
            self.members.extend_from_slice(members);
            return Ok(());
        }
        self.resident += usize::from(part.home().is_some());
        let (counts, edges) = (counts.map(|count| count as u32), edges as u32);
        let mask = part.mask_place.spot();
        self.members.push(Member { topology: part.clone(), counts, edges, mask });
        Ok(())
    }

    /// The disjoint union. If members are on a GPU, it is joined on the first one's.
    pub fn finish(self) -> Result<Topology> {
        check_count("nodes", self.counts[0].max(self.counts[1]))?;
        check_count("edges", self.edges)?;
        let members = self.members.iter().filter(|_| self.resident > 0);
        let home = members.into_iter().find_map(|member| member.topology.home().cloned());
        let batch = Topology::assemble(self.counts, self.edges, Source::Batch(self.members));
        let Some(device) = home else { return Ok(batch) };
        let degrees = [batch.degree_facts(End::Src)?, batch.degree_facts(End::Dst)?];
        Ok(Topology::resident(self.counts, batch.ends_on(&device)?, degrees, None))
    }
}

impl Topology {
    /// Edges that a GPU's kernels have made from checked ones. `offsets` says where each
    /// destination's edges start, if they are in that order.
    pub fn resident(
        counts: [usize; 2],
        ends: [IdList; 2],
        degrees: [Degrees; 2],
        offsets: Option<IdList>,
    ) -> Self {
        let edges = ends[0].len();
        Self::assemble(
            counts,
            edges,
            Source::Device(Resident { ends, degrees, offsets, survey: None }.into()),
        )
    }

    /// Checks new edges between the same nodes where they are, and waits for the verdict. A
    /// relation is `None` if one of its ids is out of range.
    pub fn surveyed(
        device: &Device,
        counts: [usize; 2],
        lists: &[[Ends; 2]],
    ) -> Result<Vec<Option<Self>>> {
        let survey = Arc::new(device.survey(counts, lists)?);
        let relations = survey.relations.iter().enumerate().map(|(index, own)| {
            let (ends, survey) = (own.ends.clone()?, Some((survey.clone(), index)));
            let (edges, resident) =
                (ends[0].len(), Resident { ends, degrees: own.degrees, offsets: None, survey });
            Some(Self::assemble(counts, edges, Source::Device(resident.into())))
        });
        Ok(relations.collect())
    }

    /// The edges with these ids, which are on the GPU that has the relation.
    pub fn select_resident(&self, edges: &IdList) -> Result<Self> {
        let (device, counts) = (edges.device(), self.counts());
        let [src, dst] = self.ends_on(device)?;
        let ends = [device.take(&src, edges, counts[0])?, device.take(&dst, edges, counts[1])?];
        Ok(Self::resident(counts, ends, [Degrees::at_most(edges.len()); 2], None))
    }

    /// The same edges turned round. Both share all that is built for either.
    pub fn reversed(self: &Arc<Self>) -> Arc<Self> {
        let (counts, edges) = ([self.count(End::Dst), self.count(End::Src)], self.num_edges());
        if let Source::Reversed(original) = &self.source {
            return original.clone();
        }
        let source =
            if self.is_complete() { Source::Complete } else { Source::Reversed(self.clone()) };
        Self::assemble(counts, edges, source).into()
    }

    /// The edges of a relation within one set of nodes, and then a loop at each node.
    pub fn looped(self: &Arc<Self>) -> Result<Self> {
        let edges = self.stored_edges("add_self_loop")? + self.count(End::Dst);
        check_count("edges", edges)?;
        self.settled(Self::assemble(self.counts(), edges, Source::Looped(self.clone())))
    }

    /// The relation whose edge `i` goes from `i` to `groups[source of edge i]`, which is below `count`.
    pub fn grouped(self: &Arc<Self>, groups: Vec<u32>, count: usize) -> Result<Self> {
        let edges = self.stored_edges("readout")?;
        let source = Source::Grouped(self.clone(), HostIds::new(groups));
        self.settled(Self::assemble([edges, count], edges, source))
    }

    /// `derived` with lists of its own if this relation's are on the host, so that it does not keep
    /// them alive.
    fn settled(&self, derived: Self) -> Result<Self> {
        if !matches!(self.source, Source::Host) {
            return Ok(derived);
        }
        let ([num_src, num_dst], ends) =
            (derived.counts(), End::BOTH.map(|end| derived.endpoints("graph", end).cloned()));
        drop(derived);
        let [src, dst] = ends.map(|ids| ids.map(Arc::unwrap_or_clone));
        Self::new(num_src, num_dst, src?, dst?)
    }
}
