//! Cuts a request into the visits to the edges that its results need.

use super::fusion::Fusion;
use super::goal::{Goal, Request, Style, Task};
use super::plan::{Outcome, Plan};
use super::rewrite::Rewriter;
use super::routes::{Router, needs_stored_edges};
use crate::ir::{End, Form, Op, Reduce, Side, TermId, Terms};
use crate::shape::{Shape, elements};
use crate::{Error, Result};

struct Planner<'a> {
    request: &'a Request,
    materialized: bool,
    terms: Terms,
    outcomes: Vec<Outcome>,
    notes: Vec<&'static str>,
}

pub(super) fn plan(request: &Request) -> Result<Plan> {
    let mut goals = request.goals.clone();
    // Winning edges have no materialized form.
    let materialized =
        request.style == Style::Materialized && goals.iter().all(|goal| goal.task != Task::ArgMax);
    let (mut terms, mut notes) = (request.terms.clone().derived(), Vec::new());
    if !materialized {
        let mut rewriter = Rewriter::new(&mut terms, request.complete);
        goals.iter_mut().try_for_each(|goal| rewriter.goal(goal))?;
        notes = rewriter.notes;
    }
    let mut planner = Planner { request, materialized, terms, outcomes: Vec::new(), notes };
    let mut results = Vec::new();
    for goal in &goals {
        let mut result = planner.call(goal.task, goal.value, goal.control)?;
        // Each result has memory of its own.
        while results.contains(&result) {
            result = planner.terms.map(Op::Identity, &[result])?;
        }
        results.push(result);
    }

    let Planner { terms, outcomes, mut notes, .. } = planner;
    let mut depths: Vec<usize> = Vec::with_capacity(terms.len());
    for term in (0..terms.len()).map(|id| &terms[id]) {
        let deepest = |ids: &[TermId]| ids.iter().map(|&id| depths[id]).max().unwrap_or(0);
        depths.push(match term.form {
            Form::Stored { stage, .. } => 1 + deepest(&outcomes[stage].goal.roots()),
            _ => deepest(&term.args),
        });
    }
    let stages = Router { request, terms: &terms, materialized }.stages(outcomes, &depths)?;
    let operands = stages.iter().flat_map(|stage| stage.operands.iter().copied());
    let mut hoisted: Vec<TermId> = operands.filter(|&id| depths[id] == 0).collect();
    hoisted.sort_unstable();
    hoisted.dedup();
    notes.dedup();
    let is_masked = |goal: &Goal| goal.task != Task::Attend && goal.control.is_some();
    let masked = request.terms.has_mask() || goals.iter().any(is_masked);
    Ok(Plan { terms, dtype: request.dtype, masked, hoisted, stages, results, notes })
}

