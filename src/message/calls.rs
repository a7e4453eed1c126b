//! The operations that run messages on one relation.

use super::expr::Expr;
use super::lower::Operation;
use crate::{End, Reduce, Relation, Result, Tensor};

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
        Operation::UpdateAll(message, reduce).on(&[self])?.run_one()
    }

    /// Several results from one visit to the edges, in the order given. A message with a reducer
    /// gives what [`update_all`](Self::update_all) would, and one with `None` what
    /// [`apply_edges`](Self::apply_edges) would. What they share, as clones of one expression, is
    /// computed once.
    ///
    /// ```
    /// use fusegraph::{Device, Reduce, Relation, Tensor, u};
    ///
    /// let h = Tensor::from_vec(vec![1.0f32, 3.0], &[2], &Device::cpu())?;
    /// let (relation, message) = (Relation::new(2, 1, &[0, 1], &[0, 0])?, u(&h).square());
    /// let results = relation.update_many([(message.clone(), Some(Reduce::Max)), (message, None)])?;
    /// assert_eq!(results[0].to_vec::<f32>()?, [9.0]);
    /// assert_eq!(results[1].to_vec::<f32>()?, [1.0, 9.0]);
    /// # Ok::<(), fusegraph::Error>(())
    /// ```
    pub fn update_many(
        &self,
        messages: impl IntoIterator<Item = (Expr, Option<Reduce>)>,
    ) -> Result<Vec<Tensor>> {
        Operation::many(messages, &[self])?.run()
    }

    /// The value of each edge: `[num_edges, ...]`, in edge order.
    pub fn apply_edges(&self, value: Expr) -> Result<Tensor> {
        Operation::ApplyEdges(value).on(&[self])?.run_one()
    }

    /// The softmax of `score` over the edges that share their end `by`, for each element apart:
    /// `[num_edges, ...]`, in edge order. With [`End::Dst`] these are the weights of
    /// [`attend`](Self::attend). A group whose scores are all `-inf` gets zeros.
    pub fn edge_softmax(&self, score: Expr, by: End) -> Result<Tensor> {
        Operation::EdgeSoftmax(score, by).on(&[self])?.run_one()
    }

    /// The sum of the messages into each destination, weighted by the softmax of their scores:
    /// `[num_dst, ...]`. Scores broadcast against messages, so `[heads, 1]` weighs `[heads, width]`.
    pub fn attend(&self, score: Expr, message: Expr) -> Result<Tensor> {
        Operation::Attend(score, message).on(&[self])?.run_one()
    }

    /// The `i64` id of the edge that [`Reduce::Max`] picks for each element; -1 where there is none.
    pub fn argmax(&self, message: Expr) -> Result<Tensor> {
        Operation::ArgMax(message).on(&[self])?.run_one()
    }
}

/// [`Relation::attend`] with one score and message on each of several relations over the same
/// nodes, each with its own softmax. They share the node-level work, and where the graph has dense
/// blocks, the scores too.
pub fn attend_each(relations: &[Relation], score: Expr, message: Expr) -> Result<Vec<Tensor>> {
    Operation::Attend(score, message).on(&relations.iter().collect::<Vec<_>>())?.run()
}
