//! Runs a program over a relation: the part that both back ends share.

use std::sync::Arc;

use smallvec::SmallVec;

use super::calls::Noise;
use super::{Buffer, Device, Ptr};
use crate::plan::{MAX_OUTPUTS, Mode, Program, Target};
use crate::topology::{Blocks, End, Item, Topology};
use crate::{DType, Result};

const OP: &str = "message passing";

/// One pass over the edges of `topology`, grouped by `end`. Tensors are `[rows, heads, width]`.
#[derive(Clone, Copy)]
pub(crate) struct Sweep<'a> {
    pub topology: &'a Topology,
    pub end: End,
    pub program: &'a Program,
    pub dtype: DType,
    pub heads: usize,
    pub widths: &'a [usize],
    pub constants: &'a [f64],
    pub noise: Noise,
    pub inputs: &'a [Ptr],
    pub outputs: &'a [Ptr],
    /// A bit for each `Target::Row` output of a `Mode::Sum` that adds to what its rows hold.
    pub adding: usize,
    /// A softmax's statistics, or an extremum's winners.
    pub extra: Ptr,
}

impl Sweep<'_> {
    pub(super) fn adds_to(&self, output: usize) -> bool {
        self.adding >> output & 1 == 1
    }
}

/// A schedule and its adjacency in device memory.
pub(crate) struct Work {
    pub(super) items: Buffer,
    pub(super) num_items: usize,
    pub(super) splits: Buffer,
    pub(super) num_splits: usize,
    slots: usize,
    /// Boundaries of runs of items with about equal work.
    pub(super) tasks: Vec<usize>,
    /// Boundaries of the tasks of each block of neighbours.
    pub(super) block_tasks: Vec<usize>,
    /// `None` for a complete relation, where a position is the neighbour itself.
    pub(super) neighbors: Option<Buffer>,
}

/// Edge ids by position. They reach the device only for programs that need them.
struct EdgeIds(Option<Buffer>);

pub(crate) struct Launch<'a> {
    pub(super) call: &'a Sweep<'a>,
    pub(super) work: &'a Work,
    pub(super) edges: Ptr,
    /// A complete relation's edge is `row * steps[0] + neighbor * steps[1]`, wrapping.
    pub(super) edge_steps: [u32; 2],
    pub(super) partials: &'a [Ptr],
    pub(super) partial_extra: Ptr,
}

/// Combines the partial results of split rows, in order.
pub(crate) struct Merge<'a> {
    pub(super) launch: &'a Launch<'a>,
    /// 0 for a softmax that has statistics but no output.
    pub(super) width: usize,
    pub(super) partial: Ptr,
    pub(super) out: Ptr,
    pub(super) adding: bool,
}

/// `list`, which has an entry for each position of the adjacency, in the order of the walk.
fn in_walk_order(call: &Sweep, blocks: usize, list: &Arc<Vec<u32>>) -> Arc<Vec<u32>> {
    Blocks::new(call.topology, call.end, blocks)
        .map_or_else(|| list.clone(), |blocks| blocks.reorder(list).into())
}

/// Appends the ends of runs of `items` with about equal work.
fn cut_tasks(items: &[Item], tasks: &mut Vec<usize>) {
    let first = tasks.last().copied().unwrap_or(0);
    let weight = |item: &Item| item.edges() + 1;
    let (share, mut load) = ((items.iter().map(weight).sum::<usize>() / 512).max(1024), 0);
    for (index, item) in items.iter().enumerate() {
        load += weight(item);
        if load >= share || index + 1 == items.len() {
            tasks.push(first + index + 1);
            load = 0;
        }
    }
}

