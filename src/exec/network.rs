//! Computes a strip with one kernel, which keeps each tile of edges on the chip through all the
//! products. A second kernel sums the weights' gradients from the factors that the first one wrote.

use super::engine::{Engine, Site, Strip};
use crate::backend::{NetworkCall, Outer};
use crate::ir::network::{EDGE_LIST, Room, padded_weight};
use crate::ir::{Sink, TermId};
use crate::planner::{FACTOR_GRAIN, Wiring};
use crate::shape::{elements, split_last};
use crate::{DType, Error, Result, Tensor};

pub(super) struct Kernels<'a> {
    site: Site<'a>,
    wiring: &'a Wiring,
    feeds: Vec<Tensor>,
    weights: Vec<Tensor>,
    stores: Vec<Tensor>,
    /// For each yield that is an outer product, its rows for each edge and its partial sums.
    outers: Vec<Option<(usize, Tensor)>>,
}

impl<'a> Kernels<'a> {
    pub fn new(site: Site<'a>, wiring: &'a Wiring) -> Result<Self> {
        let (device, terms, network) =
            (site.context.device, &site.visit.terms, wiring.compiled.network());
        let empty = |shape: &[usize]| Tensor::empty(terms.op, shape, DType::F32, device);
        let zeros = |shape: &[usize]| Tensor::zeros_for(terms.op, shape, DType::F32, device);

        let feeds = wiring.feeds.iter().map(|&id| site.operands.get(id)?.contiguous());
        let interleaves = device.capabilities().networks.is_some_and(|own| own.interleaves_weights);
        let weights = wiring.weights.iter().zip(&network.weights).map(|(&id, &shape)| {
            let (mut weight, padded) =
                (site.operands.get(id)?.reshape(&shape)?, padded_weight(shape));
            if padded != shape {
                let room = zeros(&padded)?;
                weight.copy_into(&room.narrow(0, 0, shape[0])?.narrow(1, 0, shape[1])?)?;
                weight = room;
            }
            if interleaves {
                weight = weight.reshape(&[padded[0] / 8, 4, padded[1] / 2, 4])?.transpose(1, 2)?;
            }
            weight.contiguous()
        });
        let stores = network.stores.iter().enumerate().map(|(index, store)| match store.room {
            Room::Strip => empty(&[site.len, store.width()]),
            Room::Total => {
                zeros(&[device.network_totals(&wiring.compiled, site.len), store.width()])
            }
            Room::Edges | Room::Destinations => {
                let owner = wiring.stores.iter().position(|own| own[0] == index);
                let rows = owner.and_then(|owner| site.rows[owner].clone());
                rows.ok_or_else(|| Error::invalid("plan", "a result has no room"))
            }
        });

        let padded = |id: TermId| terms[id].width().next_multiple_of(FACTOR_GRAIN);
        let shapes = site.visit.yields.iter().map(|own| match own.sink {
            Sink::Outer(right) => Some((
                elements(split_last(&terms[right].shape).0),
                [padded(own.value), padded(right)],
            )),
            Sink::Edges | Sink::Fold(..) | Sink::Total => None,
        });
        let parts = device
            .outer_parts(&shapes.clone().flatten().map(|own| own.1).collect::<Vec<_>>(), site.len);
        let outers = shapes.map(|own| {
            own.map(|(rows, [depth, width])| Ok((rows, zeros(&[parts, depth, width])?))).transpose()
        });
        Ok(Self {
            feeds: feeds.collect::<Result<_>>()?,
            weights: weights.collect::<Result<_>>()?,
            stores: stores.collect::<Result<_>>()?,
            outers: outers.collect::<Result<_>>()?,
            wiring,
            site,
        })
    }
}

impl Engine for Kernels<'_> {
    fn compute(&mut self, strip: &Strip) -> Result<Vec<Option<Tensor>>> {
        let (Site { context, visit, .. }, wiring) = (&self.site, self.wiring);
        let [feeds, weights, stores] = [&self.feeds, &self.weights, &self.stores]
            .map(|tensors| tensors.iter().map(Tensor::view).collect::<Vec<_>>());
        let noises = context.dropouts.iter().map(|dropout| dropout.noise(context.device));
        context.device.network(&NetworkCall {
            compiled: &wiring.compiled,
            lists: &strip.lists,
            numbers: &wiring.numbers,
            noises: &noises.collect::<Result<Vec<_>>>()?,
            feeds: &feeds,
            weights: &weights,
            stores: &stores,
        })?;
        let outers = self.outers.iter().zip(&wiring.stores).filter_map(|(own, &[left, right])| {
            let (rows, sums) = own.as_ref()?;
            let &[parts, depth, width] = sums.shape() else { return None };
            let (rows, left, right) =
                (rows * strip.lists[EDGE_LIST].len(), stores[left], stores[right]);
            Some(Outer { rows, depth, width, parts, left, right, sums: sums.view() })
        });
        context.device.outer(&outers.collect::<Vec<_>>())?;
        let folded = visit.yields.iter().zip(&wiring.stores).map(|(own, stores)| {
            let is_left = wiring.compiled.network().stores[stores[0]].room == Room::Strip;
            (is_left && matches!(own.sink, Sink::Fold(..))).then(|| self.stores[stores[0]].clone())
        });
        Ok(folded.collect())
    }

    fn total(&mut self, index: usize) -> Result<Tensor> {
        let (terms, own) = (&self.site.visit.terms, self.site.visit.yields[index]);
        match (own.sink, self.outers[index].take()) {
            (Sink::Outer(right), Some((_, sums))) => sums
                .sum(0)?
                .narrow(0, 0, terms[own.value].width())?
                .narrow(1, 0, terms[right].width()),
            _ => self.stores[self.wiring.stores[index][0]].sum(0),
        }
    }
}
