//! Exact inference on a graph that does not fit the device.

use std::collections::BTreeMap;
use std::ops::Range;

use super::NeighborSampler;
use crate::shape::with_rows;
use crate::{Block, Device, Error, HeteroGraph, Ids, Result, Tensor};

type ByType = BTreeMap<String, Tensor>;

/// Runs one layer on every node, a block of destinations at a time, and returns each node type's
/// new rows on the host. Call it once for each layer.
///
/// `rows` stay on the host, or in a mapped file. `layer` gets a block with all in-edges of its
/// destinations, and its sources' rows on `device`; it returns the destinations' rows. A block that
/// exceeds the device's budget is halved and tried again.
pub fn layerwise(
    graph: &HeteroGraph,
    rows: &ByType,
    device: &Device,
    mut layer: impl FnMut(&Block, &ByType) -> Result<ByType>,
) -> Result<ByType> {
    let (sampler, mut results) = (NeighborSampler::new(graph, &[usize::MAX]), ByType::new());
    let mut size = 1 << 14;
    for node_type in graph.node_types() {
        let (count, mut first) = (graph.nodes(node_type)?.rows(), 0);
        while first < count {
            let len = size.min(count - first);
            let blocks = sampler.sample(
                &[(
                    node_type,
                    &Ids::trusted((first as u32..(first + len) as u32).collect::<Vec<_>>()),
                )],
                0,
            )?;
            let inputs = rows.iter().map(|(name, rows)| {
                Ok((name.clone(), rows.gather(blocks[0].src_nodes(name)?)?.to(device)?))
            });
            let out =
                match inputs.collect::<Result<_>>().and_then(|inputs| layer(&blocks[0], &inputs)) {
                    Err(Error::OutOfMemory { .. }) if len > 1 => {
                        size = len / 2;
                        continue;
                    }
                    out => out?.remove(node_type),
                };
            if let Some(out) = out {
                store(
                    &mut results,
                    node_type,
                    count,
                    first..first + len,
                    &out.detach().to(&Device::cpu())?,
                )?;
            }
            first += len;
        }
    }
    Ok(results)
}

/// Copies `out` into `rows` of the `count` rows of a node type's result.
fn store(
    results: &mut ByType,
    node_type: &str,
    count: usize,
    rows: Range<usize>,
    out: &Tensor,
) -> Result<()> {
    const OP: &str = "layerwise";
    if !results.contains_key(node_type) {
        let shape = with_rows(count, out.rows(OP)?.1);
        results.insert(node_type.into(), Tensor::zeros_for(OP, &shape, out.dtype(), out.device())?);
    }
    let room = results[node_type].narrow(0, rows.start, rows.len())?;
    if room.shape() != out.shape() {
        let problem = format!(
            "the layer gave shape {:?} for `{node_type}`, not {:?}",
            out.shape(),
            room.shape()
        );
        return Err(Error::shape(OP, problem));
    }
    out.copy_into(&room)
}
