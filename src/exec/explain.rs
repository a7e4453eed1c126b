//! Prints the plan that a call would run, and estimates its memory.

use std::fmt;

use super::call::Call;
use crate::error::format_bytes;
use crate::ir::{End, Form, Read, Side, Target, Term};
use crate::planner::{
    Describer, Fused, Goal, Outcome, Pass, Route, Stage, StripPass, Strips, Task, Wiring,
};
use crate::shape::{elements, with_rows};
use crate::{Relation, Result};

/// How a message runs, from [`Relation::explain`] and its kin. Print it to read the plan.
#[derive(Clone, Debug)]
pub struct Plan {
    lines: Vec<(&'static str, String)>,
    fused_bytes: u64,
    materialized_bytes: u64,
}

impl Plan {
    /// About how much a forward pass allocates: the result, hoisted values and scratch. The
    /// inputs and the graph are not counted.
    pub fn fused_bytes(&self) -> u64 {
        self.fused_bytes
    }

    /// The same on [`Relation::materialized`], with every per-edge tensor kept as for training.
    pub fn materialized_bytes(&self) -> u64 {
        self.materialized_bytes
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(label, text)| writeln!(f, "{label:<8} {text}"))?;
        let [fused, materialized] = [self.fused_bytes, self.materialized_bytes].map(format_bytes);
        write!(f, "{:<8} {fused} fused, {materialized} materialized", "memory")
    }
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Call<'_> {
    pub fn explain(&self) -> Result<Plan> {
        let (plan, mut text) = (&*self.plan, Describer::new(&self.plan.terms));
        for relation in self.relations {
            let edges = counted(relation.num_edges(), "edge");
            text.lines.push(("relation", format!("{relation}, {edges}")));
        }
        for (slot, tensor) in self.inputs.tensors.iter().enumerate() {
            let wanted = if tensor.is_tracked() { ", with a gradient" } else { "" };
            let (dtype, shape) = (tensor.dtype(), tensor.shape());
            text.lines.push(("input", format!("x{slot} = {dtype} {shape:?}{wanted}")));
        }
        text.lines.extend(plan.notes.iter().map(|&note| ("rewrite", note.into())));

        let mut bytes = 0;
        for &id in plan.hoisted.iter().filter(|&&id| !plan.terms[id].args.is_empty()) {
            let (rows, remark) = match (plan.terms[id].rows(), self.relations.first()) {
                (Side::Node(end), Some(relation)) => (
                    relation.topology.count(end),
                    format!(", once for each {}, as it depends on nothing else", end.name()),
                ),
                _ => (1, ", once, as it is the same for all edges".into()),
            };
            bytes = self.bytes(rows, &plan.terms[id].shape).saturating_add(bytes);
            text.define("hoisted", id, &remark);
        }
        for stage in &plan.stages {
            bytes = self.explain_stage(stage, &mut text)?.saturating_add(bytes);
        }
        for (&id, goal) in plan.results.iter().zip(&self.request.goals) {
            let result = text.text(id);
            if !matches!(plan.terms[id].form, Form::Stored { .. }) {
                let row = if goal.task.is_per_edge() { "edge" } else { "destination" };
                text.lines.push(("result", format!("{result}, once for each {row}")));
                bytes = bytes.saturating_add(self.result_bytes(goal));
            } else if plan.results.len() > 1 {
                text.lines.push(("result", result));
            }
        }
        let materialized_bytes = self.materialized_bytes();
        Ok(Plan { lines: text.lines, fused_bytes: bytes, materialized_bytes })
    }

    fn bytes(&self, rows: usize, shape: &[usize]) -> u64 {
        (elements(&with_rows(rows, shape)) as u64).saturating_mul(self.plan.dtype.size() as u64)
    }

    fn total(&self, count: impl Fn(&Relation) -> usize) -> usize {
        self.relations.iter().map(|relation| count(relation)).fold(0, usize::saturating_add)
    }

    fn result_bytes(&self, goal: &Goal) -> u64 {
        let rows = if goal.task.is_per_edge() { Relation::num_edges } else { Relation::num_dst };
        self.bytes(self.total(rows), &goal.shape)
    }

    fn explain_outcome(&self, Outcome { goal, stored }: &Outcome, text: &mut Describer) {
        let Form::Stored { stage, .. } = self.plan.terms[*stored].form else { return };
        let (control, value) = (goal.control.map(|id| text.text(id)), text.text(goal.value));
        let what = match goal.task {
            Task::Edges => "the message of each edge".into(),
            Task::Reduce(by) => format!("the {} of the messages into each destination", by.name()),
            Task::ArgMax => "the edge with the largest message into each destination".into(),
            Task::Softmax(end) => format!("the softmax of the scores at each {}", end.name()),
            Task::Attend => "the sum of the messages under the softmax of the scores".into(),
        };
        text.lines.push(("stage", format!("stage{} = {what}", stage + 1)));
        let label = if goal.task == Task::Attend { "score" } else { "mask" };
        text.lines.extend(control.map(|control| (label, control)));
        let label = if matches!(goal.task, Task::Softmax(_)) { "score" } else { "message" };
        text.lines.push((label, value));
    }

    /// Adds a stage's lines, and returns the bytes that it allocates.
    fn explain_stage(&self, stage: &Stage, text: &mut Describer) -> Result<u64> {
        stage.outcomes.iter().for_each(|outcome| self.explain_outcome(outcome, text));
        let mut line = |label, line: String| text.lines.push((label, line));
        let scratch = match &stage.route {
            Route::Fused(route) => self.explain_fused(&stage.outcomes[0].goal, route, line)?,
            Route::Strips { strips, because } => {
                self.explain_strips(stage, strips, because, line)?
            }
            Route::Materialized => {
                line("kernel", "dense operations on tensors with a row for each edge".into());
                line("because", "the relation is materialized".into());
                0
            }
        };
        let results = stage.outcomes.iter().map(|own| self.result_bytes(&own.goal));
        Ok(results.fold(scratch, u64::saturating_add))
    }

