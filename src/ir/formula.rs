//! Builds the per-edge arithmetic of a message, and turns it into a program for either direction.

use smallvec::{SmallVec, smallvec};

use super::derivative::Algebra;
use super::op::Op;
use super::program::{Input, Mode, Node, Output, Place, Program, Step, Storage, Target};
use super::side::{End, Side};
use crate::Result;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operand {
    pub side: Side,
    pub storage: Storage,
    pub per_head: bool,
    pub width: usize,
}

/// The index of a node.
pub(crate) type Value = u16;

/// Nodes in evaluation order, with no two alike.
#[derive(Clone, Debug)]
pub(crate) struct Formula {
    pub operands: Vec<Operand>,
    pub nodes: Vec<Node>,
    pub constants: Vec<f64>,
    /// The constants that derivatives and rewrites introduce, shared by value.
    literals: SmallVec<[(f64, Value); 4]>,
    /// The distinct widths, 1 first.
    pub widths: SmallVec<[usize; 8]>,
}

impl Default for Formula {
    fn default() -> Self {
        Self {
            operands: vec![],
            nodes: Vec::with_capacity(32),
            constants: vec![],
            literals: smallvec![],
            widths: smallvec![1],
        }
    }
}

impl Formula {
    pub fn operand(&mut self, operand: Operand) -> u16 {
        self.operands.push(operand);
        self.operands.len() as u16 - 1
    }

    /// Adds an operand and reads it.
    pub fn read(&mut self, operand: Operand) -> Value {
        let index = self.operand(operand);
        self.load(index)
    }

    /// Reads an operand.
    pub fn load(&mut self, index: u16) -> Value {
        let Operand { storage, width, .. } = self.operands[usize::from(index)];
        let step = if storage == Storage::Winners { Step::Won } else { Step::Load };
        let width = self.width_index(width);
        self.push(step(index), width)
    }

    pub fn width_index(&mut self, width: usize) -> u8 {
        let known = self.widths.iter().position(|&known| known == width);
        known.unwrap_or_else(|| {
            self.widths.push(width);
            self.widths.len() - 1
        }) as u8
    }

    pub fn width(&self, value: Value) -> u8 {
        self.nodes[usize::from(value)].width
    }

