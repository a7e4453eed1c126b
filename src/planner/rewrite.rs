//! Algebraic rewrites that turn per-edge matrix products into per-node ones.
//!
//! A product is never distributed over a difference: `a W - b W` loses the digits that `a` and `b`
//! share, which is all of them for nearby positions on a map.

use smallvec::SmallVec;

use super::goal::{Goal, Task};
use crate::Result;
use crate::ir::{End, Form, Op, Side, TermId, Terms};
use crate::shape::elements;

/// The deepest product that is written out. Each column costs up to three operands.
const MAX_WRITTEN_OUT: usize = 4;

pub(super) struct Rewriter<'a> {
    terms: &'a mut Terms,
    /// Whether there are no chunks to fall back on, because the relation is complete.
    must_fuse: bool,
    /// A product that will be taken after the sum, however small it is.
    spared: Option<TermId>,
    done: Vec<(TermId, TermId)>,
    /// What was rewritten or left alone, and why.
    pub notes: Vec<&'static str>,
}

impl<'a> Rewriter<'a> {
    pub fn new(terms: &'a mut Terms, must_fuse: bool) -> Self {
        Self { terms, must_fuse, spared: None, done: Vec::new(), notes: Vec::new() }
    }

    pub fn goal(&mut self, goal: &mut Goal) -> Result<()> {
        self.spared = goal.task.is_linear(self.terms, goal.control).then_some(goal.value);
        goal.value = match goal.task {
            Task::Softmax(end) => self.score(goal.value, end)?,
            Task::Edges | Task::Reduce(_) | Task::ArgMax | Task::Attend => {
                self.value(goal.value)?
            }
        };
        if let (Task::Attend, Some(score)) = (goal.task, goal.control) {
            goal.control = Some(self.score(score, End::Dst)?);
        }
        Ok(())
    }

    /// An equal term in which as much as possible depends on one endpoint alone.
    fn value(&mut self, id: TermId) -> Result<TermId> {
        if let Some(known) = self.done.iter().find(|known| known.0 == id) {
            return Ok(known.1);
        }
        let better = self.step(id)?.map_or_else(|| self.small_product(id), |own| Ok(Some(own)))?;
        let new = match better {
            Some(better) => self.value(better)?,
            None => {
                let term = self.terms[id].clone();
                let args: SmallVec<[TermId; 3]> =
                    term.args.iter().map(|&arg| self.value(arg)).collect::<Result<_>>()?;
                if args == term.args {
                    id
                } else {
                    self.terms.push(term.form, &args, term.shape)?
                }
            }
        };
        self.done.push((id, new));
        Ok(new)
    }

    /// Like [`value`](Self::value), for a softmax over the edges at `end`. Where a dot product
    /// falls apart, the part that is the same for all those edges cancels and is dropped.
    fn score(&mut self, root: TermId, end: End) -> Result<TermId> {
        let mut score = self.value(root)?;
        while let (Form::Sum, Form::Map(Op::Add), &[a, b]) =
            (self.terms[root].form, self.terms[score].form, &self.terms[score].args[..])
        {
            let terms = &*self.terms;
            let cancels =
                |id: TermId| [Some(Side::Node(end)), Some(Side::Shared)].contains(&terms[id].side);
            let rest = [(a, b), (b, a)]
                .into_iter()
                .find(|&(rest, other)| cancels(other) && terms[rest].shape == terms[score].shape);
            let Some((rest, _)) = rest else { break };
            self.note("a part of the score is dropped, because it cancels in the softmax");
            score = rest;
        }
        Ok(score)
    }

