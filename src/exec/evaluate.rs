//! Evaluates terms with dense tensor operations: on nodes when they are hoisted, and on edges for
//! the materialized and the chunked path.

use smallvec::SmallVec;

use super::call::{Call, Values};
use crate::ir::{Form, Op, Side, Term, TermId, Terms};
use crate::shape::{split_last, with_rows};
use crate::tensor::{Argument, Dropout, Gate};
use crate::{DType, Device, Error, Ids, Result, Tensor};

/// What terms refer to.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub terms: &'a Terms,
    /// Of the products' factors.
    pub dtype: DType,
    /// Whether a zero gradient must stay zero against any slope.
    pub masked: bool,
    pub device: &'a Device,
    pub tensors: &'a [Tensor],
    pub dropouts: &'a [Dropout],
    /// The types of the edges at hand.
    pub types: &'a [Ids],
}

impl<'a> Context<'a> {
    pub fn of(call: &'a Call) -> Self {
        let (tensors, dropouts) = (&call.inputs.tensors, &call.inputs.dropouts);
        Self {
            terms: &call.plan.terms,
            dtype: call.plan.dtype,
            masked: call.plan.masked,
            device: &call.device,
            tensors,
            dropouts,
            types: &call.inputs.types,
        }
    }
}

/// Vectors up to this width, such as scores and positions, take little room and are not rounded.
const FEW: usize = 4;

/// Computes `[rows, ...shape]` values, with one row for what all edges share.
pub(super) struct Evaluator<'a> {
    context: Context<'a>,
    values: Values,
    /// Remaining uses. A value is dropped after its last.
    uses: Vec<usize>,
    /// The gate of each side that has one.
    gates: Vec<(Side, Gate)>,
    /// The edges at hand, which dropout hashes: their number and, unless they are all, their ids.
    edges: (usize, Option<&'a Ids>),
}

impl<'a> Evaluator<'a> {
    /// `known` holds at least the terms that `is_leaf` accepts, which are not computed.
    pub fn new(
        context: Context<'a>,
        roots: &[TermId],
        is_leaf: impl Fn(&Term) -> bool,
        known: Values,
    ) -> Self {
        let uses = context.terms.uses(roots, is_leaf);
        Self { context, values: known, uses, gates: Vec::new(), edges: (0, None) }
    }

    /// Makes the rows edges: `count` of them, with these ids unless they are all.
    pub fn on_edges(self, count: usize, ids: Option<&'a Ids>) -> Self {
        Self { edges: (count, ids), ..self }
    }

    pub fn needs(&self, id: TermId) -> bool {
        self.uses[id] > 0
    }

    fn knows(&self, id: TermId) -> bool {
        self.values.0.iter().any(|known| known.0 == id)
    }

    pub fn give(&mut self, id: TermId, value: Tensor) {
        self.values.0.push((id, value));
    }

    /// Sets the gate of the values of one side, unless it is set.
    pub fn gate(&mut self, side: Side, make: impl FnOnce() -> Result<Gate>) -> Result<()> {
        if self.gates.iter().all(|known| known.0 != side) {
            self.gates.push((side, make()?));
        }
        Ok(())
    }

    fn gate_of(&self, term: &Term) -> Gate {
        let own = self.gates.iter().find(|known| Some(known.0) == term.side);
        let otherwise = if self.context.masked { Gate::Nonzero } else { Gate::Open };
        own.map_or(otherwise, |own| own.1.clone())
    }

    pub fn value(&mut self, id: TermId) -> Result<Tensor> {
        let value = match self.values.0.iter().position(|known| known.0 == id) {
            Some(index) => self.values.0.swap_remove(index).1,
            None => self.compute(id)?,
        };
        self.uses[id] = self.uses[id].saturating_sub(1);
        if self.needs(id) {
            self.give(id, value.clone());
        }
        Ok(value)
    }

    /// Computes all that is needed in the order of the terms, which takes no stack.
    pub fn compute_in_order(&mut self) -> Result<()> {
        for id in 0..self.uses.len() {
            if self.needs(id) && self.context.terms[id].number().is_none() && !self.knows(id) {
                let value = self.compute(id)?;
                self.give(id, value);
            }
        }
        Ok(())
    }

    /// The values of the roots.
    pub fn all(mut self, roots: &[TermId]) -> Result<Values> {
        self.compute_in_order()?;
        roots.iter().map(|&id| Ok((id, self.value(id)?))).collect::<Result<_>>().map(Values)
    }

    /// The value with a row for each edge, even if all edges share it.
    pub fn edge_value(&mut self, id: TermId) -> Result<Tensor> {
        let (value, (count, _)) = (self.value(id)?, self.edges);
        let shape = with_rows(count, &self.context.terms[id].shape);
        if *value.shape() == *shape { Ok(value) } else { value.broadcast_to(&shape) }
    }

    fn ranked(&mut self, id: TermId, rank: usize) -> Result<Tensor> {
        let (value, dtype) = (self.value(id)?, self.context.dtype);
        if value.dtype().is_float() { value } else { value.cast(dtype.wide())? }.with_row_rank(rank)
    }

