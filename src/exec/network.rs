//! Computes a strip with one kernel, which keeps each tile of edges on the chip through all the
//! products. A second kernel sums the weights' gradients from the factors that the first one wrote.
//! Where products are past that kernel's limits they are dense ones, with a kernel between each two.

use super::engine::{Engine, Site, Strip};
use super::evaluate::Context;
use crate::backend::{NetworkCall, Outer};
use crate::ir::network::{EDGE_LIST, Room, padded_weight};
use crate::ir::{Sink, TermId};
use crate::planner::{FACTOR_GRAIN, Wiring};
use crate::shape::{elements, split_last};
use crate::{DType, Error, Result, Tensor};

pub(super) struct Kernels<'a> {
    site: Site<'a>,
    wiring: &'a Wiring,
    /// The type in which products are taken.
    factors: DType,
    feeds: Vec<Tensor>,
    weights: Vec<Tensor>,
    stores: Vec<Tensor>,
    /// For each yield that is an outer product, its rows for each edge and its partial sums.
    outers: Vec<Option<(usize, Tensor)>>,
}

/// A weight filled up with zeros, and if the kernel `interleaves` it, in the order of its loads.
fn as_kernel_reads(weight: &Tensor, interleaves: bool) -> Result<Tensor> {
    let shape = [weight.shape()[0], weight.shape()[1]];
    let (mut weight, [depth, width]) = (weight.clone(), padded_weight(shape));
    if [depth, width] != shape {
        let room = Tensor::zeros_for("matmul", &[depth, width], weight.dtype(), weight.device())?;
        weight.copy_into(&room.narrow(0, 0, shape[0])?.narrow(1, 0, shape[1])?)?;
        weight = room;
    }
    match (interleaves, weight.dtype().is_half()) {
        (false, _) => weight,
        (true, false) => weight.reshape(&[depth / 8, 4, width / 2, 4])?.transpose(1, 2)?,
        (true, true) => {
            let parts = weight.reshape(&[depth / 32, 4, 4, 2, width / 4, 4])?;
            parts.transpose(1, 5)?.transpose(2, 4)?.transpose(3, 4)?.transpose(4, 5)?
        }
    }
    .contiguous()
}

