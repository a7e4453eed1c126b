//! A relation's forms on a device, made on first use and kept with the relation.
//!
//! Edges on the host are sorted and scheduled there, and uploaded. Edges on a GPU are sorted and
//! scheduled by it. A batch joins its members' sorted forms on the GPU, and schedules there.

use std::sync::Arc;

use super::adjacency::Adjacency;
use super::blocks::Blocks;
use super::edges::{Member, Source, Topology};
use super::schedule::Schedule;
use crate::backend::{HostIds, IdList, Place, Sorted, Work};
use crate::{Device, End, Result};

const OP: &str = "message passing";

/// One of an adjacency's lists that have an entry for each position.
type List = fn(&Adjacency) -> &Arc<Vec<u32>>;

impl Topology {
    /// Whether `device` builds this relation's forms itself.
    pub fn is_built_on(&self, device: &Device) -> bool {
        match &self.source {
            Source::Complete | Source::Host => false,
            Source::Device(_) => self.home() == Some(device),
            Source::Batch(_) => device.capabilities().builds_structure,
            Source::Reversed(from) | Source::Looped(from) | Source::Grouped(from, _) => {
                from.is_built_on(device)
            }
        }
    }

    /// The rows at `end` cut to suit `device`, in so many blocks of neighbours.
    pub fn work(&self, device: &Device, end: End, blocks: usize) -> Result<Arc<Work>> {
        if let Source::Reversed(from) = &self.source {
            return from.work(device, end.other(), blocks);
        }
        self.cache.get(&[device.id(), end as u64, blocks as u64], || {
            let (sizes, capabilities) = (self.sizes(end), device.capabilities());
            if blocks > 1 && capabilities.builds_structure {
                let most = self.degree_facts(end)?.most;
                return device.schedule_blocks(sizes, &self.in_blocks(device, end, blocks)?, most);
            }
            if self.is_built_on(device) {
                let most = self.degree_facts(end)?.most;
                return device.schedule(sizes, &*self.sorted(device, end)?, most);
            }
            let adjacency = (!sizes.complete).then(|| self.adjacency(end)).transpose()?;
            let limit = capabilities.item_limit(sizes);
            let mut schedule = Schedule::new(adjacency.map(|own| &**own), sizes, limit);
            if capabilities.warps.is_some() {
                schedule.sort_by_length(limit / 4);
            }
            let items =
                match adjacency.and_then(|own| Blocks::new(&own.neighbors, sizes.others, blocks)) {
                    Some(blocks) => blocks.cut(&schedule.items),
                    None => vec![schedule.items],
                };
            let neighbors = adjacency.map(|_| self.uploaded_neighbors(device, end, blocks));
            Work::new(device, sizes, items, schedule.splits, neighbors.transpose()?)
        })
    }

    /// The edges grouped by `end`, on a GPU.
    pub fn sorted(&self, device: &Device, end: End) -> Result<Arc<Sorted>> {
        let build = || match &self.source {
            _ if !self.is_built_on(device) => {
                let offsets = HostIds::new(self.adjacency(end)?.offsets.clone()).on(device, OP)?;
                Ok(Sorted { offsets, neighbors: self.uploaded_neighbors(device, end, 1)? })
            }
            Source::Batch(members) => join_sorted(self, members, device, end),
            _ => match self.given_offsets(end) {
                Some(offsets) => {
                    let [neighbors, _] = self.ends_on(device)?;
                    Ok(Sorted { offsets: offsets.clone(), neighbors })
                }
                None => Ok(self.sort_on(device, end, 1)?.0.clone()),
            },
        };
        match &self.source {
            Source::Reversed(from) => from.sorted(device, end.other()),
            _ => self.cache.get(&[device.id(), end as u64], build),
        }
    }

    /// The edge at each position of the work. Few programs need it.
    pub fn edge_order(&self, device: &Device, end: End, blocks: usize) -> Result<Arc<IdList>> {
        let edges = self.stored_edges(OP)?;
        let build = || match &self.source {
            _ if !self.is_built_on(device) => self.upload(device, end, blocks, |own| &own.edges),
            _ if blocks > 1 => Ok(self.sort_on(device, end, blocks)?.1.clone()),
            Source::Batch(members) => {
                let list = |own| Ok(&Topology::adjacency(own, end)?.edges[..]);
                let part = |member: &Member| (member.edges, member.edges);
                join(device, members, edges, part, |own| &own.places.order[end as usize], list)
            }
            _ if self.given_offsets(end).is_some() => {
                let mut positions = device.splice(1);
                positions.count_up(edges);
                positions.finish(edges)
            }
            _ => Ok(self.sort_on(device, end, 1)?.1.clone()),
        };
        match &self.source {
            Source::Reversed(from) => from.edge_order(device, end.other(), blocks),
            _ => self.cache.get(&[device.id(), end as u64, blocks as u64], build),
        }
    }

    /// The sources and the destinations on `device`. They are not kept.
    pub fn ends_on(&self, device: &Device) -> Result<[IdList; 2]> {
        Ok([self.end_on(device, End::Src)?, self.end_on(device, End::Dst)?])
    }

