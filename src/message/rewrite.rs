//! Algebraic rewrites that turn per-edge matrix products into per-node ones.

use smallvec::SmallVec;

use super::terms::{Form, TermId, Terms};
use crate::plan::{Op, Side};
use crate::{End, Result, Tensor};

impl Terms {
    /// An equal term in which as much as possible depends on one endpoint alone.
    pub fn rewrite(&mut self, root: TermId) -> Result<TermId> {
        let worthwhile =
            (0..self.len()).any(|id| matches!(self[id].form, Form::Matmul | Form::Concat));
        if worthwhile { self.visit(root, &mut Vec::new()) } else { Ok(root) }
    }

    /// Like [`rewrite`](Self::rewrite), for a softmax over the edges at `end`. Where a dot product
    /// falls apart, the part that is the same for all those edges cancels and is dropped.
    pub fn rewrite_score(&mut self, root: TermId, end: End) -> Result<TermId> {
        let mut score = self.rewrite(root)?;
        while let (Form::Sum, Form::Map(Op::Add), &[a, b]) =
            (&self[root].form, &self[score].form, &self[score].args[..])
        {
            let cancels =
                |id: TermId| [Some(Side::Node(end)), Some(Side::Shared)].contains(&self[id].side);
            let rest = [(a, b), (b, a)]
                .into_iter()
                .find(|&(rest, other)| cancels(other) && self[rest].shape == self[score].shape);
            let Some((rest, _)) = rest else { break };
            score = rest;
        }
        Ok(score)
    }

    fn visit(&mut self, id: TermId, done: &mut Vec<(TermId, TermId)>) -> Result<TermId> {
        if let Some(known) = done.iter().find(|known| known.0 == id) {
            return Ok(known.1);
        }
        let new = match self.step(id)? {
            Some(better) => self.visit(better, done)?,
            None => {
                let term = self[id].clone();
                let args: SmallVec<[TermId; 3]> =
                    term.args.iter().map(|&arg| self.visit(arg, done)).collect::<Result<_>>()?;
                if args == term.args { id } else { self.push(term.form, &args, term.shape)? }
            }
        };
        done.push((id, new));
        Ok(new)
    }

    fn step(&mut self, id: TermId) -> Result<Option<TermId>> {
        let term = self[id].clone();
        let Some(inner) = term.args.first().map(|&arg| self[arg].clone()) else { return Ok(None) };
        let is_mixed = term.side.is_none();
        match (&term.form, &inner.form, &inner.args[..]) {
            (Form::Sum, Form::Map(Op::Mul), &[a, b])
                if is_mixed && self[a].width() == self[b].width() =>
            {
                self.split_dot(a, b)?.map_or_else(|| self.split_dot(b, a), |done| Ok(Some(done)))
            }
            (&Form::Slice(start), Form::Matmul, &[value, weight]) => {
                let weight = self.weight(weight, |weight| weight.narrow(1, start, term.width()))?;
                self.matmul(value, weight).map(Some)
            }
            // [a, b] W = a W1 + b W2
            (Form::Matmul, Form::Concat, parts) => self.sum_over(parts, |terms, part, start| {
                let width = terms[part].width();
                let weight = terms.weight(term.args[1], |weight| weight.narrow(0, start, width))?;
                terms.matmul(part, weight)
            }),
            // (a + b) W = a W + b W
            (Form::Matmul, &Form::Map(op @ (Op::Add | Op::Sub)), &[a, b])
                if is_mixed
                    && self[a].width() == self[b].width()
                    && self[a].is_node_level()
                    && self[b].is_node_level() =>
            {
                let products = [self.matmul(a, term.args[1])?, self.matmul(b, term.args[1])?];
                self.map(op, &products).map(Some)
            }
            // (s a) W = s (a W)
            (Form::Matmul, Form::Map(Op::Mul), &[a, b]) if is_mixed => {
                let fits = |&(scale, value): &(TermId, TermId)| {
                    self[scale].width() == 1 && self[value].is_node_level()
                };
                let Some((scale, value)) = [(a, b), (b, a)].into_iter().find(fits) else {
                    return Ok(None);
                };
                let product = self.matmul(value, term.args[1])?;
                self.map(Op::Mul, &[scale, product]).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn split_dot(&mut self, a: TermId, b: TermId) -> Result<Option<TermId>> {
        let (left, node) = (self[a].clone(), |end| Some(Side::Node(end)));
        match (&left.form, &left.args[..]) {
            // (u W) . v = u . (v W'): a kernel that sums u then gathers one source tensor, not two.
            (Form::Matmul, &[value, weight])
                if (left.side, self[b].side) == (node(End::Src), node(End::Dst))
                    && self[value].width() <= left.width() =>
            {
                let weight = self.weight(weight, Tensor::t)?;
                let query = self.matmul(b, weight)?;
                self.dot(value, query).map(Some)
            }
            // [a1, a2] . b = a1 . b1 + a2 . b2
            (Form::Concat, parts)
                if self[b].is_node_level()
                    && (!left.is_node_level()
                        || parts.iter().any(|&part| self[part].side != left.side)) =>
            {
                self.sum_over(parts, |terms, part, start| {
                    let slice = terms.slice(b, start, terms[part].width())?;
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
        each: impl Fn(&mut Self, TermId, usize) -> Result<TermId>,
    ) -> Result<Option<TermId>> {
        let (mut total, mut start) = (None, 0);
        for &part in parts {
            let addend = each(self, part, start)?;
            total = Some(total.map_or(Ok(addend), |total| self.map(Op::Add, &[total, addend]))?);
            start += self[part].width();
        }
        Ok(total)
    }

    /// A view of a product's weight.
    fn weight(
        &mut self,
        id: TermId,
        view: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<TermId> {
        match &self[id].form {
            Form::Read(side, tensor) => self.read(*side, &view(tensor)?),
            _ => Ok(id),
        }
    }
}
