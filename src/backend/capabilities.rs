//! What a back end says about itself, and the choices that follow from it. The layers above read
//! this instead of asking which back end they have.

use super::work::Sizes;
use crate::DType;
use crate::ir::{Place, Program, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Capabilities {
    /// Whether its memory is the host's, so that nothing needs an upload.
    pub host_memory: bool,
    /// Whether it sorts, schedules and tiles edges itself. If not, the host does.
    pub builds_structure: bool,
    /// Whether its tiles, products and sums over edges work on 16-bit rows. If not, the executor
    /// gives them `f32` ones.
    pub narrow_rows: bool,
    /// Whether it has products in `bf16` and TF32, or needs none.
    pub modern_products: bool,
    /// Whether it has kernels for dense tiles.
    pub tiles: bool,
    /// Whether storing each score's gradient costs less than gathering a row again.
    pub stores_score_gradients: bool,
    /// The elements in a chunk of edges: enough to keep the device busy.
    pub chunk_elements: usize,
    /// `None` if it runs no edge networks.
    pub networks: Option<NetworkLimits>,
    pub block_size: BlockSize,
    /// How many warps run at once, if lanes run in step with each other.
    pub warps: Option<usize>,
}

/// How large a block of neighbours stays in the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BlockSize {
    /// Of gathered rows.
    Bytes(usize),
    /// Whatever their width, since passes over a part of each row see to that. All programs then
    /// share one copy of the edges.
    Nodes(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NetworkLimits {
    /// The most numbers for each edge that stay on the chip between products.
    pub columns: usize,
    /// The edges that the device works on at once.
    pub wave: usize,
    /// The elements that a strip may hand from one kernel to the next.
    pub elements: usize,
    pub most_waves: usize,
    /// Whether a weight comes in the order in which `cuda/products.cuh` reads it.
    pub interleaves_weights: bool,
}

impl NetworkLimits {
    /// The edges in a strip if each takes `width` elements: whole waves, unless they are very wide.
    /// Rows in 16 bits are done sooner, so their strips are longer, to repay a strip's launches.
    pub fn strip_edges(&self, width: usize, is_narrow: bool) -> usize {
        let times = if is_narrow { 3 } else { 1 };
        let Some(edges) = (times * self.elements).checked_div(width) else { return 1 << 30 };
        (edges / self.wave)
            .min(times * self.most_waves)
            .checked_mul(self.wave)
            .filter(|&whole| whole > 0)
            .unwrap_or((2 * edges).clamp(1, self.wave))
    }
}

impl Capabilities {
    /// The most edges in one item of a schedule. Longer rows are split.
    pub fn item_limit(&self, Sizes { rows, edges, complete, .. }: Sizes) -> usize {
        const MOST: usize = 1 << 24;
        let Some(warps) = self.warps else { return (edges >> 14).clamp(2048, MOST) };
        // Ordinary rows stay whole, since each piece costs a partial result. Beyond that, an item
        // should be a small part of what one warp does in the whole launch.
        let ordinary = (edges.saturating_mul(8) / rows.max(1)).clamp(32, 256);
        (edges / warps).clamp(ordinary, if complete { MOST } else { 1024 })
    }

    /// Into how many blocks to cut the neighbours, so that each block's rows stay in the cache.
    pub fn neighbor_blocks(
        &self,
        program: &Program,
        sizes: Sizes,
        heads: usize,
        widths: &[usize],
        dtype: DType,
    ) -> usize {
        // A row is read and written once for each block, which too few edges do not pay for.
        let (blocks, least_edges) = match self.block_size {
            BlockSize::Bytes(most) => {
                let each = neighbor_bytes(program, heads, widths, dtype);
                // Few distinct counts, so that programs share their lists.
                (each.saturating_mul(sizes.others).div_ceil(most).next_power_of_two(), 4)
            }
            BlockSize::Nodes(most) => (sizes.others.div_ceil(most), 64),
        };
        let pays = blocks > 2 && sizes.edges / blocks >= least_edges * sizes.rows.max(1);
        // An extremum breaks ties by the order of the edges.
        if pays && !program.mode.has_winners() && !sizes.complete { blocks } else { 1 }
    }
}

/// What a program reads of each neighbour.
pub(super) fn neighbor_bytes(
    program: &Program,
    heads: usize,
    widths: &[usize],
    dtype: DType,
) -> usize {
    let (mut seen, mut bytes) = (0u32, 0);
    for node in &program.nodes {
        let Some(index) = node.step.input() else { continue };
        let input = program.inputs[index];
        if input.place == Place::Neighbor && seen >> index & 1 == 0 {
            let is_stat = matches!(node.step, Step::Stat(..));
            let width = if is_stat { 4 } else { widths[usize::from(node.width)] };
            let size = input.storage.dtype(dtype).size();
            bytes += width * size * if input.per_head { heads } else { 1 };
            seen |= 1 << index;
        }
    }
    bytes
}
