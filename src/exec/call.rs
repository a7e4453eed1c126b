//! A plan bound to its tensors and relations. Running and explaining both start from here.

use std::sync::Arc;

use smallvec::SmallVec;

use super::inputs::Inputs;
use crate::ir::{TermId, Terms};
use crate::planner::{Fused, Goal, Plan, Request, Style, Task, TileRoute, cached_plan};
use crate::topology::{Tiling, Topology};
use crate::{Device, Error, Relation, Result, Tensor};

pub(crate) struct Call<'a> {
    pub(super) request: Request,
    pub(super) plan: Arc<Plan>,
    pub(super) inputs: Inputs,
    pub(super) relations: &'a [&'a Relation],
    pub(super) device: Device,
}

impl<'a> Call<'a> {
    /// Checks the tensors against the relations, and finds the plan.
    pub fn new(
        terms: Terms,
        goals: SmallVec<[Goal; 1]>,
        inputs: Inputs,
        relations: &'a [&'a Relation],
    ) -> Result<Self> {
        let materialized = relations.iter().any(|relation| relation.materialized);
        let style = if materialized { Style::Materialized } else { Style::Fastest };
        Self::styled(terms, goals, inputs, relations, style)
    }

    pub(super) fn styled(
        terms: Terms,
        goals: SmallVec<[Goal; 1]>,
        inputs: Inputs,
        relations: &'a [&'a Relation],
        style: Style,
    ) -> Result<Self> {
        let (dtype, device) = inputs.placement(terms.op)?;
        for relation in relations {
            inputs.check_rows(terms.op, relation)?;
            if goals.iter().any(|goal| goal.task.is_per_edge() || goal.task == Task::ArgMax) {
                relation.topology.stored_edges(terms.op)?;
            }
        }
        let request = Request {
            terms,
            goals,
            dtype,
            complete: relations.iter().any(|relation| relation.topology.is_complete()),
            style,
            capabilities: device.capabilities(),
        };
        let (plan, device) = (cached_plan(&request)?, device.clone());
        Ok(Self { request, plan, inputs, relations, device })
    }

    /// The dense blocks that replace a fused stage, or why there are none.
    pub(super) fn tiles(
        &self,
        fused: &Fused,
    ) -> Result<Result<(TileRoute, Arc<Tiling>), &'static str>> {
        let route = match fused.tiles {
            Ok(route) => route,
            Err(because) => return Ok(Err(because)),
        };
        let topologies: SmallVec<[_; 4]> = self.relations.iter().map(|own| &own.topology).collect();
        let tiling = Topology::tiling(&topologies, &self.device)?;
        Ok(tiling.map(|tiling| (route, tiling)).ok_or("dense blocks hold under half of the edges"))
    }
}

/// The tensors of some terms: row-major, with a leading axis of rows.
#[derive(Clone, Default)]
pub(super) struct Values(pub Vec<(TermId, Tensor)>);

impl Values {
    pub fn get(&self, id: TermId) -> Result<&Tensor> {
        let found = self.0.iter().find(|value| value.0 == id).map(|value| &value.1);
        found.ok_or_else(|| Error::invalid("plan", "an operand was not computed"))
    }
}
