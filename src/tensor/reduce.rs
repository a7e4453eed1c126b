//! Sums, extrema and the softmax.

use super::record::record_result_saving;
use super::{Tensor, record_one};
use crate::backend::calls::{Gather, Mask, Reduction, RowKernel, RowOp};
use crate::shape::{self, Shape, elements, split_last};
use crate::{DType, Error, Reduce, Result};

impl Tensor {
    /// The shape as `[outer, len, inner]` around `axis`, and without that axis.
    fn around(&self, op: &'static str, axis: usize) -> Result<([usize; 3], Shape)> {
        self.dtype.require_arithmetic(op)?;
        let (len, mut rest) = (self.check_axis(op, axis)?, self.shape.clone());
        rest.remove(axis);
        Ok(([elements(&rest[..axis]), len, elements(&rest[axis..])], rest))
    }

    /// The sum along `axis`, which is removed.
    pub fn sum(&self, axis: usize) -> Result<Self> {
        self.wide_sum(axis)?.cast(self.dtype)
    }

    /// Likewise, before it is rounded to 16 bits.
    pub(crate) fn wide_sum(&self, axis: usize) -> Result<Self> {
        let (dtype, device) = (self.dtype, self.device());
        let ([outer, mut len, inner], rest) = self.around("sum", axis)?;
        let mut sums = self.detach().contiguous()?;
        if self.is_empty() {
            (sums, len) = (Self::zeros(&rest, dtype, device)?, 1);
        }
        // Summing in rounds of short pieces gives threads enough to do, and limits rounding.
        while len > 1 {
            let most = if inner == 1 { 2048 } else { 48 };
            let piece = len.div_ceil(len.div_ceil(most));
            let next =
                Self::empty("sum", &[outer, len.div_ceil(piece), inner], dtype.wide(), device)?;
            let (input, out, mask, winners) = (sums.view(), next.view(), None, None);
            let call = Reduction {
                by: Reduce::Sum,
                outer,
                len,
                inner,
                piece,
                input,
                mask,
                factors: None,
                out,
                winners,
            };
            self.device().reduce(&call)?;
            (sums, len) = (next, len.div_ceil(piece));
        }
        let (before, mut kept) = (self.shape.clone(), self.shape.clone());
        kept[axis] = 1;
        record_one(self, sums.reshape(&rest)?.widened()?, move |grad| {
            grad.cast(dtype)?.reshape(&kept)?.broadcast_to(&before)
        })
    }

    /// The mean along `axis`, which is removed.
    pub fn mean(&self, axis: usize) -> Result<Self> {
        let missing = || Error::shape("mean", format!("shape {:?} has no axis {axis}", self.shape));
        let len = *self.shape.get(axis).ok_or_else(missing)?;
        self.wide_sum(axis)?.div(len as f64)?.cast(self.dtype)
    }

    /// The sum of all elements.
    pub fn sum_all(&self) -> Result<Self> {
        self.reshape(&[self.len()])?.sum(0)
    }

    /// The mean of all elements.
    pub fn mean_all(&self) -> Result<Self> {
        self.reshape(&[self.len()])?.mean(0)
    }

    /// Undoes a broadcast from `shape`. What has been summed is in the wide type.
    pub(crate) fn sum_to(&self, shape: &[usize]) -> Result<Self> {
        let (target, mut sums) = (shape::padded(shape, self.shape.len()), self.clone());
        for axis in (0..target.len()).filter(|&axis| target[axis] != self.shape[axis]) {
            let mut kept = sums.shape.clone();
            kept[axis] = 1;
            sums = sums.wide_sum(axis)?.reshape(&kept)?;
        }
        sums.reshape(shape)
    }

    /// The largest value along `axis`, which is removed. The first of equals gets the gradient.
    pub fn max(&self, axis: usize) -> Result<Self> {
        Ok(self.extremum(Reduce::Max, axis, None)?.0)
    }

    /// The smallest value along `axis`, like [`max`](Self::max).
    pub fn min(&self, axis: usize) -> Result<Self> {
        Ok(self.extremum(Reduce::Min, axis, None)?.0)
    }

    /// The `i64` position of the first largest value along `axis`; -1 if the axis is empty.
    pub fn argmax(&self, axis: usize) -> Result<Self> {
        self.detach().extremum(Reduce::Max, axis, None)?.1.winners_as_ids()
    }

    /// The largest value along the last axis where `keep` is true; 0 for a fully masked row.
    ///
    /// `keep` is `bool` or `u8`, and has this tensor's shape or its trailing axes.
    pub fn masked_max(&self, keep: &Self) -> Result<Self> {
        Ok(self.extremum(Reduce::Max, self.shape.len().saturating_sub(1), Some(keep))?.0)
    }

    /// The `i64` position of [`masked_max`](Self::masked_max); -1 for a fully masked row.
    pub fn masked_argmax(&self, keep: &Self) -> Result<Self> {
        self.detach()
            .extremum(Reduce::Max, self.shape.len().saturating_sub(1), Some(keep))?
            .1
            .winners_as_ids()
    }

    /// `u32` winners as `i64`, with -1 for none.
    pub(crate) fn winners_as_ids(&self) -> Result<Self> {
        // Exact in `f64`, and small beside the tensor that was reduced.
        let ids = self.cast(DType::F64)?;
        ids.keep_or(&ids.sub(f64::from(u32::MAX))?, -1.0)?.cast(DType::I64)
    }

