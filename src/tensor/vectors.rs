//! Functions that treat the last axis as a vector: lengths, normalisations and products.

use super::{Argument, Ids, Tensor};
use crate::ir::Op;
use crate::shape;
use crate::{Error, Result};

/// Rows in the order of their types.
struct ByType {
    rows: Ids,
    /// The rows of each type.
    counts: Vec<usize>,
    /// Where each row is in that order.
    places: Ids,
}

impl ByType {
    /// `types` are below `count`.
    fn new(types: &Ids, count: usize) -> Result<Self> {
        types.fetch()?;
        let types = types.values();
        let mut rows: Vec<u32> = (0..types.len() as u32).collect();
        rows.sort_by_key(|&row| types[row as usize]);
        let (mut counts, mut places) = (vec![0; count], vec![0; rows.len()]);
        for (place, &row) in (0u32..).zip(&rows) {
            counts[types[row as usize] as usize] += 1;
            places[row as usize] = place;
        }
        Ok(Self { rows: Ids::trusted(rows), counts, places: Ids::trusted(places) })
    }
}

impl Tensor {
    /// The sum over `axis`, which is kept with size 1.
    pub fn sum_over(&self, axis: usize) -> Result<Self> {
        self.sum(axis)?.with_axis(axis)
    }

    /// The Euclidean length of the last axis, which is kept with size 1. Its gradient is zero at
    /// zero.
    pub fn norm(&self) -> Result<Self> {
        let last = self.last_axis("norm")?;
        let squares = Argument::Tensor(self.widened()?.square()?.sum_over(last)?);
        Self::apply(Op::Root, &[&squares])?.cast(self.dtype)
    }

    /// The last axis less its mean, over the root of its variance plus `epsilon`.
    pub fn layer_norm(&self, epsilon: f64) -> Result<Self> {
        let last = self.last_axis("layer_norm")?;
        if epsilon.is_nan() || epsilon < 0.0 {
            let problem = format!("epsilon must be zero or more, not {epsilon}");
            return Err(Error::invalid("layer_norm", problem));
        }
        let mean = |values: &Self| values.mean(last)?.with_axis(last);
        let wide = self.widened()?;
        let centred = wide.sub(&mean(&wide)?)?;
        centred.div(&mean(&centred.square()?)?.add(epsilon)?.sqrt()?)?.cast(self.dtype)
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    pub fn log_softmax(&self) -> Result<Self> {
        let last = self.last_axis("log_softmax")?;
        // A finite shift and a sum above zero keep a row that is all `-inf` from becoming NaN.
        let lowest = self.dtype.precision("log_softmax")?.lowest();
        let wide = self.widened()?;
        let shifted = wide.sub(&wide.detach().max(last)?.maximum(lowest)?.with_axis(last)?)?;
        shifted.sub(&shifted.exp()?.sum_over(last)?.maximum(0.5)?.log()?)?.cast(self.dtype)
    }

    /// The product of each element with each of `other`'s: `[..., m]` and `[..., n]` give
    /// `[..., m, n]`. The leading axes broadcast.
    pub fn outer(&self, other: &Self) -> Result<Self> {
        let (own, others) = (self.last_axis("outer")?, other.last_axis("outer")?);
        self.narrower("outer", other)?;
        shape::broadcast("outer", &self.shape[..own], &other.shape[..others])?;
        self.with_axis(own + 1)?.mul(&other.with_axis(others)?)
    }

    /// Each vector times its own matrix: `[..., m]` and `[..., m, n]` give `[..., n]`. The leading
    /// axes broadcast.
    pub fn matmul_each(&self, matrices: &Self) -> Result<Self> {
        const OP: &str = "matmul_each";
        let last = self.last_axis(OP)?;
        self.narrower(OP, matrices)?;
        match matrices.shape() {
            [leading @ .., depth, _] if *depth == self.shape[last] => {
                let axis = shape::broadcast(OP, &self.shape[..last], leading)?.len();
                let products = self.widened()?.with_axis(last + 1)?.mul(&matrices.widened()?)?;
                products.sum(axis)?.cast(self.narrower(OP, matrices)?)
            }
            _ => Err(self.cannot_multiply(OP, matrices)),
        }
    }

    /// Each row of `[rows, ..., m]` times the one of `[types, m, n]` matrices that its type names.
    /// No matrix is copied for a row.
    pub fn matmul_by_type(&self, weights: &Self, types: &Ids) -> Result<Self> {
        const OP: &str = "matmul_by_type";
        self.last_axis(OP)?;
        self.narrower(OP, weights)?;
        let (&[rows, .., width], &[count @ (1..), depth, out]) = (self.shape(), weights.shape())
        else {
            return Err(self.cannot_multiply(OP, weights));
        };
        if width != depth {
            return Err(self.cannot_multiply(OP, weights));
        }
        if types.len() != rows {
            let problem = format!("there are {} type ids for {rows} rows", types.len());
            return Err(Error::shape(OP, problem));
        }
        types.require_below(OP, "type", count)?;
        let order = types.cache().get(&[count as u64], || ByType::new(types, count))?;
        let groups = self.gather(&order.rows)?.split(0, &order.counts)?;
        let products = groups
            .iter()
            .zip(weights.split(0, &vec![1; count])?)
            .map(|(group, weight)| group.matmul(&weight.reshape(&[depth, out])?))
            .collect::<Result<Vec<_>>>()?;
        Self::concat(&products.iter().collect::<Vec<_>>(), 0)?.gather(&order.places)
    }

    /// The number of the last axis, if this tensor has one and can be computed with.
    fn last_axis(&self, op: &'static str) -> Result<usize> {
        self.dtype.require_arithmetic(op)?;
        self.check_axis(op, 0).map(|_| self.shape.len() - 1)
    }

    /// A view with a new axis of size 1.
    pub(super) fn with_axis(&self, axis: usize) -> Result<Self> {
        let mut shape = self.shape.clone();
        shape.insert(axis, 1);
        self.reshape(&shape)
    }

    fn cannot_multiply(&self, op: &'static str, matrices: &Self) -> Error {
        let (own, others) = (self.shape(), matrices.shape());
        Error::shape(op, format!("shapes {own:?} and {others:?} cannot be multiplied"))
    }
}