    pub fn push(&mut self, step: Step, width: u8) -> Value {
        let node = Node { step, width };
        self.nodes.iter().position(|known| *known == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        }) as Value
    }

    /// A constant of its own, so that the program's structure does not depend on its value.
    pub fn parameter(&mut self, value: f64) -> Value {
        self.constants.push(value);
        self.push(Step::Constant(self.constants.len() as u16 - 1), 0)
    }

    /// Applies `op`, keeping scalar factors outermost: there they cost one product a head, and
    /// back ends fold them into the sum over edges.
    pub fn map(&mut self, op: Op, args: &[Value]) -> Value {
        let is_vector = args.iter().any(|&arg| self.width(arg) != 0);
        match (op, args) {
            (Op::Mul, &[a, b]) if is_vector => {
                let ((scale_a, a), (scale_b, b)) = (self.factors(a), self.factors(b));
                match (self.product(scale_a, scale_b), self.product(a, b)) {
                    (Some(scale), Some(vector)) => self.plain(Op::Mul, &[scale, vector]),
                    (scale, vector) => scale.or(vector).unwrap_or(args[0]),
                }
            }
            (Op::Add, &[a, b]) if is_vector && a == b => self.scaled(2.0, a),
            (Op::Neg, &[a]) if is_vector => self.scaled(-1.0, a),
            // These are linear in their first argument.
            (
                Op::LeakyReluGrad
                | Op::EluGrad
                | Op::SigmoidGrad
                | Op::TanhGrad
                | Op::SiluGrad
                | Op::GeluGrad
                | Op::TimesSign,
                _,
            ) => {
                let (Some(scale), Some(vector)) = self.factors(args[0]) else {
                    return self.plain(op, args);
                };
                let mut inner: SmallVec<[Value; 3]> = args.into();
                inner[0] = vector;
                let inner = self.plain(op, &inner);
                self.plain(Op::Mul, &[scale, inner])
            }
            _ => self.plain(op, args),
        }
    }

    /// The sum over a vector; a scalar is its own sum.
    pub fn sum(&mut self, value: Value) -> Value {
        let (scale, Some(vector)) = self.factors(value) else { return value };
        let sum = self.push(Step::Sum(vector), 0);
        scale.map_or(sum, |scale| self.plain(Op::Mul, &[scale, sum]))
    }

    /// The softmax weight of `score`, from the statistics in operand `stats`.
    pub fn weight(&mut self, score: Value, stats: u16) -> Value {
        let [largest, reciprocal] = [0, 1].map(|field| self.push(Step::Stat(stats, field), 0));
        let shifted = self.plain(Op::Sub, &[score, largest]);
        let power = self.plain(Op::Exp, &[shifted]);
        self.plain(Op::Mul, &[power, reciprocal])
    }

    fn scaled(&mut self, factor: f64, value: Value) -> Value {
        let factor = self.constant(factor);
        self.map(Op::Mul, &[factor, value])
    }

    fn plain(&mut self, op: Op, args: &[Value]) -> Value {
        let width = args.iter().map(|&arg| self.width(arg)).max().unwrap_or(0);
        let args = std::array::from_fn(|index| args.get(index).copied().unwrap_or(0));
        self.push(Step::Map(op, args), width)
    }

    /// A value as a scalar times a vector.
    fn factors(&self, value: Value) -> (Option<Value>, Option<Value>) {
        match self.nodes[usize::from(value)] {
            Node { width: 0, .. } => (Some(value), None),
            Node { step: Step::Map(Op::Mul, [a, b, _]), .. } if self.width(a) == 0 => {
                (Some(a), Some(b))
            }
            _ => (None, Some(value)),
        }
    }

    fn product(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        match (a, b) {
            (Some(a), Some(b)) => Some(self.plain(Op::Mul, &[a.min(b), a.max(b)])),
            _ => a.or(b),
        }
    }

    pub fn output(&self, node: Value, target: Target) -> Output {
        Output { node, width: self.width(node), target }
    }

    /// The program that walks the edges by `end`, without unused nodes, and the operand behind
    /// each of its inputs.
    pub fn program(&self, end: End, mode: Mode, outputs: Vec<Output>) -> (Program, Vec<usize>) {
        let mut program = Program { inputs: vec![], nodes: vec![], outputs, mode };
        let mut used: SmallVec<[bool; 64]> = smallvec![false; self.nodes.len()];
        for root in program.outputs.iter().map(|output| output.node).chain(program.control()) {
            used[usize::from(root)] = true;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if used[index] {
                node.step.reads().iter().for_each(|&arg| used[usize::from(arg)] = true);
            }
        }
        let mut sources: Vec<usize> = Vec::new();
        let mut moved: SmallVec<[Value; 64]> = smallvec![0; self.nodes.len()];
        for (index, mut node) in self.nodes.iter().copied().enumerate().filter(|(i, _)| used[*i]) {
            match &mut node.step {
                Step::Load(input) | Step::Stat(input, _) | Step::Won(input) => {
                    let operand = usize::from(*input);
                    if !sources.contains(&operand) {
                        sources.push(operand);
                    }
                    *input = sources.iter().take_while(|&&known| known != operand).count() as u16;
                }
                Step::Map(_, args) => *args = args.map(|arg| moved[usize::from(arg)]),
                Step::Sum(arg) => *arg = moved[usize::from(*arg)],
                Step::Keep | Step::Constant(_) => {}
            }
            moved[index] = program.nodes.len() as Value;
            program.nodes.push(node);
        }
        program.outputs.iter_mut().for_each(|output| output.node = moved[usize::from(output.node)]);
        if let Mode::Softmax { score: node } | Mode::Reduce { keep: Some(node), .. } =
            &mut program.mode
        {
            *node = moved[usize::from(*node)];
        }
        program.inputs.extend(sources.iter().map(|&source| {
            let Operand { side, storage, per_head, .. } = self.operands[source];
            let place = match side {
                Side::Node(own) if own == end => Place::Row,
                Side::Node(_) => Place::Neighbor,
                Side::Edge => Place::Edge,
                Side::Shared => Place::Shared,
            };
            Input { place, storage, per_head }
        }));
        (program, sources)
    }
}

impl Algebra for Formula {
    type Value = Value;

    fn apply(&mut self, op: Op, args: &[&Value]) -> Result<Value> {
        let args: SmallVec<[Value; 3]> = args.iter().map(|arg| **arg).collect();
        Ok(self.map(op, &args))
    }

    fn constant(&mut self, value: f64) -> Value {
        if let Some(&(_, node)) = self.literals.iter().find(|(known, _)| *known == value) {
            return node;
        }
        let node = self.parameter(value);
        self.literals.push((value, node));
        node
    }
}