    fn explain_strips(
        &self,
        stage: &Stage,
        strips: &Strips,
        because: &str,
        mut line: impl FnMut(&'static str, String),
    ) -> Result<u64> {
        let most = self.relations.iter().map(|relation| relation.num_edges()).max().unwrap_or(0);
        let describe = |pass: &StripPass| {
            let edges = counted(most.min(pass.edges), "edge");
            match &pass.network {
                Ok(Wiring { network, limit: None, .. }) => {
                    let products = counted(network.products(), "product");
                    (format!("fused edge network: {products}, on strips of {edges}"), String::new())
                }
                Ok(Wiring { links, limit: Some(limit), .. }) => {
                    let kernels = counted(links.len(), "fused kernel");
                    (
                        format!("dense products on chunks of {edges}, with {kernels}"),
                        format!(", and {limit}"),
                    )
                }
                Err(limit) => {
                    (format!("dense operations on chunks of {edges}"), format!(", and {limit}"))
                }
            }
        };
        let (kernel, limit) = describe(&strips.forward);
        line("kernel", kernel);
        line("because", format!("{because}{limit}"));
        let tracked: Vec<bool> =
            stage.outcomes.iter().map(|own| self.plan.terms[own.stored].tracked).collect();
        if tracked.contains(&true) {
            let (kernel, limit) =
                describe(&*strips.forward.backward(&tracked, &strips.forward.visit.tracked())?);
            line("backward", format!("{kernel}, which computes the values again{limit}"));
        }
        Ok(self.bytes(most.min(strips.forward.edges), &[strips.forward.width]))
    }

    fn explain_fused(
        &self,
        goal: &Goal,
        route: &Fused,
        mut line: impl FnMut(&'static str, String),
    ) -> Result<u64> {
        let no_tiles = match self.tiles(route)? {
            Ok((_, tiling)) => {
                let rest: usize = tiling.rest.iter().flatten().map(|rest| rest.num_edges()).sum();
                let blocks = counted(tiling.tiles.len(), "block");
                line(
                    "kernel",
                    format!("dense tiles: {blocks}, and a fused gather for {rest} edges"),
                );
                line(
                    "because",
                    "the score is a scaled dot product, and the graph has dense blocks".into(),
                );
                let cells = (self.relations.len() + 1) * tiling.tiles.cells();
                return Ok(self.bytes(cells, &[route.heads]));
            }
            Err(because) => because,
        };
        let (heads, widths) = (counted(route.heads, "head"), &route.passes.widths);
        line("kernel", format!("fused gather: {heads}, widths {widths:?}"));
        let tiles = if goal.task == Task::Attend { format!(", and {no_tiles}") } else { "".into() };
        line("because", format!("each step is element-wise or a sum over the last axis{tiles}"));
        for relation in self.relations {
            let (backward, stores) = route.passes.backward(relation.topology.sizes(End::Dst));
            for pass in &route.passes.forward {
                line("forward", self.describe_pass(relation, route, pass, false));
            }
            for pass in backward.iter().filter(|_| route.bindings.iter().any(|own| own.tracked)) {
                line("backward", self.describe_pass(relation, route, pass, stores));
            }
        }
        let rows = self.total(|relation| relation.topology.count(goal.task.end()));
        let has_statistics = matches!(goal.task, Task::Softmax(_) | Task::Attend);
        Ok(if has_statistics { self.bytes(rows, &[route.heads, 4]) } else { 0 })
    }

    fn describe_pass(
        &self,
        relation: &Relation,
        route: &Fused,
        pass: &Pass,
        stores: bool,
    ) -> String {
        let (sizes, program) = (relation.topology.sizes(pass.end), &pass.program);
        let (heads, widths, dtype) = (route.heads, &route.passes.widths, self.plan.dtype.wide());
        let mut text = format!("a pass over each {}'s edges", pass.end.name());
        let blocks =
            self.request.capabilities.neighbor_blocks(program, sizes, heads, widths, dtype);
        if blocks > 1 {
            text += &format!(", in {blocks} blocks of neighbours that each fit the cache");
        }
        let last = program.outputs.last().map(|output| output.target);
        if stores && pass.end == End::Src && last == Some(Target::Edge) {
            text += ", which stores each score's gradient, as those are no more than the result";
        }
        text
    }

    fn materialized_bytes(&self) -> u64 {
        let (terms, goals) = (&self.request.terms, &self.request.goals);
        let is_new = |term: &&Term| {
            term.side != Some(Side::Shared)
                && !matches!(term.form, Form::Read(Read { side: Side::Edge, .. }) | Form::Reshape)
        };
        let per_edge = (0..terms.len()).map(|id| &terms[id]).filter(is_new);
        // A softmax keeps about four more tensors of scores, and attention its weighted messages.
        let more = goals.iter().flat_map(|goal| match (goal.task, goal.control) {
            (Task::Attend, Some(score)) => {
                [vec![&terms[score].shape[..]; 4], vec![&goal.shape]].concat()
            }
            (Task::Softmax(_), _) => vec![&goal.shape[..]; 3],
            _ => Vec::new(),
        });
        let edges = self.total(Relation::num_edges);
        let sizes = per_edge.map(|term| &term.shape[..]).chain(more);
        sizes
            .map(|shape| self.bytes(edges, shape))
            .chain(goals.iter().map(|goal| self.result_bytes(goal)))
            .fold(0, u64::saturating_add)
    }
}
