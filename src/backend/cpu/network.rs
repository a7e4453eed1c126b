//! Runs a network on tiles of edges that are small enough for their values to stay in the cache.
//! Each node is computed for the whole tile, as a row-major matrix in the worker's scratch.

use super::elementwise::noise_key;
use super::halves::{round, widen};
use super::lanes::{LaneJob, Lanes, Simd};
use super::products::{Matrix, Product, multiply};
use super::real::Real;
use super::reduce::reduced;
use super::sweep::map_flat;
use super::threads::Tasks;
use super::{Cpu, slice, slice_mut};
use crate::backend::{Address, NetworkCall, Ptr};
use crate::ir::Storage;
use crate::ir::network::{
    EDGE_LIST, Network, POSITIONS, Piece, Room, Store, Work, padded_weight, placed,
};
use crate::{End, rng};

/// Edges in a tile: a multiple of a product's six rows, and of a map's 16 elements.
const TILE: usize = 48;
/// Edges in a task, which has one row of each total.
pub(super) const TASK: usize = 4 * TILE;

/// Where each node is in the scratch, in columns of a tile.
struct Layout {
    places: Vec<usize>,
    /// The first of three places for arguments that must be repeated or joined, and their size.
    spare: [usize; 2],
    /// For each node, the stores that it is a piece of, with its position in their rows.
    stored: Vec<Vec<(usize, usize, Piece)>>,
}

impl Layout {
    fn new(network: &Network) -> Self {
        let nodes = &network.nodes;
        let mut last_reads: Vec<usize> = (0..nodes.len()).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.work.reads().into_iter().for_each(|arg| last_reads[arg] = index);
        }
        let (mut places, mut rooms, mut columns) = (vec![], Vec::<(usize, usize)>::new(), 0);
        for (index, node) in nodes.iter().enumerate() {
            let is_free = |room: &&mut (usize, usize)| {
                nodes[room.1].width == node.width && last_reads[room.1] < index
            };
            places.push(match rooms.iter_mut().find(is_free) {
                Some(room) => std::mem::replace(room, (room.0, index)).0,
                None => {
                    rooms.push((columns, index));
                    columns += node.width;
                    columns - node.width
                }
            });
        }
        let mut stored = vec![Vec::new(); nodes.len()];
        for (index, store) in network.stores.iter().enumerate() {
            placed(&store.pieces)
                .for_each(|(offset, own)| stored[own.node].push((index, offset, own)));
        }
        let depths = network.weights.iter().map(|weight| weight[0]);
        let widest = nodes.iter().map(|node| node.width).chain(depths).max().unwrap_or(0);
        Self { places, spare: [columns, widest], stored }
    }
}

pub(super) fn network<T: Real>(cpu: &Cpu, call: &NetworkCall) {
    let (network, count) = (&call.compiled.network, call.len().div_ceil(TASK));
    let room =
        |store: &Store| if store.room == Room::Destinations { count * store.width() } else { 0 };
    let mut sums: Vec<Vec<T>> = network.stores.iter().map(|own| vec![T::ZERO; room(own)]).collect();
    let carried = &Vec::from_iter(sums.iter_mut().map(|own| Ptr(own.as_mut_ptr() as usize)));
    let layout = &Layout::new(network);
    cpu.threads.share(count, &|tasks| {
        T::vectorize(cpu.simd, Worker { simd: cpu.simd, call, layout, carried, tasks })
    });

    for ((store, &view), sums) in network.stores.iter().zip(call.stores).zip(&sums) {
        for (task, sum) in sums.chunks_exact(store.width()).enumerate() {
            // SAFETY: the tasks have ended, and the store has a row for each destination.
            unsafe {
                if let Some(row) = earlier_run(call, task) {
                    add(slice_mut(view, row as usize * sum.len(), sum.len()), sum);
                }
            }
        }
    }
}

/// The destination of a task's first edge, if an earlier task adds to it. This task's part of that
/// sum is carried apart, until all have ended.
///
/// # Safety
/// The call was checked, and has the task.
#[inline(always)]
unsafe fn earlier_run(call: &NetworkCall, task: usize) -> Option<u32> {
    let before = (task * TASK).checked_sub(1)?;
    // SAFETY: each list has an id for each position.
    let ids = unsafe { slice::<u32>(&call.lists[End::Dst as usize], before, 2) };
    (ids[0] == ids[1]).then_some(ids[0])
}

/// Adds a row, or one number to each sum.
#[inline(always)]
fn add<T: Real>(sums: &mut [T], values: &[T]) {
    match *values {
        [number] => sums.iter_mut().for_each(|sum| *sum += number),
        _ => sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += *value),
    }
}

struct Worker<'a> {
    simd: Simd,
    call: &'a NetworkCall<'a>,
    layout: &'a Layout,
    /// For each store at the destinations, a row for each task.
    carried: &'a [Ptr],
    tasks: &'a Tasks,
}

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line<T>([T; 16]);