impl<'a> Kernels<'a> {
    pub fn new(site: Site<'a>, wiring: &'a Wiring) -> Result<Self> {
        let (Context { device, dtype, terms, .. }, network) = (site.context, &wiring.network);
        let is_cut = wiring.limit.is_some();
        let factors = if device.capabilities().narrow_rows { dtype } else { dtype.wide() };
        let empty = |shape: &[usize], dtype| Tensor::empty(terms.op, shape, dtype, device);
        let zeros = |shape: &[usize]| Tensor::zeros_for(terms.op, shape, dtype.wide(), device);

        let feeds = wiring.feeds.iter().map(|&id| site.operands.get(id)?.contiguous());
        let products = network.feeds[wiring.feeds.len()..].iter();
        let feeds = feeds.chain(products.map(|feed| empty(&[site.len, feed.width], factors)));
        let interleaves = device.capabilities().networks.is_some_and(|own| own.interleaves_weights);
        let weights = wiring.weights.iter().zip(&network.weights).map(|(&id, &shape)| {
            let weight = site.operands.get(id)?.reshape(&shape)?.cast(factors)?;
            if is_cut { Ok(weight) } else { as_kernel_reads(&weight, interleaves) }
        });
        // A few numbers for each edge cost little, and may be a gradient of positions.
        let is_rounded = |index: usize| {
            let yields = site.visit.yields.iter().zip(&wiring.stores);
            let outers =
                yields.filter(|own| matches!(own.0.sink, Sink::Outer(_))).flat_map(|own| own.1);
            let products =
                wiring.links.iter().flat_map(|link| &link.products).map(|own| &own.factor);
            network.stores[index].width() >= 16 || outers.chain(products).any(|&own| own == index)
        };
        let stores = network.stores.iter().enumerate().map(|(index, store)| match store.room {
            Room::Strip => empty(
                &[site.len, store.width()],
                if is_rounded(index) { factors } else { dtype.wide() },
            ),
            Room::Total => {
                let writers = wiring.links.iter().filter(|link| link.stores.contains(&index));
                let rows =
                    writers.map(|link| device.network_totals(&link.compiled, factors, site.len));
                zeros(&[rows.sum(), store.width()])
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
        let sizes: Vec<_> = shapes.clone().flatten().map(|own| own.1).collect();
        let parts = if is_cut { 1 } else { device.outer_parts(&sizes, site.len) };
        let outers = shapes.map(|own| {
            own.map(|(rows, [depth, width])| Ok((rows, zeros(&[parts, depth, width])?))).transpose()
        });
        Ok(Self {
            feeds: feeds.collect::<Result<_>>()?,
            weights: weights.collect::<Result<_>>()?,
            stores: stores.collect::<Result<_>>()?,
            outers: outers.collect::<Result<_>>()?,
            wiring,
            factors,
            site,
        })
    }

    fn run_links(&self, strip: &Strip) -> Result<()> {
        let (context, wiring, len) =
            (&self.site.context, self.wiring, strip.lists[EDGE_LIST].len());
        let [feeds, weights] = [&self.feeds, &self.weights]
            .map(|tensors| tensors.iter().map(Tensor::view).collect::<Vec<_>>());
        let noises = context.dropouts.iter().map(|dropout| dropout.noise(context.device));
        let noises = noises.collect::<Result<Vec<_>>>()?;
        for link in &wiring.links {
            context.device.network(&NetworkCall {
                compiled: &link.compiled,
                factors: self.factors,
                lists: &strip.lists,
                numbers: &wiring.numbers,
                noises: &noises,
                feeds: &feeds,
                weights: &weights[..link.compiled.network().weights.len()],
                stores: &Vec::from_iter(link.stores.iter().map(|&own| self.stores[own].view())),
            })?;
            for own in &link.products {
                let [factor, out] = [&self.stores[own.factor], &self.feeds[own.feed]]
                    .map(|rows| rows.narrow(0, 0, len));
                factor?.matmul_into(&self.weights[own.weight], &out?)?;
            }
        }
        Ok(())
    }

    /// Adds the outer products of a strip of `len` edges to their sums.
    fn add_outers(&mut self, len: usize) -> Result<()> {
        let mut jobs = Vec::new();
        for (own, factors) in self.outers.iter_mut().zip(&self.wiring.stores) {
            let Some((each, sums)) = own else { continue };
            let &[parts, depth, width] = sums.shape() else { continue };
            let (rows, [left, right]) = (*each * len, factors.map(|store| &self.stores[store]));
            if self.wiring.limit.is_some() {
                let left = left.narrow(0, 0, len)?.reshape(&[rows, depth])?;
                let right = right.narrow(0, 0, len)?.reshape(&[rows, width])?;
                // A product that adds to its output would not cut the long inner axis into parts.
                let part = sums.empty_like("matmul", &[depth, width])?;
                left.t()?.matmul_into(&right, &part)?;
                *sums = part.reshape(sums.shape())?.add_reusing(sums)?;
            } else {
                let (left, right) = (left.view(), right.view());
                jobs.push(Outer { rows, depth, width, parts, left, right, sums: sums.view() });
            }
        }
        self.site.context.device.outer(&jobs)
    }
}

impl Engine for Kernels<'_> {
    fn compute(&mut self, strip: &Strip) -> Result<Vec<Option<Tensor>>> {
        self.run_links(strip)?;
        self.add_outers(strip.lists[EDGE_LIST].len())?;
        let (visit, wiring) = (self.site.visit, self.wiring);
        let folded = visit.yields.iter().zip(&wiring.stores).map(|(own, stores)| {
            let is_left = wiring.network.stores[stores[0]].room == Room::Strip;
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
