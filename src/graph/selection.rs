//! Picks and renumbers a relation's edges where they are. On a GPU, only counts are read back.

use super::relation::Relation;
use super::renumbering::Renumbering;
use crate::backend::{Degrees, HostIds, IdList, Other};
use crate::topology::Topology;
use crate::{Device, End, Ids, Result};

const OP: &str = "subgraph";

impl Renumbering {
    /// The new number of each of `count` nodes, or else the number of numbered nodes.
    fn table_on(&self, device: &Device, count: usize) -> Result<IdList> {
        device.invert(&HostIds::new(self.old.clone()).on(device, OP)?, count)
    }
}

impl Relation {
    /// The given edges, between the same nodes.
    pub(crate) fn select(&self, edges: &Ids) -> Result<Self> {
        edges.require_below(OP, "edge", self.num_edges())?;
        if let Some(device) = self.topology.home() {
            return Ok(self.with_topology(
                self.topology.select_resident(&*edges.below(self.num_edges(), device)?)?,
            ));
        }
        let (src, dst) = self.ends(OP)?;
        let (src, dst) =
            edges.fetch()?.iter().map(|&edge| (src[edge as usize], dst[edge as usize])).unzip();
        self.with_edges(self.num_src(), self.num_dst(), src, dst)
    }

    /// The edges that are no loops.
    pub(super) fn non_loops(&self) -> Result<Ids> {
        if let Some(device) = self.topology.home() {
            let [src, dst] = self.topology.ends_on(device)?;
            return Ok(Ids::resident(device.differences(&src, Other::List(&dst), None)?));
        }
        let kept = (0..).zip(self.edges()).filter(|(_, (src, dst))| src != dst);
        Ok(Ids::trusted(kept.map(|(edge, _)| edge).collect::<Vec<u32>>()))
    }

    /// The edges with one of `nodes` at `end`, by that node's position and then by id.
    pub(super) fn incident(&self, end: End, nodes: &[u32]) -> Result<Ids> {
        let topology = &self.topology;
        if let Some(device) = topology.home() {
            let nodes = HostIds::new(nodes.to_vec()).on(device, OP)?;
            let positions =
                device.positions_of_rows(&topology.sorted(device, end)?.offsets, &nodes)?;
            let order = topology.edge_order(device, end, 1)?;
            return Ok(Ids::resident(device.take(&order, &positions, self.num_edges())?));
        }
        let adjacency = topology.adjacency(end)?;
        let edges = nodes.iter().flat_map(|&node| &adjacency.edges[adjacency.row(node as usize)]);
        Ok(Ids::trusted(edges.copied().collect::<Vec<_>>()))
    }

    /// Those of `edges` whose destination has a number.
    pub(super) fn leading_into(&self, edges: &Ids, numbering: &Renumbering) -> Result<Ids> {
        if let Some(device) = self.topology.home() {
            let (edges, [_, dst]) = (edges.on(device)?, self.topology.ends_on(device)?);
            let (table, absent) =
                (numbering.table_on(device, self.num_dst())?, numbering.old.len());
            let numbers =
                device.take(&table, &device.take(&dst, &edges, self.num_dst())?, absent + 1)?;
            let kept = device.differences(&numbers, Other::Value(absent as u32), None)?;
            return Ok(Ids::resident(device.take(&edges, &kept, self.num_edges())?));
        }
        let (_, dst) = self.ends(OP)?;
        let kept =
            edges.fetch()?.iter().filter(|&&edge| numbering.get(dst[edge as usize]).is_some());
        Ok(Ids::trusted(kept.copied().collect::<Vec<_>>()))
    }

    /// The same edges between the numbered sources and destinations, which include every endpoint.
    pub(super) fn renumbered(&self, numberings: [&Renumbering; 2]) -> Result<Self> {
        let counts = numberings.map(|numbering| numbering.old.len());
        if let Some(device) = self.topology.home() {
            let ends = self.topology.ends_on(device)?;
            let [src, dst] = [0, 1].map(|end| {
                let table = numberings[end].table_on(device, self.topology.counts()[end])?;
                device.take(&table, &ends[end], counts[end])
            });
            let degrees = [Degrees::at_most(self.num_edges()); 2];
            return Ok(self.with_topology(Topology::resident(counts, [src?, dst?], degrees, None)));
        }
        let (src, dst) = self.ends(OP)?;
        let [src, dst] = [(numberings[0], src), (numberings[1], dst)]
            .map(|(new, ids)| ids.iter().filter_map(|&id| new.get(id)).collect());
        self.with_edges(counts[0], counts[1], src, dst)
    }

    /// The first edge whose ends have different entries in `groups`, a list for each end.
    pub(super) fn first_across(&self, groups: [Vec<u32>; 2]) -> Result<Option<usize>> {
        let Some(device) = self.topology.home() else {
            return Ok(self.edges().position(|(src, dst)| groups[0][src] != groups[1][dst]));
        };
        let ([src, dst], [from, to]) = (self.topology.ends_on(device)?, groups.map(HostIds::new));
        let [from, to] = [(from, src), (to, dst)]
            .map(|(groups, ids)| device.take(&groups.on(device, OP)?, &ids, groups.bound()));
        let across = device.differences(&from?, Other::List(&to?), None)?;
        Ok(across.download()?.first().map(|&edge| edge as usize))
    }
}
