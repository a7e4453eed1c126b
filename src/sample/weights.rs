//! Edge weights as integers, so that weighted draws are the same on every device.

use std::ops::Range;

use super::OP;
use crate::backend::WeightSums;
use crate::{DType, Device, End, Error, Relation, Result, Tensor};

/// A relation's weights, in the form that the sampler's device draws from.
pub(super) enum Weights {
    Host(HostSums),
    Device(WeightSums),
}

/// The running sums of the weights along each row of the adjacency. A row's largest weight becomes
/// a power of two that lets the row's sum fit 63 bits, and no positive weight becomes zero.
/// `cuda/odds.cu` computes the same.
pub(super) struct HostSums {
    pub sums: Vec<u64>,
    /// How many edges of each row have a weight above zero.
    pub num_positive: Vec<u32>,
}

impl Weights {
    /// Checks `weights` and sums them, on `gpu` or else on the host.
    pub fn new(relation: &Relation, weights: &Tensor, gpu: Option<&Device>) -> Result<Self> {
        let (topology, edges) = (&relation.topology, relation.topology.stored_edges(OP)?);
        if weights.shape().first() != Some(&edges) || weights.len() != edges {
            let shape = weights.shape();
            let problem =
                format!("{relation} needs a weight for each of {edges} edges, not shape {shape:?}");
            return Err(Error::shape(OP, problem));
        }
        let weights = weights.detach().reshape(&[edges])?;
        let summed = match gpu {
            Some(device) => {
                let values = weights.to(device)?.cast(DType::F64)?.contiguous()?;
                let offsets = &topology.sorted(device, End::Dst)?.offsets;
                let order = topology.edge_order(device, End::Dst, 1)?;
                device.sum_weights(offsets, &order, values.view())?.map(Self::Device)
            }
            None => {
                let values = weights.to(&Device::cpu())?.cast(DType::F64)?.to_vec()?;
                HostSums::new(relation, &values)?.map(Self::Host)
            }
        };
        summed.or_else(|edge| {
            let weight = weights.narrow(0, edge, 1)?.cast(DType::F64)?.item()?;
            let problem = format!(
                "edge {edge} of {relation} has weight {weight}, but weights are finite and not negative"
            );
            Err(Error::invalid(OP, problem))
        })
    }

    pub fn on_host(&self) -> Option<&HostSums> {
        if let Self::Host(sums) = self { Some(sums) } else { None }
    }

    pub fn on_device(&self) -> Option<&WeightSums> {
        if let Self::Device(sums) = self { Some(sums) } else { None }
    }
}

impl HostSums {
    /// `Err` has the first edge whose weight is negative or not finite.
    fn new(relation: &Relation, weights: &[f64]) -> Result<Result<Self, usize>> {
        if let Some(edge) = weights.iter().position(|weight| !(0.0..=f64::MAX).contains(weight)) {
            return Ok(Err(edge));
        }
        let adjacency = relation.topology.adjacency(End::Dst)?;
        let (mut sums, mut num_positive) = (Vec::with_capacity(weights.len()), Vec::new());
        for node in 0..relation.num_dst() {
            let row =
                adjacency.edges[adjacency.row(node)].iter().map(|&edge| weights[edge as usize]);
            let largest = row.clone().fold(0.0, f64::max);
            let scale = (1u64 << (31 + (row.len() as u32).leading_zeros())) as f64;
            let (mut sum, mut positive) = (0, 0);
            for weight in row {
                if weight > 0.0 {
                    sum += (weight / largest * scale).max(1.0) as u64;
                    positive += 1;
                }
                sums.push(sum);
            }
            num_positive.push(positive);
        }
        Ok(Ok(Self { sums, num_positive }))
    }

    /// The part of the row's total weight that the edge at `position` owns.
    pub fn stretch(&self, row: &Range<usize>, position: u32) -> Range<u64> {
        let position = position as usize;
        (if position > row.start { self.sums[position - 1] } else { 0 })..self.sums[position]
    }
}
