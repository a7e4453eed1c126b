//! A relation's edges in the order of their destinations, for work that takes a strip at a time.

use std::sync::Arc;

use rayon::prelude::*;

use super::edges::Topology;
use super::groups::Groups;
use crate::backend::{HostIds, IdList};
use crate::{Device, End, Result};

const OP: &str = "message passing";

/// The source, the destination and the edge at each position.
pub(crate) struct Positions(pub [IdList; 3]);

/// For each strip, its positions in the order of some list. Equal ids keep their order.
pub(crate) struct StripOrders(pub Vec<IdList>);

impl Topology {
    pub fn positions(&self, device: &Device) -> Result<Arc<Positions>> {
        self.cache.get(&[device.id()], || {
            let edges = IdList::clone(&*self.edge_order(device, End::Dst, 1)?);
            let destinations = in_order(&self.end_on(device, End::Dst)?, &edges)?;
            Ok(Positions([self.sorted(device, End::Dst)?.neighbors.clone(), destinations, edges]))
        })
    }

    /// The order of the sources within strips of `len` edges.
    pub fn source_orders(&self, device: &Device, len: usize) -> Result<Arc<StripOrders>> {
        let build = || StripOrders::new(&self.positions(device)?.0[End::Src as usize], len);
        self.cache.get(&[device.id(), len as u64], build)
    }
}

/// The entry of `list` for each of `edges`, made on their device.
pub(crate) fn in_order(list: &IdList, edges: &IdList) -> Result<IdList> {
    let device = list.device();
    if device.capabilities().builds_structure {
        return device.take(list, edges, list.bound());
    }
    let (list, mut ids) = (list.download()?, edges.download()?);
    ids.iter_mut().for_each(|id| *id = list[*id as usize]);
    HostIds::new(ids).on(device, OP)
}

impl StripOrders {
    /// `list` has an id for each position.
    pub fn new(list: &IdList, len: usize) -> Result<Self> {
        let (device, starts) = (list.device(), (0..list.len()).step_by(len));
        if device.capabilities().builds_structure {
            let orders = starts.map(|start| device.sorting_order(&list.part(start, len)));
            return orders.collect::<Result<_>>().map(Self);
        }
        let ids = list.download()?;
        let orders = ids.par_chunks(len).map(|strip| Groups::new(strip, list.bound()).positions);
        let orders: Vec<Vec<u32>> = orders.collect();
        orders
            .into_iter()
            .map(|order| HostIds::new(order).on(device, OP))
            .collect::<Result<_>>()
            .map(Self)
    }
}
