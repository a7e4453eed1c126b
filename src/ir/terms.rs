//! A message as a flat list of checked terms, each with its shape and what it depends on. Terms name
//! tensors by number and do not know how many rows they have, so equal terms can share one plan.

use smallvec::{SmallVec, smallvec};

use super::op::Op;
use super::side::{End, Side};
use crate::shape::{self, MAX_RANK, Shape, elements, split_last};
use crate::{DType, Error, Result};

/// Larger expressions would strain the planner, and no layer needs them.
const MAX_TERMS: usize = 4096;
/// With what rewrites and derivatives add.
const MAX_DERIVED: usize = 16 * MAX_TERMS;

pub(crate) type TermId = usize;

/// One of a call's tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Read {
    pub side: Side,
    /// Its position among the call's tensors.
    pub slot: usize,
    pub dtype: DType,
    /// Whether backward will ask for its gradient.
    pub tracked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Read(Read),
    /// The bits of an `f64`.
    Constant(u64),
    Map(Op),
    /// Over the last axis, which stays with size 1.
    Sum,
    /// Over this axis, which is not the last and stays with size 1.
    SumOver(usize),
    /// What a softmax subtracts: the largest of the last axis, but finite. It has no gradient.
    Shift,
    /// The row of its argument, a table, that the call's list of types with this number names.
    Lookup(usize),
    /// The second argument is the weight.
    Matmul,
    Concat,
    /// To the term's own shape.
    Reshape,
    /// Part of an axis, as long as the term's own shape says.
    Slice {
        axis: usize,
        start: usize,
    },
    /// The reverse of a slice: zeros around its argument, up to the term's own shape.
    Pad {
        axis: usize,
        start: usize,
    },
    /// Repeated to the term's own shape.
    Expand,
    /// 1 where its argument, the winners of an extremum, names this edge.
    Won,
    /// Of a weight.
    Transpose,
    /// The factor of the call's dropout with this number.
    Keep(usize),
    /// One over the destination's in-degree, and 1 where that is zero.
    InverseDegree,
    /// The result of an earlier stage of the plan.
    Stored {
        side: Side,
        stage: usize,
        tracked: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub form: Form,
    pub args: SmallVec<[TermId; 3]>,
    /// Of one edge's value.
    pub shape: Shape,
    /// `None` if the value depends on more than one side.
    pub side: Option<Side>,
    /// Whether it is computed from a tensor whose gradient is wanted.
    pub tracked: bool,
}

impl Term {
    pub fn width(&self) -> usize {
        split_last(&self.shape).1
    }

    /// Whether the value can be computed without visiting the edges.
    pub fn is_node_level(&self) -> bool {
        matches!(self.side, Some(Side::Node(_) | Side::Shared))
    }

    /// Whether the value reaches the edges as a tensor: it is one already, or it is hoisted.
    pub fn is_operand(&self) -> bool {
        matches!(self.form, Form::Read(_) | Form::Stored { .. })
            || (self.is_node_level() && self.number().is_none())
    }

    /// Where an operand's rows are.
    pub fn rows(&self) -> Side {
        self.side.unwrap_or(Side::Edge)
    }

    pub fn number(&self) -> Option<f64> {
        if let Form::Constant(bits) = self.form { Some(f64::from_bits(bits)) } else { None }
    }

    pub fn is_flags(&self) -> bool {
        matches!(self.form, Form::Read(read) if !read.dtype.is_float())
    }
}

