//! Exact inference on a graph that does not fit the device.

use std::collections::BTreeMap;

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
    const OP: &str = "layerwise";
    let (sampler, host, mut results) =
        (NeighborSampler::new(graph, &[usize::MAX]), Device::cpu(), ByType::new());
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
            let Some(out) = out.map(|out| out.detach().to(&host)).transpose()? else { break };
            let row = out.rows(OP)?.1;
            if first == 0 {
                results.insert(
                    node_type.clone(),
                    Tensor::zeros_for(OP, &with_rows(count, row), out.dtype(), &host)?,
                );
            }
            let room = results[node_type].narrow(0, first, len)?;
            if room.shape() != out.shape() {
                return Err(Error::shape(
                    OP,
                    format!(
                        "the layer gave shape {:?} for `{node_type}`, not {:?}",
                        out.shape(),
                        room.shape()
                    ),
                ));
            }
            out.copy_into(&room)?;
            first += len;
        }
    }
    Ok(results)
}
