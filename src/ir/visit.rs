//! A visit to the edges that may compute any terms, and its gradient, which is a visit too. So
//! it has derivatives of every order.

use super::derivative::Algebra;
use super::op::Op;
use super::reduce::Reduce;
use super::side::{End, Side};
use super::terms::{Form, Read, Term, TermId, Terms};
use crate::shape::{Shape, padded, split_last};
use crate::{DType, Result};

/// What names the row that an edge's value goes to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Key {
    End(End),
    /// The call's list of types with this number.
    Type(usize),
}

/// Where the values of the edges go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sink {
    /// To a row for each edge.
    Edges,
    /// Into the rows that the key names, by a reducer that a kernel runs.
    Fold(Key, Reduce),
    /// Into one sum.
    Total,
    /// Into the sum of their outer products with this term, over the edges and the leading axes.
    Outer(TermId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Yield {
    pub value: TermId,
    pub sink: Sink,
    /// The result that it is added to. In a gradient, that is the slot of a tensor.
    pub result: usize,
}

#[derive(Debug)]
pub(crate) struct Visit {
    /// Their `Read`s name the visit's own tensors.
    pub terms: Terms,
    pub slots: usize,
    pub yields: Vec<Yield>,
    /// Whether a zero gradient stays zero against any slope.
    pub masked: bool,
}

impl Visit {
    /// The visit that computes `results` from `outer`. Its tensors are those of the terms that are
    /// returned beside it.
    pub fn new(
        outer: &Terms,
        results: &[(TermId, Sink)],
        dtype: DType,
    ) -> Result<(Self, Vec<TermId>)> {
        let roots: Vec<TermId> = results.iter().map(|result| result.0).collect();
        let (mut terms, mut operands) = (Terms::new(outer.op).derived(), Vec::new());
        let mut moved = vec![0; outer.len()];
        for id in outer.on_edges(&roots) {
            let term = &outer[id];
            moved[id] = if term.is_operand() {
                let dtype = if let Form::Read(read) = term.form { read.dtype } else { dtype };
                let read =
                    Read { side: term.rows(), slot: operands.len(), dtype, tracked: term.tracked };
                operands.push(id);
                terms.push(Form::Read(read), &[], term.shape.clone())?
            } else {
                let args: Vec<TermId> = term.args.iter().map(|&arg| moved[arg]).collect();
                terms.push(term.form, &args, term.shape.clone())?
            };
        }
        let yields = results.iter().enumerate();
        let yields =
            yields.map(|(result, &(value, sink))| Yield { value: moved[value], sink, result });
        let (slots, masked) = (operands.len(), outer.has_mask());
        Ok((Self { terms, slots, yields: yields.collect(), masked }, operands))
    }

    pub fn roots(&self) -> Vec<TermId> {
        let other =
            |own: &Yield| if let Sink::Outer(right) = own.sink { Some(right) } else { None };
        self.yields.iter().flat_map(|own| [own.value].into_iter().chain(other(own))).collect()
    }

    /// The shape in which the tensor in `slot` is read.
    pub fn shape_of(&self, slot: usize) -> &[usize] {
        let mut terms = (0..self.terms.len()).map(|id| &self.terms[id]);
        let found = terms.find(|term| matches!(term.form, Form::Read(read) if read.slot == slot));
        found.map_or(&[], |term| &term.shape)
    }

    /// For each slot, whether its term says that backward will ask for its gradient.
    pub fn tracked(&self) -> Vec<bool> {
        let mut tracked = vec![false; self.slots];
        for id in 0..self.terms.len() {
            if let Form::Read(read) = self.terms[id].form {
                tracked[read.slot] = read.tracked;
            }
        }
        tracked
    }

    /// The visit that gives the gradients of this one's `wanted` tensors, from those of the yields
    /// that are `present`. Its tensors are this one's, and then for each such yield the gradient,
    /// followed for an extremum by the winners.
    pub fn gradient(&self, present: &[bool], wanted: &[bool], dtype: DType) -> Result<Self> {
        let (terms, count) = (self.terms.clone(), self.terms.len());
        let mut matters = Vec::with_capacity(count);
        for term in (0..count).map(|id| &terms[id]) {
            matters.push(match term.form {
                Form::Read(read) => wanted[read.slot],
                Form::Shift | Form::Won => false,
                _ => term.args.iter().any(|&arg| matters[arg]),
            });
        }
        let visit = Self { terms, slots: self.slots, yields: Vec::new(), masked: self.masked };
        let mut derivation = Derivation { visit, gradients: vec![None; count], matters, dtype };
        for (own, _) in self.yields.iter().zip(present).filter(|own| *own.1) {
            derivation.seed(own)?;
        }
        (0..count).rev().try_for_each(|id| derivation.pass_on(id))?;
        Ok(derivation.visit)
    }
}

impl Algebra for Terms {
    type Value = TermId;

    fn apply(&mut self, op: Op, args: &[&TermId]) -> Result<TermId> {
        self.map(op, &args.iter().map(|arg| **arg).collect::<Vec<_>>())
    }

    fn constant(&mut self, value: f64) -> TermId {
        self.literal(value)
    }
}

struct Derivation {
    visit: Visit,
    /// One edge's gradient of each term, in a shape that broadcasts to the term's.
    gradients: Vec<Option<TermId>>,
    /// Whether each term is computed from a wanted tensor.
    matters: Vec<bool>,
    dtype: DType,
}

impl Derivation {
    /// Reads a new tensor.
    fn read(&mut self, side: Side, dtype: DType, shape: Shape) -> Result<TermId> {
        let read = Read { side, slot: self.visit.slots, dtype, tracked: false };
        self.visit.slots += 1;
        self.visit.terms.push(Form::Read(read), &[], shape)
    }

    fn seed(&mut self, &Yield { value, sink, result }: &Yield) -> Result<()> {
        let shape = self.visit.terms[value].shape.clone();
        let side = match sink {
            Sink::Edges => Side::Edge,
            Sink::Fold(Key::End(end), _) => Side::Node(end),
            Sink::Total => Side::Shared,
            Sink::Fold(Key::Type(list), _) => {
                let table =
                    self.read(Side::Shared, self.dtype, self.visit.shape_of(result).into())?;
                let row = self.visit.terms.push(Form::Lookup(list), &[table], shape.clone())?;
                return self.add(value, row, &shape);
            }
            Sink::Outer(right) => return self.seed_outer(value, right),
        };
        let mut gradient = self.read(side, self.dtype, shape.clone())?;
        if matches!(sink, Sink::Fold(_, by) if by.has_winner()) {
            let winners = self.read(side, DType::U32, shape.clone())?;
            let won = self.visit.terms.push(Form::Won, &[winners], shape.clone())?;
            gradient = self.visit.terms.keep_or(gradient, won, 0.0)?;
        }
        self.add(value, gradient, &shape)
    }

    /// With the gradient G of the sum of `left' right`, those two get `right G'` and `left G`.
    fn seed_outer(&mut self, left: TermId, right: TermId) -> Result<()> {
        let sides = [left, right].map(|id| self.visit.terms[id].width());
        let matrix = self.read(Side::Shared, self.dtype, sides[..].into())?;
        let transposed = self.visit.terms.transpose(matrix)?;
        for (id, other, weight) in [(left, right, transposed), (right, left, matrix)] {
            let part = self.visit.terms.matmul(other, weight)?;
            let used = self.visit.terms[part].shape.clone();
            self.add(id, part, &used)?;
        }
        Ok(())
    }

    /// Adds to the gradient of `id`, whose value was broadcast to `used`.
    fn add(&mut self, id: TermId, mut gradient: TermId, used: &[usize]) -> Result<()> {
        let terms = &mut self.visit.terms;
        if !self.matters[id] {
            return Ok(());
        }
        let rank = terms[id].shape.len();
        let own = padded(&terms[id].shape, used.len());
        let mut copies = 1;
        for axis in (0..used.len()).filter(|&axis| own[axis] == 1 && used[axis] != 1) {
            let inner = (axis + terms[gradient].shape.len()).checked_sub(used.len());
            match inner.filter(|&inner| terms[gradient].shape[inner] != 1) {
                Some(inner) => gradient = terms.sum_over(gradient, inner)?,
                None => copies *= used[axis],
            }
        }
        if copies != 1 {
            let copies = terms.literal(copies as f64);
            gradient = terms.map(Op::Mul, &[gradient, copies])?;
        }
        let shape = terms[gradient].shape.clone();
        if shape.len() > rank {
            gradient = terms.reshape(gradient, &shape[shape.len() - rank..])?;
        }
        self.gradients[id] = Some(match self.gradients[id] {
            Some(earlier) => terms.map(Op::Add, &[earlier, gradient])?,
            None => gradient,
        });
        Ok(())
    }

    fn give(&mut self, tensor: TermId, value: TermId, sink: Sink) {
        if let Form::Read(Read { slot: result, .. }) = self.visit.terms[tensor].form
            && self.matters[tensor]
        {
            self.visit.yields.push(Yield { value, sink, result });
        }
    }

    /// Hands the gradient of `id` to what the term was computed from.
    fn pass_on(&mut self, id: TermId) -> Result<()> {
        let Some(gradient) = self.gradients[id] else { return Ok(()) };
        let Term { form, args, shape, .. } = self.visit.terms[id].clone();
        let terms = &mut self.visit.terms;
        let whole = terms.expand(gradient, &shape)?;
        let inner = args.first().map(|&arg| terms[arg].shape.clone()).unwrap_or_default();
        match form {
            Form::Read(Read { side, .. }) => {
                let sink = match side {
                    Side::Node(end) => Sink::Fold(Key::End(end), Reduce::Sum),
                    Side::Edge => Sink::Edges,
                    Side::Shared => Sink::Total,
                };
                self.give(id, whole, sink);
            }
            Form::Lookup(list) => {
                self.give(args[0], whole, Sink::Fold(Key::Type(list), Reduce::Sum))
            }
            Form::Map(op) => {
                let grad = (&gradient, self.visit.masked.then_some(&gradient));
                for (which, &arg) in args.iter().enumerate() {
                    let terms = &mut self.visit.terms;
                    if self.matters[arg]
                        && let Some(part) = op.gated_gradient(terms, which, grad, &args, &id)?
                    {
                        self.add(arg, part, &shape)?;
                    }
                }
            }
            Form::Sum | Form::SumOver(_) => self.add(args[0], gradient, &inner)?,
            Form::Expand => self.add(args[0], gradient, &shape)?,
            Form::Matmul => self.pass_through_product(args[0], args[1], whole)?,
            Form::Concat => {
                let mut start = 0;
                for &part in &args {
                    let terms = &mut self.visit.terms;
                    let own = terms.columns(whole, start, terms[part].width())?;
                    let used = terms[own].shape.clone();
                    start += terms[part].width();
                    self.add(part, own, &used)?;
                }
            }
            Form::Reshape => {
                let part = terms.reshape(whole, &inner)?;
                self.add(args[0], part, &inner)?;
            }
            Form::Slice { axis, start } => {
                let part = terms.push(Form::Pad { axis, start }, &[whole], inner.clone())?;
                self.add(args[0], part, &inner)?;
            }
            Form::Pad { axis, start } => {
                let part = terms.slice(whole, axis, start, inner[axis])?;
                self.add(args[0], part, &inner)?;
            }
            // The first four have no gradient, a product sees through a transposed weight, and the
            // others reach a visit as its tensors.
            Form::Constant(_) | Form::Keep(_) | Form::Shift | Form::Won => {}
            Form::Transpose | Form::InverseDegree | Form::Stored { .. } => {}
        }
        Ok(())
    }

    fn pass_through_product(&mut self, left: TermId, weight: TermId, grad: TermId) -> Result<()> {
        let terms = &mut self.visit.terms;
        let mut factor = left;
        if self.visit.masked {
            // A masked edge's value may be NaN, which its zero gradient would not cancel.
            let sizes = terms.map(Op::Abs, &[grad])?;
            let open = terms.sum(sizes)?;
            factor = terms.map(Op::Screen, &[open, left])?;
        }
        let transposed = terms.transpose(weight)?;
        let part = terms.matmul(grad, transposed)?;
        let used: Shape =
            split_last(&terms[grad].shape).0.iter().copied().chain([terms[left].width()]).collect();
        if terms[weight].form == Form::Transpose {
            self.give(transposed, grad, Sink::Outer(factor));
        } else {
            self.give(weight, factor, Sink::Outer(grad));
        }
        self.add(left, part, &used)
    }
}
