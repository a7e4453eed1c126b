//! The best `k` of all pairs, without the matrix of all pairs.

use super::Tensor;
use crate::backend::calls::TopK;
use crate::topology::check_count;
use crate::{DType, Error, Result};

/// What makes a key a good match for a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// The largest dot product.
    Dot,
    /// The smallest Euclidean distance. Scores are its square.
    Distance,
}

impl Tensor {
    /// For each row of `self`, the scores and `i64` row numbers of the best `k` rows of `keys`,
    /// best first: two `[rows, k]` tensors. Ties go to the lower row. No gradient flows. The
    /// scores of 16-bit rows are `f32`.
    pub fn top_k(&self, keys: &Self, k: usize, metric: Metric) -> Result<(Self, Self)> {
        const OP: &str = "top_k";
        self.dtype.require_arithmetic(OP)?;
        let dtype = self.narrower(OP, keys)?;
        let (num_queries, num_keys, width) = match (self.shape(), keys.shape()) {
            (&[queries, width], &[keys, same]) if width == same && width > 0 => {
                (queries, keys, width)
            }
            (left, right) => {
                return Err(Error::shape(
                    OP,
                    format!("needs two matrices of one width, not {left:?} and {right:?}"),
                ));
            }
        };
        check_count("keys", num_keys)?;
        if !(1..=num_keys).contains(&k) {
            return Err(Error::invalid(
                OP,
                format!("k must be between 1 and the {num_keys} keys, not {k}"),
            ));
        }
        let (queries, keys) =
            (self.detach().widened()?.contiguous()?, keys.detach().t()?.widened()?.contiguous()?);
        let scores = Self::zeros_for(OP, &[num_queries, k], dtype.wide(), self.device())?;
        let ids = Self::empty(OP, &[num_queries, k], DType::U32, self.device())?;
        if num_queries > 0 {
            self.device().top_k(&TopK {
                by_distance: metric == Metric::Distance,
                k,
                width,
                num_queries,
                num_keys,
                queries: queries.view(),
                keys: keys.view(),
                scores: scores.view(),
                ids: ids.view(),
            })?;
        }
        Ok((scores, ids.cast(DType::I64)?))
    }
}
