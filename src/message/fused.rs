//! Runs a fused kernel forward, and seeds its gradients.

use smallvec::SmallVec;

use super::bound::Bound;
use super::job::{Hoisted, Task, tensor_of};
use super::kernel::Kernel;
use crate::backend::calls::{Fold, RowOp};
use crate::plan::{Algebra, Mode, Op, Seed, Side, Step, Storage, Target};
use crate::shape::with_rows;
use crate::tensor::{Demand, record_demands};
use crate::{DType, Relation, Result, Tensor};

/// The result, and for an extremum the `u32` edge that won each element.
pub(super) fn run(
    kernel: &Kernel,
    relation: &Relation,
    hoisted: &Hoisted,
) -> Result<(Tensor, Option<Tensor>)> {
    let Kernel { op, task, value, control, heads, dtype, ref device, .. } = *kernel;
    let inputs = kernel.bindings.iter().map(|binding| {
        let tensor = tensor_of(hoisted, binding.term)?;
        let Some(shape) = &binding.expand else { return Ok(tensor.clone()) };
        tensor
            .with_row_rank(shape.len())?
            .broadcast_to(&with_rows(tensor.shape()[0], shape))?
            .contiguous()
    });
    let inputs = inputs.collect::<Result<SmallVec<[Tensor; 4]>>>()?;
    let bound = Bound {
        op,
        relation: relation.clone(),
        formula: kernel.formula.clone(),
        tensors: inputs.iter().map(Tensor::detach).collect(),
        heads,
        dropout: kernel.dropout.clone(),
        dtype,
        device: device.clone(),
    };
    let (end, width) = (task.end(), bound.width(value));
    let rows = relation.topology.count(end);
    // The statistics of a softmax, or the winners of an extremum.
    let extra = match task {
        Task::Softmax(_) | Task::Attend => {
            Some(Tensor::empty(op, &[rows, heads, 4], dtype, device)?)
        }
        _ if kernel.is_extremum() => {
            Some(Tensor::empty(op, &with_rows(rows, &kernel.shape), DType::U32, device)?)
        }
        _ => None,
    };
    let out = match (task, &extra) {
        (Task::Softmax(_), Some(stats)) => {
            relation.ends(op)?;
            bound.sweep(end, Mode::Softmax { score: value }, vec![], &[], Some(stats))?;
            let mut second = bound.clone();
            let stats = second.add(Side::Node(end), Storage::Stats, 1, stats.clone());
            let weight = second.formula.weight(value, stats);
            second.single(end, Mode::Sum, weight, Target::Edge, None)?
        }
        (Task::Attend, stats) => bound.single(
            end,
            Mode::Softmax { score: control.unwrap_or(value) },
            value,
            Target::Row,
            stats.as_ref(),
        )?,
        (Task::Reduce(fold), Some(winners)) => bound.single(
            end,
            Mode::Extremum { largest: fold == Fold::Max, keep: control },
            value,
            Target::Row,
            Some(winners),
        )?,
        (Task::Reduce(_), None) => bound.single(end, Mode::Sum, value, Target::Row, None)?,
        _ => bound.single(end, Mode::Sum, value, Target::Edge, None)?,
    };
    let winners = extra.clone().filter(|_| kernel.is_extremum());
    let mut result = out.reshape(&with_rows(out.shape()[0], &kernel.shape))?;
    if !inputs.iter().any(Tensor::is_tracked) {
        return Ok((result, winners));
    }

    let out = matches!(task, Task::Softmax(_) | Task::Attend).then_some(out);
    let extra = extra.filter(|_| !matches!(task, Task::Softmax(_)));
    let backward = move |grads: &[Option<Tensor>], demands: &[Demand]| {
        let [Some(grad)] = grads else { return Ok(vec![]) };
        let (mut bound, grad, node) = (bound.clone(), grad.contiguous()?, Side::Node(end));
        let side = if matches!(task, Task::Edges | Task::Softmax(_)) { Side::Edge } else { node };
        let upstream = bound.add(side, Storage::Real, width, grad.clone());
        let mut seeds = vec![Seed { value, gradient: upstream }];
        match (&out, &extra, control) {
            // With weight w, the message gets w g and the score w (g . message - g . out).
            (Some(out), Some(stats), Some(score)) => {
                out.row_kernel(
                    RowOp::Dot { other: grad.ptr(), rows: stats.len() / 4, stride: 4 },
                    &stats.narrow(2, 2, 1)?,
                )?;
                let stats = bound.add(node, Storage::Stats, 1, stats.clone());
                let formula = &mut bound.formula;
                let (weight, delta) =
                    (formula.weight(score, stats), formula.push(Step::Stat(stats, 2), 0));
                let product = formula.map(Op::Mul, &[upstream, value]);
                let own = formula.sum(product);
                let excess = formula.map(Op::Sub, &[own, delta]);
                seeds[0].gradient = formula.map(Op::Mul, &[weight, upstream]);
                let gradient = formula.map(Op::Mul, &[weight, excess]);
                seeds.push(Seed { value: score, gradient });
                if bound.carries(end, width) {
                    return bound.gradients(end.other(), &seeds, Some(gradient), demands);
                }
            }
            // The score gets w (g - the group's sum of w g).
            (Some(weights), ..) => {
                let weight = bound.add(Side::Edge, Storage::Real, 1, weights.clone());
                let product = bound.formula.map(Op::Mul, &[weight, upstream]);
                let sums = bound.single(end, Mode::Sum, product, Target::Row, None)?;
                let delta = bound.add(node, Storage::Real, 1, sums);
                let excess = bound.formula.map(Op::Sub, &[upstream, delta]);
                seeds[0].gradient = bound.formula.map(Op::Mul, &[weight, excess]);
            }
            (None, Some(winners), _) => {
                let (won, zero) = (
                    bound.add(node, Storage::Winners, width, winners.clone()),
                    bound.formula.constant(0.0),
                );
                seeds[0].gradient = bound.formula.map(Op::Select, &[won, upstream, zero]);
            }
            (None, None, _) => {}
        }
        bound.gradients(end, &seeds, None, demands)
    };
    let inputs: SmallVec<[_; 8]> = inputs.iter().collect();
    record_demands(&inputs, std::slice::from_mut(&mut result), backward)?;
    Ok((result, winners))
}
