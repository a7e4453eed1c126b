//! Runs a stage as frameworks without fusion do: gather to the edges, compute, scatter.

use super::call::{Call, Values};
use super::evaluate::{Context, Evaluator};
use crate::ir::{Form, Op, Read, Side};
use crate::planner::{Goal, Task};
use crate::tensor::{Argument, Gate};
use crate::{Reduce, Relation, Result, Tensor};

pub(super) fn run(
    call: &Call,
    goal: &Goal,
    relation: &Relation,
    earlier: &Values,
) -> Result<Tensor> {
    let (plan, end) = (&*call.plan, goal.task.end());
    let op = plan.terms.op;
    let (groups, count) = (relation.end_ids(op, end)?, relation.topology.count(end));
    let mut evaluator =
        Evaluator::new(Context::of(call), &goal.roots(), |_| false, Values::default())
            .on_edges(relation.num_edges(), None);
    if relation.num_edges() == 0 {
        evaluator.gate(Side::Shared, || Ok(Gate::Nonzero))?;
    }
    for id in 0..plan.terms.len() {
        if plan.terms[id].form == Form::InverseDegree && evaluator.needs(id) {
            let shares = relation.degree_power(end, -1.0, plan.dtype, &call.device)?;
            evaluator.give(id, shares.gather(&groups)?);
        }
        if let Form::Read(Read { side: Side::Node(end), slot, .. }) = plan.terms[id].form
            && evaluator.needs(id)
        {
            evaluator.give(id, call.inputs.tensors[slot].gather(&*relation.end_ids(op, end)?)?);
        }
    }
    for (id, result) in &earlier.0 {
        if evaluator.needs(*id) {
            evaluator.give(*id, result.gather(&groups)?);
        }
    }
    let mut weights = || {
        let scores = evaluator.edge_value(goal.control.unwrap_or(goal.value))?.widened()?;
        let largest = scores.detach().scatter(Reduce::Max, &groups, count)?;
        // A finite floor, so that a fully masked group gives zeros rather than NaN.
        let shift = largest.maximum(plan.dtype.precision(op)?.lowest())?;
        let powers = scores.sub(&shift.gather(&groups)?)?.exp()?;
        let sums = powers.scatter(Reduce::Sum, &groups, count)?;
        let weights = powers.div(&sums.keep_or(&sums, 1.0)?.gather(&groups)?)?;
        if !plan.masked {
            return Ok(weights);
        }
        // A masked edge has no weight, even where the others' is NaN.
        let compared = [Argument::Number(f64::NEG_INFINITY), Argument::Tensor(scores.detach())];
        weights.keep_or(&Tensor::apply(Op::AtLeast, &compared.each_ref())?.sub(1.0)?, 0.0)
    };
    match goal.task {
        Task::Edges => evaluator.edge_value(goal.value),
        Task::Reduce(_) | Task::ArgMax => {
            let by = goal.task.reducer().unwrap_or(Reduce::Sum);
            evaluator.edge_value(goal.value)?.scatter(by, &groups, count)
        }
        Task::Softmax(_) => weights(),
        Task::Attend => {
            let (weights, rank) = (weights()?, goal.shape.len());
            let messages = evaluator.edge_value(goal.value)?.with_row_rank(rank)?;
            weights.with_row_rank(rank)?.mul(&messages)?.scatter(Reduce::Sum, &groups, count)
        }
    }
}
