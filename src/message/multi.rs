//! Message passing across several relations.

use std::collections::BTreeMap;

use super::expr::{Expr, e, shared};
use super::lower::{move_mask, zero_where_masked};
use super::merged::{Targets, group_by_type, merge, merge_edges};
use crate::shape::with_rows;
use crate::{End, Error, Reduce, Relation, Result, Tensor};

/// How the results of several relations into one node type combine. A relation that does not
/// reach a node counts as 0 there, except that `Max` over `Reduce::Max` (and `Min` over
/// `Reduce::Min`) skips it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cross {
    /// Their sum.
    Sum,
    /// Their mean.
    Mean,
    /// The largest of each element.
    Max,
    /// The smallest of each element.
    Min,
    /// Side by side along a new axis 1, in the order of the relations.
    Stack,
}

impl Cross {
    /// The reducer over the relations; `None` if their results stay apart.
    fn reducer(self) -> Option<Reduce> {
        match self {
            Self::Sum => Some(Reduce::Sum),
            Self::Mean => Some(Reduce::Mean),
            Self::Max => Some(Reduce::Max),
            Self::Min => Some(Reduce::Min),
            Self::Stack => None,
        }
    }

    /// Combines tensors of one shape.
    pub(crate) fn combine(self, op: &'static str, parts: Vec<Tensor>) -> Result<Tensor> {
        if let Some(pair) = parts.windows(2).find(|pair| pair[0].shape() != pair[1].shape()) {
            return Err(Error::shape(
                op,
                format!(
                    "two relations into one node type give shapes {:?} and {:?}",
                    pair[0].shape(),
                    pair[1].shape()
                ),
            ));
        }
        if self == Self::Stack {
            return Tensor::stack(&parts.iter().collect::<Vec<_>>(), 1);
        }
        let (count, mut parts) = (parts.len(), parts.into_iter());
        let first = parts.next().ok_or_else(|| Error::invalid(op, "there is no relation"))?;
        let total = parts.try_fold(first, |total, part| match self {
            Self::Sum | Self::Mean | Self::Stack => total.add_reusing(&part),
            Self::Max => total.maximum(&part),
            Self::Min => total.minimum(&part),
        })?;
        if self == Self::Mean { total.div(count as f64) } else { Ok(total) }
    }

    /// Whether this continues `reduce`, so that both are one fold over all edges.
    fn continues(self, reduce: Reduce) -> bool {
        self.reducer().map(Reduce::in_kernel) == Some(reduce)
    }
}

/// Runs each relation's message and reducer, and combines the results for each destination type.
///
/// Small relations whose messages have one form run as one kernel, however many they are.
///
/// ```
/// use fusegraph::{Cross, Device, HeteroGraph, Reduce, Tensor, multi_update_all, u};
///
/// let graph = HeteroGraph::builder()
///     .nodes("user", 2)
///     .edges(("user", "follows", "user"), &[0], &[1])
///     .edges(("user", "blocks", "user"), &[1], &[1])
///     .build()?;
/// let h = Tensor::from_vec(vec![1.0f32, 10.0], &[2], &Device::cpu())?;
/// let messages = graph.relations().iter().map(|relation| (relation, u(&h), Reduce::Sum));
/// assert_eq!(multi_update_all(messages, Cross::Sum)?["user"].to_vec::<f32>()?, [0.0, 11.0]);
/// # Ok::<(), fusegraph::Error>(())
/// ```
pub fn multi_update_all<'a>(
    messages: impl IntoIterator<Item = (&'a Relation, Expr, Reduce)>,
    cross: Cross,
) -> Result<BTreeMap<String, Tensor>> {
    let messages: Vec<_> = messages.into_iter().collect();
    let groups =
        group_by_type("multi_update_all", messages.iter().map(|message| message.0), End::Dst)?;
    let run = |(first, members): (&Relation, Vec<usize>)| {
        let members: Vec<_> = members.into_iter().map(|index| &messages[index]).collect();
        Ok((first.dst_type().into(), update_one_type(&members, cross)?))
    };
    groups.into_iter().map(run).collect()
}

