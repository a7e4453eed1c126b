//! Runs what no kernel can, such as an MLP on each edge, on a bounded number of edges at a time.
//! Backward computes each chunk again, so no wide value outlives its chunk.

use std::sync::Arc;

use super::call::{Call, Values};
use super::evaluate::{Context, Evaluator};
use crate::ir::{Side, Term, TermId};
use crate::planner::{Goal, Plan, Stage, Task};
use crate::shape::with_rows;
use crate::tensor::{Dropout, accumulate, record_result};
use crate::{DType, Device, End, Ids, Reduce, Relation, Result, Tape, Tensor};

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
    plan: Arc<Plan>,
    goal: Goal,
    device: Device,
    dropouts: Vec<Dropout>,
    types: Vec<Ids>,
    /// The edges in a chunk.
    len: usize,
    relation: Relation,
    operands: Vec<(TermId, Tensor)>,
    fold: Reduce,
}

impl Chunked {
    /// An extremum gives each chunk's share of a destination a row of its own, by shifting the
    /// destinations of chunk `i` down by `i` rows.
    fn chunks(&self) -> Result<impl ExactSizeIterator<Item = Chunk>> {
        let (src, dst) = self.relation.ends(self.plan.terms.op)?;
        let order = &self.relation.topology.adjacency(End::Dst)?.edges;
        Ok(order.chunks(self.len).enumerate().map(move |(index, edges)| {
            let list = |ids: &[u32], shift| {
                Ids::trusted(
                    edges.iter().map(|&edge| ids[edge as usize] + shift).collect::<Vec<_>>(),
                )
            };
            let (ends, edges) = ([list(src, 0), list(dst, 0)], Ids::trusted(edges.to_vec()));
            let targets = match (self.goal.task, self.fold) {
                (Task::Edges, _) => edges.clone(),
                (_, Reduce::Sum) => ends[1].clone(),
                _ => list(dst, index as u32),
            };
            Chunk { edges, ends, targets }
        }))
    }

    fn gather(&self, chunk: &Chunk) -> Result<Vec<Tensor>> {
        let rows = |(id, tensor): &(TermId, Tensor)| {
            chunk
                .ids(self.plan.terms[*id].rows())
                .map_or(Ok(tensor.clone()), |ids| tensor.gather(ids))
        };
        self.operands.iter().map(rows).collect()
    }

    fn evaluate(&self, chunk: &Chunk, gathered: Vec<Tensor>) -> Result<Tensor> {
        let leaves = self.operands.iter().map(|operand| operand.0).zip(gathered);
        let Self { plan, device, dropouts, goal, .. } = self;
        let types =
            self.types.iter().map(|own| own.gather(&chunk.edges)).collect::<Result<Vec<_>>>()?;
        let context = Context { plan, device, tensors: &[], dropouts, types: &types };
        Evaluator::new(context, &goal.roots(), Term::is_operand, Values(leaves.collect()))
            .on_edges(chunk.edges.len(), Some(&chunk.edges))
            .edge_value(goal.value)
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
                let Some(ids) = chunk.ids(self.plan.terms[*id].rows()) else {
                    accumulate(&mut totals[index], part.clone())?;
                    continue;
                };
                let zeros = || {
                    Tensor::zeros_for(
                        self.plan.terms.op,
                        operand.shape(),
                        operand.dtype(),
                        operand.device(),
                    )
                };
                let total = totals[index].take().map_or_else(zeros, Ok)?;
                part.scatter_into(Reduce::Sum, ids, &total, None)?;
                totals[index] = Some(total);
            }
        }
        Ok(totals)
    }
}

/// Runs a `Task::Edges`, or a `Task::Reduce` without a control.
pub(super) fn run(
    call: &Call,
    Stage { goal, operands, .. }: &Stage,
    len: usize,
    relation: &Relation,
    values: &Values,
) -> Result<Tensor> {
    let inputs = operands.iter().map(|&id| values.get(id)).collect::<Result<Vec<_>>>()?;
    let (plan, device, fold) =
        (&call.plan, &call.device, goal.task.reducer().unwrap_or(Reduce::Sum));
    let chunked = Chunked {
        plan: plan.clone(),
        goal: goal.clone(),
        device: device.clone(),
        dropouts: call.inputs.dropouts.clone(),
        types: call.inputs.types.clone(),
        len,
        relation: relation.clone(),
        operands: operands.iter().copied().zip(inputs.iter().map(|input| input.detach())).collect(),
        fold,
    };
    let rows = match (goal.task, fold) {
        (Task::Edges, _) => relation.num_edges(),
        (_, Reduce::Sum) => relation.num_dst(),
        _ => relation.num_dst() + chunked.chunks()?.len(),
    };
    let (op, shape) = (plan.terms.op, with_rows(rows, &goal.shape));
    let out = Tensor::zeros_for(op, &shape, plan.dtype, device)?;
    let winners =
        (fold != Reduce::Sum).then(|| Tensor::empty(op, &shape, DType::U32, device)).transpose()?;
    // For an extremum, the rows that were written and their destinations.
    let mut shares: Vec<(u32, u32)> = Vec::new();
    for chunk in chunked.chunks()? {
        let values = chunked.evaluate(&chunk, chunked.gather(&chunk)?)?;
        values.scatter_into(fold, &chunk.targets, &out, winners.as_ref())?;
        if fold != Reduce::Sum {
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
    if fold == Reduce::Sum {
        return Ok(out);
    }
    let (written, destinations): (Vec<u32>, Vec<u32>) = shares.into_iter().unzip();
    out.gather(&Ids::trusted(written))?.scatter(
        fold,
        &Ids::trusted(destinations),
        relation.num_dst(),
    )
}
