//! Turns expressions into the terms and tensors of a call.

use smallvec::SmallVec;

use super::expr::{Expr, Kind, Node};
use crate::exec::{Call, Inputs};
use crate::ir::{Form, Op, Side, TermId, Terms};
use crate::planner::{Goal, Task};
use crate::tensor::Dropout;
use crate::{End, Error, Reduce, Relation, Result};

/// Deeper expressions would strain the stack, and no layer needs them.
const MAX_DEPTH: usize = 200;

/// An operation with its expressions.
pub(super) enum Operation {
    ApplyEdges(Expr),
    UpdateAll(Expr, Reduce),
    ArgMax(Expr),
    EdgeSoftmax(Expr, End),
    /// The score and the message.
    Attend(Expr, Expr),
}

impl Operation {
    /// A reducer gives a row for each destination, and `None` one for each edge.
    fn update((message, by): (Expr, Option<Reduce>)) -> Self {
        match by {
            Some(by) => Self::UpdateAll(message, by),
            None => Self::ApplyEdges(message),
        }
    }

    /// Its name, and its task with the value and the control.
    fn parts(self) -> (&'static str, Parts) {
        let (op, task, (value, control)) = match self {
            Self::ApplyEdges(value) => ("apply_edges", Task::Edges, (value, None)),
            Self::UpdateAll(value, by) => ("update_all", Task::Reduce(by), value.unmasked()),
            Self::ArgMax(value) => ("argmax", Task::ArgMax, value.unmasked()),
            Self::EdgeSoftmax(score, end) => ("edge_softmax", Task::Softmax(end), (score, None)),
            Self::Attend(score, message) => {
                let (score, message) = move_mask(score, &message);
                ("attend", Task::Attend, (zero_where_masked(&score, message), Some(score)))
            }
        };
        (op, (task, value, control))
    }

    pub fn on<'a>(self, relations: &'a [&'a Relation]) -> Result<Call<'a>> {
        let (op, parts) = self.parts();
        lower(op, &[parts], relations)
    }

    pub fn many<'a>(
        messages: impl IntoIterator<Item = (Expr, Option<Reduce>)>,
        relations: &'a [&'a Relation],
    ) -> Result<Call<'a>> {
        let all: Vec<Parts> = messages.into_iter().map(|own| Self::update(own).parts().1).collect();
        if all.is_empty() {
            return Err(Error::invalid("update_many", "there is no message"));
        }
        lower("update_many", &all, relations)
    }
}

type Parts = (Task, Expr, Option<Expr>);

fn lower<'a>(op: &'static str, all: &[Parts], relations: &'a [&'a Relation]) -> Result<Call<'a>> {
    let mut lowering =
        Lowering { terms: Terms::new(op), inputs: Inputs::default(), done: SmallVec::new() };
    let goals = all.iter().map(|(task, value, control)| {
        let control = control.as_ref().map(|control| lowering.root(control)).transpose()?;
        let value = lowering.root(value)?;
        Goal::new(&lowering.terms, *task, value, control)
    });
    let goals = goals.collect::<Result<_>>()?;
    Call::new(lowering.terms, goals, lowering.inputs, relations)
}

/// A mask on the message of an attention masks its score.
pub(super) fn move_mask(score: Expr, message: &Expr) -> (Expr, Expr) {
    let (message, keep) = message.unmasked();
    (keep.into_iter().fold(score, Expr::mask), message)
}

/// A masked edge has weight zero, which would not cancel a message that is infinite or NaN.
pub(super) fn zero_where_masked(score: &Expr, message: Expr) -> Expr {
    score.unmasked().1.into_iter().fold(message, |message, keep| message.keep_or(keep, 0.0))
}

struct Lowering {
    terms: Terms,
    inputs: Inputs,
    /// By address. The caller keeps the expressions alive, so none is used twice.
    done: SmallVec<[(*const Node, TermId); 16]>,
}

impl Lowering {
    fn root(&mut self, expr: &Expr) -> Result<TermId> {
        if expr.0.depth > MAX_DEPTH {
            let problem = format!("the expression is nested more than {MAX_DEPTH} deep");
            return Err(Error::invalid(self.terms.op, problem));
        }
        self.node(&expr.0)
    }

    fn node(&mut self, node: &Node) -> Result<TermId> {
        if let Some(&(_, id)) = self.done.iter().find(|known| std::ptr::eq(known.0, node)) {
            return Ok(id);
        }
        let args = node.children.iter().map(|child| self.node(&child.0));
        let args: SmallVec<[TermId; 3]> = args.collect::<Result<_>>()?;
        let Self { terms, inputs, .. } = self;
        let id = match &node.kind {
            Kind::Read(Side::Shared, tensor) => {
                terms.read(inputs.read(Side::Shared, tensor), tensor.shape())?
            }
            Kind::Read(side, tensor) => {
                terms.read(inputs.read(*side, tensor), tensor.rows(terms.op)?.1)?
            }
            Kind::Constant(value) => terms.constant(*value)?,
            Kind::Map(op) => terms.map(*op, &args)?,
            Kind::Sum if args.len() == 2 => terms.dot(args[0], args[1])?,
            Kind::Sum => terms.sum(args[0])?,
            Kind::SumOver(axis) => terms.sum_over(args[0], *axis)?,
            Kind::Mean => terms.mean(args[0])?,
            Kind::Shift => terms.shift(args[0])?,
            Kind::Narrow { start, len } => terms.columns(args[0], *start, *len)?,
            Kind::Outer => terms.outer(args[0], args[1])?,
            Kind::MatmulEach => terms.matmul_each(args[0], args[1])?,
            Kind::Lookup(types) => {
                let table = terms[args[0]].shape.clone();
                let no_rows = || {
                    Error::shape(terms.op, "a table needs a row for each type, not a single number")
                };
                let (&rows, row) = table.split_first().ok_or_else(no_rows)?;
                types.require_below(terms.op, "type", rows)?;
                terms.push(Form::Lookup(inputs.list_of(types)), &args, row.into())?
            }
            Kind::Matmul => terms.matmul(args[0], args[1])?,
            Kind::Concat => terms.concat(&args)?,
            Kind::Reshape(shape) => terms.reshape(args[0], shape)?,
            Kind::Mask => terms.keep_or(args[0], args[1], f64::NEG_INFINITY)?,
            Kind::Typed(dtype) => {
                inputs.dtype = Some(*dtype);
                args[0]
            }
            Kind::Dropout(dropout) => {
                Dropout::check(dropout.probability)?;
                let mut shape = terms[args[0]].shape.clone();
                shape.last_mut().into_iter().for_each(|last| *last = 1);
                let keep = terms.push(Form::Keep(inputs.dropouts.len()), &[], shape)?;
                inputs.dropouts.push(dropout.clone());
                terms.map(Op::Mul, &[keep, args[0]])?
            }
        };
        self.done.push((node, id));
        Ok(id)
    }
}
