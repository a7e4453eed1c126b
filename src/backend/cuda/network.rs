//! Chooses how many edges a block of an edge network takes, and launches it.

use super::arguments as args;
use super::driver::Context;
use super::network_source::{Layout, is_long, pitch, source};
use super::{Cuda, fold};
use crate::backend::capabilities::NetworkLimits;
use crate::backend::shared::{padded, pointer};
use crate::backend::work::OP;
use crate::backend::{Address, Buffer, Compiled, Device, NetworkCall};
use crate::ir::network::{EDGE_LIST, Room};
use crate::{DType, End, Result};

const WARPS: usize = 8;
/// The edges that a block may take. More of them read each weight less often.
const ROWS: [usize; 3] = [128, 64, 32];

pub(super) fn limits(context: &Context) -> Option<NetworkLimits> {
    (context.compute_capability >= 80).then(|| NetworkLimits {
        columns: context.shared_bytes / (4 * ROWS[2]) - pitch(0, DType::F32),
        wave: 2 * ROWS[0] * context.multiprocessors,
        elements: 300 * 1024 * context.multiprocessors,
        most_waves: 8,
        interleaves_weights: true,
    })
}

fn shared_bytes(compiled: &Compiled, rows: usize, cell: DType) -> usize {
    rows * pitch(compiled.columns(), cell) * cell.size()
}

/// The most edges for which a product's sums fit a block's registers, and two blocks a
/// multiprocessor, so that one multiplies while the other waits for memory. In `f64` half as many
/// edges fill the registers.
fn rows(context: &Context, compiled: &Compiled, cell: DType) -> usize {
    let widest = compiled.network.weights.iter().map(|weight| weight[1]).max().unwrap_or(0);
    let fits = |&rows: &usize| {
        rows * compiled.precision.dtype().size() <= 4 * ROWS[0]
            && rows * widest.next_power_of_two() <= 64 * 32 * WARPS
            && 2 * shared_bytes(compiled, rows, cell) + 1024 <= context.shared_bytes
    };
    ROWS.into_iter().find(fits).filter(|_| !is_long(compiled)).unwrap_or(ROWS[2])
}

/// Each warp has a partial sum.
pub(super) fn totals(context: &Context, compiled: &Compiled, factors: DType, len: usize) -> usize {
    WARPS * len.div_ceil(rows(context, compiled, cell(factors)))
}

/// The type of the tile in shared memory. In `f64` it holds only ids.
fn cell(factors: DType) -> DType {
    if factors.is_half() { factors } else { DType::F32 }
}

pub(super) fn run(cuda: &Cuda, device: &Device, call: &NetworkCall) -> Result<()> {
    let (context, compiled) = (&cuda.context, call.compiled);
    let (dtype, cell) = (compiled.precision.dtype(), cell(call.factors));
    let mut feeds = compiled.network.feeds.iter().zip(call.feeds);
    let aligned = feeds.all(|(feed, view)| feed.width % 4 != 0 || view.ptr.0 % 16 == 0)
        && call.stores.iter().all(|view| view.ptr.0 % 16 == 0);
    let types = call.feeds.iter().chain(call.stores).map(|view| view.dtype).collect();
    let layout =
        Layout { rows: rows(context, compiled, cell), aligned, cell, rough: device.tf32(), types };
    let (stores, span_len) = (&compiled.network.stores, layout.rows / WARPS);
    let carried = stores.iter().map(|store| {
        let shape = [call.len().div_ceil(span_len), store.width()];
        (store.room == Room::Destinations)
            .then(|| Buffer::new(device, OP, &shape, dtype.size()))
            .transpose()
    });
    let carried = carried.collect::<Result<Vec<_>>>()?;
    let arguments = args::Network {
        len: call.len(),
        lists: padded(call.lists.iter().map(pointer)),
        feeds: padded(call.feeds.iter().map(pointer)),
        weights: padded(call.weights.iter().map(pointer)),
        stores: padded(call.stores.iter().map(pointer)),
        carried: padded(carried.iter().map(|own| pointer(own.as_ref().map(Buffer::ptr)))),
        numbers_f32: padded(call.numbers.iter().map(|&number| number as f32)),
        numbers_f64: padded(call.numbers.iter().copied()),
        noises: padded(call.noises.iter().map(|&noise| noise.into())),
    };
    let (mut queue, identity) = (context.queue()?, ("network", compiled.fingerprint, &layout));
    let function =
        queue.kernels.get(identity, call.factors, || source(compiled, &layout), c"network")?;
    let (grid, bytes) =
        ([call.len().div_ceil(layout.rows), 1], shared_bytes(compiled, layout.rows, cell));
    queue.launch_sharing(function, grid, 32 * WARPS as u32, bytes, &arguments)?;
    drop(queue);

    let jobs =
        stores.iter().zip(call.stores).zip(&carried).filter_map(|((store, out), carried)| {
            Some(args::FoldJob {
                width: store.width(),
                packed: fold::is_packed(store.width(), dtype, [out.ptr]),
                keys: pointer(&call.lists[End::Dst as usize]),
                out: pointer(out),
                carried: pointer(carried.as_ref()?.ptr()),
                ..Default::default()
            })
        });
    let (edges, jobs) = (&call.lists[EDGE_LIST], jobs.collect::<Vec<_>>());
    fold::launch(cuda, &[c"fold_rest"], dtype, edges, span_len, &jobs)
}
