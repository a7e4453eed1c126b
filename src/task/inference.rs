//! Runs a trained network on all of a data set, within the device's memory.

use super::attention::Attention;
use super::data::{Data, Members, Structure};
use super::network::{Answer, Network};
use super::{ByType, bad_data};
use crate::nn::Params;
use crate::sample::layerwise;
use crate::{Device, Error, Ids, Result, Tensor};

/// The rows that are tried at a time.
const ROWS: usize = 1 << 14;

pub struct Inference<'a> {
    pub network: &'a Network,
    pub params: &'a Params,
    pub data: &'a Data,
    /// Gets the attention weights, if they are wanted.
    pub attention: Option<&'a mut Attention>,
}

/// The host's copies of what `compute` gives for each span of `count` rows, joined. A span that does
/// not fit the device is halved.
fn in_spans<const N: usize>(
    count: usize,
    mut compute: impl FnMut(&Ids) -> Result<[Tensor; N]>,
) -> Result<Vec<Tensor>> {
    let (mut parts, mut size, mut first) = (vec![Vec::new(); N], ROWS, 0);
    while first < count || parts[0].is_empty() {
        let len = size.min(count - first);
        match compute(&Ids::trusted(Vec::from_iter(first as u32..(first + len) as u32))) {
            Err(Error::OutOfMemory { .. }) if len > 1 => size = len / 2,
            results => {
                for (part, own) in parts.iter_mut().zip(results?) {
                    part.push(own.to(&Device::cpu())?);
                }
                first += len;
            }
        }
    }
    parts.iter().map(|own| Tensor::concat(&Vec::from_iter(own), 0)).collect()
}

fn answer(both: Vec<Tensor>) -> Answer {
    Answer { outputs: both[0].clone(), embeddings: both[1].clone() }
}

impl Inference<'_> {
    /// A row for each graph.
    pub fn graphs(&mut self, count: usize) -> Result<Answer> {
        let members = Members::new(self.data)?;
        let compute = |ids: &Ids| {
            let (input, edges) =
                (members.input(self.data, ids, self.params.device())?, members.rows(ids, 1));
            let mut watcher = self
                .attention
                .as_mut()
                .map(|all| |stage, own: &[_]| all.store(stage, |_| Ok(Some(&edges)), own));
            let answer = self.network.run(
                &self.params.eval(),
                &input,
                None,
                watcher.as_mut().map(|own| own as _),
            )?;
            Ok([answer.outputs, answer.embeddings])
        };
        in_spans(count, compute).map(answer)
    }

    /// A row for each node of the type that the last stage gives. `notes` say if they are computed
    /// layer by layer.
    pub fn nodes(
        &mut self,
        node_type: &str,
        dtype: crate::DType,
        notes: &mut Vec<String>,
    ) -> Result<Answer> {
        match self.whole_graph(dtype) {
            Err(Error::OutOfMemory { .. }) => {
                notes.push(format!(
                    "the graph does not fit the memory of {}: predicting layer by layer",
                    self.params.device()
                ));
                self.layer_by_layer(node_type)
            }
            answer => answer,
        }
    }

    fn whole_graph(&mut self, dtype: crate::DType) -> Result<Answer> {
        // Relations of their own, whose device copies are freed if this attempt fails.
        let mut input = self.data.whole(&self.data.structure, self.params.device(), dtype)?;
        input.views[0]
            .relations
            .iter_mut()
            .for_each(|relation| *relation = relation.reverse().reverse());
        let mut watcher = self
            .attention
            .as_mut()
            .map(|all| |stage, own: &[_]| all.store(stage, |_| Ok(None), own));
        let Answer { outputs, embeddings } = self.network.run(
            &self.params.eval(),
            &input,
            None,
            watcher.as_mut().map(|own| own as _),
        )?;
        Ok(Answer {
            outputs: outputs.to(&Device::cpu())?,
            embeddings: embeddings.to(&Device::cpu())?,
        })
    }

    fn layer_by_layer(&mut self, node_type: &str) -> Result<Answer> {
        let (pass, device) = (self.params.eval(), self.params.device());
        let structure @ Structure { graph, .. } = &self.data.structure;
        let mut rows = ByType::new();
        if let Network::Residual(network) = self.network {
            let encode = |ids: &Ids| {
                Ok([network.encode(
                    &pass,
                    &self.data.gather(|_| Ok(ids), |_, all, ids| all.gather(ids)?.to(device))?,
                )?])
            };
            rows.insert(node_type.into(), in_spans(graph.num_nodes(), encode)?.remove(0));
        } else {
            rows.extend(
                self.data
                    .types
                    .iter()
                    .filter_map(|own| Some((own.name.clone(), own.rows.numbers.clone()?))),
            );
        }
        let mut before = None;
        for stage in 0..self.network.stages() {
            let new = layerwise(graph, &rows, device, |block, rows| {
                let (view, rows) =
                    (structure.block_view(block, device)?, self.network.converted(rows)?);
                let (rows, weights) =
                    self.network.stage(stage, &pass, &view, &rows, self.attention.is_some())?;
                self.attention.iter_mut().try_for_each(|all| {
                    all.store(stage, |own| block.edge_ids(own).map(Some), &weights)
                })?;
                Ok(rows)
            })?;
            before = std::mem::replace(&mut rows, new).remove(node_type);
        }
        let last = rows
            .remove(node_type)
            .ok_or_else(|| bad_data(format!("the graph has no `{node_type}` node")))?;
        let head = |ids: &Ids| {
            let before = before
                .as_ref()
                .filter(|own| own.shape()[0] == last.shape()[0])
                .map(|own| own.gather(ids));
            let answer =
                self.network.head(&pass, before.transpose()?, last.gather(ids)?.to(device)?)?;
            Ok([answer.outputs, answer.embeddings])
        };
        in_spans(last.shape()[0], head).map(answer)
    }
}
