//! What a device's sweeps walk, made on first use and kept with the relation.

use std::sync::Arc;

use super::adjacency::Adjacency;
use super::blocks::Blocks;
use super::edges::Topology;
use super::schedule::Schedule;
use crate::backend::{HostIds, IdList, Work};
use crate::{Device, End, Result};

const OP: &str = "message passing";

impl Topology {
    /// The rows at `end` cut to suit `device`, in so many blocks of neighbours.
    pub fn work(&self, device: &Device, end: End, blocks: usize) -> Result<Arc<Work>> {
        self.cache.get(&[device.id(), end as u64, blocks as u64], || {
            let (sizes, capabilities) = (self.sizes(end), device.capabilities());
            let limit = capabilities.item_limit(sizes);
            let mut schedule = Schedule::new(self.adjacency(end).map(|own| &**own), sizes, limit);
            if capabilities.warps.is_some() {
                schedule.sort_by_length(limit / 4);
            }
            let items = match self.blocks(end, blocks) {
                Some(blocks) => blocks.cut(&schedule.items),
                None => vec![schedule.items],
            };
            let neighbors = self.in_walk_order(device, end, blocks, |own| &own.neighbors)?;
            Work::new(device, sizes, items, schedule.splits, neighbors)
        })
    }

    /// The edge at each position of that work; `None` for a complete relation. It reaches the
    /// device only for programs that need it.
    pub fn edge_order(
        &self,
        device: &Device,
        end: End,
        blocks: usize,
    ) -> Result<Option<Arc<IdList>>> {
        let place = || Ok(self.in_walk_order(device, end, blocks, |own| &own.edges)?.map(Arc::new));
        Ok(Option::clone(&*self.cache.get(&[device.id(), end as u64, blocks as u64], place)?))
    }

    fn blocks(&self, end: End, count: usize) -> Option<Blocks<'_>> {
        Blocks::new(&self.adjacency(end)?.neighbors, self.count(end.other()), count)
    }

    /// One of the adjacency's lists on `device`.
    fn in_walk_order(
        &self,
        device: &Device,
        end: End,
        blocks: usize,
        list: fn(&Adjacency) -> &Arc<Vec<u32>>,
    ) -> Result<Option<IdList>> {
        let Some(list) = self.adjacency(end).map(|own| list(own)) else { return Ok(None) };
        let ordered = self.blocks(end, blocks).map(|blocks| blocks.reorder(list).into());
        HostIds::new(ordered.unwrap_or_else(|| list.clone())).on(device, OP).map(Some)
    }
}
