//! Dot products over the last axis, such as an attention layer's with its vectors.

use super::elementwise::{Argument, Gate};
use super::{Demand, Tensor, record_demands};
use crate::backend::calls::{Reduction, RowOp};
use crate::ir::Op;
use crate::shape::{self, Shape, split_last};
use crate::{Reduce, Result};

impl Tensor {
    /// The sum of `self * other` over the last axis, which is kept, in the wide type. Where `other` is one row for
    /// all of `self`'s, or has its shape, the product is never stored.
    pub(crate) fn dot(&self, other: &Self, gate: Gate) -> Result<Self> {
        let shape = shape::broadcast("dot", &self.shape, &other.shape)?;
        if self.shape != shape && other.shape == shape {
            return other.dot(self, gate);
        }
        let ((leading, width), wide) = (split_last(&shape), self.narrower("dot", other)?.wide());
        let kept: Shape = leading.iter().copied().chain([1]).collect();
        let repeats = other.shape.get(1..) == shape.get(1..) && other.shape.len() == shape.len();
        if self.shape != shape || !repeats || self.is_empty() {
            let factors = [self, other].map(|factor| Argument::Tensor(factor.clone()));
            return Self::apply_as(Op::Mul, &factors.each_ref(), gate, Some(wide))?
                .sum(leading.len())?
                .reshape(&kept);
        }
        // One row for all takes their type, as a weight would.
        let dtype =
            if other.shape != shape || other.dtype == self.dtype { self.dtype } else { wide };
        let (left, right) = (self.cast(dtype)?.contiguous()?, other.cast(dtype)?.contiguous()?);
        let out = Self::empty("dot", &kept, wide, self.device())?;
        left.row_kernel(
            RowOp::Dot { other: right.view(), rows: right.len() / width, stride: 1 },
            &out,
        )?;
        let inputs = [left.clone(), right.clone()];
        // Neither gradient is stored for each row if it can be added up at once.
        let backward = move |grads: &[Option<Self>], demands: &[Demand]| {
            let [Some(grad)] = grads else { return Ok(vec![]) };
            let d_left = match demands[0].so_far {
                Some(sum) => sum.add_product(grad, &right).map(|()| None)?,
                None => demands[0].wanted.then(|| gate.product(grad, &right, dtype)).transpose()?,
            };
            let d_right = || match right.shape == left.shape {
                true => gate.product(grad, &left, dtype),
                false if grad.is_tracked() || left.is_tracked() => {
                    Gate::Nonzero.product(grad, &left, wide)?.sum_to(&right.shape)
                }
                false => left.weighted_sum(&grad.contiguous()?)?.reshape(&right.shape),
            };
            Ok(vec![d_left, demands[1].wanted.then(d_right).transpose()?])
        };
        let mut outputs = [out];
        record_demands(&inputs.each_ref(), &mut outputs, backward)?;
        let [out] = outputs;
        Ok(out)
    }

    /// The sum of the rows, with each run of the last axis times its one of `factors`. Both are
    /// row-major and not empty. A run whose factor is zero is left out.
    fn weighted_sum(&self, factors: &Self) -> Result<Self> {
        let len = self.shape[0];
        // Few enough pieces for one more round, unless they would be too long.
        let (inner, piece) = (self.len() / len, len.div_ceil(48).clamp(48, 96));
        let pieces = factors.empty_like("dot", &[len.div_ceil(piece), inner])?;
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
