//! Chooses how a fused program is laid over the GPU's lanes, and launches it.

use super::codegen::{self, Layout};
use super::driver::Context;
use super::words::{Padded, words};
use crate::Result;
use crate::backend::Ptr;
use crate::backend::sweep::{Launch, Work};
use crate::plan::{MAX_CONSTANTS, MAX_INPUTS, MAX_OUTPUTS, MAX_WIDTHS, Place, Step, Target};
use crate::topology::{End, Schedule, Topology};

const BLOCK: usize = 128;

pub(super) fn schedule(context: &Context, topology: &Topology, end: End) -> Schedule {
    // An item should be a small part of what one resident warp does in the whole launch.
    let share = topology.num_edges() / (context.multiprocessors * 64);
    let most = if topology.is_complete() { usize::MAX } else { 1024 };
    // Ordinary rows stay whole, since each piece costs a partial result.
    let ordinary = (8 * topology.num_edges() / topology.count(end).max(1)).clamp(32, 256);
    let limit = share.clamp(ordinary, most);
    let mut schedule = Schedule::new(topology, end, limit);
    schedule.sort_by_length(limit / 4);
    schedule
}

pub(super) fn total_rows(context: &Context, work: &Work) -> usize {
    work.num_items.min(context.multiprocessors * 256)
}

/// Which heads and columns one pass covers.
struct Passes {
    heads: usize,
    slab_width: usize,
    count: usize,
}

fn passes(context: &Context, launch: &Launch, widest: usize) -> Passes {
    /// Narrower gathers would waste part of a cache line.
    const LINE: usize = 128;
    let call = launch.call;
    let (program, size) = (call.program, call.dtype.size());
    // Columns are independent unless a vector is summed or a scalar is written.
    let independent = program.nodes.iter().all(|node| !matches!(node.step, Step::Sum(_)))
        && program.outputs.iter().all(|output| output.width != 0);
    let gathered = program.nodes.iter().filter(|node| {
        node.width != 0
            && node.step.input().is_some_and(|input| program.inputs[input].place == Place::Neighbor)
    });
    let others = call.topology.count(call.end.other());
    let column_bytes = gathered.count() * others * size;
    // Narrow passes pay when the gathered rows exceed the cache, and a line of each nearly fits.
    let blocked = column_bytes * call.heads * widest > context.l2_bytes
        && column_bytes * (LINE / size) < 2 * context.l2_bytes
        && call.topology.num_edges() > 6 * others;
    let columns = if blocked { LINE / size } else { usize::MAX };
    let slab_width = match columns.min(1024 / size) {
        most if independent && widest > most + most / 2 => {
            most.max(widest.div_ceil(1 << 15).next_multiple_of(most))
        }
        _ => widest,
    };
    let slabs = widest.div_ceil(slab_width);
    let most_heads = (columns / slab_width).clamp(1, call.heads);
    let heads = (1..=most_heads).rfind(|&heads| call.heads.is_multiple_of(heads)).unwrap_or(1);
    let heads =
        if slabs * (call.heads / heads) > usize::from(u16::MAX) { call.heads } else { heads };
    Passes { heads, slab_width, count: slabs * (call.heads / heads) }
}

fn layout(launch: &Launch, slab_width: usize) -> Layout {
    let call = launch.call;
    let (program, widths) = (call.program, &call.widths[1..]);
    let full = 16 / call.dtype.size();
    let is_vector = |input| {
        program.nodes.iter().any(|node| node.width != 0 && node.step.input() == Some(input))
    };
    let aligned =
        call.inputs.iter().enumerate().all(|(input, ptr)| ptr.0 % 16 == 0 || !is_vector(input));
    let pack = if aligned && widths.iter().all(|width| width % full == 0) { full } else { 1 };
    let team = slab_width.div_ceil(full).next_power_of_two().min(32);
    let mut layout = Layout {
        team,
        pack,
        batch: 1,
        chunks: [1; MAX_WIDTHS],
        exact: [false; MAX_WIDTHS],
        complete: call.topology.is_complete(),
    };
    for (class, &width) in call.widths.iter().enumerate().skip(1) {
        // Few distinct counts, so that odd widths share kernels.
        let chunks = width.min(slab_width).div_ceil(team * pack);
        layout.chunks[class] = if chunks <= 4 { chunks } else { chunks.next_power_of_two() };
        // A later slab lies past the end of a narrower vector, so slabs always check bounds.
        let one_slab = call.widths.iter().all(|&width| width <= slab_width);
        layout.exact[class] = one_slab && pack > 1 && width == team * pack * layout.chunks[class];
    }
    let loaded = program.nodes.iter().filter(|node| {
        node.width != 0
            && node.step.input().is_some_and(|input| {
                matches!(program.inputs[input].place, Place::Neighbor | Place::Edge)
            })
    });
    let bytes: usize =
        loaded.map(|node| layout.chunks[usize::from(node.width)] * pack * call.dtype.size()).sum();
    layout.batch = (128 / bytes.max(1)).clamp(1, 4);
    layout
}

pub(super) fn run(context: &Context, launch: &Launch) -> Result<()> {
    let (call, work) = (launch.call, launch.work);
    let passes = passes(context, launch, call.widths.iter().copied().max().unwrap_or(1));
    let layout = layout(launch, passes.slab_width);
    let has_totals = call.program.outputs.iter().any(|output| output.target == Target::Total);
    let per_round = if has_totals { total_rows(context, work) } else { work.num_items };
    let words = words![
        work.items.ptr(),
        work.neighbors.as_ref().map_or(Ptr::NULL, |buffer| buffer.ptr()),
        launch.edges,
        work.num_items,
        per_round,
        call.heads,
        passes.heads,
        passes.slab_width,
        call.adding,
        Padded(&launch.edge_steps.map(|step| step as usize), 2),
        Padded(call.widths, MAX_WIDTHS),
        call.noise,
        call.extra,
        launch.partial_extra,
        Padded(call.inputs, MAX_INPUTS),
        Padded(call.outputs, MAX_OUTPUTS),
        Padded(launch.partials, MAX_OUTPUTS),
        Padded(call.constants, MAX_CONSTANTS),
    ];
    let mut queue = context.queue()?;
    let source = || codegen::source(call.program, &layout);
    let function =
        queue.kernels.get(("sweep", call.program, &layout), call.dtype, source, c"sweep")?;
    let blocks = (per_round * passes.heads * layout.team).div_ceil(BLOCK);
    queue.launch(function, [blocks, passes.count], BLOCK as u32, &words)
}
