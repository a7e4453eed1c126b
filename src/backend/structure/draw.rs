//! Launches `cuda/draw.cu`, which draws the in-edges of a block's destinations.

use super::arena::Span;
use super::launch::{check_len, kernels};
use super::odds::{Banned, WeightSums};
use super::sort::Sorted;
use super::workspace::{Count, Nodes, Workspace};
use crate::Result;
use crate::backend::Device;
use crate::backend::shared::{In, Out, pointer, shared};

shared! {
    struct Rule {
        offsets: In<u32>,
        fanout: usize,
        replace: usize,
        weight_sums: In<u64>,
        num_positive: In<u32>,
        banned: In<u32>,
        num_banned: usize,
    }
}

kernels! {
    "draw.cu" with [Rule];
    c"count_draws": struct CountDraws {
        rule: Rule, nodes: In<u32>, num_nodes: In<u32>, repeated: In<u32>, starts: Out<u32>,
        sums: Out<u32>, ticket: Out<u32>, total: Out<u32>,
    }
    c"draw_edges": struct DrawEdges {
        rule: Rule, key: u64, nodes: In<u32>, num_nodes: In<u32>, repeated: In<u32>,
        starts: Out<u32>, sums: In<u32>, room: usize, positions: Out<u32>, dst: Out<u32>,
        sets: Out<u32>,
    }
}

/// What to draw from one relation for one layer.
pub(crate) struct Hop<'a> {
    /// The relation's edges by destination; `None` if it stores none.
    pub sorted: Option<&'a Sorted>,
    /// The node types of its sources and destinations.
    pub types: [usize; 2],
    pub fanout: u32,
    pub replace: bool,
    pub weights: Option<&'a WeightSums>,
    pub banned: Option<&'a Banned>,
    /// A node's draws are the stream that this derives for it.
    pub key: u64,
}

/// A hop whose edges are counted but not yet drawn.
pub(super) struct Counted {
    rule: Rule,
    key: u64,
    nodes: Nodes,
    starts: Span,
    sums: Span,
    pub count: Count,
}

/// Drawn edges, in the order of their destinations.
pub(super) struct Draws {
    pub count: Count,
    pub num_dst: Count,
    pub offsets: Span,
    pub positions: Span,
    pub dst: Span,
    /// Two words for each edge, which are free again.
    pub spare: Span,
}

impl Hop<'_> {
    pub(super) fn num_edges(&self) -> usize {
        self.sorted.map_or(0, |sorted| sorted.neighbors.len())
    }

    /// The most edges that so many distinct destinations can get.
    pub(super) fn most_edges(&self, destinations: usize) -> usize {
        let (wanted, edges) = (destinations.saturating_mul(self.fanout as usize), self.num_edges());
        if self.replace && edges > 0 { wanted } else { wanted.min(edges) }
    }

    /// Checks the lists against the number of nodes of each type.
    pub(super) fn check(&self, device: &Device, totals: &[usize]) -> Result<()> {
        let check = device.check_graph();
        check.that(self.types.iter().all(|&own| own < totals.len()), "no such node type")?;
        let Some(sorted) = self.sorted else { return Ok(()) };
        let ([sources, rows], edges) = (self.types.map(|own| totals[own]), self.num_edges());
        check.ids(&sorted.offsets, rows + 1, edges + 1)?;
        check.ids(&sorted.neighbors, edges, sources)?;
        self.banned.map_or(Ok(()), |banned| check.ids(banned.positions(), 0, edges))?;
        self.weights.map_or(Ok(()), |weights| weights.check(device, rows, edges))
    }

    pub(super) fn count(&self, space: &mut Workspace, nodes: &Nodes) -> Result<Counted> {
        let banned = self.banned.map(Banned::positions);
        let rule = Rule {
            offsets: pointer(self.sorted.map(|sorted| &sorted.offsets)),
            fanout: self.fanout as usize,
            replace: self.replace.into(),
            weight_sums: pointer(self.weights.map(|weights| &weights.sums)),
            num_positive: pointer(self.weights.map(|weights| &weights.num_positive)),
            banned: pointer(banned),
            num_banned: banned.map_or(0, |banned| banned.len()),
        };
        let threads = nodes.most + 1;
        let (starts, sums) = (space.kept(threads)?, space.block_sums(threads)?);
        let count = space.new_count()?;
        let kernel = CountDraws {
            rule,
            nodes: pointer(&nodes.ids),
            num_nodes: space.at(nodes.count),
            repeated: space.at(Count::REPEATED),
            starts: pointer(&starts),
            sums: pointer(&sums),
            ticket: space.at(Count::TICKET),
            total: space.at(count),
        };
        space.device.launch(kernel, threads)?;
        Ok(Counted { rule, key: self.key, nodes: nodes.clone(), starts, sums, count })
    }
}

impl Counted {
    /// Draws the edges, of which there are at most `room`.
    pub fn draw(self, space: &mut Workspace, room: usize) -> Result<Draws> {
        check_len(room)?;
        let (positions, dst, spare) =
            (space.kept(room)?, space.kept(room)?, space.scratch(2 * room)?);
        let kernel = DrawEdges {
            rule: self.rule,
            key: self.key,
            nodes: pointer(&self.nodes.ids),
            num_nodes: space.at(self.nodes.count),
            repeated: space.at(Count::REPEATED),
            starts: pointer(&self.starts),
            sums: pointer(&self.sums),
            room,
            positions: pointer(&positions),
            dst: pointer(&dst),
            sets: pointer(&spare),
        };
        space.device.launch(kernel, self.starts.len)?;
        let (count, num_dst) = (self.count, self.nodes.count);
        Ok(Draws { count, num_dst, offsets: self.starts, positions, dst, spare })
    }
}

impl Draws {
    /// No edges into `nodes`.
    pub fn none(space: &mut Workspace, nodes: &Nodes) -> Result<Self> {
        let offsets = space.kept_zeros(nodes.most + 1)?;
        let [positions, dst, spare] = [(); 3].map(|()| offsets.empty());
        Ok(Self { count: Count::ZERO, num_dst: nodes.count, offsets, positions, dst, spare })
    }
}