    fn compute(&mut self, id: TermId) -> Result<Tensor> {
        let Context { terms, dtype, device, tensors, dropouts, types, .. } = self.context;
        let (term, gate) = (&terms[id], self.gate_of(&terms[id]));
        let (rank, wide) = (term.shape.len(), dtype.wide());
        let shaped = |value: Tensor| value.reshape(&with_rows(value.shape()[0], &term.shape));
        match term.form {
            Form::Read(read) if read.side == Side::Shared => {
                tensors[read.slot].reshape(&with_rows(1, &term.shape))
            }
            Form::Read(read) => shaped(tensors[read.slot].clone()),
            Form::InverseDegree | Form::Stored { .. } => {
                Err(Error::invalid("plan", "an operand was not computed"))
            }
            Form::Constant(bits) => Tensor::full(&[1], f64::from_bits(bits), wide, device),
            Form::Map(op) => {
                let all_numbers = term.args.iter().all(|&arg| terms[arg].number().is_some());
                let args = term.args.iter().map(|&arg| match terms[arg].number() {
                    Some(value) if !all_numbers => Ok(Argument::Number(value)),
                    _ => self.ranked(arg, rank).map(Argument::Tensor),
                });
                let mut args: SmallVec<[Argument; 3]> = args.collect::<Result<_>>()?;

                let into = (term.width() <= FEW && dtype != wide).then_some(wide);
                if let (Op::Add, [Argument::Tensor(_), Argument::Tensor(_)], None) =
                    (op, &args[..], into)
                    && let (Some(Argument::Tensor(right)), Some(Argument::Tensor(left))) =
                        (args.pop(), args.pop())
                {
                    return left.add_reusing(&right);
                }
                Tensor::apply_as(op, &args.iter().collect::<SmallVec<[_; 3]>>(), gate, into)
            }
            Form::Sum => match (&terms[term.args[0]], self.uses[term.args[0]]) {
                (Term { form: Form::Map(Op::Mul), args, side: Some(Side::Node(_)), .. }, 1)
                    if !self.knows(term.args[0]) =>
                {
                    self.ranked(args[0], rank)?.dot(&self.ranked(args[1], rank)?, gate)
                }
                _ => shaped(self.ranked(term.args[0], rank)?.wide_sum(rank)?),
            },
            Form::SumOver(axis) => shaped(self.ranked(term.args[0], rank)?.sum(1 + axis)?),
            Form::Shift => {
                let largest = self.ranked(term.args[0], rank)?.detach().max(rank)?.widened()?;
                shaped(largest.maximum(dtype.precision(terms.op)?.lowest())?)
            }
            Form::Lookup(list) => {
                self.value(term.args[0])?.reshape(&terms[term.args[0]].shape)?.gather(&types[list])
            }
            Form::Matmul => {
                let weight = self.value(term.args[1])?.reshape(&terms[term.args[1]].shape)?;
                let dtype = if weight.shape()[0] <= FEW { wide } else { dtype };
                self.ranked(term.args[0], rank)?
                    .cast(dtype)?
                    .matmul_gated(&weight.cast(dtype)?, gate)
            }
            Form::Concat => {
                let parts = term
                    .args
                    .iter()
                    .map(|&part| self.ranked(part, rank))
                    .collect::<Result<Vec<_>>>()?;
                let rows =
                    parts.iter().map(|part| part.shape()[0]).find(|&rows| rows != 1).unwrap_or(1);
                let leading = with_rows(rows, split_last(&term.shape).0);
                let parts = parts
                    .iter()
                    .map(|part| part.broadcast_to(&[&leading, &part.shape()[rank..]].concat()));
                Tensor::concat(&parts.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), rank)
            }
            Form::Reshape => shaped(self.value(term.args[0])?),
            Form::Slice { axis, start } => {
                self.ranked(term.args[0], rank)?.narrow(1 + axis, start, term.shape[axis])
            }
            Form::Pad { axis, start } => {
                self.ranked(term.args[0], rank)?.padded(1 + axis, start, term.shape[axis])
            }
            Form::Expand => {
                let value = self.ranked(term.args[0], rank)?;
                value.broadcast_to(&with_rows(value.shape()[0], &term.shape))
            }
            Form::Won => {
                let ids =
                    self.edges.1.ok_or_else(|| Error::invalid("plan", "the edges have no ids"))?;
                let sides =
                    [self.value(term.args[0])?, ids.to_tensor(device)?.with_row_rank(rank)?];
                let [winners, ids] = sides.map(|side| side.cast(DType::F64).map(Argument::Tensor));
                Tensor::apply(Op::Equal, &[&winners?, &ids?])?.cast(wide)
            }
            Form::Transpose => self.value(term.args[0])?.t(),
            Form::Keep(dropout) => {
                let (count, ids) = self.edges;
                let ones = Tensor::full(&with_rows(count, &term.shape), 1.0, wide, device)?;
                dropouts[dropout].apply(&ones, ids)
            }
        }
    }
}
