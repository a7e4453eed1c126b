//! The passes over the edges that compute a fused stage and its gradients.

use smallvec::SmallVec;

use super::fusion::Fusion;
use super::goal::{Request, Task};
use crate::Result;
use crate::backend::Sizes;
use crate::ir::{
    self, Algebra, End, Formula, Mode, Op, Operand, Output, Program, Seed, Side, Step, Storage,
    Target, Value,
};

/// The operands that follow a stage's own, in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Result,
    /// The statistics of a softmax, or the winners of an extremum.
    Extra,
    /// The gradient of the result.
    Upstream,
    /// What one pass of backward hands to the next.
    Handed,
}

/// Where an output of a pass goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fills {
    Operand(Role),
    /// The gradient of the operand with this index.
    Gradient(usize),
}

#[derive(Debug)]
pub(crate) struct Pass {
    pub end: End,
    pub program: Program,
    /// The operand behind each of the program's inputs.
    pub sources: Vec<usize>,
    pub constants: Vec<f64>,
    /// One for each of the program's outputs.
    pub fills: Vec<Fills>,
}

#[derive(Debug)]
pub(crate) struct Passes {
    pub operands: Vec<Operand>,
    pub widths: SmallVec<[usize; 8]>,
    pub forward: Vec<Pass>,
    backward: Vec<Pass>,
    /// Attention's other way backward: the pass over out-edges stores each score's gradient.
    storing: Option<Vec<Pass>>,
}

impl Pass {
    fn new(formula: &Formula, end: End, mode: Mode, outputs: Vec<(Output, Fills)>) -> Self {
        let (outputs, fills) = outputs.into_iter().unzip();
        let (program, sources) = formula.program(end, mode, outputs);
        Self { end, program, sources, constants: formula.constants.clone(), fills }
    }

    fn single(formula: &Formula, end: End, mode: Mode, output: (Value, Target, Role)) -> Self {
        let (value, target, role) = output;
        Self::new(formula, end, mode, vec![(formula.output(value, target), Fills::Operand(role))])
    }
}

impl Passes {
    const ROLES: usize = Role::Handed as usize + 1;

    /// The index of the operand that has `role`.
    pub fn index(&self, role: Role) -> usize {
        self.operands.len() - Self::ROLES + role as usize
    }

    /// Backward's passes on a relation, and whether they store a number for each edge and head.
    /// That spares a gather, and is done while those numbers are no more than the result's.
    pub fn backward(&self, by_destination: Sizes) -> (&[Pass], bool) {
        let width = self.operands[self.index(Role::Result)].width;
        match &self.storing {
            Some(passes) if by_destination.edges <= by_destination.rows * width => (passes, true),
            _ => (&self.backward, false),
        }
    }

