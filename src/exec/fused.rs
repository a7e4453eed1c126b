//! Runs the passes of a fused stage, forward and backward.

use std::sync::Arc;

use smallvec::SmallVec;

use super::call::{Call, Values};
use crate::backend::Sweep;
use crate::backend::calls::RowOp;
use crate::ir::{End, Operand, Output, Target};
use crate::planner::{Fills, Fused, Outcome, Pass, Role, Task};
use crate::shape::with_rows;
use crate::tensor::{Demand, Dropout, record_demands};
use crate::topology::Topology;
use crate::{DType, Device, Error, Relation, Result, Tensor};

/// A fused stage with a tensor for each operand that has one yet.
#[derive(Clone)]
struct Bound {
    op: &'static str,
    route: Arc<Fused>,
    topology: Arc<Topology>,
    tensors: Vec<Option<Tensor>>,
    dropout: Option<Dropout>,
    /// Of the result.
    dtype: DType,
    device: Device,
}

impl Bound {
    fn slot(&mut self, role: Role) -> &mut Option<Tensor> {
        &mut self.tensors[self.route.passes.index(role)]
    }

    fn tensor(&self, operand: usize) -> Result<&Tensor> {
        let missing = || Error::invalid("plan", "an operand was not computed");
        self.tensors[operand].as_ref().ok_or_else(missing)
    }

    fn role(&self, role: Role) -> Result<&Tensor> {
        self.tensor(self.route.passes.index(role))
    }

    /// Runs one pass, and puts its outputs among the operands or into `gradients`. A gradient that
    /// its input has already is added to in place.
    fn sweep(
        &mut self,
        pass: &Pass,
        demands: &[Demand],
        gradients: &mut [Option<Tensor>],
    ) -> Result<()> {
        let (Pass { end, program, .. }, route) = (pass, self.route.clone());
        let (topology, device, passes) = (&*self.topology, &self.device, &route.passes);
        let (sizes, heads, widths) = (topology.sizes(*end), route.heads, &passes.widths[..]);
        let (capabilities, wide) = (device.capabilities(), self.dtype.wide());
        let blocks = capabilities.neighbor_blocks(program, sizes, heads, widths, wide);
        let work = topology.work(device, *end, blocks)?;
        let needs_edges = program.needs_edge_ids() && !sizes.complete;
        let edges = needs_edges.then(|| topology.edge_order(device, *end, blocks)).transpose()?;

        let (mut adding, mut results) = (0, SmallVec::<[Tensor; 2]>::new());
        for (index, (&Output { width, target, .. }, fills)) in
            program.outputs.iter().zip(&pass.fills).enumerate()
        {
            // What is summed further stays wide.
            let dtype = match *fills {
                _ if target == Target::Total => wide,
                _ if target == Target::Row && !capabilities.narrow_rows => wide,
                Fills::Operand(Role::Result) => self.dtype,
                Fills::Gradient(own) if passes.operands[own].per_head => self.tensor(own)?.dtype(),
                Fills::Operand(_) | Fills::Gradient(_) => wide,
            };
            if let (&Fills::Gradient(operand), Target::Row) = (fills, target)
                && let Some(sum) = demands[operand].so_far.filter(|sum| sum.dtype() == dtype)
                && passes.operands[operand].per_head
            {
                adding |= 1 << index;
                results.push(sum.clone());
                continue;
            }
            let shape = [device.output_rows(&work, target), heads, widths[usize::from(width)]];
            results.push(Tensor::empty(self.op, &shape, dtype, device)?);
        }
        {
            let inputs = pass.sources.iter().map(|&operand| Ok(self.tensor(operand)?.view()));
            let noise = self.dropout.as_ref().map(|dropout| dropout.noise(device)).transpose()?;
            device.sweep(&Sweep {
                work: &work,
                edges: edges.as_deref(),
                end: *end,
                program,
                dtype: wide,
                heads,
                widths,
                constants: &pass.constants,
                noise: noise.unwrap_or_default(),
                inputs: &inputs.collect::<Result<SmallVec<[_; 8]>>>()?,
                outputs: &results.iter().map(Tensor::view).collect::<SmallVec<[_; 4]>>(),
                adding,
                extra: self.role(Role::Extra).ok().map(Tensor::view),
            })?;
        }

        for (index, (&fills, sums)) in pass.fills.iter().zip(results).enumerate() {
            match fills {
                Fills::Operand(role) => *self.slot(role) = Some(sums),
                Fills::Gradient(_) if adding >> index & 1 == 1 => {}
                Fills::Gradient(operand) => {
                    let (Operand { per_head, width, .. }, shape) =
                        (passes.operands[operand], self.tensor(operand)?.shape());
                    let own = [shape[0], if per_head { heads } else { 1 }, width];
                    gradients[operand] = Some(sums.sum_to(&own)?.reshape(shape)?);
                }
            }
        }
        Ok(())
    }

