//! Runs a stage a strip of edges at a time, so that no wide value outlives its strip.

use std::sync::Arc;

use super::call::{Call, Values};
use super::engine::{Engine, Site, Strip};
use super::evaluate::{Context, Evaluator};
use super::{chunked, network};
use crate::backend::{Fold, IdList};
use crate::ir::network::EDGE_LIST;
use crate::ir::{Key, Sink, Yield};
use crate::planner::{Stage, StripPass, Strips};
use crate::shape::{elements, with_rows};
use crate::tensor::{Demand, Dropout, Grads, accumulate, record_demands};
use crate::topology::{StripOrders, Topology, in_order};
use crate::{DType, Device, End, Ids, Relation, Result, Tensor};

/// A stage with all but its tensors.
struct Bound {
    topology: Arc<Topology>,
    dropouts: Vec<Dropout>,
    types: Vec<Ids>,
    dtype: DType,
    device: Device,
}

/// The rows that a yield is written or folded into.
struct Target {
    rows: Tensor,
    winners: Option<Tensor>,
    /// The list that names an edge's row.
    list: usize,
    /// `None` if equal ids of that list are together as they are.
    orders: Option<Arc<StripOrders>>,
}

impl Bound {
    /// A list of types in the order of the positions.
    fn types_in_order(&self, number: usize) -> Result<Arc<IdList>> {
        let (types, device) = (&self.types[number], &self.device);
        types.cache().get_joint(&[device.id()], &[&self.topology], || {
            in_order(&*types.tight(device)?, &self.topology.positions(device)?.0[EDGE_LIST])
        })
    }

    /// `so_far` is the sum that the yield is added to. What is summed stays in the wide type, and
    /// what is only written is in `dtype`.
    fn target(
        &self,
        pass: &StripPass,
        own: &Yield,
        so_far: Option<&Tensor>,
        dtype: DType,
    ) -> Result<Option<Target>> {
        let (device, topology, terms) = (&self.device, &self.topology, &pass.visit.terms);
        let len = pass.edges.min(topology.num_edges()).max(1);
        let (count, list, orders) = match own.sink {
            Sink::Total | Sink::Outer(_) => return Ok(None),
            Sink::Edges => (topology.num_edges(), EDGE_LIST, None),
            Sink::Fold(Key::End(end), _) => {
                let orders = (end == End::Src).then(|| topology.source_orders(device, len));
                (topology.count(end), end as usize, orders.transpose()?)
            }
            Sink::Fold(Key::Type(number), _) => {
                let build = || StripOrders::new(&*self.types_in_order(number)?, len);
                let key = [device.id(), len as u64];
                let orders = self.types[number].cache().get_joint(&key, &[topology], build)?;
                let count = pass.visit.shape_of(own.result).first().copied().unwrap_or(0);
                (count, EDGE_LIST + 1 + number, Some(orders))
            }
        };
        let shape = with_rows(count, &terms[own.value].shape);
        let rows = match so_far {
            Some(sum) => sum.clone(),
            None if own.sink == Sink::Edges && pass.network.is_ok() => {
                Tensor::empty(terms.op, &shape, dtype, device)?
            }
            None => Tensor::zeros_for(terms.op, &shape, self.dtype.wide(), device)?,
        };
        let winners = matches!(own.sink, Sink::Fold(_, by) if by.has_winner())
            .then(|| Tensor::full(&shape, u32::MAX.into(), DType::U32, device));
        Ok(Some(Target { rows, winners: winners.transpose()?, list, orders }))
    }

    /// Runs a pass on its tensors. Returns each yield's result, with the winners of an extremum.
    /// A yield for which `so_far` has a sum is added to it.
    fn visit(
        &self,
        pass: &StripPass,
        tensors: &[Tensor],
        so_far: &[Option<Tensor>],
        dtypes: &[DType],
    ) -> Result<Vec<(Tensor, Option<Tensor>)>> {
        let (visit, device, edges) = (&pass.visit, &self.device, self.topology.num_edges());
        let mut lists = self.topology.positions(device)?.0.to_vec();
        for number in 0..self.types.len() {
            lists.push(IdList::clone(&*self.types_in_order(number)?));
        }
        let targets = (visit.yields.iter().zip(so_far).zip(dtypes))
            .map(|((own, so_far), &dtype)| self.target(pass, own, so_far.as_ref(), dtype));
        let targets = targets.collect::<Result<Vec<_>>>()?;

        let (terms, dtype, dropouts) = (&visit.terms, self.dtype, &self.dropouts[..]);
        let context =
            Context { terms, dtype, masked: false, device, tensors, dropouts, types: &[] };
        let mut hoisted = terms.on_edges(&visit.roots());
        hoisted.retain(|&id| terms[id].is_operand());
        let operands =
            Evaluator::new(context, &hoisted, |_| false, Values::default()).all(&hoisted)?;
        let len = pass.edges.min(edges).max(1);
        let rows = targets.iter().map(|own| own.as_ref().map(|own| own.rows.clone())).collect();
        let site = Site { context, visit, operands, rows, len };
        let mut engine: Box<dyn Engine> = match &pass.network {
            Ok(wiring) => Box::new(network::Kernels::new(site, wiring)?),
            Err(_) => Box::new(chunked::Dense::new(site)?),
        };

        for (number, start) in (0..edges).step_by(len).enumerate() {
            let strip = Strip { lists: lists.iter().map(|list| list.part(start, len)).collect() };
            let values = engine.compute(&strip)?;
            let jobs = visit.yields.iter().zip(&targets).zip(&values).filter_map(
                |((own, target), values)| {
                    let (target, values) = (target.as_ref()?, values.as_ref()?);
                    Some(Fold {
                        by: if let Sink::Fold(_, by) = own.sink { by } else { crate::Reduce::Sum },
                        width: elements(&terms[own.value].shape),
                        keys: &strip.lists[target.list],
                        order: target.orders.as_ref().map(|orders| &orders.0[number]),
                        values: values.view(),
                        out: target.rows.view(),
                        winners: target.winners.as_ref().map(Tensor::view),
                    })
                },
            );
            device.fold(
                &strip.lists[EDGE_LIST],
                &jobs.filter(|job| job.width > 0).collect::<Vec<_>>(),
            )?;
        }
        let finish = |(index, target): (usize, Option<Target>)| match target {
            Some(target) => Ok((target.rows, target.winners)),
            None => Ok((engine.total(index)?, None)),
        };
        targets.into_iter().enumerate().map(finish).collect()
    }

