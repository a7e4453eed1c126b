//! The operations that run messages on one relation.

use super::job::{Job, Task};
use super::kernel::Kernel;
use super::{Expr, e, fused, shared, v};
use crate::backend::calls::Fold;
use crate::topology::End;
use crate::{Error, Relation, Result, Tensor};

/// How the messages into a node combine. A node that receives none gets zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduce {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// The largest of each element, or NaN if one is. Of equals, the lowest edge id gets the gradient.
    Max,
    /// The smallest of each element, like `Max`.
    Min,
}

impl Reduce {
    pub(super) fn fold(self) -> Fold {
        match self {
            Self::Sum | Self::Mean => Fold::Sum,
            Self::Max => Fold::Max,
            Self::Min => Fold::Min,
        }
    }
}

impl Relation {
    /// Combines the messages into each destination: `[num_dst, ...]`.
    ///
    /// ```
    /// use fusegraph::{Device, Reduce, Relation, Tensor, builtin::copy_u};
    ///
    /// let h = Tensor::from_vec(vec![1.0f32, 2.0, 4.0], &[3], &Device::cpu())?;
    /// let relation = Relation::new(3, 2, &[0, 1, 2], &[1, 1, 1])?;
    /// assert_eq!(relation.update_all(copy_u(&h), Reduce::Sum)?.to_vec::<f32>()?, [0.0, 7.0]);
    /// # Ok::<(), fusegraph::Error>(())
    /// ```
    pub fn update_all(&self, message: Expr, reduce: Reduce) -> Result<Tensor> {
        let job =
            |value: &Expr, keep| Job::new("update_all", Task::Reduce(reduce.fold()), value, keep);
        let (value, Some(keep)) = message.unmasked() else {
            let plain = job(&message, None)?;
            if reduce != Reduce::Mean {
                return plain.run_one(self);
            }
            let share = self.degree_power(End::Dst, -1.0, plain.dtype, &plain.device)?;
            return match self.materialized {
                true => plain
                    .run_one(self)
                    .and_then(|sums| sums.mul(&share.with_row_rank(sums.shape().len() - 1)?)),
                false => job(&(message * v(&share)), None)?.run_one(self),
            };
        };
        let masked = job(&value, Some(&keep))?;
        if reduce.fold() != Fold::Sum
            && !self.materialized
            && Kernel::new(&masked.clone().rewritten()?).is_some()
        {
            return masked.run_one(self);
        }
        let fill = match reduce.fold() {
            Fold::Sum => 0.0,
            Fold::Max => f64::NEG_INFINITY,
            Fold::Min => f64::INFINITY,
        };
        let folded = job(&value.keep_or(keep.clone(), fill), None)?.run_one(self)?;
        if reduce == Reduce::Sum {
            return Ok(folded);
        }
        let one = Tensor::full(&[], 1.0, masked.dtype, &masked.device)?;
        let counts = self
            .update_all(shared(&one).keep_or(keep, 0.0), Reduce::Sum)?
            .detach()
            .with_row_rank(masked.shape.len())?;
        if reduce == Reduce::Mean {
            folded.div(&counts.maximum(1.0)?)
        } else {
            folded.keep_or(&counts, 0.0)
        }
    }

    /// The value of each edge: `[num_edges, ...]`, in edge order.
    pub fn apply_edges(&self, value: Expr) -> Result<Tensor> {
        Job::new("apply_edges", Task::Edges, &value, None)?.run_one(self)
    }

    /// The softmax of `score` over the edges that share their end `by`, for each element apart:
    /// `[num_edges, ...]`, in edge order. With [`End::Dst`] these are the weights of
    /// [`attend`](Self::attend). A group whose scores are all `-inf` gets zeros.
    pub fn edge_softmax(&self, score: Expr, by: End) -> Result<Tensor> {
        Job::new("edge_softmax", Task::Softmax(by), &score, None)?.run_one(self)
    }

    /// The sum of the messages into each destination, weighted by the softmax of their scores:
    /// `[num_dst, ...]`. Scores broadcast against messages, so `[heads, 1]` weighs `[heads, width]`.
    pub fn attend(&self, score: Expr, message: Expr) -> Result<Tensor> {
        attention(score, &message)?.run_one(self)
    }

    /// The `i64` id of the edge that [`Reduce::Max`] picks for each element; -1 where there is none.
    pub fn argmax(&self, message: Expr) -> Result<Tensor> {
        self.ends("argmax")?;
        let attempt = |value: &Expr, keep: Option<&Expr>| {
            let job = Job::new("argmax", Task::Reduce(Fold::Max), value, keep)?.rewritten()?;
            job.terms.check_rows(self)?;
            let Some(kernel) = Kernel::new(&job) else { return Ok(None) };
            Ok::<_, Error>(fused::run(&kernel, self, &job.hoist()?)?.1)
        };
        let (value, keep) = message.unmasked();
        let winners = match attempt(&value, keep.as_ref())? {
            None => attempt(&e(&self.apply_edges(value)?), keep.as_ref())?,
            found => found,
        };
        winners
            .ok_or_else(|| {
                Error::shape("argmax", "the values are empty, or the mask does not fuse")
            })?
            .winners_as_ids()
    }
}

/// A mask on the message masks the score.
pub(super) fn attention(score: Expr, message: &Expr) -> Result<Job> {
    let (score, message) = move_mask(score, message);
    Job::new("attend", Task::Attend, &message, Some(&score))
}

pub(super) fn move_mask(score: Expr, message: &Expr) -> (Expr, Expr) {
    let (message, keep) = message.unmasked();
    (keep.into_iter().fold(score, Expr::mask), message)
}

/// [`Relation::attend`] with one score and message on each of several relations over the same
/// nodes, each with its own softmax. They share the node-level work, and where the graph has dense
/// blocks, the scores too.
pub fn attend_each(relations: &[Relation], score: Expr, message: Expr) -> Result<Vec<Tensor>> {
    attention(score, &message)?.run(&relations.iter().collect::<Vec<_>>())
}
