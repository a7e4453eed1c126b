//! The executor: hoists once, runs each stage on its route, and evaluates the result.

use super::call::{Call, Values};
use super::evaluate::{Context, Evaluator};
use super::{fused, materialized, strips, substitute, tiled};
use crate::ir::{End, Form, Side, TermId};
use crate::planner::{Route, Stage};
use crate::tensor::Gate;
use crate::{Error, Relation, Result, Tensor};

impl Call<'_> {
    /// For each relation, the result of each goal.
    pub fn run(&self) -> Result<Vec<Tensor>> {
        let Some(first) = self.relations.first() else { return Ok(Vec::new()) };
        let plan = &*self.plan;
        let mut evaluator = self.on_nodes(first, &plan.hoisted, Values::default())?;
        let hoist = |&id: &TermId| Ok((id, evaluator.value(id)?.contiguous()?));
        let hoisted = Values(plan.hoisted.iter().map(hoist).collect::<Result<_>>()?);

        let mut values = vec![hoisted; self.relations.len()];
        for (index, stage) in plan.stages.iter().enumerate() {
            for (relation, values) in self.relations.iter().zip(&mut values) {
                self.hoist_late(stage, relation, values)?;
            }
            let mut results = self.run_stage(index, &values)?.into_iter();
            for own in &mut values {
                own.0.extend(stage.outcomes.iter().map(|own| own.stored).zip(&mut results));
            }
        }
        let mut results = Vec::with_capacity(values.len() * plan.results.len());
        for (relation, values) in self.relations.iter().zip(values) {
            let mut evaluator = self.on_nodes(relation, &plan.results, values)?;
            for &id in &plan.results {
                let result = evaluator.value(id)?;
                results.push(if result.dtype().is_float() {
                    result.cast(plan.dtype)?
                } else {
                    result
                });
            }
        }
        Ok(results)
    }

    pub fn run_one(&self) -> Result<Tensor> {
        self.run()?.pop().ok_or_else(|| Error::invalid(self.plan.terms.op, "there is no relation"))
    }

    /// Adds the stage's operands that are computed from the results of earlier stages.
    fn hoist_late(&self, stage: &Stage, relation: &Relation, values: &mut Values) -> Result<()> {
        for &id in &stage.operands {
            if values.0.iter().all(|known| known.0 != id) {
                let value = self.on_nodes(relation, &[id], values.clone())?.value(id)?;
                values.0.push((id, value.contiguous()?));
            }
        }
        Ok(())
    }

    /// For each relation, the result of each outcome.
    fn run_stage(&self, index: usize, values: &[Values]) -> Result<Vec<Tensor>> {
        let stage = &self.plan.stages[index];
        let (each, outcome) = (self.relations.iter().zip(values), &stage.outcomes[0]);
        let goal = &outcome.goal;
        match &stage.route {
            Route::Fused(route) => {
                let gather = |relation: &Relation, values: &Values| {
                    fused::run(self, outcome, route, relation, values)
                };
                let mut results: Vec<Tensor> = match self.tiles(route)? {
                    Ok((tiles, tiling)) => {
                        let rest = |relation: &Relation| gather(relation, &values[0]);
                        tiled::run(tiles, tiling, &goal.shape, &values[0], rest)
                    }
                    Err(_) => {
                        each.clone().map(|(relation, values)| gather(relation, values)).collect()
                    }
                }?;
                for ((relation, values), result) in each.zip(&mut results) {
                    substitute::record(self, index, relation, values, result)?;
                }
                Ok(results)
            }
            Route::Strips { strips: route, .. } => {
                let results = each
                    .map(|(relation, values)| strips::run(self, stage, route, relation, values));
                Ok(results.collect::<Result<Vec<_>>>()?.concat())
            }
            Route::Materialized => each
                .map(|(relation, values)| materialized::run(self, goal, relation, values))
                .collect(),
        }
    }

    /// An evaluator of `roots`, which depend on at most one endpoint, that starts from `known`.
    fn on_nodes(
        &self,
        relation: &Relation,
        roots: &[TermId],
        known: Values,
    ) -> Result<Evaluator<'_>> {
        let (plan, device) = (&*self.plan, &self.device);
        let mut evaluator = Evaluator::new(Context::of(self), roots, |_| false, known);
        for id in (0..plan.terms.len()).filter(|&id| evaluator.needs(id)).collect::<Vec<_>>() {
            let term = &plan.terms[id];
            if term.form == Form::InverseDegree {
                evaluator.give(id, relation.degree_power(End::Dst, -1.0, plan.dtype, device)?);
            }
            if let (Some(side), true) = (term.side, term.tracked && !term.args.is_empty()) {
                evaluator.gate(side, || self.gate(side))?;
            }
        }
        Ok(evaluator)
    }

    /// What keeps the rows that no edge reads out of a hoisted value's gradient. Their own
    /// gradient is zero, but zero times an infinite slope, or times a NaN row, would not be.
    fn gate(&self, side: Side) -> Result<Gate> {
        if self.plan.masked || self.relations.iter().all(|relation| relation.num_edges() == 0) {
            return Ok(Gate::Nonzero);
        }
        let Side::Node(end) = side else { return Ok(Gate::Open) };
        for relation in self.relations {
            if relation.topology.degree_facts(end)?.reaches_all {
                return Ok(Gate::Open);
            }
        }
        let mut degrees = None;
        for relation in self.relations {
            let own = relation.degrees_on(end, self.plan.dtype, &self.device)?;
            crate::tensor::accumulate(&mut degrees, own)?;
        }
        Ok(degrees.map_or(Gate::Open, Gate::Rows))
    }
}