impl Device {
    fn work(&self, call: &Sweep, blocks: usize) -> Result<Arc<Work>> {
        let Sweep { topology, end, .. } = *call;
        topology.cache.get(&[self.id(), end as u64, blocks as u64], || {
            let schedule = self.backend().schedule(topology, end);
            let mut parts = match Blocks::new(topology, end, blocks) {
                Some(blocks) => blocks.cut(&schedule.items),
                None => vec![schedule.items],
            };
            let (mut tasks, mut block_tasks) = (vec![0], vec![0]);
            for items in &parts {
                cut_tasks(items, &mut tasks);
                block_tasks.push(tasks.len() - 1);
            }
            let items = if parts.len() == 1 { parts.remove(0) } else { parts.concat() };
            let neighbors = topology
                .adjacency(end)
                .map(|adjacency| in_walk_order(call, blocks, &adjacency.neighbors));
            Ok(Work {
                num_items: items.len(),
                num_splits: schedule.splits.len(),
                items: Buffer::share(self, OP, items.into())?,
                splits: Buffer::share(self, OP, schedule.splits.into())?,
                slots: schedule.slots,
                tasks,
                block_tasks,
                neighbors: neighbors.map(|ids| Buffer::share(self, OP, ids)).transpose()?,
            })
        })
    }

    /// The rows of a `Target::Total` output of `call`, whose outputs are not read.
    pub(crate) fn total_rows(&self, call: &Sweep) -> Result<usize> {
        Ok(self.backend().total_rows(&*self.work(call, self.backend().neighbor_blocks(call))?))
    }

    pub(crate) fn sweep(&self, call: &Sweep) -> Result<()> {
        let Sweep { topology, end, program, dtype, heads, .. } = *call;
        let blocks = self.backend().neighbor_blocks(call);
        let work = self.work(call, blocks)?;
        if work.num_items == 0 {
            return Ok(());
        }
        let edge_ids = || {
            let ids = topology
                .adjacency(end)
                .map(|adjacency| in_walk_order(call, blocks, &adjacency.edges));
            ids.map(|ids| Buffer::share(self, OP, ids)).transpose().map(EdgeIds)
        };
        let key = [self.id(), end as u64, blocks as u64];
        let edges =
            program.needs_edge_ids().then(|| topology.cache.get(&key, edge_ids)).transpose()?;

        let partial = |width, size| {
            (work.slots > 0)
                .then(|| Buffer::new(self, OP, &[work.slots, heads, width], size))
                .transpose()
        };
        let width = |index: usize| {
            program.outputs.get(index).map_or(0, |o| call.widths[usize::from(o.width)])
        };
        let mut partials: SmallVec<[Option<Buffer>; MAX_OUTPUTS]> = SmallVec::new();
        for (index, output) in program.outputs.iter().enumerate() {
            partials.push(if output.target == Target::Row {
                partial(width(index), dtype.size())?
            } else {
                None
            });
        }
        let partial_extra = match program.mode {
            Mode::Sum => None,
            Mode::Softmax { .. } => partial(4, dtype.size())?,
            Mode::Extremum { .. } => partial(width(0), size_of::<u32>())?,
        };

        let address = |buffer: &Option<Buffer>| buffer.as_ref().map_or(Ptr::NULL, Buffer::ptr);
        let addresses: SmallVec<[Ptr; MAX_OUTPUTS]> = partials.iter().map(address).collect();
        let num_src = topology.count(End::Src) as u32;
        let launch = &Launch {
            call,
            work: &work,
            edges: edges.as_ref().map_or(Ptr::NULL, |ids| address(&ids.0)),
            edge_steps: if end == End::Dst { [num_src, 1] } else { [1, num_src] },
            partials: &addresses,
            partial_extra: address(&partial_extra),
        };
        self.backend().sweep(launch)?;
        for (index, &partial) in addresses.iter().enumerate().filter(|(_, ptr)| !ptr.is_null()) {
            self.backend().merge(&Merge {
                launch,
                width: width(index),
                partial,
                out: call.outputs[index],
                adding: call.adds_to(index),
            })?;
        }
        if addresses.is_empty() && partial_extra.is_some() {
            self.backend().merge(&Merge {
                launch,
                width: 0,
                partial: Ptr::NULL,
                out: Ptr::NULL,
                adding: false,
            })?;
        }
        Ok(())
    }
}
