//! Chooses how a fused program is laid over the GPU's lanes, and launches it.

use super::Cuda;
use super::arguments as args;
use super::codegen::{self, Layout};
use super::driver::Context;
use super::files::File;
use crate::Result;
use crate::backend::shared::{code, padded, pointer};
use crate::backend::sweep::{Launch, Merge};
use crate::backend::{Address, Sweep, View, Work};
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

/// The tensor of each vector that the program reads, with its node's width class and its place.
fn vectors<'a>(call: &'a Sweep) -> impl Iterator<Item = (View<'a>, u8, Place)> + Clone {
    call.program.nodes.iter().filter(|node| node.width != 0).filter_map(|node| {
        let input = node.step.input()?;
        Some((call.inputs[input], node.width, call.program.inputs[input].place))
    })
}

/// The bytes of the smallest real element among the vectors that the program reads.
fn element_size(call: &Sweep) -> usize {
    let narrow = vectors(call).any(|own| own.0.dtype.is_half());
    if narrow { 2 } else { call.dtype.size() }
}

fn passes(context: &Context, launch: &Launch, widest: usize) -> Passes {
    /// Narrower gathers would waste part of a cache line.
    const LINE: usize = 128;
    let call = launch.call;
    let (program, size) = (call.program, element_size(call));
    // Columns are independent unless a vector is summed or a scalar is written.
    let independent = program.nodes.iter().all(|node| !matches!(node.step, Step::Sum(_)))
        && program.outputs.iter().all(|output| output.width != 0);
    let gathered = vectors(call).filter(|own| own.2 == Place::Neighbor);
    let blocks = 1 + call.work.later.len();
    let others = call.work.sizes.others / blocks;
    let column_bytes = gathered.map(|own| own.0.dtype.size().max(size)).sum::<usize>() * others;
    // Narrow passes pay when the gathered rows exceed the cache, and a line of each nearly fits.
    let blocked = column_bytes * call.heads * widest > context.l2_bytes
        && column_bytes * (LINE / size) < 2 * context.l2_bytes
        && call.work.sizes.edges > 6 * others;
    let room = context.l2_bytes / 3 * 2;
    let columns = match blocks {
        1 if blocked => LINE / size,
        1 => usize::MAX,
        _ => (room / column_bytes.max(1) / (LINE / size)).max(1) * (LINE / size),
    };
    let slab_width = match columns.min(1024 / call.dtype.size()) {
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
    let (widths, wide) = (&call.widths[1..], 16 / call.dtype.size());
    let views = vectors(call).map(|own| own.0).chain(call.outputs.iter().copied());
    let aligned = views.map(|view| view.ptr.0).all(|address| address % 16 == 0);
    let fits = |pack: &usize| aligned && widths.iter().all(|width| width % pack == 0);
    let pack = [16 / element_size(call), wide].into_iter().find(fits).unwrap_or(1);
    let team = slab_width.div_ceil(pack.max(wide)).next_power_of_two().min(32);
    let bits = |views: &[View]| {
        views.iter().rfold(0, |bits, view| bits << 1 | u32::from(view.dtype.is_half()))
    };
    let mut types = call.inputs.iter().chain(call.outputs).map(|view| view.dtype);
    let mut layout = Layout {
        team,
        pack,
        batch: 1,
        chunks: [1; MAX_WIDTHS],
        exact: [false; MAX_WIDTHS],
        complete: call.work.sizes.complete,
        resumes: !launch.earlier.is_null(),
        narrow: [bits(call.inputs), bits(call.outputs)],
        stored: types.find(|dtype| dtype.is_half()).unwrap_or(call.dtype),
    };
    for (class, &width) in call.widths.iter().enumerate().skip(1) {
        // Few distinct counts, so that odd widths share kernels.
        let chunks = width.min(slab_width).div_ceil(team * pack);
        layout.chunks[class] = if chunks <= 4 { chunks } else { chunks.next_power_of_two() };
        // A later slab lies past the end of a narrower vector, so slabs always check bounds.
        let one_slab = call.widths.iter().all(|&width| width <= slab_width);
        layout.exact[class] = one_slab && pack > 1 && width == team * pack * layout.chunks[class];
    }
    let loaded = vectors(call).filter(|own| matches!(own.2, Place::Neighbor | Place::Edge));
    let size = |view: View| if view.dtype.is_half() { 2 } else { call.dtype.size() };
    let bytes: usize =
        loaded.map(|(view, class, _)| layout.chunks[usize::from(class)] * pack * size(view)).sum();
    layout.batch = (128 / bytes.max(1)).clamp(1, 4);
    layout
}

pub(super) fn run(context: &Context, launch: &Launch) -> Result<()> {
    let (call, work) = (launch.call, launch.work);
    let passes = passes(context, launch, call.widths.iter().copied().max().unwrap_or(1));
    let layout = layout(launch, passes.slab_width);
    let has_totals = call.program.outputs.iter().any(|output| output.target == Target::Total);
    let per_round = if has_totals { total_rows(context, call.work) } else { work.num_items };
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
        resumes: launch.resumes.into(),
        earlier: pointer(launch.earlier),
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
    layout.stored.require_arithmetic("sweep")?;
    let mut queue = context.queue()?;
    let source = || codegen::source(call.program, &layout);
    let function =
        queue.kernels.get(("sweep", call.program, &layout), layout.stored, source, c"sweep")?;
    let blocks = (per_round * passes.heads * layout.team).div_ceil(BLOCK);
    queue.launch(function, [blocks, passes.count], BLOCK as u32, &sweep)
}

pub(super) fn merge(cuda: &Cuda, merge: &Merge) -> Result<()> {
    let Merge { launch, width, partial, out, dtype, adding } = *merge;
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
        earlier: pointer(launch.earlier),
        splits: pointer(&work.splits),
        partial: pointer(partial),
        partial_extra: pointer(launch.partial_extra),
        out: pointer(out),
        extra: pointer(call.extra),
    };
    let threads = work.num_splits * call.heads * width.max(1);
    cuda.launch(File::Dense(dtype), c"merge", threads, &merge)
}
