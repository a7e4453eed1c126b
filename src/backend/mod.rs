//! Devices: the kernels behind one trait, and the memory that they work on.

#![allow(unsafe_code, reason = "kernels work on raw memory")]

mod allocator;
mod buffer;
pub(crate) mod calls;
mod capabilities;
mod checked;
mod cpu;
#[cfg_attr(not(any(feature = "cuda-13000", feature = "cuda-12000")), path = "no_cuda.rs")]
mod cuda;
mod device;
#[cfg(feature = "interop")]
pub(crate) mod foreign;
mod ids;
mod limit;
mod neighbors;
mod nonzeros;
mod replay;
mod shared;
mod strips;
mod structure;
mod sweep;
mod tiles;
mod view;
mod work;

use std::any::Any;

pub use allocator::MemoryStats;
pub(crate) use buffer::Buffer;
use buffer::{Address, Ptr};
pub(crate) use capabilities::Capabilities;
pub use cpu::Simd;
pub(crate) use cpu::prefetch;
pub(crate) use device::Tf32Hold;
pub use device::{CpuBuilder, Device};
pub(crate) use ids::{HostIds, IdList};
pub use limit::MemoryLimit;
pub(crate) use neighbors::Frame;
pub(crate) use nonzeros::Nonzeros;
pub use replay::Replay;
pub(crate) use strips::{Compiled, Fold, NetworkCall, Outer};
pub(crate) use structure::{
    Banned, Degrees, Ends, Found, Grid, Hop, MAX_BINS, Other, PinnedRows, Place, SampledEdges,
    Sorted, Spot, Survey, WeightSums,
};
pub(crate) use sweep::Sweep;
pub(crate) use tiles::{Tile, TileAttention, TileGradients, Tiles};
pub(crate) use view::{View, reach};
pub(crate) use work::{Item, NO_SLOT, Sizes, Split, Work};

use crate::{DType, Error, Result};

/// A device's kernels. They know nothing of tensors or of the tape.
///
/// Nothing outside this module can call it or name a [`Ptr`]. The way in is a method of [`Device`]
/// that takes [`View`]s and checks the contract on which the back ends' `unsafe` blocks rely: every
/// address is live memory of this device, aligned for and as large as the call's sizes say, and ids
/// are in range. Callers keep outputs apart from inputs, unless the call allows an overlap.
trait Backend: Send + Sync {
    fn name(&self) -> String;
    fn capabilities(&self) -> Capabilities;
    /// For the kernels that only the CPU has.
    fn as_cpu(&self) -> Option<&cpu::Cpu> {
        None
    }

    fn allocate(&self, bytes: usize) -> Result<Option<Ptr>>;
    fn free(&self, ptr: Ptr, bytes: usize);
    /// The bytes that the system could still give.
    fn available(&self) -> usize;
    fn upload(&self, to: Ptr, bytes: &[u8]) -> Result<()>;
    fn download(&self, from: Ptr, bytes: &mut [u8]) -> Result<()>;
    fn zero(&self, ptr: Ptr, bytes: usize) -> Result<()>;
    fn synchronize(&self) -> Result<()>;

    /// `narrowest` is among the types of the call's views.
    fn map(&self, call: &calls::Map, narrowest: DType) -> Result<()>;
    fn convert(&self, call: &calls::Convert) -> Result<()>;
    /// Copies byte ranges one after another.
    fn join(&self, parts: &[(Ptr, usize)], out: Ptr) -> Result<()>;
    fn dropout(&self, call: &calls::Dropout) -> Result<()>;
    fn reduce(&self, call: &calls::Reduction) -> Result<()>;
    fn rows(&self, call: &calls::RowKernel) -> Result<()>;
    fn matmul(&self, device: &Device, call: &calls::Matmul) -> Result<()>;
    fn gather(&self, call: &calls::Gather) -> Result<()>;
    fn scatter(&self, call: &calls::Scatter) -> Result<()>;
    fn update(&self, call: &calls::Update) -> Result<()>;
    fn top_k(&self, call: &calls::TopK) -> Result<()>;

    /// How many partial sums a `Target::Total` output is left in.
    fn total_rows(&self, work: &Work) -> usize;
    fn sweep(&self, launch: &sweep::Launch) -> Result<()>;
    fn merge(&self, call: &sweep::Merge) -> Result<()>;

    fn network(&self, device: &Device, call: &NetworkCall) -> Result<()>;
    /// How many partial sums a `Room::Total` store is left in, after `len` edges.
    fn network_totals(&self, compiled: &Compiled, factors: DType, len: usize) -> usize;
    fn fold(&self, device: &Device, edges: &IdList, jobs: &[Fold]) -> Result<()>;
    fn outer(&self, jobs: &[Outer]) -> Result<()>;
    /// How many parts of outer products with these shapes keep the device busy.
    fn outer_parts(&self, shapes: &[[usize; 2]]) -> usize;

    /// The lists of pieces that the tile kernels work through, if they do not take whole tiles: one
    /// after another, and where each ends.
    fn tile_pieces(&self, _tiles: &[Tile]) -> (Vec<tiles::Piece>, Vec<usize>) {
        Default::default()
    }
    fn tile_forward(&self, device: &Device, call: &TileAttention) -> Result<()>;
    fn tile_backward(
        &self,
        device: &Device,
        call: &TileAttention,
        gradients: &TileGradients,
    ) -> Result<()>;

    fn search(&self, step: neighbors::SearchStep, call: &neighbors::Search) -> Result<()>;

    /// Runs a kernel of `structure`, whose parameter is `arguments`.
    fn structure_kernel(
        &self,
        _module: &structure::Module,
        _name: &'static std::ffi::CStr,
        _grid: [usize; 2],
        _block: u32,
        _arguments: &dyn Any,
    ) -> Result<()> {
        Err(Error::invalid("graph", "this device builds no structure"))
    }

    /// Host memory that kernels can read, and what frees it once they have; `None` if the system
    /// has no room.
    fn allocate_pinned(&self, _bytes: usize) -> Result<Option<(Ptr, Box<dyn Any + Send + Sync>)>> {
        Err(Error::invalid("features", "this device pins no memory"))
    }

    /// Records instead of running the work that `step` submits; `None` where that gains nothing.
    fn capture(&self, _step: &mut dyn FnMut() -> Result<()>) -> Result<Option<Recording>> {
        Ok(None)
    }

    fn replay(&self, _recording: &Recording) -> Result<()> {
        Err(Error::invalid("replay", "this device records nothing"))
    }

    fn kernels_compiled(&self) -> usize {
        0
    }
}

type Recording = Box<dyn Any + Send + Sync>;