impl<T: Real> LaneJob<T> for Worker<'_> {
    #[inline(always)]
    fn run<L: Lanes<T>>(self, lanes: L) {
        let (len, Self { simd, call, layout, carried, tasks }) = (self.call.len(), self);
        let mut scratch =
            vec![Line([T::ZERO; 16]); (layout.spare[0] + 3 * layout.spare[1]) * TILE / 16];
        while let Some(task) = tasks.take() {
            for first in (task * TASK..len.min((task + 1) * TASK)).step_by(TILE) {
                let tile = Tile {
                    simd,
                    call,
                    layout,
                    carried,
                    scratch: scratch.as_mut_ptr().cast(),
                    first,
                    rows: TILE.min(len - first),
                };
                for (index, stored) in layout.stored.iter().enumerate() {
                    // SAFETY: the network is sound, the call was checked against it, and the
                    // scratch has the layout's size. Tasks write different rows.
                    unsafe {
                        tile.compute(lanes, index);
                        for &(store, offset, piece) in stored {
                            tile.store(store, offset, piece);
                        }
                    }
                }
            }
        }
    }
}

/// A product into dense rows. It is a job of its own, because only networks in `f32` have one.
struct Multiplication {
    out: Matrix,
    rows: usize,
    factors: Product,
}

impl LaneJob<f32> for Multiplication {
    #[inline(always)]
    fn run<L: Lanes<f32>>(self, lanes: L) {
        // SAFETY: `Tile::compute` gives matrices of these sizes, and `Compiled` has checked the type.
        unsafe { multiply(lanes, self.out, self.rows, self.out.stride, &[self.factors]) }
    }
}

struct Tile<'a, T> {
    simd: Simd,
    call: &'a NetworkCall<'a>,
    layout: &'a Layout,
    /// For each store at the destinations, a row for each task.
    carried: &'a [Ptr],
    scratch: *mut T,
    /// The first position in the strip, and how many there are.
    first: usize,
    rows: usize,
}

