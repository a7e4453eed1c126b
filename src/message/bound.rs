//! A formula bound to its tensors, and the passes over the edges that compute it and its gradients.

use smallvec::SmallVec;

use crate::backend::{Ptr, Sweep};
use crate::plan::{self, Formula, Mode, Operand, Output, Seed, Side, Storage, Target, Value};
use crate::tensor::{Demand, Dropout};
use crate::{DType, Device, End, Relation, Result, Tensor};

/// A formula with a tensor for each operand.
#[derive(Clone)]
pub(super) struct Bound {
    pub op: &'static str,
    pub relation: Relation,
    pub formula: Formula,
    pub tensors: Vec<Tensor>,
    pub heads: usize,
    pub dropout: Option<Dropout>,
    pub dtype: DType,
    pub device: Device,
}

impl Bound {
    pub fn add(&mut self, side: Side, storage: Storage, width: usize, tensor: Tensor) -> Value {
        self.tensors.push(tensor);
        let operand = Operand { side, storage, per_head: true, width };
        if storage == Storage::Stats {
            self.formula.operand(operand)
        } else {
            self.formula.read(operand)
        }
    }

    pub fn width(&self, value: Value) -> usize {
        self.formula.widths[usize::from(self.formula.width(value))]
    }

    /// One pass by `end`. Returns a `[rows, heads, width]` tensor for each output, unless `onto`
    /// gives it one to add to.
    pub fn sweep(
        &self,
        end: End,
        mode: Mode,
        outputs: Vec<Output>,
        onto: &[Option<&Tensor>],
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
            adding: (0..).zip(onto).map(|(i, sum)| usize::from(sum.is_some()) << i).sum(),
            extra: extra.map_or(Ptr::NULL, Tensor::ptr),
        };
        let allocate = |(index, output): (usize, &Output)| {
            if let Some(&Some(sum)) = onto.get(index) {
                return Ok(sum.clone());
            }
            let rows = match output.target {
                Target::Row => topology.count(end),
                Target::Edge => topology.endpoints(self.op, end)?.len(),
                Target::Total => device.total_rows(&call)?,
            };
            let width = self.formula.widths[usize::from(output.width)];
            Tensor::empty(self.op, &[rows, self.heads, width], self.dtype, device)
        };
        let results: SmallVec<[Tensor; 2]> =
            program.outputs.iter().enumerate().map(allocate).collect::<Result<_>>()?;
        let outputs: SmallVec<[Ptr; 8]> = results.iter().map(Tensor::ptr).collect();
        device.sweep(&Sweep { outputs: &outputs, ..call })?;
        Ok(results)
    }

    pub fn single(
        &self,
        end: End,
        mode: Mode,
        value: Value,
        target: Target,
        extra: Option<&Tensor>,
    ) -> Result<Tensor> {
        Ok(self
            .sweep(end, mode, vec![self.formula.output(value, target)], &[], extra)?
            .swap_remove(0))
    }

    /// Whether to store a scalar for each edge and head between the two passes of backward. That
    /// spares the CPU a gather, and is done while the scalars are fewer than the result's elements.
    pub fn carries(&self, end: End, width: usize) -> bool {
        let topology = &self.relation.topology;
        !self.device.is_cuda()
            && !topology.is_complete()
            && topology.num_edges() <= topology.count(end) * width
    }

    /// The gradient of each wanted operand: a pass over the edges of each end that has one. If
    /// there are two, the first stores `carried` and the second reads it.
    pub fn gradients(
        mut self,
        first: End,
        seeds: &[Seed],
        carried: Option<Value>,
        demands: &[Demand],
    ) -> Result<Vec<Option<Tensor>>> {
        let wanted: SmallVec<[bool; 8]> = demands.iter().map(|demand| demand.wanted).collect();
        let contributions = plan::backward(&mut self.formula, seeds, &wanted)?;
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
            let so_far = |(&index, output): (&usize, &Output)| {
                let fits = output.target == Target::Row && self.formula.operands[index].per_head;
                demands[index].so_far.filter(|_| fits)
            };
            let onto: SmallVec<[_; 8]> = operands.iter().zip(&outputs).map(so_far).collect();
            outputs.extend(carried.map(|value| self.formula.output(value, Target::Edge)));
            let mut results = self.sweep(end, Mode::Sum, outputs, &onto, None)?;
            if let Some(value) = carried.take() {
                let stored = self.add(Side::Edge, Storage::Real, 1, results.remove(operands.len()));
                self.formula.nodes[usize::from(value)] = self.formula.nodes[usize::from(stored)];
            }
            for ((index, sums), onto) in operands.into_iter().zip(results).zip(onto) {
                if onto.is_some() {
                    continue;
                }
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
