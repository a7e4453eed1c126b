//! Degrees as tensors, kept with their relation. A block also knows those of its graph.

use std::sync::Arc;

use super::relation::{Origin, Relation};
use crate::{DType, Device, End, Ids, Result, Tensor};

/// A graph's degrees stay on the host if they would take more than a sixteenth of a device's
/// budget, since blocks are for graphs that do not fit.
const LARGEST_SHARE: usize = 16;

/// Sets the gathered degrees apart from a relation's own in its cache.
struct Gathered(Tensor);

impl Relation {
    /// Marks this relation as a block's part of `graph`. `nodes` are the graph's ids of its sources
    /// and destinations, and the first `kept_sources` sources are destinations of the block too.
    pub(crate) fn cut_from(self, graph: &Self, nodes: [&Ids; 2], kept_sources: usize) -> Self {
        let nodes = [(End::Src, nodes[0].clone()), (End::Dst, nodes[1].clone())];
        let origin = Origin { graph: graph.clone(), nodes, kept_sources };
        Self { origin: Some(Arc::new(origin)), ..self }
    }

    /// How many nodes of the source type a layer gives rows for: on a block its destinations of
    /// that type, and else all.
    pub(crate) fn kept_sources(&self) -> usize {
        self.origin.as_ref().map_or(self.num_src(), |origin| origin.kept_sources)
    }

    /// Like [`degree_power`](Self::degree_power), but on a block with the degrees that its nodes
    /// have in the whole graph.
    pub(crate) fn graph_degree_power(
        &self,
        end: End,
        power: f64,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let Some(origin) = &self.origin else {
            return self.degree_power(end, power, dtype, device);
        };
        let gather = || {
            let (graph_end, ids) = &origin.nodes[end as usize];
            let home = origin.graph.home_of_degrees(*graph_end, device)?;
            let all = origin.graph.degree_power(*graph_end, power, dtype, &home)?;
            all.gather(ids)?.to(device).map(Gathered)
        };
        let key = [device.id(), end as u64, power.to_bits(), dtype as u64];
        Ok(self.topology.cache.get(&key, gather)?.0.clone())
    }

    /// Where blocks that run on `device` gather this relation's degrees. It is decided once, because
    /// asking for the budget asks the system.
    fn home_of_degrees(&self, end: End, device: &Device) -> Result<Device> {
        let choose = || {
            // Degrees are uploaded as `f64` before they are cast.
            let bytes = self.topology.count(end) * size_of::<f64>();
            let fits = bytes <= device.memory_stats().budget / LARGEST_SHARE;
            Ok(if fits { device.clone() } else { Device::cpu() })
        };
        Ok(Device::clone(&*self.topology.cache.get(&[device.id(), end as u64], choose)?))
    }

    /// On a block, how many of the graph's in-edges each drawn one stands for, by destination. It
    /// is exactly 1 where all were drawn.
    pub(crate) fn sampling_ratio(&self, dtype: DType, device: &Device) -> Result<Option<Tensor>> {
        let ratio = |_| {
            let drawn = self.degree_power(End::Dst, 1.0, dtype, device)?;
            self.graph_degree_power(End::Dst, 1.0, dtype, device)?.div(&drawn)
        };
        self.origin.as_ref().map(ratio).transpose()
    }

    /// The degree of each node at `end`, kept with the relation.
    pub(crate) fn degrees_on(&self, end: End, dtype: DType, device: &Device) -> Result<Tensor> {
        self.of_degrees(end, [0.0, 1.0], dtype, device)
    }

    /// `max(degree, 1) ^ power`, likewise.
    pub(crate) fn degree_power(
        &self,
        end: End,
        power: f64,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.of_degrees(end, [1.0, power], dtype, device)
    }

    /// `max(degree, least) ^ power`, computed by the device if it has the edges. It is never in 16
    /// bits, which could not count the edges.
    fn of_degrees(
        &self,
        end: End,
        [least, power]: [f64; 2],
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let (topology, shape, dtype) = (&self.topology, [self.topology.count(end)], dtype.wide());
        let build = || {
            if topology.is_built_on(device) {
                let (sorted, out) = (
                    topology.sorted(device, end)?,
                    Tensor::empty("degrees", &shape, dtype, device)?,
                );
                return device
                    .degree_powers(&sorted.offsets, [least, power], out.view())
                    .map(|()| out);
            }
            Device::check_host("degrees", shape[0], size_of::<u32>() + 2 * size_of::<f64>())?;
            let degrees = topology.degrees(end)?.into_iter();
            let values = degrees.map(|degree| f64::from(degree).max(least).powf(power));
            Tensor::from_vec(values.collect::<Vec<f64>>(), &shape, device)?.cast(dtype)
        };
        let key = [device.id(), end as u64, least.to_bits(), power.to_bits(), dtype as u64];
        Ok(Tensor::clone(&*topology.cache.get(&key, build)?))
    }

    /// The first node at `end` without an edge. Edges on a GPU are read only if there may be one.
    /// Not part of the stable interface.
    #[doc(hidden)]
    pub fn first_unreached(&self, end: End) -> Result<Option<usize>> {
        Device::check_host("degrees", self.topology.count(end), size_of::<u32>())?;
        if self.topology.degree_facts(end)?.reaches_all {
            return Ok(None);
        }
        Ok(self.topology.degrees(end)?.iter().position(|&degree| degree == 0))
    }
}