/// All methods need a sound network, a checked call and a scratch of the layout's size.
impl<T: Real> Tile<'_, T> {
    #[inline(always)]
    fn at(&self, column: usize) -> *mut T {
        self.scratch.wrapping_add(column * TILE)
    }

    #[inline(always)]
    unsafe fn row(&self, node: usize, row: usize) -> &[T] {
        let width = self.call.compiled.network.nodes[node].width;
        // SAFETY: a node has `TILE` rows.
        unsafe {
            std::slice::from_raw_parts(self.at(self.layout.places[node]).add(row * width), width)
        }
    }

    #[inline(always)]
    unsafe fn id(&self, list: usize, row: usize) -> u32 {
        // SAFETY: each list has an id for each position.
        unsafe { slice(&self.call.lists[list], self.first + row, 1)[0] }
    }

    /// Writes one row of a piece.
    #[inline(always)]
    unsafe fn write(&self, piece: Piece, row: usize, to: *mut T) {
        // SAFETY: the caller gives room for the piece, apart from its node.
        let (from, to) =
            unsafe { (self.row(piece.node, row), std::slice::from_raw_parts_mut(to, piece.len)) };
        if let [number] = *from { to.fill(number) } else { to.copy_from_slice(from) }
    }

    /// The pieces side by side as a matrix, in spare place `which` unless they are one node.
    #[inline(always)]
    unsafe fn joined(&self, pieces: &[Piece], width: usize, which: usize) -> *mut T {
        if let [Piece { node, .. }] = *pieces
            && self.call.compiled.network.nodes[node].width == width
        {
            return self.at(self.layout.places[node]);
        }
        let spare = self.at(self.layout.spare[0] + which * self.layout.spare[1]);
        for (offset, piece) in placed(pieces) {
            for row in 0..self.rows {
                // SAFETY: a spare place is as wide as any node or factor.
                unsafe { self.write(piece, row, spare.add(row * width + offset)) };
            }
        }
        spare
    }

    #[inline(always)]
    unsafe fn compute<L: Lanes<T>>(&self, lanes: L, index: usize) {
        let (call, network) = (self.call, &self.call.compiled.network);
        let (width, out) = (network.nodes[index].width, self.at(self.layout.places[index]));
        // SAFETY: a node's place is apart from those of the nodes that it reads. Flat maps run
        // over whole tiles, whose rows past the end hold earlier numbers.
        unsafe {
            let rows = std::slice::from_raw_parts_mut(out, self.rows * width)
                .chunks_exact_mut(width)
                .enumerate();
            match network.nodes[index].work {
                Work::Load { feed, offset } => {
                    for (row, out) in rows {
                        self.load(feed, offset, row, out);
                    }
                }
                Work::Number(number) => {
                    std::slice::from_raw_parts_mut(out, self.rows).fill(T::of(call.numbers[number]))
                }
                Work::Keep { dropout, offset } => {
                    let (noise, key) = (call.noises[dropout], noise_key(&call.noises[dropout]));
                    for (row, out) in rows {
                        let edge = self.id(EDGE_LIST, row);
                        for (column, out) in (offset as u32..).zip(out) {
                            let kept = rng::cell_bits(key, edge, column) >= noise.threshold;
                            *out = if kept { T::of(noise.scale) } else { T::ZERO };
                        }
                    }
                }
                Work::Map(op, nodes) => {
                    let mut args = [self.scratch.cast_const(); 3];
                    for which in 0..op.arity() {
                        args[which] =
                            self.joined(&[Piece { node: nodes[which], len: width }], width, which);
                    }
                    lanes.enter(
                        #[inline(always)]
                        || map_flat(op, args, out, self.rows * width),
                    );
                }
                Work::Sum(node) => {
                    for (row, out) in rows {
                        out[0] = reduced(self.row(node, row), T::ZERO, |a, b| a + b);
                    }
                }
                Work::Largest(node) => {
                    for (row, out) in rows {
                        out[0] = reduced(self.row(node, row), T::NEG_INFINITY, T::raised_to);
                    }
                }
                Work::Product { ref pieces, weight } => {
                    let (depth, stride) =
                        (network.weights[weight][0], padded_weight(network.weights[weight])[1]);
                    let left = Matrix {
                        first: self.joined(pieces, depth, 0).cast(),
                        stride: depth,
                        step: 1,
                    };
                    let right = Matrix { first: call.weights[weight].host(), stride, step: 1 };
                    let out = Matrix { first: out.cast(), stride: width, step: 1 };
                    self.simd.run(Multiplication {
                        out,
                        rows: self.rows,
                        factors: (left, right, depth),
                    });
                }
                Work::Part { product, offset } => {
                    rows.for_each(|(row, out)| {
                        out.copy_from_slice(&self.row(product, row)[offset..][..width])
                    });
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn load(&self, feed: usize, offset: usize, row: usize, out: &mut [T]) {
        let (view, feed) = (self.call.feeds[feed], self.call.compiled.network.feeds[feed]);
        // SAFETY: the feed has a row for each id of its list.
        unsafe {
            let id = feed.list.map_or(0, |list| match list {
                POSITIONS => self.first + row,
                list => self.id(list, row) as usize,
            });
            let start = id * feed.width + offset;
            match feed.storage {
                Storage::Real if view.dtype.is_half() => {
                    widen(view.dtype, slice(view, start, out.len()), out)
                }
                Storage::Real | Storage::Stats => {
                    out.copy_from_slice(slice(view, start, out.len()))
                }
                Storage::Bytes => {
                    let flags = slice::<u8>(view, start, out.len());
                    out.iter_mut().zip(flags).for_each(|(out, &flag)| *out = T::of(flag.into()));
                }
                Storage::Winners => {
                    let (winners, edge) =
                        (slice::<u32>(view, start, out.len()), self.id(EDGE_LIST, row));
                    out.iter_mut()
                        .zip(winners)
                        .for_each(|(out, &own)| *out = if own == edge { T::ONE } else { T::ZERO });
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn store(&self, index: usize, offset: usize, piece: Piece) {
        let (view, store) = (self.call.stores[index], &self.call.compiled.network.stores[index]);
        let (width, task) = (store.width(), self.first / TASK);
        // SAFETY: the store has a row for each position, edge, destination or task. Only the task in
        // which a destination's edges start adds to its row.
        unsafe {
            let at = |rows: Ptr, row: usize| slice_mut::<T>(rows, row * width + offset, piece.len);
            let earlier = earlier_run(self.call, task);
            for row in 0..self.rows {
                let (values, to) = (self.row(piece.node, row), |row| at(view.ptr, row));
                match store.room {
                    Room::Strip | Room::Edges if view.dtype.is_half() => {
                        let by_edge = store.room == Room::Edges;
                        let id = if by_edge {
                            self.id(EDGE_LIST, row) as usize
                        } else {
                            self.first + row
                        };
                        let to = slice_mut::<u16>(view, id * width + offset, piece.len);
                        to.chunks_mut(values.len()).for_each(|to| round(view.dtype, values, to));
                    }
                    Room::Strip => self.write(piece, row, to(self.first + row).as_mut_ptr()),
                    Room::Edges => {
                        self.write(piece, row, to(self.id(EDGE_LIST, row) as usize).as_mut_ptr())
                    }
                    Room::Destinations => match self.id(End::Dst as usize, row) {
                        id if Some(id) == earlier => add(at(self.carried[index], task), values),
                        id => add(to(id as usize), values),
                    },
                    Room::Total => add(to(task), values),
                }
            }
        }
    }
}
