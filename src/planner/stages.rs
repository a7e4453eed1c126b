//! Cuts a request into stages and chooses the route of each. No route is chosen anywhere else.

use super::fusion::Fusion;
use super::goal::{Goal, Request, Task};
use super::passes::Passes;
use super::plan::{Fused, Plan, Route, Stage};
use super::rewrite::Rewriter;
use super::tiles::TileRoute;
use crate::ir::{End, Form, Op, Reduce, Side, TermId, Terms};
use crate::shape::{Shape, elements};
use crate::{Error, Result};

struct Planner<'a> {
    request: &'a Request,
    materialized: bool,
    terms: Terms,
    stages: Vec<Stage>,
    notes: Vec<&'static str>,
}

pub(super) fn plan(request: &Request) -> Result<Plan> {
    let Goal { task, mut value, mut control, .. } = request.goal;
    // Winning edges have no materialized form.
    let materialized = request.materialized && task != Task::ArgMax;
    let (mut terms, mut notes) = (request.terms.clone(), Vec::new());
    if !materialized {
        let mut rewriter = Rewriter::new(&mut terms, request.complete);
        value = match task {
            Task::Softmax(end) => rewriter.score(value, end)?,
            Task::Edges | Task::Reduce(_) | Task::ArgMax | Task::Attend => rewriter.value(value)?,
        };
        if let (Task::Attend, Some(score)) = (task, control) {
            control = Some(rewriter.score(score, End::Dst)?);
        }
        notes = rewriter.notes;
    }
    let mut planner = Planner { request, materialized, terms, stages: Vec::new(), notes };
    let result = planner.call(task, value, control)?;

    let Planner { terms, stages, notes, .. } = planner;
    let mut hoisted: Vec<TermId> =
        stages.iter().flat_map(|stage| stage.operands.iter().copied()).collect();
    let mut waits = Vec::with_capacity(terms.len());
    for term in (0..terms.len()).map(|id| &terms[id]) {
        waits.push(
            matches!(term.form, Form::Stored { .. }) || term.args.iter().any(|&arg| waits[arg]),
        );
    }
    hoisted.retain(|&id| !waits[id]);
    hoisted.sort_unstable();
    hoisted.dedup();
    let masked = request.terms.has_mask() || (task != Task::Attend && control.is_some());
    Ok(Plan { terms, dtype: request.dtype, masked, hoisted, stages, result, notes })
}

impl Planner<'_> {
    fn call(&mut self, task: Task, value: TermId, control: Option<TermId>) -> Result<TermId> {
        if let Some((inner, weight)) = self.final_product(task, value, control)? {
            self.notes.push("a final product is taken after the sum, once for each destination");
            let sums = self.call(task, inner, control)?;
            return self.terms.matmul(sums, weight);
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

    /// The factors of a message that is a product on the edges, if its left factor can be summed
    /// by a fused kernel.
    fn final_product(
        &self,
        task: Task,
        value: TermId,
        control: Option<TermId>,
    ) -> Result<Option<(TermId, TermId)>> {
        let term = &self.terms[value];
        let (Form::Matmul, &[inner, weight]) = (term.form, &term.args[..]) else { return Ok(None) };
        let is_linear = match (task, control) {
            (Task::Reduce(by), None) => matches!(by, Reduce::Sum | Reduce::Mean),
            (Task::Attend, Some(score)) => self.terms[score].width() == 1,
            _ => false,
        };
        let pays = is_linear
            && !self.materialized
            && !term.is_node_level()
            && !self.terms.has_mask()
            && self.fuses(task, inner, control)?;
        Ok(pays.then_some((inner, weight)))
    }

    fn reduce(&mut self, by: Reduce, value: TermId) -> Result<TermId> {
        if by != Reduce::Mean {
            return self.stage(Task::Reduce(by), value, None);
        }
        let share = self.terms.push(Form::InverseDegree, &[], Shape::new())?;
        if self.materialized {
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
        if !self.materialized && !self.fuses(Task::Softmax(end), score, None)? {
            score = self.stage(Task::Edges, score, None)?;
            if elements(&self.terms[score].shape) == 0 {
                return Ok(score);
            }
        }
        self.stage(Task::Softmax(end), score, None)
    }

    fn attend(&mut self, score: TermId, value: TermId) -> Result<TermId> {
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
        Ok(Fusion::new(&self.terms, &Goal::new(&self.terms, task, value, control)?).is_ok())
    }

    /// Adds a stage, and returns the term that reads its result.
    fn stage(&mut self, task: Task, value: TermId, control: Option<TermId>) -> Result<TermId> {
        let goal = Goal::new(&self.terms, task, value, control)?;
        let (route, mut operands) = (self.route(&goal)?, goal.edge_terms(&self.terms));
        operands.retain(|&id| self.terms[id].is_operand() && !self.materialized);
        let side = if task.is_per_edge() { Side::Edge } else { Side::Node(End::Dst) };
        if self.request.complete && side == Side::Edge && !self.request.goal.task.is_per_edge() {
            return Err(self.needs_stored_edges("part of it must be stored for each edge"));
        }
        let tracked = goal.roots().iter().any(|&root| self.terms[root].tracked);
        let form = Form::Stored { side, stage: self.stages.len(), tracked };
        let stored = self.terms.push(form, &[], goal.shape.clone())?;
        self.stages.push(Stage { goal, operands, stored, route });
        Ok(stored)
    }

    fn route(&self, goal: &Goal) -> Result<Route> {
        let (terms, request) = (&self.terms, self.request);
        if self.materialized {
            return Ok(Route::Materialized);
        }
        let because = match Fusion::new(terms, goal) {
            Ok(fusion) => {
                let passes = Passes::new(&fusion, goal.task, terms.has_mask(), request)?;
                let Fusion { bindings, heads, dropout, .. } = fusion;
                let tiles = TileRoute::new(terms, goal, request);
                return Ok(Route::Fused(Fused { bindings, heads, dropout, passes, tiles }.into()));
            }
            Err(because) => because,
        };
        if request.complete {
            return Err(self.needs_stored_edges(&because));
        }
        if matches!(goal.task, Task::Softmax(_)) {
            return Err(Error::shape(terms.op, because));
        }
        let per_edge = goal.edge_terms(terms).into_iter().map(|id| &terms[id]);
        let per_edge = per_edge.filter(|term| term.side != Some(Side::Shared));
        let width = per_edge.map(|term| elements(&term.shape)).fold(0, usize::saturating_add);
        let edges = (request.capabilities.chunk_elements / width.max(16)).max(1);
        Ok(Route::Chunked { edges, because })
    }

    fn needs_stored_edges(&self, because: &str) -> Error {
        let problem = format!(
            "a complete relation stores no edges, so it runs only messages that fuse into one \
             kernel, and this one does not: {because}"
        );
        Error::invalid(self.terms.op, problem)
    }
}