    pub(super) fn new(
        fusion: &Fusion,
        task: Task,
        masked: bool,
        request: &Request,
    ) -> Result<Self> {
        let (mut formula, value, end) = (fusion.formula.clone(), fusion.value, task.end());
        let width = formula.widths[usize::from(formula.width(value))];
        let (node, per_edge) = (Side::Node(end), task.is_per_edge());
        let (rows, target) =
            if per_edge { (Side::Edge, Target::Edge) } else { (node, Target::Row) };
        let [result, extra, upstream, handed] = [
            (rows, Storage::Real, width),
            match task.reducer() {
                Some(_) => (node, Storage::Winners, width),
                None => (node, Storage::Stats, 1),
            },
            (rows, Storage::Real, width),
            (if task == Task::Attend { Side::Edge } else { node }, Storage::Real, 1),
        ]
        .map(|(side, storage, width)| {
            formula.operand(Operand { side, storage, per_head: true, width })
        });
        let pass = |formula: &Formula, mode, value| {
            Pass::single(formula, end, mode, (value, target, Role::Result))
        };

        let upstream = formula.load(upstream);
        let mut seeds = vec![Seed { value, gradient: upstream }];
        let (mut backward, mut score_gradient) = (Vec::new(), None);
        let forward = match task {
            Task::Edges => vec![pass(&formula, Mode::SUM, value)],
            Task::Reduce(_) | Task::ArgMax => {
                let by = task.reducer().unwrap_or(ir::Reduce::Sum);
                if by.has_winner() {
                    let (won, zero) = (formula.load(extra), formula.constant(0.0));
                    seeds[0].gradient = formula.map(Op::Select, &[won, upstream, zero]);
                }
                vec![pass(&formula, Mode::Reduce { by, keep: fusion.control }, value)]
            }
            // The score gets w (g - the group's sum of w g).
            Task::Softmax(_) => {
                let (mut computed, stored) = (formula.weight(value, extra), formula.load(result));
                let mut product = formula.map(Op::Mul, &[stored, upstream]);
                if masked {
                    // A masked edge has no weight, even where the others' is NaN.
                    let [absent, zero] = [f64::NEG_INFINITY, 0.0].map(|x| formula.constant(x));
                    let is_absent = formula.map(Op::AtLeast, &[absent, value]);
                    computed = formula.map(Op::Select, &[is_absent, zero, computed]);
                    product = formula.map(Op::MulWhere, &[stored, stored, upstream]);
                }
                let sums = (product, Target::Row, Role::Handed);
                backward.push(Pass::single(&formula, end, Mode::SUM, sums));
                let delta = formula.load(handed);
                let excess = formula.map(Op::Sub, &[upstream, delta]);
                seeds[0].gradient = formula.map(Op::Mul, &[stored, excess]);
                let statistics = Pass::new(&formula, end, Mode::Softmax { score: value }, vec![]);
                vec![statistics, pass(&formula, Mode::SUM, computed)]
            }
            // With weight w, the message gets w g and the score w (g . message - g . out).
            Task::Attend => {
                let score = fusion.control.unwrap_or(value);
                let (weight, delta) =
                    (formula.weight(score, extra), formula.push(Step::Stat(extra, 2), 0));
                let product = formula.map(Op::Mul, &[upstream, value]);
                let own = formula.sum(product);
                let excess = formula.map(Op::Sub, &[own, delta]);
                seeds[0].gradient = formula.map(Op::Mul, &[weight, upstream]);
                let gradient = formula.map(Op::Mul, &[weight, excess]);
                seeds.push(Seed { value: score, gradient });
                score_gradient = Some(gradient);
                vec![pass(&formula, Mode::Softmax { score }, value)]
            }
        };

        let wanted: Vec<bool> = fusion.bindings.iter().map(|binding| binding.tracked).collect();
        let masked = masked || (task.reducer().is_some() && fusion.control.is_some());
        let parts = ir::backward(&mut formula, &seeds, &wanted, masked)?;
        backward.extend(gradient_passes(formula.clone(), end, &parts, None));
        let storing = score_gradient
            .filter(|_| request.capabilities.stores_score_gradients && !request.complete)
            .map(|value| {
                gradient_passes(formula.clone(), end.other(), &parts, Some((value, handed)))
            });
        Ok(Self { operands: formula.operands, widths: formula.widths, forward, backward, storing })
    }
}

/// A pass over the edges of each end that has a gradient; `parts` are one edge's contributions.
/// If there are two passes, the first stores the value `handed.0` in operand `handed.1`, and the
/// second reads it instead of computing it.
fn gradient_passes(
    mut formula: Formula,
    first: End,
    parts: &[Option<Value>],
    handed: Option<(Value, u16)>,
) -> Vec<Pass> {
    let needed: Vec<(usize, Value, Operand)> = (0..parts.len())
        .filter_map(|index| Some((index, parts[index]?, formula.operands[index])))
        .collect();
    let needs = |end| needed.iter().any(|(.., operand)| operand.side == Side::Node(end));
    // The pass that also gives the gradients of edge and shared tensors.
    let host = if needs(first) || !needs(first.other()) { first } else { first.other() };
    let mut handed = handed.filter(|_| needs(first) && needs(first.other()));
    let mut passes = Vec::new();
    for end in [first, first.other()] {
        let mut outputs = Vec::new();
        for &(index, node, Operand { side, width, .. }) in &needed {
            let (target, own_end) = match side {
                Side::Node(own) => (Target::Row, own),
                Side::Edge => (Target::Edge, host),
                Side::Shared => (Target::Total, host),
            };
            if own_end == end {
                let width = formula.width_index(width);
                outputs.push((Output { node, width, target }, Fills::Gradient(index)));
            }
        }
        if outputs.is_empty() {
            continue;
        }
        outputs.extend(
            handed.map(|(value, _)| {
                (formula.output(value, Target::Edge), Fills::Operand(Role::Handed))
            }),
        );
        passes.push(Pass::new(&formula, end, Mode::SUM, outputs));
        if let Some((value, operand)) = handed.take() {
            formula.nodes[usize::from(value)].step = Step::Load(operand);
        }
    }
    passes
}