fn update_one_type(messages: &[&(&Relation, Expr, Reduce)], cross: Cross) -> Result<Tensor> {
    let (relations, exprs): (Vec<&Relation>, Vec<[&Expr; 1]>) =
        messages.iter().map(|(relation, expr, _)| (*relation, [expr])).unzip();
    let (reduce, count) = (messages[0].2, messages.len());
    let rows = if cross.continues(reduce) { Targets::Nodes } else { Targets::NodesByRelation };
    let uniform = messages.iter().all(|message| message.2 == reduce);
    // A row for each node and relation is only worth it while that is small, or is the result.
    let compact =
        rows == Targets::Nodes || cross == Cross::Stack || relations[0].num_dst() <= 1 << 14;
    if uniform
        && compact
        && let Some((relation, [message])) = merge(&relations, &exprs, rows)?
    {
        let out = relation.update_all(message, reduce)?;
        if rows == Targets::Nodes {
            return if cross == Cross::Mean { out.div(count as f64) } else { Ok(out) };
        }
        let stacked =
            out.reshape(&with_rows(relations[0].num_dst(), &with_rows(count, &out.shape()[1..])))?;
        return match cross {
            Cross::Sum => stacked.sum(1),
            Cross::Mean => stacked.mean(1),
            Cross::Max => stacked.max(1),
            Cross::Min => stacked.min(1),
            Cross::Stack => Ok(stacked),
        };
    }

    let (mut parts, mut reached) = (Vec::new(), Vec::new());
    for (relation, message, reduce) in messages {
        let out = relation.update_all(message.clone(), *reduce)?;
        if !reduce.has_winner() || !cross.continues(*reduce) {
            parts.push(out);
            continue;
        }
        let one = shared(&Tensor::full(&[], 1.0, out.dtype().wide(), out.device())?);
        let counts = relation
            .update_all(message.unmasked().1.into_iter().fold(one, Expr::mask), Reduce::Sum)?;
        let counts = counts.detach().with_row_rank(out.shape().len() - 1)?;
        parts.push(out.keep_or(&counts, reduce.neutral())?);
        reached.push(counts);
    }
    let out = cross.combine("multi_update_all", parts)?;
    if reached.len() < count {
        return Ok(out);
    }
    out.keep_or(
        &reached[1..].iter().try_fold(reached[0].clone(), |total, counts| total.add(counts))?,
        0.0,
    )
}

/// [`Relation::edge_softmax`] over the edges of all relations that share a node at end `by`.
/// Returns each relation's weights, in the order given.
pub fn multi_edge_softmax<'a>(
    scores: impl IntoIterator<Item = (&'a Relation, Expr)>,
    by: End,
) -> Result<Vec<Tensor>> {
    let scores: Vec<_> = scores.into_iter().collect();
    let mut weights = Vec::new();
    for (_, members) in group_by_type("multi_edge_softmax", scores.iter().map(|score| score.0), by)?
    {
        let relations: Vec<&Relation> = members.iter().map(|&index| scores[index].0).collect();
        let exprs: Vec<[&Expr; 1]> = members.iter().map(|&index| [&scores[index].1]).collect();
        let merged = if by == End::Dst { merge(&relations, &exprs, Targets::Nodes)? } else { None };
        let (relation, score) = match merged {
            Some((relation, [score])) => (relation, score),
            None => {
                let values = relations
                    .iter()
                    .zip(&exprs)
                    .map(|(relation, [score])| relation.apply_edges(Expr::clone(score)));
                let values = Tensor::concat(
                    &values.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(),
                    0,
                )?;
                let others = relations
                    .iter()
                    .map(|relation| relation.topology.count(by.other()))
                    .max()
                    .unwrap_or(0);
                (
                    merge_edges(&relations, by, Targets::Nodes, &vec![0; relations.len()], others)?,
                    e(&values),
                )
            }
        };
        let counts: Vec<usize> = relations.iter().map(|relation| relation.num_edges()).collect();
        weights
            .extend(members.into_iter().zip(relation.edge_softmax(score, by)?.split(0, &counts)?));
    }
    weights.sort_by_key(|weight| weight.0);
    Ok(weights.into_iter().map(|weight| weight.1).collect())
}

/// [`Relation::attend`] with one softmax over the edges of all relations into a node. Takes each
/// relation's score and message, and returns a tensor for each destination type.
pub fn multi_attend<'a>(
    calls: impl IntoIterator<Item = (&'a Relation, Expr, Expr)>,
) -> Result<BTreeMap<String, Tensor>> {
    let calls: Vec<_> = calls
        .into_iter()
        .map(|(relation, score, message)| (relation, move_mask(score, &message)))
        .collect();
    let run = |(first, members): (&Relation, Vec<usize>)| {
        let members = members.iter().map(|&index| &calls[index]);
        let (relations, exprs): (Vec<_>, Vec<_>) =
            members.map(|(relation, (score, message))| (*relation, [score, message])).unzip();
        let out = match (merge(&relations, &exprs, Targets::Nodes)?, &exprs[..]) {
            (Some((relation, [score, message])), _) => relation.attend(score, message)?,
            (None, &[[score, message]]) => first.attend(score.clone(), message.clone())?,
            (None, _) => {
                let calls = relations.iter().copied().zip(&exprs);
                let weights = multi_edge_softmax(
                    calls.clone().map(|(relation, [score, _])| (relation, Expr::clone(score))),
                    End::Dst,
                )?;
                let sums = calls.zip(&weights).map(|((relation, [score, message]), weights)| {
                    let message = zero_where_masked(score, Expr::clone(message));
                    relation.update_all(e(weights) * message, Reduce::Sum)
                });
                Cross::Sum.combine("multi_attend", sums.collect::<Result<_>>()?)?
            }
        };
        Ok((first.dst_type().into(), out))
    };
    group_by_type("multi_attend", calls.iter().map(|call| call.0), End::Dst)?
        .into_iter()
        .map(run)
        .collect()
}
