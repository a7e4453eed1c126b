//! Prepares sampled batches: on the GPU that trains, as far as the data fit beside the training.

use std::collections::BTreeMap;

use super::ByType;
use super::data::{Data, View};
use crate::sample::{FeatureStore, NeighborSampler};
use crate::{Device, End, Ids, Result, Tensor};

/// The adjacency and the cached features may each take one part in so many of a GPU's free budget.
/// Pinned features may take as much of the host's.
const SHARE: usize = 4;

pub struct Batches {
    sampler: NeighborSampler,
    /// By node type. Without them, the host gathers each batch's rows and sends them.
    stores: Option<BTreeMap<String, FeatureStore>>,
    device: Device,
}

fn share_of(device: &Device) -> usize {
    let stats = device.memory_stats();
    stats.budget.saturating_sub(stats.live) / SHARE
}

fn bytes(rows: &Tensor) -> usize {
    rows.len() * rows.dtype().size()
}

impl Batches {
    /// `notes` get what stays with the host although there is a GPU.
    pub fn new(
        data: &Data,
        fanouts: &[usize],
        device: &Device,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (mut sampler, mut stores) = (NeighborSampler::new(&data.graph, fanouts), None);
        if device.capabilities().builds_structure {
            let (room, relations) = (share_of(device), data.graph.relations().iter());
            let ids: usize = relations.map(|own| own.num_edges() + own.num_dst()).sum();
            if ids * size_of::<u32>() <= room {
                sampler = sampler.device(device)?;
            } else {
                notes.push(
                    "the edges would crowd the GPU's memory, so the host draws the neighbours"
                        .into(),
                );
            }
            stores = Self::stores(data, device, room)?;
            if stores.is_none() {
                notes.push(
                    "the features are too large to pin, so the host gathers each batch's rows"
                        .into(),
                );
            }
        }
        Ok(Self { sampler, stores, device: device.clone() })
    }

    /// Each node type gets a part of `room` in proportion to its size. A node is read about as
    /// often as it has out-edges.
    fn stores(
        data: &Data,
        device: &Device,
        room: usize,
    ) -> Result<Option<BTreeMap<String, FeatureStore>>> {
        let total: usize = data.features.values().map(bytes).sum();
        if total > room && total > share_of(&Device::cpu()) {
            return Ok(None);
        }
        let store = |(name, rows): (&String, &Tensor)| {
            let own = (room as u128 * bytes(rows) as u128 / total.max(1) as u128) as usize;
            let mut builder = FeatureStore::builder(rows).cache_bytes(own);
            if total > room {
                let mut uses = vec![0; rows.shape()[0]];
                for relation in data.graph.relations().iter().filter(|own| own.src_type() == name) {
                    let degrees = relation.topology.degrees(End::Src)?;
                    uses.iter_mut().zip(degrees).for_each(|(sum, degree)| *sum += degree as usize);
                }
                builder = builder.uses(&uses);
            }
            Ok((name.clone(), builder.build(device)?))
        };
        data.features.iter().map(store).collect::<Result<_>>().map(Some)
    }

    /// What each layer runs on, and the input rows on the device.
    pub fn prepare(
        &self,
        data: &Data,
        seeds: (&str, &Ids),
        seed: u64,
    ) -> Result<(Vec<View>, ByType)> {
        let blocks = self.sampler.sample(&[seeds], seed)?;
        let rows = data.features.iter().map(|(name, rows)| {
            let ids = blocks[0].src_nodes(name)?;
            let rows = match &self.stores {
                Some(stores) => stores[name].gather(ids)?,
                None => rows.gather(ids)?.to(&self.device)?,
            };
            Ok((name.clone(), rows))
        });
        Ok((
            blocks.iter().map(View::of_block).collect::<Result<_>>()?,
            rows.collect::<Result<_>>()?,
        ))
    }
}