impl Planner<'_> {
    fn call(&mut self, task: Task, value: TermId, control: Option<TermId>) -> Result<TermId> {
        if let Some(result) = self.final_product(task, value, control)? {
            return Ok(result);
        }
        match (task, control) {
            (Task::Edges, _) => self.stage(task, value, None),
            (Task::Reduce(Reduce::Std), keep) => self.deviation(value, keep),
            (Task::Reduce(by), None) => self.reduce(by, value),
            (Task::Reduce(by), Some(keep)) => self.masked_reduce(by, value, keep),
            (Task::ArgMax, keep) => self.argmax(value, keep),
            (Task::Softmax(end), _) => self.softmax(value, end),
            (Task::Attend, score) => self.attend(score.unwrap_or(value), value),
        }
    }

    /// The result of a message that ends in a product on the edges, with or without a bias, if
    /// the product can wait until the messages are summed.
    fn final_product(
        &mut self,
        task: Task,
        value: TermId,
        control: Option<TermId>,
    ) -> Result<Option<TermId>> {
        let terms = &self.terms;
        let (product, bias) = match (terms[value].form, &terms[value].args[..], task) {
            (Form::Map(Op::Add), &[a, b], Task::Reduce(_))
                if terms[b].side == Some(Side::Shared) =>
            {
                (&terms[a], Some(b))
            }
            _ => (&terms[value], None),
        };
        let (Form::Matmul, &[inner, weight]) = (product.form, &product.args[..]) else {
            return Ok(None);
        };
        if self.materialized || product.is_node_level() || !task.is_linear(terms, control) {
            return Ok(None);
        }
        self.notes.push("a final product is taken after the sum, once for each destination");
        let sums = self.call(task, inner, control)?;
        let product = self.terms.matmul(sums, weight)?;
        let Some(bias) = bias else { return Ok(Some(product)) };
        let one = self.terms.constant(1.0)?;
        let counts = self.call(task, one, None)?;
        let biases = self.terms.map(Op::Mul, &[counts, bias])?;
        self.terms.map(Op::Add, &[product, biases]).map(Some)
    }

    fn reduce(&mut self, by: Reduce, value: TermId) -> Result<TermId> {
        if by != Reduce::Mean {
            return self.stage(Task::Reduce(by), value, None);
        }
        let share = self.terms.push(Form::InverseDegree, &[], Shape::new())?;
        // Among several reducers, the mean shares the plain values.
        if self.materialized || self.request.goals.len() > 1 {
            let sums = self.reduce(Reduce::Sum, value)?;
            return self.terms.map(Op::Mul, &[sums, share]);
        }
        let scaled = self.terms.map(Op::Mul, &[value, share])?;
        self.reduce(Reduce::Sum, scaled)
    }

    fn deviation(&mut self, value: TermId, keep: Option<TermId>) -> Result<TermId> {
        let mean = self.call(Task::Reduce(Reduce::Mean), value, keep)?;
        let distance = self.terms.map(Op::Sub, &[value, mean])?;
        let square = self.terms.map(Op::Mul, &[distance, distance])?;
        let variance = self.call(Task::Reduce(Reduce::Mean), square, keep)?;
        self.terms.map(Op::Root, &[variance])
    }

    /// A fused extremum skips masked edges itself. Otherwise they get the reducer's neutral value,
    /// and a second stage counts the edges that are left.
    fn masked_reduce(&mut self, by: Reduce, value: TermId, keep: TermId) -> Result<TermId> {
        let task = Task::Reduce(by.in_kernel());
        if by.has_winner() && !self.materialized && self.fuses(task, value, Some(keep))? {
            return self.stage(task, value, Some(keep));
        }
        let filled = self.terms.keep_or(value, keep, by.neutral())?;
        let folded = self.stage(task, filled, None)?;
        if by == Reduce::Sum {
            return Ok(folded);
        }
        let one = self.terms.constant(1.0)?;
        let present = self.terms.keep_or(one, keep, 0.0)?;
        let counts = self.stage(Task::Reduce(Reduce::Sum), present, None)?;
        if by.has_winner() {
            return self.terms.keep_or(folded, counts, 0.0);
        }
        let divisor = self.terms.map(Op::Max, &[counts, one])?;
        self.terms.map(Op::Div, &[folded, divisor])
    }

    /// Only a fused kernel names winners, so what does not fuse is stored for each edge first.
    fn argmax(&mut self, mut value: TermId, mut keep: Option<TermId>) -> Result<TermId> {
        if !self.fuses(Task::ArgMax, value, keep)? {
            value = self.stage(Task::Edges, value, None)?;
        }
        if let (Some(own), false) = (keep, self.fuses(Task::ArgMax, value, keep)?) {
            let one = self.terms.constant(1.0)?;
            let present = self.terms.keep_or(one, own, 0.0)?;
            keep = Some(self.stage(Task::Edges, present, None)?);
        }
        let goal = Goal::new(&self.terms, Task::ArgMax, value, keep)?;
        Fusion::new(&self.terms, &goal).map_err(|because| Error::shape(self.terms.op, because))?;
        self.stage(Task::ArgMax, value, keep)
    }

    /// A score that does not fuse is stored for each edge, which is a few numbers.
    fn softmax(&mut self, mut score: TermId, end: End) -> Result<TermId> {
        if self.request.style == Style::Strips {
            let (powers, sums) = self.powers(score)?;
            let weights = self.terms.map(Op::Div, &[powers, sums])?;
            return self.stage(Task::Edges, weights, None);
        }
        if !self.materialized && !self.fuses(Task::Softmax(end), score, None)? {
            score = self.stage(Task::Edges, score, None)?;
            if elements(&self.terms[score].shape) == 0 {
                return Ok(score);
            }
        }
        self.stage(Task::Softmax(end), score, None)
    }

    /// The numerators of a softmax over destinations, and their sums, which are 1 or more unless
    /// there is no edge to weigh.
    fn powers(&mut self, score: TermId) -> Result<(TermId, TermId)> {
        let shape = self.terms[score].shape.clone();
        let largest = self.stage(Task::Reduce(Reduce::Max), score, None)?;
        let column = self.terms.reshape(largest, &[elements(&shape), 1])?;
        let shift = self.terms.shift(column)?;
        let shift = self.terms.reshape(shift, &shape)?;
        let shifted = self.terms.map(Op::Sub, &[score, shift])?;
        let powers = self.terms.map(Op::Exp, &[shifted])?;
        let (sums, least) = (self.reduce(Reduce::Sum, powers)?, self.terms.constant(0.5)?);
        Ok((powers, self.terms.map(Op::Max, &[sums, least])?))
    }

    fn attend(&mut self, score: TermId, value: TermId) -> Result<TermId> {
        if self.request.style == Style::Strips {
            let (powers, sums) = self.powers(score)?;
            let weighted = self.terms.map(Op::Mul, &[powers, value])?;
            let total = self.reduce(Reduce::Sum, weighted)?;
            return self.terms.map(Op::Div, &[total, sums]);
        }
        if self.materialized || self.fuses(Task::Attend, value, Some(score))? {
            return self.stage(Task::Attend, value, Some(score));
        }
        let score = self.stage(Task::Edges, score, None)?;
        if self.fuses(Task::Attend, value, Some(score))? {
            return self.stage(Task::Attend, value, Some(score));
        }
        let weights = self.softmax(score, End::Dst)?;
        let weighted = self.terms.map(Op::Mul, &[weights, value])?;
        self.reduce(Reduce::Sum, weighted)
    }

    fn fuses(&self, task: Task, value: TermId, control: Option<TermId>) -> Result<bool> {
        let goal = Goal::new(&self.terms, task, value, control)?;
        Ok(self.request.style != Style::Strips && Fusion::new(&self.terms, &goal).is_ok())
    }

    /// Asks for a result from the edges, and returns the term that reads it.
    fn stage(&mut self, task: Task, value: TermId, control: Option<TermId>) -> Result<TermId> {
        let goal = Goal::new(&self.terms, task, value, control)?;
        if let Some(known) = self.outcomes.iter().find(|known| known.goal == goal) {
            return Ok(known.stored);
        }
        if self.request.complete && task.is_per_edge() {
            let limit = Fusion::new(&self.terms, &goal).err();
            let because = limit.as_deref().unwrap_or("part of it must be stored for each edge");
            return Err(needs_stored_edges(self.terms.op, because));
        }
        let side = if task.is_per_edge() { Side::Edge } else { Side::Node(End::Dst) };
        let tracked = goal.roots().iter().any(|&root| self.terms[root].tracked);
        let form = Form::Stored { side, stage: self.outcomes.len(), tracked };
        let stored = self.terms.push(form, &[], goal.shape.clone())?;
        self.outcomes.push(Outcome { goal, stored });
        Ok(stored)
    }
}
