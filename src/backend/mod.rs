//! Devices: the kernels behind one trait, and the memory that they work on.

#![allow(unsafe_code, reason = "kernels work on raw memory")]

mod allocator;
mod buffer;
pub(crate) mod calls;
mod cpu;
#[cfg_attr(not(any(feature = "cuda-13000", feature = "cuda-12000")), path = "no_cuda.rs")]
mod cuda;
mod device;
#[cfg(feature = "interop")]
pub(crate) mod foreign;
mod limit;
mod replay;
mod sweep;
mod tiles;

use std::any::Any;

pub use allocator::MemoryStats;
pub(crate) use buffer::{Buffer, Ptr};
pub use cpu::Simd;
pub use device::{CpuBuilder, Device};
pub use limit::MemoryLimit;
pub use replay::Replay;
pub(crate) use sweep::Sweep;
pub(crate) use tiles::{TileAttention, TileGradients, TileWork};

use crate::topology::{Schedule, Tile, Topology};
use crate::{Error, Result};

/// A device's kernels. They know nothing of tensors or of the tape.
///
/// The contract, which the back ends' `unsafe` blocks rely on and the layers above uphold: every
/// [`Ptr`] addresses live memory of this device, aligned for and as large as the call's sizes say;
/// ids are in range; outputs overlap nothing unless the call allows it; no call is empty.
pub(crate) trait Backend: Send + Sync {
    fn name(&self) -> String;
    /// Whether pointers are host addresses.
    fn is_host(&self) -> bool;

    fn allocate(&self, bytes: usize) -> Result<Option<Ptr>>;
    fn free(&self, ptr: Ptr, bytes: usize);
    /// The bytes that the system could still give.
    fn available(&self) -> usize;
    fn upload(&self, to: Ptr, bytes: &[u8]) -> Result<()>;
    fn download(&self, from: Ptr, bytes: &mut [u8]) -> Result<()>;
    fn zero(&self, ptr: Ptr, bytes: usize) -> Result<()>;
    fn synchronize(&self) -> Result<()>;

    fn map(&self, call: &calls::Map) -> Result<()>;
    fn convert(&self, call: &calls::Convert) -> Result<()>;
    /// Copies byte ranges one after another.
    fn join(&self, parts: &[(Ptr, usize)], out: Ptr) -> Result<()>;
    fn dropout(&self, call: &calls::Dropout) -> Result<()>;
    fn reduce(&self, call: &calls::Reduction) -> Result<()>;
    fn rows(&self, call: &calls::Rows) -> Result<()>;
    fn matmul(&self, device: &Device, call: &calls::Matmul) -> Result<()>;
    fn gather(&self, call: &calls::Gather) -> Result<()>;
    fn scatter(&self, call: &calls::Scatter) -> Result<()>;
    fn update(&self, call: &calls::Update) -> Result<()>;
    fn top_k(&self, call: &calls::TopK) -> Result<()>;

    /// Cuts the rows of a relation to suit this device.
    fn schedule(&self, topology: &Topology, end: crate::End) -> Schedule;
    /// In how many blocks of neighbours the call's edges are walked, one block after another.
    fn neighbor_blocks(&self, _call: &Sweep) -> usize {
        1
    }
    /// How many partial sums a `Target::Total` output is left in.
    fn total_rows(&self, work: &sweep::Work) -> usize;
    fn sweep(&self, launch: &sweep::Launch) -> Result<()>;
    fn merge(&self, call: &sweep::Merge) -> Result<()>;

    /// The lists of pieces that the tile kernels work through, if they do not take whole tiles.
    fn tile_jobs(&self, _tiles: &[Tile]) -> Vec<Vec<tiles::Piece>> {
        Vec::new()
    }
    /// Whether the tile kernels can run here.
    fn has_tile_kernels(&self) -> bool {
        true
    }
    fn tile_forward(&self, call: &TileAttention) -> Result<()>;
    fn tile_backward(&self, call: &TileAttention, gradients: &TileGradients) -> Result<()>;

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

pub(crate) type Recording = Box<dyn Any + Send + Sync>;
