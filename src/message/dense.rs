//! Evaluates terms with dense tensor operations: on nodes when they are hoisted, and on edges for
//! the materialized and the chunked path.

use smallvec::SmallVec;

use super::job::{Job, Task};
use super::terms::{Form, Term, TermId};
use crate::backend::calls::Fold;
use crate::plan::{Op, Side};
use crate::shape::{split_last, with_rows};
use crate::tensor::Argument;
use crate::{DType, Ids, Relation, Result, Tensor};

/// Computes `[rows, ...shape]` values, with one row for what all edges share.
pub(super) struct Evaluator<'a> {
    job: &'a Job,
    values: Vec<Option<Tensor>>,
    /// Remaining uses. A value is dropped after its last.
    uses: Vec<usize>,
    /// The edges at hand, which dropout hashes: their number and, unless they are all, their ids.
    edges: (usize, Option<&'a Ids>),
}

impl<'a> Evaluator<'a> {
    pub fn on_nodes(job: &'a Job, roots: &[TermId]) -> Self {
        Self {
            job,
            values: vec![None; job.terms.len()],
            uses: job.terms.uses(roots, |_| false),
            edges: (0, None),
        }
    }

    /// `leaves` are the values of the terms that `is_leaf` accepts, already gathered to the edges.
    pub fn on_edges(
        job: &'a Job,
        is_leaf: impl Fn(&Term) -> bool,
        leaves: impl IntoIterator<Item = (TermId, Tensor)>,
        edges: (usize, Option<&'a Ids>),
    ) -> Self {
        let mut values = vec![None; job.terms.len()];
        leaves.into_iter().for_each(|(id, value)| values[id] = Some(value));
        Self { job, values, uses: job.terms.uses(&job.roots(), is_leaf), edges }
    }

    pub fn value(&mut self, id: TermId) -> Result<Tensor> {
        let value = self.values[id].take().map_or_else(|| self.compute(id), Ok)?;
        self.uses[id] = self.uses[id].saturating_sub(1);
        self.values[id] = (self.uses[id] > 0).then(|| value.clone());
        Ok(value)
    }

    /// The value with a row for each edge, even if all edges share it.
    pub fn edge_value(&mut self, id: TermId) -> Result<Tensor> {
        let (value, shape) = (self.value(id)?, with_rows(self.edges.0, &self.job.terms[id].shape));
        if *value.shape() == *shape { Ok(value) } else { value.broadcast_to(&shape) }
    }

    fn ranked(&mut self, id: TermId, rank: usize) -> Result<Tensor> {
        self.value(id)?.cast(self.job.dtype)?.with_row_rank(rank)
    }

    fn compute(&mut self, id: TermId) -> Result<Tensor> {
        let (job, term) = (self.job, &self.job.terms[id]);
        let rank = term.shape.len();
        let shaped = |value: Tensor| value.reshape(&with_rows(value.shape()[0], &term.shape));
        match &term.form {
            Form::Read(Side::Shared, tensor) => tensor.reshape(&with_rows(1, &term.shape)),
            Form::Read(_, tensor) => Ok(tensor.clone()),
            Form::Constant(value) => Tensor::full(&[1], *value, job.dtype, &job.device),
            Form::Map(op) => {
                let all_numbers =
                    term.args.iter().all(|&arg| matches!(job.terms[arg].form, Form::Constant(_)));
                let args = term.args.iter().map(|&arg| match job.terms[arg].form {
                    Form::Constant(value) if !all_numbers => Ok(Argument::Number(value)),
                    _ => self.ranked(arg, rank).map(Argument::Tensor),
                });
                let mut args: SmallVec<[Argument; 3]> = args.collect::<Result<_>>()?;
                if let (Op::Add, [Argument::Tensor(_), Argument::Tensor(_)]) = (op, &args[..])
                    && let (Some(Argument::Tensor(right)), Some(Argument::Tensor(left))) =
                        (args.pop(), args.pop())
                {
                    return left.add_reusing(&right);
                }
                Tensor::apply(*op, &args.iter().collect::<SmallVec<[_; 3]>>())
            }
            Form::Sum => match (&job.terms[term.args[0]], self.uses[term.args[0]]) {
                (Term { form: Form::Map(Op::Mul), args, side: Some(Side::Node(_)), .. }, 1) => {
                    self.ranked(args[0], rank)?.dot(&self.ranked(args[1], rank)?)
                }
                _ => shaped(self.ranked(term.args[0], rank)?.sum(rank)?),
            },
            Form::Matmul => {
                let weight = self.value(term.args[1])?.reshape(&job.terms[term.args[1]].shape)?;
                self.ranked(term.args[0], rank)?.matmul(&weight)
            }
            Form::Concat => {
                let parts = term
                    .args
                    .iter()
                    .map(|&part| self.ranked(part, rank))
                    .collect::<Result<Vec<_>>>()?;
                let rows =
                    parts.iter().map(|part| part.shape()[0]).find(|&rows| rows != 1).unwrap_or(1);
                let leading = with_rows(rows, split_last(&term.shape).0);
                let parts = parts
                    .iter()
                    .map(|part| part.broadcast_to(&[&leading, &part.shape()[rank..]].concat()));
                Tensor::concat(&parts.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), rank)
            }
            Form::Reshape => shaped(self.value(term.args[0])?),
            Form::Slice(start) => {
                self.ranked(term.args[0], rank)?.narrow(rank, *start, term.width())
            }
            Form::Keep(dropout) => {
                let ones = Tensor::full(
                    &with_rows(self.edges.0, &term.shape),
                    1.0,
                    job.dtype,
                    &job.device,
                )?;
                dropout.apply(&ones, self.edges.1)
            }
        }
    }
}

/// Runs a job as frameworks without fusion do: gather to the edges, compute, scatter.
pub(super) fn materialized(job: &Job, relation: &Relation) -> Result<Tensor> {
    let (op, end) = (job.terms.op, job.task.end());
    let (groups, count) = (relation.end_ids(op, end)?, relation.topology.count(end));
    let mut leaves = Vec::new();
    for id in 0..job.terms.len() {
        if let Form::Read(Side::Node(end), tensor) = &job.terms[id].form {
            leaves.push((id, tensor.gather(&*relation.end_ids(op, *end)?)?));
        }
    }
    let mut evaluator = Evaluator::on_edges(job, |_| false, leaves, (relation.num_edges(), None));
    let mut weights = || {
        let scores = evaluator.edge_value(job.control.unwrap_or(job.value))?;
        let largest = scores.detach().scatter(Fold::Max, &groups, count)?;
        // A finite floor, so that a fully masked group gives zeros rather than NaN.
        let shift =
            largest.maximum(if job.dtype == DType::F32 { f32::MIN.into() } else { f64::MIN })?;
        let powers = scores.sub(&shift.gather(&groups)?)?.exp()?;
        let sums = powers.scatter(Fold::Sum, &groups, count)?;
        powers.div(&sums.keep_or(&sums, 1.0)?.gather(&groups)?)
    };
    match job.task {
        Task::Edges => evaluator.edge_value(job.value),
        Task::Reduce(fold) => evaluator.edge_value(job.value)?.scatter(fold, &groups, count),
        Task::Softmax(_) => weights(),
        Task::Attend => {
            let (weights, rank) = (weights()?, job.shape.len());
            let messages = evaluator.edge_value(job.value)?.with_row_rank(rank)?;
            weights.with_row_rank(rank)?.mul(&messages)?.scatter(Fold::Sum, &groups, count)
        }
    }
}