    fn backward(
        mut self,
        task: Task,
        grad: &Tensor,
        demands: &[Demand],
    ) -> Result<Vec<Option<Tensor>>> {
        let (grad, route) = (grad.contiguous()?, self.route.clone());
        if task == Task::Attend {
            // The third statistic is the product of each head's result with its gradient.
            let stats = self.role(Role::Extra)?;
            let product = RowOp::Dot { other: grad.view(), rows: stats.len() / 4, stride: 4 };
            self.role(Role::Result)?.row_kernel(product, &stats.narrow(2, 2, 1)?)?;
        }
        *self.slot(Role::Upstream) = Some(grad);
        let mut gradients = vec![None; demands.len()];
        for pass in route.passes.backward(self.topology.sizes(End::Dst)).0 {
            self.sweep(pass, demands, &mut gradients)?;
        }
        Ok(gradients)
    }
}

pub(super) fn run(
    call: &Call,
    outcome: &Outcome,
    route: &Arc<Fused>,
    relation: &Relation,
    values: &Values,
) -> Result<Tensor> {
    let inputs = route.bindings.iter().map(|binding| {
        let tensor = values.get(binding.term)?;
        let Some(shape) = &binding.expand else { return Ok(tensor.clone()) };
        let rows = with_rows(tensor.shape()[0], shape);
        tensor.with_row_rank(shape.len())?.broadcast_to(&rows)?.contiguous()
    });
    let inputs = inputs.collect::<Result<SmallVec<[Tensor; 4]>>>()?;
    let (goal, dtype) = (&outcome.goal, call.plan.dtype_of(outcome));
    let (op, device, task) = (call.plan.terms.op, &call.device, goal.task);
    let mut tensors: Vec<_> = inputs.iter().map(|input| Some(input.detach())).collect();
    tensors.resize(route.passes.operands.len(), None);
    let mut bound = Bound {
        op,
        route: route.clone(),
        topology: relation.topology.clone(),
        tensors,
        dropout: route.dropout.map(|number| call.inputs.dropouts[number].clone()),
        dtype,
        device: device.clone(),
    };
    let rows = relation.topology.count(task.end());
    *bound.slot(Role::Extra) = match task {
        Task::Softmax(_) | Task::Attend => {
            Some(Tensor::empty(op, &[rows, route.heads, 4], dtype.wide(), device)?)
        }
        Task::Edges | Task::Reduce(_) | Task::ArgMax => {
            let winners = || Tensor::empty(op, &with_rows(rows, &goal.shape), DType::U32, device);
            task.reducer().filter(|by| by.has_winner()).map(|_| winners()).transpose()?
        }
    };
    route.passes.forward.iter().try_for_each(|pass| bound.sweep(pass, &[], &mut []))?;

    let out = bound.role(Role::Result)?;
    let mut result = out.reshape(&with_rows(out.shape()[0], &goal.shape))?;
    // Backward keeps only what it reads.
    match task {
        Task::ArgMax => return bound.role(Role::Extra)?.winners_as_ids(),
        Task::Edges | Task::Reduce(_) => *bound.slot(Role::Result) = None,
        Task::Softmax(_) => *bound.slot(Role::Extra) = None,
        Task::Attend => {}
    }
    let backward = move |grads: &[Option<Tensor>], demands: &[Demand]| match grads {
        [Some(grad)] => bound.clone().backward(task, grad, demands),
        _ => Ok(vec![]),
    };
    let inputs: SmallVec<[_; 8]> = inputs.iter().collect();
    record_demands(&inputs, std::slice::from_mut(&mut result), backward)?;
    Ok(result)
}
