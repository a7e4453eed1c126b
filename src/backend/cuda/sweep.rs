//! Chooses how a fused program is laid over the GPU's lanes, and launches it.

use super::Cuda;
use super::arguments as args;
use super::codegen::{self, Layout};
use super::driver::Context;
use super::files::File;
use crate::Result;
use crate::backend::Work;
use crate::backend::shared::{code, padded, pointer};
use crate::backend::sweep::{Launch, Merge};
use crate::ir::{End, MAX_WIDTHS, Mode, Place, Reduce, Step, Target};

const BLOCK: usize = 128;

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
    let others = call.work.sizes.others;
    let column_bytes = gathered.count() * others * size;
    // Narrow passes pay when the gathered rows exceed the cache, and a line of each nearly fits.
    let blocked = column_bytes * call.heads * widest > context.l2_bytes
        && column_bytes * (LINE / size) < 2 * context.l2_bytes
        && call.work.sizes.edges > 6 * others;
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
    let aligned = call
        .inputs
        .iter()
        .enumerate()
        .all(|(input, view)| view.ptr.0 % 16 == 0 || !is_vector(input))
        && call.outputs.iter().all(|view| view.ptr.0 % 16 == 0);
    let pack = if aligned && widths.iter().all(|width| width % full == 0) { full } else { 1 };
    let team = slab_width.div_ceil(full).next_power_of_two().min(32);
    let mut layout = Layout {
        team,
        pack,
        batch: 1,
        chunks: [1; MAX_WIDTHS],
        exact: [false; MAX_WIDTHS],
        complete: call.work.sizes.complete,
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
    let sweep = args::Sweep {
        items: pointer(&work.items),
        neighbors: pointer(&work.neighbors),
        edges: pointer(call.edges),
        num_items: work.num_items,
        items_per_round: per_round,
        heads: call.heads,
        heads_per_pass: passes.heads,
        slab_width: passes.slab_width,
        adding: call.adding,
        edge_steps: launch.edge_steps.map(|step| step as usize),
        by_source: (call.end == End::Src).into(),
        widths: padded(call.widths.iter().copied()),
        noise: call.noise.into(),
        extra: pointer(call.extra),
        partial_extra: pointer(launch.partial_extra),
        inputs: padded(call.inputs.iter().map(pointer)),
        outputs: padded(call.outputs.iter().map(pointer)),
        partials: padded(launch.partials.iter().map(pointer)),
        constants: padded(call.constants.iter().copied()),
    };
    let precision = call.dtype.precision("sweep")?;
    let mut queue = context.queue()?;
    let source = || codegen::source(call.program, &layout);
    let function =
        queue.kernels.get(("sweep", call.program, &layout), precision, source, c"sweep")?;
    let blocks = (per_round * passes.heads * layout.team).div_ceil(BLOCK);
    queue.launch(function, [blocks, passes.count], BLOCK as u32, &sweep)
}

pub(super) fn merge(cuda: &Cuda, merge: &Merge) -> Result<()> {
    let Merge { launch, width, partial, out, adding } = *merge;
    let (call, work) = (launch.call, launch.work);
    let (softmax, by) = match call.program.mode {
        Mode::Reduce { by, .. } => (false, by),
        Mode::Softmax { .. } => (true, Reduce::Sum),
    };
    let merge = args::Merge {
        softmax: softmax.into(),
        by: code(by),
        num_splits: work.num_splits,
        heads: call.heads,
        width,
        adding: adding.into(),
        splits: pointer(&work.splits),
        partial: pointer(partial),
        partial_extra: pointer(launch.partial_extra),
        out: pointer(out),
        extra: pointer(call.extra),
    };
    let threads = work.num_splits * call.heads * width.max(1);
    cuda.launch(File::Dense(call.dtype.precision("merge")?), c"merge", threads, &merge)
}
