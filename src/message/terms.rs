//! Expressions as a flat list of checked terms, each with its shape and what it depends on.

use smallvec::{SmallVec, smallvec};

use super::expr::{Expr, Kind, Node};
use crate::plan::{Op, Side};
use crate::shape::{self, MAX_RANK, Shape, elements, split_last};
use crate::tensor::Dropout;
use crate::{DType, Device, End, Error, Relation, Result, Tensor};

/// Deeper or larger expressions would strain the stack and the planner, and no layer needs them.
const MAX_DEPTH: usize = 200;
const MAX_TERMS: usize = 4096;

pub(super) type TermId = usize;

#[derive(Clone, Debug)]
pub(super) enum Form {
    Read(Side, Tensor),
    Constant(f64),
    Map(Op),
    Sum,
    /// The second argument is the weight.
    Matmul,
    Concat,
    /// To the term's own shape.
    Reshape,
    /// Part of the last axis, from this position.
    Slice(usize),
    /// Dropout's factor.
    Keep(Dropout),
}

#[derive(Clone, Debug)]
pub(super) struct Term {
    pub form: Form,
    pub args: SmallVec<[TermId; 3]>,
    /// Of one edge's value.
    pub shape: Shape,
    /// `None` if the value depends on more than one side.
    pub side: Option<Side>,
}

impl Term {
    pub fn width(&self) -> usize {
        split_last(&self.shape).1
    }

    /// Whether the value can be computed without visiting the edges.
    pub fn is_node_level(&self) -> bool {
        matches!(self.side, Some(Side::Node(_) | Side::Shared))
    }

    pub fn is_flags(&self) -> bool {
        matches!(&self.form, Form::Read(_, tensor) if !tensor.dtype().computes())
    }
}

/// Arguments come before the terms that use them.
#[derive(Clone)]
pub(super) struct Terms {
    pub op: &'static str,
    list: Vec<Term>,
}

impl std::ops::Index<TermId> for Terms {
    type Output = Term;

    fn index(&self, id: TermId) -> &Term {
        &self.list[id]
    }
}

fn with_last(shape: &[usize], last: usize) -> Shape {
    split_last(shape).0.iter().copied().chain([last]).collect()
}

