//! The calls that say how a message would run, without running it.

use super::expr::Expr;
use super::lower::Operation;
use crate::exec::Plan;
use crate::{End, Reduce, Relation, Result};

impl Relation {
    /// The plan of [`attend`](Self::attend), or without a score, of a sum by
    /// [`update_all`](Self::update_all): what is hoisted to the nodes, which kernel runs and why,
    /// and the memory needed.
    pub fn explain(&self, score: Option<Expr>, message: Expr) -> Result<Plan> {
        match score {
            Some(score) => Operation::Attend(score, message).on(&[self])?.explain(),
            None => self.explain_update_all(message, Reduce::Sum),
        }
    }

    /// The plan of [`update_all`](Self::update_all).
    pub fn explain_update_all(&self, message: Expr, reduce: Reduce) -> Result<Plan> {
        Operation::UpdateAll(message, reduce).on(&[self])?.explain()
    }

    /// The plan of [`update_many`](Self::update_many).
    pub fn explain_update_many(
        &self,
        messages: impl IntoIterator<Item = (Expr, Option<Reduce>)>,
    ) -> Result<Plan> {
        Operation::many(messages, &[self])?.explain()
    }

    /// The plan of [`apply_edges`](Self::apply_edges).
    pub fn explain_apply_edges(&self, value: Expr) -> Result<Plan> {
        Operation::ApplyEdges(value).on(&[self])?.explain()
    }

    /// The plan of [`edge_softmax`](Self::edge_softmax).
    pub fn explain_edge_softmax(&self, score: Expr, by: End) -> Result<Plan> {
        Operation::EdgeSoftmax(score, by).on(&[self])?.explain()
    }

    /// The plan of [`argmax`](Self::argmax).
    pub fn explain_argmax(&self, message: Expr) -> Result<Plan> {
        Operation::ArgMax(message).on(&[self])?.explain()
    }
}

/// The plan of [`attend_each`](crate::attend_each).
pub fn explain_each(relations: &[Relation], score: Expr, message: Expr) -> Result<Plan> {
    Operation::Attend(score, message).on(&relations.iter().collect::<Vec<_>>())?.explain()
}
