//! Matrix products.

use super::{Argument, Gate, Tensor, record_result};
use crate::backend::calls::{Matmul, Matrix};
use crate::ir::Op;
use crate::shape::{elements, split_last};
use crate::{Error, Result};

/// The gradients of two factors.
type Pair = [Option<Tensor>; 2];

impl Tensor {
    /// `[..., k] x [k, n]`, or `[batch, m, k] x [batch, k, n]`. Transposed views are read in place.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        self.dtype.require_arithmetic("matmul")?;
        let dtype = self.narrower("matmul", other)?;
        if self.dtype != other.dtype {
            return self.cast(dtype)?.matmul(&other.cast(dtype)?);
        }
        match (self.shape(), other.shape()) {
            ([_, k], [depth, _]) if k == depth => self.product(other),
            ([a, _, k], [b, depth, _]) if a == b && k == depth => self.product(other),
            ([leading @ .., k], [depth, n]) if k == depth => {
                let out = self.reshape(&[elements(leading), *k])?.product(other)?;
                out.reshape(&[leading, &[*n]].concat())
            }
            (left, right) => Err(Error::shape(
                "matmul",
                format!("shapes {left:?} and {right:?} cannot be multiplied"),
            )),
        }
    }

    /// `[rows, ..., k] x [k, n]`, where rows that the gate shuts take no part in either gradient.
    pub(crate) fn matmul_gated(&self, weight: &Self, gate: Gate) -> Result<Self> {
        if matches!(gate, Gate::Open) {
            return self.matmul(weight);
        }
        let (rows, matrix) = (self.clone(), weight.clone());
        record_result(
            &[self, weight],
            self.detach().matmul(&weight.detach())?,
            move |grad, wanted| {
                let (leading, width) = split_last(&grad.shape);
                let open = match gate.against(grad)? {
                    Some(open) if split_last(&open.shape).1 == 1 => open,
                    _ => grad
                        .detach()
                        .abs()?
                        .sum(leading.len())?
                        .reshape(&[leading, &[1]].concat())?,
                };
                let open = Argument::Tensor(open);
                let screened =
                    |values: &Self| Self::apply(Op::Screen, &[&open, &Argument::of(values)]);
                let d_rows = || screened(&grad.matmul(&matrix.t()?)?);
                let d_matrix = || {
                    let count = elements(leading);
                    let rows = screened(&rows)?.reshape(&[count, matrix.shape[0]])?;
                    rows.t()?.matmul(&grad.reshape(&[count, width])?)
                };
                Ok(vec![wanted[0].then(d_rows).transpose()?, wanted[1].then(d_matrix).transpose()?])
            },
        )
    }

    /// `self + left x right` for matrices. If nothing else can see `self`, the product is added in its
    /// memory, which saves writing the product and reading it again.
    pub(crate) fn add_matmul(self, left: &Self, right: &Self) -> Result<Self> {
        // A long inner axis is summed in parts, which needs an output of its own.
        let fits = matches!((self.shape(), left.shape(), right.shape()),
            ([m, n], [rows, k], [depth, columns]) if (m, n, k) == (rows, columns, depth) && k <= m.max(n));
        let alike = [left.dtype, right.dtype] == [self.dtype; 2] && self.dtype.is_float();
        if !fits || !alike || !self.is_exclusive() {
            return left.matmul(right)?.add_reusing(&self);
        }
        self.require_like("matmul", left)?;
        self.require_like("matmul", right)?;
        let backward = left.product_into(right, &self, true)?;
        record_result(&[left, right, &self], self.detach(), move |grad, wanted| {
            let [d_left, d_right] = backward(grad, wanted)?;
            Ok(vec![d_left, d_right, Some(grad.clone())])
        })
    }

    /// Writes the product of two matrices over `out`, with no gradient. `out` has their
    /// type or its wide type.
    pub(crate) fn matmul_into(&self, other: &Self, out: &Self) -> Result<()> {
        self.product_into(other, out, false).map(drop)
    }

    fn product(&self, other: &Self) -> Result<Self> {
        let ((leading, k), n) = (split_last(&self.shape), split_last(&other.shape).1);
        let mut shape = self.shape.clone();
        shape[leading.len()] = n;
        let out = if k == 0 {
            Self::zeros(&shape, self.dtype, self.device())?
        } else {
            self.empty_like("matmul", &shape)?
        };
        let backward = self.product_into(other, &out, false)?;
        record_result(&[self, other], out, move |grad, wanted| Ok(backward(grad, wanted)?.into()))
    }

    /// Writes the product to `out`, or adds it. Returns the function from the gradient of `out` to
    /// those of the two factors.
    fn product_into(
        &self,
        other: &Self,
        out: &Self,
        accumulate: bool,
    ) -> Result<impl Fn(&Self, &[bool]) -> Result<Pair> + use<>> {
        let ((leading, k), n) = (split_last(&self.shape), split_last(&other.shape).1);
        let (batches, m) = split_last(leading);
        let (a, b) = (self.as_matrix()?, other.as_matrix()?);
        let cells = a.nonzeros().filter(|_| !accumulate && !out.is_empty());
        if let Some((cells, transposed)) = cells {
            cells.multiply(transposed, b.contiguous()?.view(), n, out.view())?;
        } else if k > 0 && !out.is_empty() {
            let (batch, left, right, out) = (elements(batches), a.matrix(), b.matrix(), out.view());
            self.device().matmul(&Matmul { batch, m, n, k, left, right, accumulate, out })?;
        }
        // A transposed weight gets a transposed gradient, which is then dense in its own layout.
        let transposed = n > 1 && cells.is_none() && b.matrix().column_stride != 1;
        let (a, b) = (other.is_tracked().then_some(a), self.is_tracked().then_some(b));
        Ok(move |grad: &Self, wanted: &[bool]| {
            let d_left = b.as_ref().filter(|_| wanted[0]).map(|b| grad.product(&b.t()?));
            let d_right = a
                .as_ref()
                .filter(|_| wanted[1])
                .map(|a| if transposed { grad.t()?.product(a)?.t() } else { a.t()?.product(grad) });
            Ok([d_left.transpose()?, d_right.transpose()?])
        })
    }

    /// The tensor in a layout that matrix libraries read.
    fn as_matrix(&self) -> Result<Self> {
        let (rank, strides, shape) = (self.shape.len(), &self.strides, &self.shape);
        let dense = |inner: usize, outer: usize| {
            (strides[inner] == 1 || shape[inner] == 1)
                && (strides[outer] >= shape[inner] || shape[outer] == 1)
        };
        if dense(rank - 1, rank - 2) || dense(rank - 2, rank - 1) {
            Ok(self.clone())
        } else {
            self.contiguous()
        }
    }

    fn matrix(&self) -> Matrix<'_> {
        let rank = self.shape.len();
        let batch_stride = if rank == 3 { self.strides[0] } else { 0 };
        Matrix {
            view: self.view(),
            batch_stride,
            row_stride: self.strides[rank - 2],
            column_stride: self.strides[rank - 1],
        }
    }
}
