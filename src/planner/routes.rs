//! Groups a plan's outcomes into stages and chooses the route of each. No route is chosen anywhere
//! else.

use smallvec::smallvec;

use super::fusion::Fusion;
use super::goal::{Request, Style, Task};
use super::passes::Passes;
use super::plan::{Fused, Outcome, Route, Stage};
use super::strips::Strips;
use super::tiles::TileRoute;
use crate::ir::{End, Key, Sink, TermId, Terms};
use crate::{Error, Result};

pub(super) struct Router<'a> {
    pub request: &'a Request,
    pub terms: &'a Terms,
    pub materialized: bool,
}

/// Where a strip's values go, if strips can give this outcome.
fn sink(Outcome { goal, .. }: &Outcome) -> Option<(TermId, Sink)> {
    match (goal.task, goal.control) {
        (Task::Edges, _) => Some((goal.value, Sink::Edges)),
        (Task::Reduce(by), None) => Some((goal.value, Sink::Fold(Key::End(End::Dst), by))),
        (Task::Reduce(_) | Task::ArgMax | Task::Softmax(_) | Task::Attend, _) => None,
    }
}

pub(super) fn needs_stored_edges(op: &'static str, because: &str) -> Error {
    let problem = format!(
        "a complete relation stores no edges, so it runs only messages that fuse into one kernel, \
         and this one does not: {because}"
    );
    Error::invalid(op, problem)
}

impl Router<'_> {
    /// `depths` says for each term how many stages run, one after another, before it is known.
    pub fn stages(&self, mut outcomes: Vec<Outcome>, depths: &[usize]) -> Result<Vec<Stage>> {
        let is_simple = self.request.goals.len() == 1 && self.request.style != Style::Strips;
        if is_simple || self.materialized || self.request.complete {
            return outcomes.into_iter().map(|outcome| self.alone(outcome)).collect();
        }
        let key = |outcome: &Outcome| (depths[outcome.stored], sink(outcome).is_some());
        outcomes.sort_by_key(key);
        let mut stages = Vec::new();
        for group in outcomes.chunk_by(|a, b| key(a) == key(b) && sink(a).is_some()) {
            let apart = group.iter().map(|outcome| self.alone(outcome.clone()));
            let mut apart = apart.collect::<Result<Vec<_>>>()?;
            if group.len() > 1 {
                let together = self.in_strips(group, "several results share one visit".into())?;
                // A kernel for each is worth more than what dense operations would share.
                if !together.route.is_dense() || apart.iter().all(|own| own.route.is_dense()) {
                    apart = vec![together];
                }
            }
            stages.append(&mut apart);
        }
        Ok(stages)
    }

    fn alone(&self, outcome: Outcome) -> Result<Stage> {
        let (terms, request, goal) = (self.terms, self.request, &outcome.goal);
        if self.materialized {
            return Ok(Stage {
                outcomes: smallvec![outcome],
                operands: vec![],
                route: Route::Materialized,
            });
        }
        if request.style == Style::Strips {
            return self.in_strips(&[outcome], "only strips have second derivatives".into());
        }
        let fusion = match Fusion::new(terms, goal) {
            Ok(fusion) => fusion,
            Err(because) if request.complete => return Err(needs_stored_edges(terms.op, &because)),
            Err(because) if sink(&outcome).is_none() => {
                return Err(Error::shape(terms.op, because));
            }
            Err(because) => return self.in_strips(&[outcome], because),
        };
        let passes = Passes::new(&fusion, goal.task, terms.has_mask(), request)?;
        let Fusion { bindings, heads, dropout, .. } = fusion;
        let (operands, tiles) =
            (bindings.iter().map(|own| own.term).collect(), TileRoute::new(terms, goal, request));
        let route = Route::Fused(Fused { bindings, heads, dropout, passes, tiles }.into());
        Ok(Stage { outcomes: smallvec![outcome], operands, route })
    }

    fn in_strips(&self, outcomes: &[Outcome], because: String) -> Result<Stage> {
        let results: Vec<_> = outcomes.iter().filter_map(sink).collect();
        let strips =
            Strips::new(self.terms, &results, self.request.dtype, self.request.capabilities)?;
        let operands = strips.operands.clone();
        Ok(Stage {
            outcomes: outcomes.into(),
            operands,
            route: Route::Strips { strips: strips.into(), because },
        })
    }
}
