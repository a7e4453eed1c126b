//! Turns a program into instructions that each work on a whole batch of edges.
//!
//! Vectors are read where they lie. Products are folded into the dot product or the row sum that
//! uses them, so the usual attention layers store no vector at all.

use crate::DType;
use crate::backend::Address;
use crate::backend::{Ptr, Sweep};
use crate::ir::{Mode, Op, Place, Step, Storage, Target};

/// Which list of the batch gives each edge's row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Index {
    Row,
    Neighbor,
    Edge,
    Position,
    Zero,
}

/// A start in the scratch memory, in units of one element for each edge of a batch.
pub(super) type Slot = usize;

#[derive(Clone, Copy)]
pub(super) enum Base {
    Tensor(Ptr),
    Scratch(Slot),
}

/// Where a value lies for each edge and head.
#[derive(Clone, Copy)]
pub(super) struct Location {
    pub base: Base,
    pub index: Index,
    pub stride: usize,
    pub head_stride: usize,
    /// Whether it is read at random and is too large to stay in the cache.
    pub far: bool,
}

pub(super) enum Instruction {
    /// Brings scalars, mask bytes or winner flags into scratch.
    Fetch {
        from: Location,
        storage: Storage,
        width: usize,
        to: Slot,
    },
    /// Brings 16-bit values into scratch.
    Widen {
        from: Location,
        dtype: DType,
        width: usize,
        to: Slot,
    },
    /// Brings a softmax's statistics into scratch, a slot for each field.
    Stats {
        from: Location,
        to: [Slot; 3],
    },
    Keep {
        to: Slot,
    },
    Scalars {
        op: Op,
        args: [Slot; 3],
        to: Slot,
    },
    Spread {
        from: Slot,
        width: usize,
        to: Slot,
    },
    Vectors {
        op: Op,
        args: [Location; 3],
        width: usize,
        to: Slot,
    },
    Dot {
        a: Location,
        b: Location,
        width: usize,
        to: Slot,
    },
}

/// One addend of an output.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub scale: Option<Slot>,
    pub value: Location,
}

#[derive(Default)]
pub(super) struct Code {
    /// Run first. A softmax then fills `weights`, `carry` and `finish`, and `weighted` runs.
    pub body: Vec<Instruction>,
    pub weighted: Vec<Instruction>,
    pub control: Option<Slot>,
    pub weights: Slot,
    pub carry: Slot,
    pub finish: Slot,
    pub outputs: Vec<Vec<Term>>,
    /// Scratch that holds a constant: its slot, its size in slots, and the value.
    pub constants: Vec<(Slot, usize, f64)>,
    pub slots: usize,
    /// The slots that are written for every batch.
    pub hot_slots: usize,
}

struct Compiler<'a> {
    call: &'a Sweep<'a>,
    code: Code,
    scalars: Vec<Option<Slot>>,
    vectors: Vec<(u16, usize, Location)>,
    stats: Vec<(u16, [Slot; 3])>,
}

/// The fewest edges in a batch. Scratch rows are then whole cache lines.
pub(super) const MIN_BATCH: usize = 16;

pub(super) fn compile(call: &Sweep) -> Code {
    let program = call.program;
    let scalars = vec![None; program.nodes.len()];
    let mut compiler =
        Compiler { call, code: Code::default(), scalars, vectors: vec![], stats: vec![] };
    compiler.code.control = program.control().map(|node| compiler.scalar(node));
    for output in &program.outputs {
        let (width, mut terms) = (call.widths[usize::from(output.width)], Vec::new());
        if output.target == Target::Edge || program.mode.has_winners() {
            terms.push(Term { scale: None, value: compiler.vector(output.node, width) });
        } else {
            compiler.terms(output.node, width, &mut terms);
        }
        compiler.code.outputs.push(terms);
    }
    if matches!(program.mode, Mode::Softmax { .. }) {
        let weights = compiler.allocate(1);
        let mut outputs = std::mem::take(&mut compiler.code.outputs);
        for term in outputs.iter_mut().flatten() {
            term.scale = Some(term.scale.map_or(weights, |scale| {
                let to = compiler.allocate(1);
                let args = [scale, weights, weights];
                compiler.code.weighted.push(Instruction::Scalars { op: Op::Mul, args, to });
                to
            }));
        }
        (compiler.code.outputs, compiler.code.weights) = (outputs, weights);
        (compiler.code.carry, compiler.code.finish) = (compiler.allocate(1), compiler.allocate(1));
    }
    compiler.code
}

