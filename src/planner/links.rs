//! Cuts a network at its products, where one kernel cannot hold them. What lies between two
//! products is still fused, and the products are dense ones on a strip's rows.

use super::pieces::position;
use crate::Result;
use crate::backend::Compiled;
use crate::dtype::Precision;
use crate::ir::Storage;
use crate::ir::network::{Feed, Network, POSITIONS, Room, Store, Work};

/// One kernel, and the dense products that follow it.
#[derive(Debug)]
pub(crate) struct Link {
    pub compiled: Compiled,
    /// The whole network's store for each of the kernel's.
    pub stores: Vec<usize>,
    pub products: Vec<DenseProduct>,
}

/// The store `factor`, times a weight, gives a feed of the later links.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DenseProduct {
    pub factor: usize,
    pub weight: usize,
    pub feed: usize,
}

impl Link {
    pub(super) fn whole(compiled: Compiled) -> Self {
        let stores = (0..compiled.network().stores.len()).collect();
        Self { compiled, stores, products: Vec::new() }
    }
}

/// A network in which each product has become a store and a feed.
pub(super) struct Cut {
    /// For each store, how many products in a row it waits for.
    depths: Vec<usize>,
    products: Vec<DenseProduct>,
}

impl Cut {
    pub fn new(Network { feeds, nodes, stores, .. }: &mut Network) -> Self {
        let (mut depths, mut products) = (Vec::<usize>::new(), Vec::new());
        for index in 0..nodes.len() {
            let (work, width) = (nodes[index].work.clone(), nodes[index].width);
            let depth = work.reads().into_iter().map(|arg| depths[arg]).max().unwrap_or(0);
            depths.push(depth + usize::from(matches!(work, Work::Product { .. })));
            if let Work::Product { pieces, weight } = work {
                let factor = position(stores, Store { pieces, room: Room::Strip });
                products.push(DenseProduct { factor, weight, feed: feeds.len() });
                nodes[index].work = Work::Load { feed: feeds.len(), offset: 0 };
                feeds.push(Feed { list: Some(POSITIONS), storage: Storage::Real, width });
            } else if let Work::Part { product, offset } = work
                && let Work::Load { feed, .. } = nodes[product].work
            {
                nodes[index].work = Work::Load { feed, offset };
            }
        }
        let depth = |store: &Store| store.pieces.iter().map(|own| depths[own.node]).max();
        Self { depths: stores.iter().map(|store| depth(store).unwrap_or(0)).collect(), products }
    }

    /// Each link computes its stores from the feeds, so only factors and products are written.
    pub fn links(&self, whole: &Network, precision: Precision) -> Result<Vec<Link>> {
        let link = |depth: usize| {
            let is_due = |store: &usize| self.depths[*store] == depth;
            let stores: Vec<usize> = (0..self.depths.len()).filter(is_due).collect();
            let mut network = Network {
                feeds: whole.feeds.clone(),
                weights: Vec::new(),
                nodes: whole.nodes.clone(),
                stores: stores.iter().map(|&store| whole.stores[store].clone()).collect(),
            };
            network.prune();
            let products = self.products.iter().filter(|own| is_due(&own.factor)).copied();
            let compiled = Compiled::new(network, precision)?;
            Ok(Link { compiled, stores, products: products.collect() })
        };
        (0..=self.depths.iter().copied().max().unwrap_or(0)).map(link).collect()
    }
}