impl Terms {
    pub fn new(op: &'static str) -> Self {
        Self { op, list: Vec::with_capacity(12) }
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn lower(&mut self, expr: &Expr) -> Result<TermId> {
        if expr.0.depth > MAX_DEPTH {
            return Err(Error::invalid(
                self.op,
                format!("the expression is nested more than {MAX_DEPTH} deep"),
            ));
        }
        self.lower_node(&expr.0, &mut SmallVec::new())
    }

    fn lower_node(
        &mut self,
        node: &Node,
        done: &mut SmallVec<[(*const Node, TermId); 16]>,
    ) -> Result<TermId> {
        if let Some(&(_, id)) = done.iter().find(|known| std::ptr::eq(known.0, node)) {
            return Ok(id);
        }
        let args = node.children.iter().map(|child| self.lower_node(&child.0, done));
        let args: SmallVec<[TermId; 3]> = args.collect::<Result<_>>()?;
        let id = match (&node.kind, &args[..]) {
            (Kind::Read(side, tensor), _) => self.read(*side, tensor)?,
            (Kind::Constant(value), _) => self.constant(*value)?,
            (Kind::Map(op), _) => self.map(*op, &args)?,
            (Kind::Sum, &[a, b]) => self.dot(a, b)?,
            (Kind::Sum, _) => self.sum(args[0])?,
            (Kind::Matmul, _) => self.matmul(args[0], args[1])?,
            (Kind::Concat, _) => self.concat(&args)?,
            (Kind::Reshape(shape), _) => self.reshape(args[0], shape)?,
            (Kind::Mask, _) => {
                let absent = self.constant(f64::NEG_INFINITY)?;
                self.map(Op::Select, &[args[1], args[0], absent])?
            }
            (Kind::Dropout(dropout), _) => {
                Dropout::check(dropout.probability)?;
                let mut shape = self[args[0]].shape.clone();
                shape.last_mut().into_iter().for_each(|last| *last = 1);
                let keep = self.push(Form::Keep(dropout.clone()), &[], shape)?;
                self.map(Op::Mul, &[keep, args[0]])?
            }
        };
        done.push((node, id));
        Ok(id)
    }

    pub fn push(&mut self, form: Form, args: &[TermId], shape: Shape) -> Result<TermId> {
        if shape.len() + 2 > MAX_RANK || self.list.len() == MAX_TERMS {
            let problem =
                format!("a message has at most {} axes and {MAX_TERMS} terms", MAX_RANK - 2);
            return Err(Error::shape(self.op, problem));
        }
        // Flags may only decide between values, or between other flags.
        let values = &args[if matches!(form, Form::Map(Op::Select)) { 3 } else { 0 }..];
        values.iter().try_for_each(|&arg| self.require_real(arg))?;
        let join = |side: Option<Side>, &arg: &TermId| match (side?, self[arg].side?) {
            (Side::Shared, side) | (side, Side::Shared) => Some(side),
            (a, b) => (a == b).then_some(a),
        };
        let side = match form {
            Form::Read(side, _) => Some(side),
            Form::Keep(_) => Some(Side::Edge),
            _ => args.iter().fold(Some(Side::Shared), join),
        };
        self.list.push(Term { form, args: args.into(), shape, side });
        Ok(self.list.len() - 1)
    }

    pub fn require_real(&self, id: TermId) -> Result<()> {
        match &self[id].form {
            Form::Read(_, tensor) => tensor.dtype().require_arithmetic(self.op),
            _ => Ok(()),
        }
    }

    pub fn read(&mut self, side: Side, tensor: &Tensor) -> Result<TermId> {
        let same = |term: &Term| matches!(&term.form, Form::Read(own, known) if *own == side && known.is(tensor));
        if let Some(id) = self.list.iter().position(same) {
            return Ok(id);
        }
        if !matches!(tensor.dtype(), DType::Bool | DType::U8) {
            tensor.dtype().require_arithmetic(self.op)?;
        }
        let shape = if side == Side::Shared { tensor.shape() } else { tensor.rows(self.op)?.1 };
        self.push(Form::Read(side, tensor.clone()), &[], shape.into())
    }

    pub fn constant(&mut self, value: f64) -> Result<TermId> {
        self.push(Form::Constant(value), &[], smallvec![])
    }

    pub fn map(&mut self, op: Op, args: &[TermId]) -> Result<TermId> {
        let shape = args.iter().try_fold(Shape::new(), |shape, &arg| {
            shape::broadcast(self.op, &shape, &self[arg].shape)
        })?;
        self.push(Form::Map(op), args, shape)
    }

    pub fn sum(&mut self, arg: TermId) -> Result<TermId> {
        if self[arg].shape.last() == Some(&1) {
            return self.require_real(arg).map(|()| arg);
        }
        self.push(Form::Sum, &[arg], with_last(&self[arg].shape, 1))
    }

    pub fn dot(&mut self, a: TermId, b: TermId) -> Result<TermId> {
        if self[a].width() != self[b].width() {
            let problem = format!(
                "`dot` needs equal last axes, not shapes {:?} and {:?}",
                self[a].shape, self[b].shape
            );
            return Err(Error::shape(self.op, problem));
        }
        let product = self.map(Op::Mul, &[a, b])?;
        self.sum(product)
    }

    pub fn matmul(&mut self, arg: TermId, weight: TermId) -> Result<TermId> {
        match self[weight].shape[..] {
            [depth, out] if depth == self[arg].width() => {
                self.push(Form::Matmul, &[arg, weight], with_last(&self[arg].shape, out))
            }
            _ => {
                let problem = format!(
                    "a value of shape {:?} cannot be multiplied by a weight of shape {:?}",
                    self[arg].shape, self[weight].shape
                );
                Err(Error::shape(self.op, problem))
            }
        }
    }

    fn concat(&mut self, parts: &[TermId]) -> Result<TermId> {
        if parts.is_empty() {
            return Err(Error::shape(self.op, "`concat` needs at least one value"));
        }
        let leading = |shape: Shape, &part: &TermId| {
            shape::broadcast(self.op, &shape, &with_last(&self[part].shape, 1))
        };
        let shape = with_last(
            &parts.iter().try_fold(Shape::new(), leading)?,
            parts.iter().map(|&part| self[part].width()).sum(),
        );
        self.push(Form::Concat, parts, shape)
    }

    fn reshape(&mut self, arg: TermId, shape: &[usize]) -> Result<TermId> {
        if elements(shape) != elements(&self[arg].shape) {
            return Err(Error::shape(
                self.op,
                format!("a value of shape {:?} cannot become {shape:?}", self[arg].shape),
            ));
        }
        match self[arg].form.clone() {
            Form::Read(Side::Edge, tensor) => {
                self.read(Side::Edge, &tensor.reshape(&shape::with_rows(tensor.shape()[0], shape))?)
            }
            _ => self.push(Form::Reshape, &[arg], shape.into()),
        }
    }

    pub fn slice(&mut self, arg: TermId, start: usize, len: usize) -> Result<TermId> {
        self.push(Form::Slice(start), &[arg], with_last(&self[arg].shape, len))
    }

    fn tensors(&self) -> impl Iterator<Item = (Side, &Tensor)> {
        self.list.iter().filter_map(|term| match &term.form {
            Form::Read(side, tensor) => Some((*side, tensor)),
            _ => None,
        })
    }

    /// The one type and device of all the tensors.
    pub fn placement(&self) -> Result<(DType, Device)> {
        let real = self.tensors().map(|read| read.1).find(|tensor| tensor.dtype().computes());
        let first = real.ok_or_else(|| {
            Error::dtype(
                self.op,
                "the expression reads no f32 or f64 tensor; convert one with `cast`",
            )
        })?;
        for (_, tensor) in self.tensors() {
            match tensor.dtype().computes() {
                true => first.require_like(self.op, tensor)?,
                false => first.device().require_same(self.op, tensor.device())?,
            }
        }
        Ok((first.dtype(), first.device().clone()))
    }

    /// Checks that every tensor has a row for each node or edge.
    pub fn check_rows(&self, relation: &Relation) -> Result<()> {
        for (side, tensor) in self.tensors() {
            let (count, call, what) = match side {
                Side::Node(End::Src) => (relation.num_src(), "u", "source nodes"),
                Side::Node(End::Dst) => (relation.num_dst(), "v", "destination nodes"),
                Side::Edge => (relation.ends(self.op)?.0.len(), "e", "edges"),
                Side::Shared => continue,
            };
            if tensor.shape()[0] != count {
                let problem = format!(
                    "`{call}` needs a row for each of the {count} {what} of {relation}, not shape {:?}",
                    tensor.shape()
                );
                return Err(Error::shape(self.op, problem));
            }
        }
        Ok(())
    }

    /// How often each term is used by `roots` and by what they need, not looking inside `is_leaf`.
    pub fn uses(&self, roots: &[TermId], is_leaf: impl Fn(&Term) -> bool) -> Vec<usize> {
        let mut uses = vec![0; self.list.len()];
        roots.iter().for_each(|&root| uses[root] += 1);
        for (id, term) in self.list.iter().enumerate().rev() {
            if uses[id] > 0 && !is_leaf(term) {
                term.args.iter().for_each(|&arg| uses[arg] += 1);
            }
        }
        uses
    }
}
