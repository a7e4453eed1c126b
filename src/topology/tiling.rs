//! The dense blocks of some relations, on a device.

use std::sync::Arc;

use super::edges::Topology;
use super::tiles::Found;
use crate::backend::{Buffer, Tiles};
use crate::{Device, End, Result};

pub(crate) struct Tiling {
    pub tiles: Tiles,
    /// For each relation, the edges of the destinations that no tile serves.
    pub rest: Vec<Option<Arc<Topology>>>,
}

impl Topology {
    /// The tiles common to relations over the same nodes, if those hold half of the edges.
    pub fn tiling(relations: &[&Arc<Self>], device: &Device) -> Result<Option<Arc<Tiling>>> {
        let Some((first, others)) = relations.split_first() else { return Ok(None) };
        let counts = End::BOTH.map(|end| first.count(end));
        let find = || {
            let lists = relations.iter().map(|relation| {
                let [src, dst] = End::BOTH.map(|end| relation.endpoints("attend", end));
                Ok((&src?[..], &dst?[..]))
            });
            let found = Found::new(&lists.collect::<Result<Vec<_>>>()?, counts[1]);
            let Some(Found { tiles, masks, rest }) = found else { return Ok(None) };
            let rest = rest.into_iter().map(|(src, dst)| {
                let rest = Self::new(counts[0], counts[1], src, dst)?;
                Ok((rest.num_edges() > 0).then(|| rest.into()))
            });
            let masks = Buffer::share(device, "attend", masks.into())?;
            let tiles = Tiles::new(counts, tiles, relations.len(), masks)?;
            Ok(Some(Arc::new(Tiling { tiles, rest: rest.collect::<Result<_>>()? })))
        };
        Ok(Option::clone(&*first.cache.get_joint(&[device.id()], others, find)?))
    }
}
