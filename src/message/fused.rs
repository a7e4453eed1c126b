//! Runs a fused kernel forward, and its two passes backward.

use smallvec::SmallVec;

use super::job::{Hoisted, Task, tensor_of};
use super::kernel::Kernel;
use crate::backend::calls::{Fold, RowOp};
use crate::backend::{Ptr, Sweep};
use crate::plan::{
    self, Algebra, Formula, Mode, Op, Operand, Output, Seed, Side, Step, Storage, Target, Value,
};
use crate::shape::with_rows;
use crate::tensor::{Dropout, record_result};
use crate::{DType, Device, End, Relation, Result, Tensor};

/// A formula with a tensor for each operand.
#[derive(Clone)]
struct Bound {
    op: &'static str,
    relation: Relation,
    formula: Formula,
    tensors: Vec<Tensor>,
    heads: usize,
    dropout: Option<Dropout>,
    dtype: DType,
    device: Device,
}

impl Bound {
    fn add(&mut self, side: Side, storage: Storage, width: usize, tensor: Tensor) -> Value {
        self.tensors.push(tensor);
        let operand = Operand { side, storage, per_head: true, width };
        if storage == Storage::Stats {
            self.formula.operand(operand)
        } else {
            self.formula.read(operand)
        }
    }

    fn width(&self, value: Value) -> usize {
        self.formula.widths[usize::from(self.formula.width(value))]
    }

    /// One pass by `end`. Returns a `[rows, heads, width]` tensor for each output.
    fn sweep(
        &self,
        end: End,
        mode: Mode,
        outputs: Vec<Output>,
        extra: Option<&Tensor>,
    ) -> Result<SmallVec<[Tensor; 2]>> {
        let (topology, device) = (&*self.relation.topology, &self.device);
        let (program, sources) = self.formula.program(end, mode, outputs);
        let inputs: SmallVec<[Ptr; 8]> =
            sources.iter().map(|&operand| self.tensors[operand].ptr()).collect();
        let noise = self.dropout.as_ref().map(|dropout| dropout.noise(device)).transpose()?;
        let call = Sweep {
            topology,
            end,
            program: &program,
            dtype: self.dtype,
            heads: self.heads,
            widths: &self.formula.widths,
            constants: &self.formula.constants,
            noise: noise.unwrap_or_default(),
            inputs: &inputs,
            outputs: &[],
            extra: extra.map_or(Ptr::NULL, Tensor::ptr),
        };
        let allocate = |output: &Output| {
            let rows = match output.target {
                Target::Row => topology.count(end),
                Target::Edge => topology.endpoints(self.op, end)?.len(),
                Target::Total => device.total_rows(&call)?,
            };
            let width = self.formula.widths[usize::from(output.width)];
            Tensor::empty(self.op, &[rows, self.heads, width], self.dtype, device)
        };
        let results: SmallVec<[Tensor; 2]> =
            program.outputs.iter().map(allocate).collect::<Result<_>>()?;
        let outputs: SmallVec<[Ptr; 8]> = results.iter().map(Tensor::ptr).collect();
        device.sweep(&Sweep { outputs: &outputs, ..call })?;
        Ok(results)
    }

    fn single(
        &self,
        end: End,
        mode: Mode,
        value: Value,
        target: Target,
        extra: Option<&Tensor>,
    ) -> Result<Tensor> {
        Ok(self.sweep(end, mode, vec![self.formula.output(value, target)], extra)?.swap_remove(0))
    }

    /// Whether to store a scalar for each edge and head between the two passes of backward. That
    /// spares the CPU a gather, and is done while the scalars are fewer than the result's elements.
    fn carries(&self, end: End, width: usize) -> bool {
        let topology = &self.relation.topology;
        !self.device.is_cuda()
            && !topology.is_complete()
            && topology.num_edges() <= topology.count(end) * width
    }

    /// The gradient of each wanted operand: a pass over the edges of each end that has one. If
    /// there are two, the first stores `carried` and the second reads it.
    fn gradients(
        mut self,
        first: End,
        seeds: &[Seed],
        carried: Option<Value>,
        wanted: &[bool],
    ) -> Result<Vec<Option<Tensor>>> {
        let contributions = plan::backward(&mut self.formula, seeds, wanted)?;
        let needed = || {
            contributions
                .iter()
                .enumerate()
                .filter_map(|(operand, value)| Some((operand, (*value)?)))
        };
        let needs = |end| {
            needed().any(|(operand, _)| self.formula.operands[operand].side == Side::Node(end))
        };
        let host = if needs(first) || !needs(first.other()) { first } else { first.other() };
        let mut carried = carried.filter(|_| needs(first) && needs(first.other()));
        let mut gradients = vec![None; wanted.len()];
        for end in [first, first.other()] {
            let (operands, mut outputs): (Vec<usize>, Vec<Output>) = needed()
                .filter_map(|(index, node)| {
                    let Operand { side, width, .. } = self.formula.operands[index];
                    let target = match side {
                        Side::Node(own) if own == end => Target::Row,
                        Side::Edge if end == host => Target::Edge,
                        Side::Shared if end == host => Target::Total,
                        _ => return None,
                    };
                    let width = self.formula.widths.iter().position(|&known| known == width)? as u8;
                    Some((index, Output { node, width, target }))
                })
                .unzip();
            if operands.is_empty() {
                continue;
            }
            outputs.extend(carried.map(|value| self.formula.output(value, Target::Edge)));
            let mut results = self.sweep(end, Mode::Sum, outputs, None)?;
            if let Some(value) = carried.take() {
                let stored = self.add(Side::Edge, Storage::Real, 1, results.remove(operands.len()));
                self.formula.nodes[usize::from(value)] = self.formula.nodes[usize::from(stored)];
            }
            for (index, sums) in operands.into_iter().zip(results) {
                let (Operand { per_head, width, .. }, shape) =
                    (self.formula.operands[index], self.tensors[index].shape());
                gradients[index] = Some(
                    sums.sum_to(&[shape[0], if per_head { self.heads } else { 1 }, width])?
                        .reshape(shape)?,
                );
            }
        }
        Ok(gradients)
    }
}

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
            bound.sweep(end, Mode::Softmax { score: value }, vec![], Some(stats))?;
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
    let result = out.reshape(&with_rows(out.shape()[0], &kernel.shape))?;
    if !inputs.iter().any(Tensor::is_tracked) {
        return Ok((result, winners));
    }

    let out = matches!(task, Task::Softmax(_) | Task::Attend).then_some(out);
    let extra = extra.filter(|_| !matches!(task, Task::Softmax(_)));
    let backward = move |grad: &Tensor, wanted: &[bool]| {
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
                    return bound.gradients(end.other(), &seeds, Some(gradient), wanted);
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
        bound.gradients(end, &seeds, None, wanted)
    };
    Ok((record_result(&inputs.iter().collect::<SmallVec<[_; 8]>>(), result, backward)?, winners))
}