    /// Like [`visit`](Self::visit), with results of `dtypes` that are on the tape of the tensors.
    fn run(
        self: &Arc<Self>,
        pass: &Arc<StripPass>,
        tensors: Vec<Tensor>,
        so_far: &[Option<Tensor>],
        dtypes: &[DType],
    ) -> Result<Vec<Tensor>> {
        let detached: Vec<Tensor> = tensors.iter().map(Tensor::detach).collect();
        let (results, winners): (Vec<_>, Vec<_>) =
            self.visit(pass, &detached, so_far, dtypes)?.into_iter().unzip();
        let results = results.into_iter().zip(dtypes).map(|(own, &dtype)| own.cast(dtype));
        let mut results = results.collect::<Result<Vec<_>>>()?;
        let (bound, pass, saved) = (self.clone(), pass.clone(), tensors.clone());
        record_demands(&Vec::from_iter(&tensors), &mut results, move |grads, demands| {
            bound.backward(&pass, saved.clone(), &winners, grads, demands)
        })?;
        Ok(results)
    }

    /// The gradient of a pass is a pass too, which is recorded if the tape is still open.
    fn backward(
        self: &Arc<Self>,
        forward: &StripPass,
        mut tensors: Vec<Tensor>,
        winners: &[Option<Tensor>],
        grads: &[Option<Tensor>],
        demands: &[Demand],
    ) -> Result<Grads> {
        let present: Vec<bool> = grads.iter().map(Option::is_some).collect();
        let pass =
            forward.backward(&present, &Vec::from_iter(demands.iter().map(|own| own.wanted)))?;
        let (yields, mut gradients) = (&pass.visit.yields, vec![None; demands.len()]);
        if yields.is_empty() {
            return Ok(gradients);
        }
        for (grad, winners) in grads.iter().zip(winners) {
            tensors.extend(grad.iter().flat_map(|grad| [grad].into_iter().chain(winners)).cloned());
        }
        let (wide, mut so_far, mut dtypes) = (self.dtype.wide(), Vec::new(), Vec::new());
        for own in yields {
            let adds = |sum: &&Tensor| {
                matches!(own.sink, Sink::Fold(Key::End(_), _)) && sum.dtype() == wide
            };
            so_far.push(demands[own.result].so_far.filter(adds).cloned());
            dtypes.push(if own.sink == Sink::Edges { tensors[own.result].dtype() } else { wide });
        }
        let parts = self.run(&pass, tensors.clone(), &so_far, &dtypes)?;
        for ((own, part), _) in yields.iter().zip(parts).zip(&so_far).filter(|own| own.1.is_none())
        {
            let shaped = part.reshape(tensors[own.result].shape())?;
            drop(part);
            accumulate(&mut gradients[own.result], shaped)?;
        }
        Ok(gradients)
    }
}

/// The result of each of the stage's outcomes.
pub(super) fn run(
    call: &Call,
    stage: &Stage,
    route: &Strips,
    relation: &Relation,
    values: &Values,
) -> Result<Vec<Tensor>> {
    let tensors = route.operands.iter().map(|&id| values.get(id).cloned());
    let dtypes: Vec<DType> = stage.outcomes.iter().map(|own| call.plan.dtype_of(own)).collect();
    let bound = Arc::new(Bound {
        topology: relation.topology.clone(),
        dropouts: call.inputs.dropouts.clone(),
        types: call.inputs.types.clone(),
        dtype: call.plan.dtype,
        device: call.device.clone(),
    });
    bound.run(&route.forward, tensors.collect::<Result<_>>()?, &vec![None; dtypes.len()], &dtypes)
}
