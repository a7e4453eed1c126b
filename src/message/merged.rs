//! Joins small relations into one, so that many of them cost one launch.

use std::sync::Arc;

use smallvec::SmallVec;

use super::expr::{Expr, Kind};
use crate::backend::Degrees;
use crate::ir::Side;
use crate::topology::{Topology, check_count};
use crate::{End, Error, Relation, Result, Tensor};

/// Up to this many elements for each relation are copied to join their tensors. Beyond it, a
/// launch for each relation costs less than the copy.
const MAX_COPIED: usize = 1 << 18;
/// Larger expressions are not compared.
const MAX_SIZE: usize = 256;

/// What the rows at the shared end of a merged relation are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Targets {
    /// The nodes, which all relations share.
    Nodes,
    /// A row for each node and relation, the relations of a node side by side.
    NodesByRelation,
}

/// The edges of `relations` one after another, grouped at `end`. At the other end, relation `r`'s
/// nodes are numbered from `firsts[r]`, out of `others`.
pub(super) fn merge_edges(
    relations: &[&Relation],
    end: End,
    rows: Targets,
    firsts: &[u64],
    others: usize,
) -> Result<Relation> {
    let key: Vec<u64> = [end as u64, rows as u64, others as u64]
        .into_iter()
        .chain(firsts.iter().copied())
        .collect();
    let rest: Vec<_> = relations[1..].iter().map(|relation| &relation.topology).collect();
    let topology = relations[0].topology.cache.get_joint(&key, &rest, || {
        let spread = if rows == Targets::Nodes { 1 } else { relations.len() };
        let count = relations[0].topology.count(end) * spread;
        check_count("nodes", count.max(others))?;
        let by_destination = |merged: Topology| {
            let merged = Arc::new(merged);
            Ok(if end == End::Dst { merged } else { merged.reversed() })
        };
        let shifts =
            |index: usize| [[1, firsts[index] as u32], [spread as u32, (index % spread) as u32]];
        if let Some(device) = relations.iter().find_map(|relation| relation.topology.home()) {
            let [far, near] =
                [(end.other(), 0, others), (end, 1, count)].map(|(end, which, bound)| {
                    let lists =
                        relations.iter().map(|relation| relation.topology.end_on(device, end));
                    let (lists, mut joined) =
                        (lists.collect::<Result<Vec<_>>>()?, device.splice(relations.len()));
                    lists
                        .iter()
                        .enumerate()
                        .for_each(|(index, list)| joined.list(list, shifts(index)[which]));
                    joined.finish(bound)
                });
            let ends = [far?, near?];
            let degrees = [Degrees::at_most(ends[0].len()); 2];
            return by_destination(Topology::resident([others, count], ends, degrees, None));
        }
        let (mut near, mut far) = (Vec::new(), Vec::new());
        for (index, relation) in relations.iter().enumerate() {
            for ((ids, end), [scale, shift]) in
                [(&mut far, end.other()), (&mut near, end)].into_iter().zip(shifts(index))
            {
                let own = relation.topology.endpoints("multi_update_all", end)?;
                ids.extend(own.iter().map(|&id| id * scale + shift));
            }
        }
        by_destination(Topology::new(others, count, far, near)?)
    })?;
    let merged = Relation::unnamed(Arc::clone(&*topology));
    Ok(if relations.iter().any(|relation| relation.materialized) {
        merged.materialized()
    } else {
        merged
    })
}

type Reads<'a> = Vec<(Side, &'a Tensor)>;

/// Whether `expr` is `model` but for its source and edge tensors, which are appended to `reads`.
fn matches<'a>(model: &Expr, expr: &'a Expr, reads: &mut Reads<'a>) -> bool {
    let same = match (&model.0.kind, &expr.0.kind) {
        (Kind::Read(side @ (Side::Node(End::Src) | Side::Edge), a), Kind::Read(own, b)) => {
            reads.push((*own, b));
            side == own
                && a.dtype() == b.dtype()
                && !a.shape().is_empty()
                && a.shape().get(1..) == b.shape().get(1..)
        }
        (Kind::Read(side, a), Kind::Read(own, b)) => side == own && a.is(b),
        (Kind::Constant(a), Kind::Constant(b)) => a == b,
        (Kind::Map(a), Kind::Map(b)) => a == b,
        (Kind::Reshape(a), Kind::Reshape(b)) => a == b,
        (Kind::SumOver(a), Kind::SumOver(b)) => a == b,
        (Kind::Narrow { start, len }, Kind::Narrow { start: from, len: own }) => {
            (start, len) == (from, own)
        }
        (Kind::Sum, Kind::Sum)
        | (Kind::Mean, Kind::Mean)
        | (Kind::Shift, Kind::Shift)
        | (Kind::Outer, Kind::Outer)
        | (Kind::MatmulEach, Kind::MatmulEach)
        | (Kind::Matmul, Kind::Matmul)
        | (Kind::Concat, Kind::Concat)
        | (Kind::Mask, Kind::Mask) => true,
        _ => false,
    };
    let (ours, theirs) = (&model.0.children, &expr.0.children);
    same && ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| matches(a, b, reads))
}