    fn extremum(&self, by: Reduce, axis: usize, keep: Option<&Self>) -> Result<(Self, Self)> {
        let op = if by == Reduce::Max { "max" } else { "min" };
        let ([outer, len, inner], rest) = self.around(op, axis)?;
        if len >= u32::MAX as usize {
            return Err(Error::shape(op, format!("the axis must be shorter than 2^32, not {len}")));
        }
        let (dtype, device, input) = (self.dtype, self.device(), self.detach().contiguous()?);
        let keep = self.checked_mask(op, keep)?;
        let mask = keep.as_ref().map(Self::as_mask);
        let (out, winners) = if self.is_empty() {
            (
                Self::zeros(&rest, dtype, device)?,
                Self::full(&rest, u32::MAX.into(), DType::U32, device)?,
            )
        } else {
            let results = (
                Self::empty(op, &rest, dtype.wide(), device)?,
                Self::empty(op, &rest, DType::U32, device)?,
            );
            let (input, out, winners) = (input.view(), results.0.view(), Some(results.1.view()));
            device.reduce(&Reduction {
                by,
                outer,
                len,
                inner,
                piece: len,
                input,
                mask,
                factors: None,
                out,
                winners,
            })?;
            results
        };
        let (before, saved) = (self.shape.clone(), winners.clone());
        let out = record_one(self, out.cast(dtype)?, move |grad| {
            let spread = |grad: &Self| {
                let (grad, spread) = (grad.contiguous()?, grad.empty_like(op, &before)?);
                let (ids, winners, input, out) =
                    (None, Some(saved.view()), grad.view(), spread.view());
                let call = Gather {
                    rows: outer * len,
                    width: inner,
                    ids,
                    repeat: len,
                    winners,
                    input,
                    out,
                };
                if !spread.is_empty() {
                    grad.device().gather(&call)?;
                }
                Ok(spread)
            };
            if !grad.is_tracked() {
                return spread(grad);
            }
            grad.with_axis(axis)?.broadcast_to(&before)?.keep_or(&spread(&grad.ones_like()?)?, 0.0)
        })?;
        Ok((out, winners))
    }

    fn as_mask(&self) -> Mask<'_> {
        Mask { bytes: self.view(), rows: elements(split_last(&self.shape).0) }
    }

    /// `keep` in row-major order, if it fits this tensor.
    fn checked_mask(&self, op: &'static str, keep: Option<&Self>) -> Result<Option<Self>> {
        let Some(keep) = keep else { return Ok(None) };
        self.device().require_same(op, keep.device())?;
        if !matches!(keep.dtype, DType::Bool | DType::U8) {
            return Err(Error::dtype(op, format!("a mask is bool or u8, not {}", keep.dtype)));
        }
        if keep.shape.is_empty() || !self.shape.ends_with(&keep.shape) {
            let problem = format!(
                "a mask of shape {:?} does not match the trailing axes of {:?}",
                keep.shape, self.shape
            );
            return Err(Error::shape(op, problem));
        }
        keep.contiguous().map(Some)
    }

    /// The softmax along the last axis. A row that is all `-inf` gives zeros.
    pub fn softmax(&self) -> Result<Self> {
        self.softmax_where(None)
    }

    /// The softmax over the positions where `keep` is true, and zero elsewhere. `keep` is as for
    /// [`masked_max`](Self::masked_max).
    pub fn masked_softmax(&self, keep: &Self) -> Result<Self> {
        self.softmax_where(Some(keep))
    }

    fn softmax_where(&self, keep: Option<&Self>) -> Result<Self> {
        self.dtype.require_arithmetic("softmax")?;
        let keep = self.checked_mask("softmax", keep)?;
        let out = self.empty_like("softmax", &self.shape)?;
        self.row_kernel(RowOp::Softmax(keep.as_ref().map(Self::as_mask)), &out)?;
        record_result_saving(&[self], out, |weights| {
            let weights = weights.clone();
            move |grad: &Self, _: &[bool]| Ok(vec![Some(weights.softmax_gradient(grad)?)])
        })
    }

    /// From the gradient of these weights, that of the scores which they are the softmax of.
    fn softmax_gradient(&self, grad: &Self) -> Result<Self> {
        if self.is_tracked() && !self.shape.is_empty() {
            let (weights, last) = (self.widened()?, self.shape.len() - 1);
            return weights.mul(&grad.sub(&weights.mul(grad)?.sum_over(last)?)?);
        }
        let (grad, out) = (grad.contiguous()?, grad.empty_like("softmax", &grad.shape)?);
        self.row_kernel(RowOp::SoftmaxGrad { grad: grad.view() }, &out).map(|()| out)
    }

    pub(super) fn ones_like(&self) -> Result<Self> {
        Self::full(&self.shape, 1.0, self.dtype, self.device())
    }

    /// Runs `op` on each run of the last axis.
    pub(crate) fn row_kernel(&self, op: RowOp, out: &Self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (input, (leading, width)) = (self.contiguous()?, split_last(&self.shape));
        let call =
            RowKernel { op, rows: elements(leading), width, input: input.view(), out: out.view() };
        self.device().row_kernel(&call)
    }
}
