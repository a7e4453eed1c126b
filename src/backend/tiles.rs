//! Dot-product attention on dense tiles: the arguments that both back ends share.

use std::sync::Arc;

use super::{Buffer, Device, Ptr};
use crate::Result;
use crate::topology::Tiling;

/// A tiling in device memory.
pub(crate) struct TileWork {
    pub tiling: Arc<Tiling>,
    pub(super) masks: Buffer,
    /// The lists from `Backend::tile_jobs`, with their lengths.
    pub(super) jobs: Vec<(Buffer, usize)>,
}

impl TileWork {
    pub fn new(device: &Device, tiling: Arc<Tiling>) -> Result<Self> {
        let place = |jobs: Vec<_>| {
            let count = jobs.len();
            Ok((Buffer::share(device, "attend", jobs.into())?, count))
        };
        let jobs = device
            .backend()
            .tile_jobs(&tiling.tiles)
            .into_iter()
            .map(place)
            .collect::<Result<_>>()?;
        Ok(Self { masks: Buffer::share(device, "attend", tiling.masks.clone())?, jobs, tiling })
    }
}

/// For each relation, `softmax(scale * queries keys') values` under its mask. All are `f32`, and
/// rows outside every tile are left unwritten.
pub(crate) struct TileAttention<'a> {
    pub device: &'a Device,
    pub work: &'a TileWork,
    pub heads: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub scale: f32,
    pub queries: Ptr,
    pub keys: Ptr,
    pub values: Ptr,
    /// `[relations, heads, cells]`: written forward and read backward.
    pub weights: Ptr,
    /// Forward, each relation's output; backward, its gradient.
    pub outputs: &'a [Ptr],
}

/// Null where no gradient is wanted. If `keys` and `values` are the same, it receives their sum.
pub(crate) struct TileGradients {
    pub queries: Ptr,
    pub keys: Ptr,
    pub values: Ptr,
}

/// The part of a tile that one warp or block works on.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Piece {
    pub(super) row: u32,
    pub(super) rows: u32,
    pub(super) column: u32,
    pub(super) columns: u32,
    pub(super) pitch: u32,
    pub(super) unused: u32,
    pub(super) first_cell: u64,
}
