//! Dot products over the last axis, such as an attention layer's with its vectors.

use super::elementwise::{Argument, Gate};
use super::{Demand, Tensor, record_demands};
use crate::backend::calls::{Reduction, RowOp};
use crate::ir::Op;
use crate::shape::{self, Shape, split_last};
use crate::{Reduce, Result};

impl Tensor {
    /// The sum of `self * other` over the last axis, which is kept. Where `other` is one row for
    /// all of `self`'s, or has its shape, the product is never stored.
    pub(crate) fn dot(&self, other: &Self, gate: Gate) -> Result<Self> {
        let shape = shape::broadcast("dot", &self.shape, &other.shape)?;
        let (leading, width) = split_last(&shape);
        let kept: Shape = leading.iter().copied().chain([1]).collect();
        let repeats = other.shape.get(1..) == shape.get(1..) && other.shape.len() == shape.len();
        if self.shape != shape || !repeats || self.is_empty() {
            let factors = [self, other].map(|factor| Argument::Tensor(factor.clone()));
            return Self::apply_gated(Op::Mul, &factors.each_ref(), gate)?
                .sum(leading.len())?
                .reshape(&kept);
        }
        self.require_like("dot", other)?;
        let (left, right, out) = (
            self.detach().contiguous()?,
            other.detach().contiguous()?,
            self.empty_like("dot", &kept)?,
        );
        left.row_kernel(
            RowOp::Dot { other: right.view(), rows: right.len() / width, stride: 1 },
            &out,
        )?;
        // Neither gradient is stored for each row if it can be added up at once.
        let backward = move |grads: &[Option<Self>], demands: &[Demand]| {
            let [Some(grad)] = grads else { return Ok(vec![]) };
            let d_left = match demands[0].so_far {
                Some(sum) => sum.add_product(grad, &right).map(|()| None)?,
                None => demands[0].wanted.then(|| gate.product(grad, &right)).transpose()?,
            };
            let d_right = || match right.shape == left.shape {
                true => gate.product(grad, &left),
                false => left.weighted_sum(&grad.contiguous()?)?.reshape(&right.shape),
            };
            Ok(vec![d_left, demands[1].wanted.then(d_right).transpose()?])
        };
        let mut outputs = [out];
        record_demands(&[self, other], &mut outputs, backward)?;
        let [out] = outputs;
        Ok(out)
    }

    /// The sum of the rows, with each run of the last axis times its one of `factors`. Both are
    /// row-major and not empty. A run whose factor is zero is left out.
    fn weighted_sum(&self, factors: &Self) -> Result<Self> {
        let len = self.shape[0];
        // Few enough pieces for one more round, unless they would be too long.
        let (inner, piece) = (self.len() / len, len.div_ceil(48).clamp(48, 96));
        let pieces = self.empty_like("dot", &[len.div_ceil(piece), inner])?;
        self.device().reduce(&Reduction {
            by: Reduce::Sum,
            outer: 1,
            len,
            inner,
            piece,
            input: self.view(),
            mask: None,
            factors: Some((factors.view(), factors.len() / len)),
            out: pieces.view(),
            winners: None,
        })?;
        pieces.sum(0)
    }
}
