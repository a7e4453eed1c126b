//! Second derivatives of a fused stage. Its kernels have only the first, so where more are asked
//! for, the stage runs again in strips, whose gradients are strips too.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::call::{Call, Values};
use super::inputs::Inputs;
use crate::ir::{End, Sink, TermId, Visit};
use crate::planner::{Goal, Plan, Style, Task};
use crate::tensor::{Dropout, record_substitute};
use crate::{DType, Device, Ids, Relation, Result, Tensor};

/// Records the substitute for `result`, which stage `index` of the call has given on `relation`.
pub(super) fn record(
    call: &Call,
    index: usize,
    relation: &Relation,
    values: &Values,
    result: &mut Tensor,
) -> Result<()> {
    if !result.is_tracked() {
        return Ok(());
    }
    let operands = call.plan.stages[index].operands.iter().map(|&id| values.get(id));
    let operands = operands.collect::<Result<SmallVec<[_; 8]>>>()?;
    let (plan, relation, dropouts) =
        (call.plan.clone(), relation.clone(), call.inputs.dropouts.clone());
    record_substitute(&operands, std::slice::from_mut(result), move |tensors| {
        again(&plan, index, &relation, &dropouts, tensors).map(|result| vec![result])
    })
}

fn again(
    plan: &Arc<Plan>,
    index: usize,
    relation: &Relation,
    dropouts: &[Dropout],
    tensors: &[Tensor],
) -> Result<Tensor> {
    let Goal { mut task, value, control, .. } = plan.stages[index].outcomes[0].goal;
    let roots: Vec<(TermId, Sink)> =
        [value].into_iter().chain(control).map(|id| (id, Sink::Edges)).collect();
    // The visit numbers its tensors as the stage does.
    let (Visit { mut terms, yields, .. }, _) = Visit::new(&plan.terms, &roots, plan.dtype)?;
    let mut relation = with_stored_edges(relation, tensors[0].device())?;
    if task == Task::Softmax(End::Src) {
        (task, terms, relation) = (Task::Softmax(End::Dst), terms.reversed(), relation.reverse());
    }
    let goal = Goal::new(&terms, task, yields[0].value, yields.get(1).map(|own| own.value))?;
    let inputs = Inputs::numbered(tensors, dropouts, plan.dtype.wide());
    Call::styled(terms, smallvec![goal], inputs, &[&relation], Style::Strips)?.run_one()
}

/// Sets the listed pairs apart from a complete relation's other cached forms.
struct Listed(Relation);

/// Strips need lists of edges, so a complete relation gets them here.
fn with_stored_edges(relation: &Relation, device: &Device) -> Result<Relation> {
    if !relation.topology.is_complete() {
        return Ok(relation.clone());
    }
    let list = || {
        let (sources, destinations) = (relation.num_src(), relation.num_dst());
        crate::topology::check_count("edges", relation.num_edges())?;
        let [src, dst] = [[1, sources], [destinations, 1]].map(|shape| {
            let nodes = Ids::trusted(Vec::from_iter(0..(shape[0] * shape[1]) as u32));
            let nodes = nodes.to_tensor(device)?.cast(DType::U32)?.reshape(&shape)?;
            nodes.broadcast_to(&[destinations, sources])?.reshape(&[relation.num_edges()])
        });
        Relation::from_tensors(sources, destinations, &src?, &dst?).map(Listed)
    };
    Ok(relation.topology.cache.get(&[device.id()], list)?.0.clone())
}