    fn note(&mut self, note: &'static str) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Whether a value is element-wise in operands that each have its size or one element.
    fn is_in_step(&self, id: TermId) -> bool {
        let sizes = [1, elements(&self.terms[id].shape)];
        self.terms.on_edges(&[id]).iter().map(|&own| &self.terms[own]).all(|own| {
            let is_leaf = own.is_operand() || own.number().is_some();
            (is_leaf || matches!(own.form, Form::Map(_))) && sizes.contains(&elements(&own.shape))
        })
    }

    fn step(&mut self, id: TermId) -> Result<Option<TermId>> {
        let term = self.terms[id].clone();
        let Some(inner) = term.args.first().map(|&arg| self.terms[arg].clone()) else {
            return Ok(None);
        };
        let is_mixed = term.side.is_none();
        match (term.form, inner.form, &inner.args[..]) {
            (Form::Sum, Form::Map(Op::Mul), &[a, b])
                if is_mixed && self.terms[a].width() == self.terms[b].width() =>
            {
                self.split_dot(a, b)?.map_or_else(|| self.split_dot(b, a), |done| Ok(Some(done)))
            }
            (Form::Slice { start, .. }, Form::Matmul, &[value, weight])
                if inner.is_node_level() =>
            {
                let weight = self.terms.columns(weight, start, term.width())?;
                self.terms.matmul(value, weight).map(Some)
            }
            // A kernel cannot change a shape, but its operands can have theirs changed for nothing.
            (Form::Reshape, Form::Map(op), args) if is_mixed && self.is_in_step(term.args[0]) => {
                let reshaped = |&arg: &TermId| match elements(&self.terms[arg].shape) {
                    _ if self.terms[arg].number().is_some() => Ok(arg),
                    1 => self.terms.reshape(arg, &vec![1; term.shape.len()]),
                    _ => self.terms.reshape(arg, &term.shape),
                };
                let args = args.iter().map(reshaped).collect::<Result<Vec<_>>>()?;
                self.terms.map(op, &args).map(Some)
            }
            // [a, b] W = a W1 + b W2
            (Form::Matmul, Form::Concat, parts) => {
                self.note("a product with a concatenation is a sum of products with its parts");
                self.sum_over(parts, |terms, part, start| {
                    let weight = terms.slice(term.args[1], 0, start, terms[part].width())?;
                    terms.matmul(part, weight)
                })
            }
            (Form::Matmul, Form::Map(op @ (Op::Add | Op::Sub)), &[a, b])
                if is_mixed
                    && self.terms[a].width() == self.terms[b].width()
                    && self.terms[a].is_node_level()
                    && self.terms[b].is_node_level() =>
            {
                self.split_sum(op, [a, b], term.args[1])
            }
            // (s a) W = s (a W)
            (Form::Matmul, Form::Map(Op::Mul), &[a, b]) if is_mixed => {
                let fits = |&(scale, value): &(TermId, TermId)| {
                    self.terms[scale].width() == 1 && self.terms[value].is_node_level()
                };
                let Some((scale, value)) = [(a, b), (b, a)].into_iter().find(fits) else {
                    return Ok(None);
                };
                self.note("a factor is applied after the product, which can then be hoisted");
                let product = self.terms.matmul(value, term.args[1])?;
                self.terms.map(Op::Mul, &[scale, product]).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// A product on the edges as plain arithmetic, if it is too small to be worth a tile.
    fn small_product(&mut self, id: TermId) -> Result<Option<TermId>> {
        let term = &self.terms[id];
        let (Form::Matmul, &[value, weight]) = (term.form, &term.args[..]) else { return Ok(None) };
        let depth = self.terms[value].width();
        if term.is_node_level() || self.spared == Some(id) || depth == 0 {
            return Ok(None);
        }
        if term.width() == 1 && depth > 1 {
            self.note("a product of width 1 is a dot product");
            let column = self.terms.reshape(weight, &[depth])?;
            return self.terms.dot(value, column).map(Some);
        }
        if depth > MAX_WRITTEN_OUT {
            return Ok(None);
        }
        self.note("a product with a few rows of a weight is written out");
        self.written_out(
            weight,
            |terms, at| if depth == 1 { Ok(value) } else { terms.columns(value, at, 1) },
        )
    }

    /// The sum of the weight's rows, each times `factor(its number)`.
    fn written_out(
        &mut self,
        weight: TermId,
        factor: impl Fn(&mut Terms, usize) -> Result<TermId>,
    ) -> Result<Option<TermId>> {
        let (mut total, width) = (None, self.terms[weight].width());
        for index in 0..self.terms[weight].shape[0] {
            let factor = factor(self.terms, index)?;
            let row = self.terms.slice(weight, 0, index, 1)?;
            let row = self.terms.reshape(row, &[width])?;
            let addend = self.terms.map(Op::Mul, &[factor, row])?;
            total = Some(self.add(total, addend)?);
        }
        Ok(total)
    }

    /// Whether the term is visibly the negative of another: `-a`, `1 - a`, `a * -2` and the like.
    fn is_negated(&self, id: TermId) -> bool {
        let (term, number) = (&self.terms[id], |arg: TermId| self.terms[arg].number());
        match (term.form, &term.args[..]) {
            (Form::Map(Op::Neg), _) => true,
            (Form::Map(Op::Sub), &[a, _]) => number(a).is_some(),
            (Form::Map(Op::Mul | Op::Div), &[a, b]) => [(a, b), (b, a)]
                .into_iter()
                .find_map(|(factor, rest)| Some(number(factor)? < 0.0 || self.is_negated(rest)))
                .unwrap_or(false),
            _ => false,
        }
    }

    /// The product of `weight` with the sum or difference of two endpoints' values.
    fn split_sum(&mut self, op: Op, parts: [TermId; 2], weight: TermId) -> Result<Option<TermId>> {
        let is_difference = op == Op::Sub || parts.iter().any(|&part| self.is_negated(part));
        if is_difference && (1..=MAX_WRITTEN_OUT).contains(&self.terms[weight].shape[0]) {
            self.note("the product with a short difference is written out, to keep its digits");
            let difference = |terms: &mut Terms, column| {
                let [a, b] = parts.map(|part| terms.columns(part, column, 1));
                terms.map(op, &[a?, b?])
            };
            return self.written_out(weight, difference);
        }
        if is_difference && !self.must_fuse {
            self.note("a difference is taken before its product, to keep its digits");
            return Ok(None);
        }
        self.note("a product is distributed over a sum, so that each part can be hoisted");
        let [a, b] = parts.map(|part| self.terms.matmul(part, weight));
        self.terms.map(op, &[a?, b?]).map(Some)
    }

    fn split_dot(&mut self, a: TermId, b: TermId) -> Result<Option<TermId>> {
        let (left, right) = (self.terms[a].clone(), self.terms[b].clone());
        let node = |end| Some(Side::Node(end));
        match (left.form, &left.args[..]) {
            // (x W) . b = x . (b W'). A kernel that sums u then gathers one source tensor, not two,
            // and an x that is a difference stays one.
            (Form::Matmul, &[value, weight])
                if ((left.side, right.side) == (node(End::Src), node(End::Dst))
                    && self.terms[value].width() <= left.width())
                    || (self.terms[value].form == Form::Map(Op::Sub)
                        && left.side.is_none()
                        && right.is_node_level()) =>
            {
                self.note("a weight moves to the other side of a dot product, to be hoisted there");
                let weight = self.terms.transpose(weight)?;
                let query = self.terms.matmul(b, weight)?;
                self.terms.dot(value, query).map(Some)
            }
            // [a1, a2] . b = a1 . b1 + a2 . b2
            (Form::Concat, parts)
                if right.is_node_level()
                    && (!left.is_node_level()
                        || parts.iter().any(|&part| self.terms[part].side != left.side)) =>
            {
                self.note("a dot product with a concatenation is a sum over its parts");
                self.sum_over(parts, |terms, part, start| {
                    let slice = terms.columns(b, start, terms[part].width())?;
                    terms.dot(part, slice)
                })
            }
            _ => Ok(None),
        }
    }

    /// The sum of `each(part, its first position)` over the parts of a concatenation.
    fn sum_over(
        &mut self,
        parts: &[TermId],
        each: impl Fn(&mut Terms, TermId, usize) -> Result<TermId>,
    ) -> Result<Option<TermId>> {
        let (mut total, mut start) = (None, 0);
        for &part in parts {
            let addend = each(self.terms, part, start)?;
            total = Some(self.add(total, addend)?);
            start += self.terms[part].width();
        }
        Ok(total)
    }

    fn add(&mut self, total: Option<TermId>, addend: TermId) -> Result<TermId> {
        total.map_or(Ok(addend), |total| self.terms.map(Op::Add, &[total, addend]))
    }
}
