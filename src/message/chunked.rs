//! Runs what no kernel can, such as an MLP on each edge, on a bounded number of edges at a time.
//! Backward computes each chunk again, so no wide value outlives its chunk.

use super::dense::Evaluator;
use super::job::{Hoisted, Job, Task, is_operand, tensor_of};
use super::terms::TermId;
use crate::backend::calls::Fold;
use crate::plan::Side;
use crate::shape::{elements, with_rows};
use crate::tensor::{accumulate, record_result};
use crate::{DType, End, Ids, Relation, Result, Tape, Tensor};

/// The edges in a chunk: enough to keep the device busy, whatever the size of the graph.
pub(super) fn chunk_len(job: &Job) -> usize {
    let budget = if job.device.is_cuda() { 1 << 24 } else { 1 << 22 };
    let per_edge = job.edge_terms().filter(|&id| job.terms[id].side != Some(Side::Shared));
    (budget / per_edge.map(|id| elements(&job.terms[id].shape)).sum::<usize>().max(16)).max(1)
}

/// Some edges that are consecutive by destination.
struct Chunk {
    edges: Ids,
    ends: [Ids; 2],
    /// The row of the result that each edge goes to.
    targets: Ids,
}

impl Chunk {
    fn ids(&self, side: Side) -> Option<&Ids> {
        match side {
            Side::Node(end) => Some(&self.ends[end as usize]),
            Side::Edge => Some(&self.edges),
            Side::Shared => None,
        }
    }
}

#[derive(Clone)]
struct Chunked {
    job: Job,
    relation: Relation,
    operands: Vec<(TermId, Tensor)>,
    fold: Fold,
}

impl Chunked {
    /// An extremum gives each chunk's share of a destination a row of its own, by shifting the
    /// destinations of chunk `i` down by `i` rows.
    fn chunks(&self) -> Result<impl ExactSizeIterator<Item = Chunk>> {
        let (src, dst) = self.relation.ends(self.job.terms.op)?;
        let order = self
            .relation
            .topology
            .adjacency(End::Dst)
            .map_or(&[][..], |adjacency| &adjacency.edges);
        Ok(order.chunks(chunk_len(&self.job)).enumerate().map(move |(index, edges)| {
            let list = |ids: &[u32], shift| {
                Ids::trusted(
                    edges.iter().map(|&edge| ids[edge as usize] + shift).collect::<Vec<_>>(),
                )
            };
            let (ends, edges) = ([list(src, 0), list(dst, 0)], Ids::trusted(edges.to_vec()));
            let targets = match (self.job.task, self.fold) {
                (Task::Edges, _) => edges.clone(),
                (_, Fold::Sum) => ends[1].clone(),
                _ => list(dst, index as u32),
            };
            Chunk { edges, ends, targets }
        }))
    }

    fn gather(&self, chunk: &Chunk) -> Result<Vec<Tensor>> {
        let rows = |(id, tensor): &(TermId, Tensor)| {
            chunk.ids(self.job.side(*id)).map_or(Ok(tensor.clone()), |ids| tensor.gather(ids))
        };
        self.operands.iter().map(rows).collect()
    }

    fn evaluate(&self, chunk: &Chunk, gathered: Vec<Tensor>) -> Result<Tensor> {
        let leaves = self.operands.iter().map(|operand| operand.0).zip(gathered);
        Evaluator::on_edges(&self.job, is_operand, leaves, (chunk.edges.len(), Some(&chunk.edges)))
            .edge_value(self.job.value)
    }

    fn backward(
        &self,
        grad: &Tensor,
        winners: Option<&Tensor>,
        wanted: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let (grad, mut totals) = (grad.contiguous()?, vec![None; wanted.len()]);
        for chunk in self.chunks()? {
            let (tape, mut gathered) = (Tape::new(), self.gather(&chunk)?);
            (0..wanted.len())
                .filter(|&i| wanted[i])
                .for_each(|i| gathered[i] = tape.watch(&gathered[i]));
            let values = self.evaluate(&chunk, gathered.clone())?;
            if !values.is_tracked() {
                break;
            }
            let gradients =
                tape.backward_from(&[(&values, &grad.gather_won(&chunk.targets, winners)?)])?;
            for (index, (id, operand)) in
                self.operands.iter().enumerate().filter(|(index, _)| wanted[*index])
            {
                let part = gradients.get(&gathered[index])?;
                let Some(ids) = chunk.ids(self.job.side(*id)) else {
                    accumulate(&mut totals[index], part.clone())?;
                    continue;
                };
                let zeros = || {
                    Tensor::zeros_for(
                        self.job.terms.op,
                        operand.shape(),
                        operand.dtype(),
                        operand.device(),
                    )
                };
                let total = totals[index].take().map_or_else(zeros, Ok)?;
                part.scatter_into(Fold::Sum, ids, &total, None)?;
                totals[index] = Some(total);
            }
        }
        Ok(totals)
    }
}

/// Runs a `Task::Edges`, or a `Task::Reduce` without a control.
pub(super) fn run(job: &Job, relation: &Relation, hoisted: &Hoisted) -> Result<Tensor> {
    let ids = job.operands();
    let inputs = ids.iter().map(|&id| tensor_of(hoisted, id)).collect::<Result<Vec<_>>>()?;
    let fold = if let Task::Reduce(fold) = job.task { fold } else { Fold::Sum };
    let operands = ids.iter().copied().zip(inputs.iter().map(|input| input.detach())).collect();
    let chunked = Chunked { job: job.clone(), relation: relation.clone(), operands, fold };
    let rows = match (job.task, fold) {
        (Task::Edges, _) => relation.num_edges(),
        (_, Fold::Sum) => relation.num_dst(),
        _ => relation.num_dst() + chunked.chunks()?.len(),
    };
    let (op, shape) = (job.terms.op, with_rows(rows, &job.shape));
    let out = Tensor::zeros_for(op, &shape, job.dtype, &job.device)?;
    let winners = (fold != Fold::Sum)
        .then(|| Tensor::empty(op, &shape, DType::U32, &job.device))
        .transpose()?;
    // For an extremum, the rows that were written and their destinations.
    let mut shares: Vec<(u32, u32)> = Vec::new();
    for chunk in chunked.chunks()? {
        let values = chunked.evaluate(&chunk, chunked.gather(&chunk)?)?;
        values.scatter_into(fold, &chunk.targets, &out, winners.as_ref())?;
        if fold != Fold::Sum {
            let mut own: Vec<_> = chunk
                .targets
                .values()
                .iter()
                .copied()
                .zip(chunk.ends[1].values().iter().copied())
                .collect();
            own.dedup();
            shares.append(&mut own);
        }
    }
    let out = record_result(&inputs, out, move |grad, wanted| {
        chunked.backward(grad, winners.as_ref(), wanted)
    })?;
    if fold == Fold::Sum {
        return Ok(out);
    }
    let (written, destinations): (Vec<u32>, Vec<u32>) = shares.into_iter().unzip();
    out.gather(&Ids::trusted(written))?.scatter(
        fold,
        &Ids::trusted(destinations),
        relation.num_dst(),
    )
}
