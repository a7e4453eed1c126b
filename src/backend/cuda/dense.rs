//! Launches the kernels of `cuda/dense.cu` and `cuda/moves.cu`.

use super::arguments::{self as args, JOINED};
use super::files::{File, Settled};
use super::{Cuda, common_alignment};
use crate::backend::calls::{self, RowOp, Source};
use crate::backend::shared::{code, padded, pointer};
use crate::backend::{Address, Ptr};
use crate::{DType, Reduce, Result};

/// From this many elements on, an operation is worth a kernel of its own.
const SETTLED_LEN: usize = 1 << 21;

/// How many lanes share a row of `len` elements.
fn lanes_for(len: usize) -> usize {
    len.div_ceil(4).next_power_of_two().min(32)
}

pub(super) fn map(cuda: &Cuda, call: &calls::Map, narrowest: DType) -> Result<()> {
    let (walk, last) = (&call.walk, call.walk.shape.len() - 1);
    let (mut packs, pack) = (true, if narrowest.is_half() { 8 } else { 4 });
    let inputs = std::array::from_fn(|i| {
        let (view, constant, step) = match call.inputs[i] {
            Source::Tensor(view) => (Some(view), 0.0, walk.strides[i][last]),
            Source::Constant(value) => (None, value, 0),
        };
        let aligned = view.ptr().0 % 16 == 0
            && walk.strides[i][..last].iter().all(|stride| stride % pack == 0);
        packs &= step == 0 || (step == 1 && aligned);
        let narrow = view.is_some_and(|view| view.dtype.is_half()).into();
        args::MapInput {
            data: pointer(view),
            narrow,
            constant,
            step,
            is_tensor: view.is_some().into(),
        }
    });
    packs &= walk.shape[last].is_multiple_of(pack) && call.out.ptr.0.is_multiple_of(16);
    let (name, threads) =
        if packs { (c"map_vector", walk.len() / pack) } else { (c"map_scalar", walk.len()) };
    let (out, narrow) = (pointer(call.out), call.out.dtype.is_half().into());
    let map = args::Map { walk: walk.into(), inputs, op: code(call.op), out, narrow };
    let settled = (walk.len() >= SETTLED_LEN).then(|| Settled {
        op: call.op,
        rank: walk.shape.len(),
        inputs: map
            .inputs
            .each_ref()
            .map(|own| [own.is_tensor, own.step, own.narrow].map(|is| is != 0)),
        narrow: narrow != 0,
    });
    cuda.launch(File::Map(narrowest, settled), name, threads, &map)
}

pub(super) fn convert(cuda: &Cuda, call: &calls::Convert) -> Result<()> {
    let [from, to] = [call.from, call.to].map(|view| args::Elements {
        data: pointer(view),
        dtype: code(view.dtype),
        size: view.dtype.size(),
    });
    let convert = args::Convert { walk: (&call.walk).into(), from, to };
    cuda.launch(File::Moves, c"convert", call.walk.len(), &convert)
}

pub(super) fn join(cuda: &Cuda, parts: &[(Ptr, usize)], mut out: Ptr) -> Result<()> {
    for ranges in parts.chunks(JOINED) {
        let size =
            common_alignment(ranges.iter().flat_map(|part| [part.0.0, part.1]).chain([out.0]));
        let parts = padded(ranges.iter().map(|&(from, bytes)| {
            let to = std::mem::replace(&mut out, Ptr::NULL);
            out = to.offset(bytes);
            args::JoinPart { from: pointer(from), to: pointer(to), count: bytes / size }
        }));
        let longest = ranges.iter().map(|part| part.1 / size).max().unwrap_or(0);
        let grid = [longest.div_ceil(512).clamp(1, 1 << 16), ranges.len()];
        cuda.launch_grid(File::Moves, c"join", grid, 256, &args::Join { size, parts })?;
    }
    Ok(())
}

pub(super) fn dropout(cuda: &Cuda, call: &calls::Dropout) -> Result<()> {
    let calls::Dropout { noise, rows, width, row_ids, input, out } = *call;
    let dropout = args::Dropout {
        noise: noise.into(),
        rows,
        width,
        row_ids: pointer(row_ids),
        input: pointer(input),
        out: pointer(out),
    };
    cuda.launch(File::Dense(input.dtype), c"dropout", (rows * width).div_ceil(4), &dropout)
}