    pub fn end_on(&self, device: &Device, end: End) -> Result<IdList> {
        let from_host = || HostIds::new(self.endpoints(OP, end)?.clone()).on(device, OP);
        let count = self.count(end);
        match (&self.source, end) {
            _ if !self.is_built_on(device) => from_host(),
            (Source::Complete | Source::Host, _) => from_host(),
            (Source::Device(resident), _) => Ok(resident.ends[end as usize].clone()),
            (Source::Reversed(from), _) => from.end_on(device, end.other()),
            (Source::Batch(members), _) => join_ends(members, device, end, count),
            (Source::Looped(from), _) => {
                let (own, mut ids) = (from.end_on(device, end)?, device.splice(2));
                ids.list(&own, [1, 0]);
                ids.count_up(count);
                ids.finish(count)
            }
            (Source::Grouped(..), End::Src) => {
                let mut ids = device.splice(1);
                ids.count_up(count);
                ids.finish(count)
            }
            (Source::Grouped(from, groups), End::Dst) => {
                device.take(&groups.on(device, OP)?, &from.end_on(device, End::Src)?, count)
            }
        }
    }

    fn given_offsets(&self, end: End) -> Option<&IdList> {
        let Source::Device(resident) = &self.source else { return None };
        resident.offsets.as_ref().filter(|_| end == End::Dst)
    }

    fn sort_on(&self, device: &Device, end: End, blocks: usize) -> Result<Arc<(Sorted, IdList)>> {
        self.cache.get(&[device.id(), end as u64, blocks as u64], || {
            let (mut keys, others) = (self.end_on(device, end)?, self.end_on(device, end.other())?);
            if blocks > 1 {
                let scale = Blocks::scale(self.count(end.other()), blocks);
                keys = device.block_keys([&keys, &others], self.count(end), blocks, scale)?;
            }
            device.sort_edges(self.count(end) * blocks, &keys, &others)
        })
    }

    /// The edges grouped by their block of neighbours and then by `end`, on a GPU.
    fn in_blocks(&self, device: &Device, end: End, blocks: usize) -> Result<Sorted> {
        if self.is_built_on(device) {
            return Ok(self.sort_on(device, end, blocks)?.0.clone());
        }
        let Adjacency { offsets, neighbors, .. } = &**self.adjacency(end)?;
        let cut = Blocks::new(neighbors, self.count(end.other()), blocks);
        let offsets = cut.map_or_else(|| offsets.clone(), |cut| cut.offsets(offsets));
        let neighbors = self.uploaded_neighbors(device, end, blocks)?;
        Ok(Sorted { offsets: HostIds::new(offsets).on(device, OP)?, neighbors })
    }

    /// Kept, so that the forms which have the neighbours share one copy.
    fn uploaded_neighbors(&self, device: &Device, end: End, blocks: usize) -> Result<IdList> {
        struct Neighbors(IdList);
        let build = || self.upload(device, end, blocks, |own| &own.neighbors).map(Neighbors);
        Ok(self.cache.get(&[device.id(), end as u64, blocks as u64], build)?.0.clone())
    }

    /// A list of the host's adjacency on `device`, in the order of a walk in so many blocks.
    fn upload(&self, device: &Device, end: End, blocks: usize, list: List) -> Result<IdList> {
        let adjacency = self.adjacency(end)?;
        let blocks = Blocks::new(&adjacency.neighbors, self.count(end.other()), blocks);
        let ordered = blocks.map(|blocks| blocks.reorder(list(adjacency)).into());
        HostIds::new(ordered.unwrap_or_else(|| list(adjacency).clone())).on(device, OP)
    }
}

/// Joins a host list of each member, which stays on the device at its `place`. `part` gives that
/// list's length, and by how much the ids of all later members are shifted for it.
fn join<'a>(
    device: &'a Device,
    members: &'a [Member],
    bound: usize,
    part: impl Fn(&Member) -> (u32, u32),
    place: impl Fn(&'a Topology) -> &'a Place,
    list: impl Fn(&'a Topology) -> Result<&'a [u32]>,
) -> Result<IdList> {
    let (mut joined, mut shift) = (device.splice(members.len()), 0);
    for member in members {
        let (len, step) = part(member);
        joined.kept(place(&member.topology), len as usize, shift, || list(&member.topology))?;
        shift += step;
    }
    joined.finish(bound)
}

fn join_sorted(batch: &Topology, members: &[Member], device: &Device, end: End) -> Result<Sorted> {
    let (at, other) = (end as usize, end.other() as usize);
    let (mut offsets, mut first) = (device.splice(members.len() + 1), 0);
    for Member { topology, counts, edges, .. } in members {
        let rows = counts[at] as usize;
        match edges {
            0 => offsets.repeat(first, rows),
            _ => offsets.kept(&topology.places.offsets[at], rows, first, || {
                Ok(&topology.adjacency(end)?.offsets[..rows])
            })?,
        }
        first += edges;
    }
    offsets.repeat(first, 1);
    let offsets = offsets.finish(batch.num_edges() + 1)?;
    let neighbors = join(
        device,
        members,
        batch.count(end.other()),
        |member| (member.edges, member.counts[other]),
        |own| &own.places.neighbors[at],
        |own| Ok(&own.adjacency(end)?.neighbors[..]),
    )?;
    Ok(Sorted { offsets, neighbors })
}

/// Members that are on the device are read where they are.
fn join_ends(members: &[Member], device: &Device, end: End, count: usize) -> Result<IdList> {
    let resident = members.iter().map(|Member { topology, .. }| {
        (topology.home() == Some(device)).then(|| topology.end_on(device, end)).transpose()
    });
    let resident = resident.collect::<Result<Vec<_>>>()?;
    let (mut ids, mut first) = (device.splice(members.len()), 0);
    for (Member { topology, counts, edges, .. }, list) in members.iter().zip(&resident) {
        match list {
            Some(list) => ids.list(list, [1, first]),
            None => {
                ids.kept(&topology.places.ends[end as usize], *edges as usize, first, || {
                    Ok(&topology.endpoints(OP, end)?[..])
                })?
            }
        }
        first += counts[end as usize];
    }
    ids.finish(count)
}