/// `model` with its source and edge tensors replaced, in order.
fn substitute(model: &Expr, tensors: &mut std::slice::Iter<Tensor>) -> Expr {
    match &model.0.kind {
        Kind::Read(side @ (Side::Node(End::Src) | Side::Edge), own) => {
            Expr::read(*side, tensors.next().unwrap_or(own))
        }
        kind => Expr::new(
            kind.clone(),
            model.0.children.iter().map(|child| substitute(child, tensors)).collect(),
        ),
    }
}

fn reads_destination(expr: &Expr) -> bool {
    matches!(expr.0.kind, Kind::Read(Side::Node(End::Dst), _))
        || expr.0.children.iter().any(reads_destination)
}

/// One relation and `N` expressions that stand for all `relations`, which share their
/// destinations. `None` if the expressions differ in form or too much would be copied.
pub(super) fn merge<const N: usize>(
    relations: &[&Relation],
    exprs: &[[&Expr; N]],
    rows: Targets,
) -> Result<Option<(Relation, [Expr; N])>> {
    let (model, mut reads) = (exprs[0], Reads::new());
    if relations.len() < 2
        || relations.iter().any(|relation| relation.topology.is_complete() || relation.materialized)
        || model.iter().any(|expr| {
            expr.0.size > MAX_SIZE || (rows != Targets::Nodes && reads_destination(expr))
        })
        || !exprs
            .iter()
            .all(|own| model.iter().zip(own).all(|(model, expr)| matches(model, expr, &mut reads)))
        || reads.is_empty()
    {
        return Ok(None);
    }
    let reads: Vec<&[(Side, &Tensor)]> = reads.chunks(reads.len() / relations.len()).collect();
    // Relations that read the same source tensors share one copy of them.
    let (mut owners, mut firsts, mut others) =
        (Vec::<usize>::new(), Vec::with_capacity(relations.len()), 0);
    let mut copied = 0;
    for (index, (relation, own)) in relations.iter().zip(&reads).enumerate() {
        let rows_fit = |&(side, tensor): &(Side, &Tensor)| {
            tensor.shape()[0]
                == if side == Side::Edge { relation.num_edges() } else { relation.num_src() }
        };
        if !own.iter().all(rows_fit) {
            return Ok(None);
        }
        let shares = |owner: &&usize| {
            relations[**owner].num_src() == relation.num_src()
                && reads[**owner].iter().zip(*own).all(|(a, b)| a.0 == Side::Edge || a.1.is(b.1))
        };
        let owner = owners.iter().find(shares).copied();
        firsts.push(owner.map_or(others as u64, |owner| firsts[owner]));
        copied += own
            .iter()
            .filter(|read| read.0 == Side::Edge || (owner.is_none() && index > 0))
            .map(|read| read.1.len())
            .sum::<usize>();
        if owner.is_none() {
            owners.push(index);
            others += relation.num_src();
        }
    }
    let edges = relations.iter().map(|relation| relation.num_edges()).sum::<usize>();
    if copied.max(edges) > MAX_COPIED * relations.len() {
        return Ok(None);
    }
    let mut joined: Vec<Tensor> = Vec::new();
    for (slot, &(side, _)) in reads[0].iter().enumerate() {
        let repeats = |earlier: usize| {
            reads.iter().all(|own| own[earlier].0 == side && own[earlier].1.is(own[slot].1))
        };
        let parts: SmallVec<[&Tensor; 8]> = match side {
            Side::Edge => reads.iter().map(|own| own[slot].1).collect(),
            _ => owners.iter().map(|&owner| reads[owner][slot].1).collect(),
        };
        joined.push(match ((0..slot).find(|&earlier| repeats(earlier)), &parts[..]) {
            (Some(earlier), _) => joined[earlier].clone(),
            (None, [only]) => Tensor::clone(only),
            (None, parts) => Tensor::concat(parts, 0)?,
        });
    }
    let mut tensors = joined.iter();
    Ok(Some((
        merge_edges(relations, End::Dst, rows, &firsts, others)?,
        model.map(|expr| substitute(expr, &mut tensors)),
    )))
}

/// The relations of each node type at `end`, by index, in order of first appearance.
pub(super) fn group_by_type<'a>(
    op: &'static str,
    relations: impl Iterator<Item = &'a Relation>,
    end: End,
) -> Result<Vec<(&'a Relation, Vec<usize>)>> {
    let mut groups: Vec<(&Relation, Vec<usize>)> = Vec::new();
    for (index, relation) in relations.enumerate() {
        match groups.iter_mut().find(|group| group.0.end_type(end) == relation.end_type(end)) {
            None => groups.push((relation, vec![index])),
            Some((first, members)) if first.topology.count(end) == relation.topology.count(end) => {
                members.push(index)
            }
            Some((first, _)) => {
                let problem = format!(
                    "{first} and {relation} disagree on the number of `{}` nodes",
                    relation.end_type(end)
                );
                return Err(Error::shape(op, problem));
            }
        }
    }
    Ok(groups)
}