pub(super) fn reduce(cuda: &Cuda, call: &calls::Reduction) -> Result<()> {
    let calls::Reduction { by, outer, len, inner, piece, input, mask, factors, out, winners } =
        *call;
    let (pieces, lanes) = (len.div_ceil(piece), if inner == 1 { lanes_for(piece) } else { 1 });
    let reduction = args::Reduction {
        by: code(by),
        outer,
        len,
        inner,
        piece,
        pieces,
        lanes,
        input: pointer(input),
        mask: mask.into(),
        factors: pointer(factors.map(|factors| factors.0)),
        factors_a_row: factors.map_or(1, |factors| factors.1),
        out: pointer(out),
        winners: pointer(winners),
    };
    let (file, cells) = (File::Dense(input.dtype), outer * pieces * inner);
    let packs =
        (inner / reduction.factors_a_row).is_multiple_of(4) && (input.ptr.0 | out.ptr.0) % 16 == 0;
    match by == Reduce::Sum && packs {
        true => cuda.launch(file, c"sum_columns", cells / 4, &reduction),
        false => cuda.launch(file, c"reduce", cells * lanes, &reduction),
    }
}

pub(super) fn rows(cuda: &Cuda, call: &calls::RowKernel) -> Result<()> {
    let calls::RowKernel { op, rows, width, input, out } = *call;
    let plain = |op| args::RowKernel {
        op: code(op),
        rows,
        width,
        lanes: lanes_for(width),
        other_rows: rows,
        stride: 1,
        input: pointer(input),
        other: Default::default(),
        mask: None.into(),
        labels: Default::default(),
        sums: pointer(out),
        out: pointer(out),
    };
    let kernel = match op {
        RowOp::Softmax(mask) => {
            args::RowKernel { mask: mask.into(), ..plain(args::RowOp::Softmax) }
        }
        RowOp::SoftmaxGrad { grad } => {
            args::RowKernel { other: pointer(grad), ..plain(args::RowOp::SoftmaxGrad) }
        }
        RowOp::CrossEntropy { labels, losses } => {
            let (labels, sums) = (pointer(labels), pointer(losses));
            args::RowKernel { labels, sums, ..plain(args::RowOp::CrossEntropy) }
        }
        RowOp::Dot { other, rows: other_rows, stride } => {
            // Each lane has four loads of 16 bytes from memory under way, or else of one element.
            let (other, bytes) = (pointer(other), width * input.dtype.size());
            let loads = bytes / 16 * if other_rows == rows { 2 } else { 1 };
            let lanes = lanes_for(if bytes % 16 == 0 { loads.max(8) } else { width });
            args::RowKernel { other, other_rows, stride, lanes, ..plain(args::RowOp::Dot) }
        }
    };
    cuda.launch(File::Dense(input.dtype), c"rows", rows * kernel.lanes, &kernel)
}

pub(super) fn gather(cuda: &Cuda, call: &calls::Gather) -> Result<()> {
    let calls::Gather { rows, width, ids, repeat, winners, input, out } = *call;
    let bytes = width * out.dtype.size();
    let size = match winners {
        None => common_alignment([bytes, input.ptr().0, out.ptr().0]),
        Some(_) => out.dtype.size(),
    };
    let gather = args::Gather {
        size,
        rows,
        width: bytes / size,
        repeat,
        ids: pointer(ids),
        winners: pointer(winners),
        input: pointer(input),
        out: pointer(out),
    };
    cuda.launch(File::Moves, c"gather", rows * gather.width, &gather)
}

pub(super) fn scatter(cuda: &Cuda, call: &calls::Scatter) -> Result<()> {
    let calls::Scatter { by, width, ids, offsets, positions, input, out, winners } = *call;
    let scatter = args::Scatter {
        by: code(by),
        groups: ids.len(),
        width,
        ids: pointer(ids),
        offsets: pointer(offsets),
        positions: pointer(positions),
        input: pointer(input),
        out: pointer(out),
        winners: pointer(winners),
    };
    cuda.launch(File::Dense(input.dtype), c"scatter", ids.len() * width, &scatter)
}

pub(super) fn update(cuda: &Cuda, call: &calls::Update) -> Result<()> {
    let calls::Update { beta1, beta2, epsilon, coupled_decay, decoupled_decay, param, .. } = *call;
    let update = args::Update {
        len: param.len,
        beta1,
        beta2,
        epsilon,
        coupled_decay,
        decoupled_decay,
        clock: pointer(call.clock),
        proceed: pointer(call.proceed),
        grad: pointer(call.grad),
        param: pointer(param),
        first: pointer(call.first),
        second: pointer(call.second),
    };
    cuda.launch(File::Dense(param.dtype), c"update", param.len, &update)
}

pub(super) fn top_k(cuda: &Cuda, call: &calls::TopK) -> Result<()> {
    let calls::TopK { k, width, num_queries, num_keys, scores, .. } = *call;
    let top_k = args::TopK {
        by_distance: call.by_distance.into(),
        k,
        width,
        num_queries,
        num_keys,
        queries: pointer(call.queries),
        keys: pointer(call.keys),
        scores: pointer(scores),
        ids: pointer(call.ids),
    };
    cuda.launch(File::Dense(scores.dtype), c"top_k", num_queries, &top_k)
}
