//! Prepares sampled batches: on the GPU that trains, as far as the data fit beside the training.

use super::data::{Data, Input, NodeType, Structure};
use super::description::Settings;
use crate::sample::{FeatureStore, NeighborSampler};
use crate::{Device, End, Ids, Result, Tensor};

/// The adjacency and the cached features may each take one part in so many of a GPU's free budget.
/// Pinned features may take as much of the host's.
const SHARE: usize = 4;

pub struct Batches {
    fanouts: Vec<usize>,
    draws_on_device: bool,
    /// For each node type that has numbers. Without them, the host gathers each batch's rows.
    stores: Vec<Option<FeatureStore>>,
    device: Device,
}

fn share_of(device: &Device) -> usize {
    let stats = device.memory_stats();
    stats.budget.saturating_sub(stats.live) / SHARE
}

fn bytes(rows: &Tensor) -> usize {
    rows.len() * rows.dtype().size()
}

/// Each node type gets a part of `room` in proportion to its size. A node is read about as often as
/// it has out-edges.
fn stores(data: &Data, device: &Device, room: usize) -> Result<Option<Vec<Option<FeatureStore>>>> {
    let total: usize = data.types.iter().flat_map(|own| &own.rows.numbers).map(bytes).sum();
    if total > room && total > share_of(&Device::cpu()) {
        return Ok(None);
    }
    let store = |node_type: &NodeType, rows: &Tensor| {
        let own = (room as u128 * bytes(rows) as u128 / total.max(1) as u128) as usize;
        let mut builder = FeatureStore::builder(rows).cache_bytes(own);
        if total > room {
            let (mut uses, relations) =
                (vec![0; rows.shape()[0]], data.structure.graph.relations());
            for relation in
                relations.iter().filter(|own| data.is_joined || own.src_type() == node_type.name)
            {
                let degrees =
                    relation.topology.degrees(End::Src)?.into_iter().skip(node_type.first);
                uses.iter_mut().zip(degrees).for_each(|(sum, degree)| *sum += degree as usize);
            }
            builder = builder.uses(&uses);
        }
        builder.build(device)
    };
    let each = data
        .types
        .iter()
        .map(|own| own.rows.numbers.as_ref().map(|rows| store(own, rows)).transpose());
    each.collect::<Result<_>>().map(Some)
}

impl Batches {
    /// For a network of so many `stages`. `notes` get what stays with the host although there is a GPU.
    pub fn new(
        data: &Data,
        settings: &Settings,
        stages: usize,
        device: &Device,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let most = |&count: &i64| count.try_into().unwrap_or(u32::MAX as usize);
        let fanout: Vec<usize> = settings.fanout.iter().map(most).collect();
        let fanouts = [&fanout[..stages - fanout.len()], &fanout].concat();
        let mut batches =
            Self { fanouts, draws_on_device: false, stores: Vec::new(), device: device.clone() };
        if device.capabilities().builds_structure {
            let (room, relations) = (share_of(device), data.structure.graph.relations().iter());
            let ids: usize = relations.map(|own| own.num_edges() + own.num_dst()).sum();
            batches.draws_on_device = ids * size_of::<u32>() <= room;
            if !batches.draws_on_device {
                notes.push(
                    "the edges would crowd the GPU's memory, so the host draws the neighbours"
                        .into(),
                );
            }
            match stores(data, device, room)? {
                Some(stores) => batches.stores = stores,
                None => notes.push(
                    "the features are too large to pin, so the host gathers each batch's rows"
                        .into(),
                ),
            }
        }
        Ok(batches)
    }

    pub fn sampler(&self, structure: &Structure) -> Result<NeighborSampler> {
        let sampler = NeighborSampler::new(&structure.graph, &self.fanouts);
        if self.draws_on_device { sampler.device(&self.device) } else { Ok(sampler) }
    }

    /// The input for the `seeds` of one node type, from a [`sampler`](Self::sampler) of `structure`.
    pub fn input(
        &self,
        data: &Data,
        (structure, sampler): (&Structure, &NeighborSampler),
        seeds: (&str, &Ids),
        seed: u64,
    ) -> Result<Input> {
        let blocks = sampler.sample(&[seeds], seed)?;
        let numbers = |at: usize, all: &Tensor, ids: &Ids| match self.stores.get(at) {
            Some(Some(store)) => store.gather(ids),
            _ => all.gather(ids)?.to(&self.device),
        };
        let nodes = data.gather(|name| blocks[0].src_nodes(name), numbers)?;
        let views = blocks.iter().map(|block| structure.block_view(block, &self.device));
        Ok(Input { nodes, views: views.collect::<Result<_>>()?, members: None })
    }
}