impl Compiler<'_> {
    fn step(&self, node: u16) -> Step {
        self.call.program.nodes[usize::from(node)].step
    }

    fn width(&self, node: u16) -> usize {
        self.call.widths[usize::from(self.call.program.nodes[usize::from(node)].width)]
    }

    fn allocate(&mut self, width: usize) -> Slot {
        let size = self.call.heads * width;
        self.code.slots += size;
        self.code.hot_slots += size;
        self.code.slots - size
    }

    fn emit(&mut self, width: usize, instruction: impl FnOnce(Slot) -> Instruction) -> Slot {
        let to = self.allocate(width);
        self.code.body.push(instruction(to));
        to
    }

    fn scratch(&self, slot: Slot, width: usize) -> Location {
        let stride = self.call.heads * width;
        let (base, index) = (Base::Scratch(slot), Index::Position);
        Location { base, index, stride, head_stride: width, far: false }
    }

    /// One row of `value`, which every edge reads.
    fn constant_row(&mut self, value: f64, width: usize) -> Location {
        let (slot, size) = (self.code.slots, (self.call.heads * width).div_ceil(MIN_BATCH));
        self.code.slots += size;
        self.code.constants.push((slot, size, value));
        Location { index: Index::Zero, ..self.scratch(slot, width) }
    }

    fn input(&self, index: u16, width: usize) -> (Location, Storage) {
        const CACHED_BYTES: usize = 256 << 10;
        let (call, input) = (self.call, self.call.program.inputs[usize::from(index)]);
        let stride = if input.per_head { call.heads * width } else { width };
        let rows_at_random = match input.place {
            Place::Neighbor => call.work.sizes.others,
            Place::Edge => call.work.sizes.edges,
            Place::Row | Place::Shared => 0,
        };
        let location = Location {
            base: Base::Tensor(call.inputs[usize::from(index)].ptr()),
            index: match input.place {
                Place::Row => Index::Row,
                Place::Neighbor => Index::Neighbor,
                Place::Edge => Index::Edge,
                Place::Shared => Index::Zero,
            },
            stride,
            head_stride: if input.per_head { width } else { 0 },
            far: rows_at_random * stride * call.dtype.size() > CACHED_BYTES,
        };
        (location, input.storage)
    }

    fn scalar(&mut self, node: u16) -> Slot {
        if let Some(slot) = self.scalars[usize::from(node)] {
            return slot;
        }
        let slot = match self.step(node) {
            Step::Load(input) | Step::Won(input) => self.fetch(input, 1),
            Step::Stat(input, field) => self.stats(input)[usize::from(field)],
            Step::Keep => self.emit(1, |to| Instruction::Keep { to }),
            Step::Constant(index) => {
                let slot = self.allocate(1);
                self.code.constants.push((
                    slot,
                    self.call.heads,
                    self.call.constants[usize::from(index)],
                ));
                slot
            }
            Step::Map(op, args) => {
                let args = std::array::from_fn(|i| self.scalar(args[i.min(op.arity() - 1)]));
                self.emit(1, |to| Instruction::Scalars { op, args, to })
            }
            Step::Sum(arg) => {
                let width = self.width(arg);
                let (a, b) = match self.step(arg) {
                    Step::Map(Op::Mul, [a, b, _]) => (self.vector(a, width), self.vector(b, width)),
                    _ => (self.vector(arg, width), self.constant_row(1.0, width)),
                };
                self.emit(1, |to| Instruction::Dot { a, b, width, to })
            }
        };
        self.scalars[usize::from(node)] = Some(slot);
        slot
    }

    fn stats(&mut self, input: u16) -> [Slot; 3] {
        if let Some(&(_, to)) = self.stats.iter().find(|known| known.0 == input) {
            return to;
        }
        let to = [(); 3].map(|()| self.allocate(1));
        self.code.body.push(Instruction::Stats { from: self.input(input, 4).0, to });
        self.stats.push((input, to));
        to
    }

    fn fetch(&mut self, input: u16, width: usize) -> Slot {
        let ((from, storage), dtype) = (self.input(input, width), self.dtype(input));
        self.emit(width, |to| match dtype.is_half() {
            true => Instruction::Widen { from, dtype, width, to },
            false => Instruction::Fetch { from, storage, width, to },
        })
    }

    fn dtype(&self, input: u16) -> DType {
        self.call.inputs[usize::from(input)].dtype
    }

    /// The node as a vector of `width`, spread out if it is a scalar.
    fn vector(&mut self, node: u16, width: usize) -> Location {
        if let Some(known) = self.vectors.iter().find(|known| (known.0, known.1) == (node, width)) {
            return known.2;
        }
        let slot = match self.step(node) {
            _ if width == 1 => self.scalar(node),
            Step::Constant(index) => {
                return self.constant_row(self.call.constants[usize::from(index)], width);
            }
            Step::Load(input) | Step::Won(input) if self.width(node) > 1 => {
                if self.dtype(input) == self.call.dtype {
                    return self.input(input, width).0;
                }
                self.fetch(input, width)
            }
            Step::Map(op, args) if self.width(node) > 1 => self.map(op, args, width),
            _ => {
                let from = self.scalar(node);
                self.emit(width, |to| Instruction::Spread { from, width, to })
            }
        };
        let location = self.scratch(slot, width);
        self.vectors.push((node, width, location));
        location
    }

    fn map(&mut self, op: Op, args: [u16; 3], width: usize) -> Slot {
        let mut locations = [self.vector(args[0], width); 3];
        (1..op.arity()).for_each(|i| locations[i] = self.vector(args[i], width));
        self.emit(width, |to| Instruction::Vectors { op, args: locations, width, to })
    }

    fn terms(&mut self, node: u16, width: usize, terms: &mut Vec<Term>) {
        const MOST: usize = 6;
        let is_vector = self.width(node) > 1;
        match self.step(node) {
            Step::Map(Op::Add, [a, b, _]) if is_vector && terms.len() < MOST => {
                self.terms(a, width, terms);
                self.terms(b, width, terms);
            }
            Step::Map(Op::Mul, [a, b, _]) if is_vector && self.width(a) == 1 => {
                terms.push(Term { scale: Some(self.scalar(a)), value: self.vector(b, width) });
            }
            // The sum takes the number, which so needs no loops to spread it and to multiply by it.
            Step::Map(op, args)
                if is_vector
                    && op.is_linear_in_first()
                    && let Step::Map(Op::Mul, [scale, value, _]) = self.step(args[0])
                    && self.width(scale) == 1 =>
            {
                let scale = Some(self.scalar(scale));
                let slot = self.map(op, [value, args[1], args[2]], width);
                terms.push(Term { scale, value: self.scratch(slot, width) });
            }
            _ => terms.push(Term { scale: None, value: self.vector(node, width) }),
        }
    }
}