/// Arguments come before the terms that use them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Terms {
    pub op: &'static str,
    list: Vec<Term>,
    /// Whether new terms come from the planner, and not from a caller.
    derived: bool,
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
        Self { op, list: Vec::with_capacity(12), derived: false }
    }

    /// The same terms, to which no term is added twice from now on.
    pub fn derived(self) -> Self {
        Self { derived: true, ..self }
    }

    /// The same terms on edges that are turned round. None may be the result of a stage.
    pub fn reversed(mut self) -> Self {
        for term in &mut self.list {
            let read =
                if let Form::Read(read) = &mut term.form { Some(&mut read.side) } else { None };
            for side in read.into_iter().chain(&mut term.side) {
                if let Side::Node(end) = side {
                    *end = end.other();
                }
            }
        }
        self
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Whether a mask leaves values out anywhere.
    pub fn has_mask(&self) -> bool {
        self.list.iter().any(|term| term.form == Form::Map(Op::Select))
    }

    pub fn push(&mut self, form: Form, args: &[TermId], shape: Shape) -> Result<TermId> {
        let most = if self.derived { MAX_DERIVED } else { MAX_TERMS };
        if shape.len() + 2 > MAX_RANK || self.list.len() >= most {
            let problem =
                format!("a message has at most {} axes and {MAX_TERMS} terms", MAX_RANK - 2);
            return Err(Error::shape(self.op, problem));
        }
        // Flags may only decide between values, or between other flags.
        if !matches!(form, Form::Map(Op::Select) | Form::Won) {
            args.iter().try_for_each(|&arg| self.require_real(arg))?;
        }
        Ok(self.add(form, args, shape))
    }

    fn add(&mut self, form: Form, args: &[TermId], shape: Shape) -> TermId {
        let join = |side: Option<Side>, &arg: &TermId| match (side?, self[arg].side?) {
            (Side::Shared, side) | (side, Side::Shared) => Some(side),
            (a, b) => (a == b).then_some(a),
        };
        let (side, tracked) = match form {
            Form::Read(Read { side, tracked, .. }) | Form::Stored { side, tracked, .. } => {
                (Some(side), tracked)
            }
            Form::Keep(_) | Form::Won => (Some(Side::Edge), false),
            Form::Lookup(_) => (Some(Side::Edge), self[args[0]].tracked),
            Form::Shift => (self[args[0]].side, false),
            Form::InverseDegree => (Some(Side::Node(End::Dst)), false),
            Form::Constant(_)
            | Form::Map(_)
            | Form::Sum
            | Form::SumOver(_)
            | Form::Matmul
            | Form::Concat
            | Form::Reshape
            | Form::Slice { .. }
            | Form::Pad { .. }
            | Form::Expand
            | Form::Transpose => (
                args.iter().fold(Some(Side::Shared), join),
                args.iter().any(|&arg| self[arg].tracked),
            ),
        };
        let (term, len) = (Term { form, args: args.into(), shape, side, tracked }, self.list.len());
        let first = if self.derived { args.iter().max().map_or(0, |last| last + 1) } else { len };
        (first..len).find(|&id| self.list[id] == term).unwrap_or_else(|| {
            self.list.push(term);
            len
        })
    }

    pub fn require_real(&self, id: TermId) -> Result<()> {
        let Form::Read(read) = self[id].form else { return Ok(()) };
        read.dtype.require_arithmetic(self.op)
    }

    /// A tensor whose rows are read in the given shape.
    pub fn read(&mut self, read: Read, shape: &[usize]) -> Result<TermId> {
        let same = |term: &Term| term.form == Form::Read(read) && *term.shape == *shape;
        if let Some(id) = self.list.iter().position(same) {
            return Ok(id);
        }
        if !matches!(read.dtype, DType::Bool | DType::U8) {
            read.dtype.require_arithmetic(self.op)?;
        }
        self.push(Form::Read(read), &[], shape.into())
    }

    pub fn constant(&mut self, value: f64) -> Result<TermId> {
        self.push(Form::Constant(value.to_bits()), &[], smallvec![])
    }

    /// A constant that a derivative needs, for which there is always room.
    pub fn literal(&mut self, value: f64) -> TermId {
        self.add(Form::Constant(value.to_bits()), &[], smallvec![])
    }

    pub fn expand(&mut self, arg: TermId, shape: &[usize]) -> Result<TermId> {
        if *self[arg].shape == *shape {
            Ok(arg)
        } else {
            self.push(Form::Expand, &[arg], shape.into())
        }
    }

    /// `value` where `keep` is not zero, and `fill` elsewhere.
    pub fn keep_or(&mut self, value: TermId, keep: TermId, fill: f64) -> Result<TermId> {
        let fill = self.constant(fill)?;
        self.map(Op::Select, &[keep, value, fill])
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

    /// The sum over any axis, which stays with size 1.
    pub fn sum_over(&mut self, arg: TermId, axis: usize) -> Result<TermId> {
        let mut shape = self[arg].shape.clone();
        match shape.get(axis) {
            None => {
                Err(Error::shape(self.op, format!("a value of shape {shape:?} has no axis {axis}")))
            }
            Some(&size) if size == 1 || axis + 1 == shape.len() => {
                if size == 1 {
                    self.require_real(arg).map(|()| arg)
                } else {
                    self.sum(arg)
                }
            }
            Some(_) => {
                shape[axis] = 1;
                self.push(Form::SumOver(axis), &[arg], shape)
            }
        }
    }

    pub fn mean(&mut self, arg: TermId) -> Result<TermId> {
        let (sum, count) = (self.sum(arg)?, self.constant(self[arg].width() as f64)?);
        self.map(Op::Div, &[sum, count])
    }

    pub fn shift(&mut self, arg: TermId) -> Result<TermId> {
        self.push(Form::Shift, &[arg], with_last(&self[arg].shape, 1))
    }

    /// `[..., m]` and `[..., n]` give `[..., m, n]`.
    pub fn outer(&mut self, left: TermId, right: TermId) -> Result<TermId> {
        let (leading, width) = split_last(&self[right].shape);
        let row: Shape = leading.iter().copied().chain([1, width]).collect();
        let (column, row) = (self.as_column(left)?, self.reshape(right, &row)?);
        self.map(Op::Mul, &[column, row])
    }

    /// `[..., m]` times an `[..., m, n]` that may differ from edge to edge.
    pub fn matmul_each(&mut self, vector: TermId, matrix: TermId) -> Result<TermId> {
        if !matches!(self[matrix].shape[..], [.., depth, _] if depth == self[vector].width()) {
            return Err(self.cannot_multiply(vector, matrix));
        }
        let column = self.as_column(vector)?;
        let products = self.map(Op::Mul, &[column, matrix])?;
        let mut shape = self[products].shape.clone();
        let axis = shape.len() - 2;
        shape.remove(axis);
        let sums = self.sum_over(products, axis)?;
        self.reshape(sums, &shape)
    }

    fn as_column(&mut self, vector: TermId) -> Result<TermId> {
        let (leading, width) = split_last(&self[vector].shape);
        let shape: Shape = leading.iter().copied().chain([width, 1]).collect();
        self.reshape(vector, &shape)
    }

    fn cannot_multiply(&self, value: TermId, weight: TermId) -> Error {
        let problem = format!(
            "a value of shape {:?} cannot be multiplied by a weight of shape {:?}",
            self[value].shape, self[weight].shape
        );
        Error::shape(self.op, problem)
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
            _ => Err(self.cannot_multiply(arg, weight)),
        }
    }

    pub fn concat(&mut self, parts: &[TermId]) -> Result<TermId> {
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

    pub fn reshape(&mut self, arg: TermId, shape: &[usize]) -> Result<TermId> {
        if elements(shape) != elements(&self[arg].shape) {
            return Err(Error::shape(
                self.op,
                format!("a value of shape {:?} cannot become {shape:?}", self[arg].shape),
            ));
        }
        if let Form::Read(read @ Read { side: Side::Edge, .. }) = self[arg].form {
            return self.read(read, shape);
        }
        self.push(Form::Reshape, &[arg], shape.into())
    }

    pub fn slice(&mut self, arg: TermId, axis: usize, start: usize, len: usize) -> Result<TermId> {
        let mut shape = self[arg].shape.clone();
        shape[axis] = len;
        self.push(Form::Slice { axis, start }, &[arg], shape)
    }

    /// Part of the last axis. A value without axes is its own only part.
    pub fn columns(&mut self, arg: TermId, start: usize, len: usize) -> Result<TermId> {
        if start.saturating_add(len) > self[arg].width() || (len == 0 && self[arg].shape.is_empty())
        {
            let shape = &self[arg].shape;
            let problem = format!(
                "{len} positions from {start} are outside the last axis of shape {shape:?}"
            );
            return Err(Error::shape(self.op, problem));
        }
        let last = self[arg].shape.len().checked_sub(1);
        last.map_or(Ok(arg), |axis| self.slice(arg, axis, start, len))
    }

    pub fn transpose(&mut self, weight: TermId) -> Result<TermId> {
        if self[weight].form == Form::Transpose {
            return Ok(self[weight].args[0]);
        }
        self.push(Form::Transpose, &[weight], self[weight].shape.iter().rev().copied().collect())
    }

    /// The terms that `roots` compute for each edge, and those that such terms read, in order.
    pub fn on_edges(&self, roots: &[TermId]) -> Vec<TermId> {
        let uses = self.uses(roots, Term::is_operand);
        (0..uses.len()).filter(|&id| uses[id] > 0).collect()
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
