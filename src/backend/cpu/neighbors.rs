//! Neighbour lists by cell lists. `cuda/neighbors.cu` has the same steps.

use std::array::from_fn;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::{Cpu, slice, slice_mut};
use crate::backend::Address;
use crate::backend::neighbors::{Frame, Point, Search, SearchStep};
use crate::rng::mix32;

pub(super) fn search(cpu: &Cpu, step: SearchStep, call: &Search) {
    // SAFETY: the frames and the positions have these sizes, and nothing writes them.
    let (frames, positions) = unsafe {
        (slice(call.frames, 0, call.graphs), slice(call.positions, 0, call.len * call.width))
    };
    let space = Space { call, frames, positions };
    cpu.threads.ranges(call.len, 512, |range| {
        // SAFETY: `structure/neighbors.rs` has given the step what it uses, at full size. Each
        // point writes only what is its own.
        range.for_each(|at| unsafe {
            match step {
                SearchStep::Hash => {
                    let own = space.point(at as u32);
                    call.keys.host::<u32>().add(at).write(space.bucket(own.graph, own.bin) as u32);
                }
                SearchStep::Arrange => {
                    call.points
                        .host::<Point>()
                        .add(at)
                        .write(space.point(slice(call.order, at, 1)[0]));
                }
                SearchStep::Count => space.count(&slice(call.points, at, 1)[0]),
                SearchStep::Fill => space.fill(&slice(call.points, at, 1)[0]),
            }
        })
    });
}

struct Space<'a> {
    call: &'a Search,
    frames: &'a [Frame],
    positions: &'a [f64],
}

fn dot(a: [f64; 3], b: &[f64], step: usize) -> f64 {
    a[0] * b[0] + a[1] * b[step] + a[2] * b[2 * step]
}

impl Space<'_> {
    fn position(&self, id: u32) -> &[f64] {
        &self.positions[id as usize * self.call.width..][..self.call.width]
    }

    fn point(&self, id: u32) -> Point {
        let graph = self.frames.partition_point(|frame| frame.end <= id);
        let place = from_fn(|k| self.position(id).get(k).copied().unwrap_or(0.0));
        let mut own = Point { place, bin: [0; 3], wraps: [0; 3], graph: graph as u32, id };
        for k in 0..3 {
            let bin = dot(place, &self.frames[graph].to_bins[3 * k..], 1).floor();
            let bins = f64::from(self.frames[graph].bins[k]);
            let wraps = if bins > 0.0 { (bin / bins).floor() } else { 0.0 };
            (own.bin[k], own.wraps[k]) =
                ((bin - wraps * bins).clamp(-1e9, 1e9) as i32, wraps as i32);
        }
        own
    }

    fn bucket(&self, graph: u32, bin: [i32; 3]) -> usize {
        let key = bin.into_iter().rev().fold(graph, |key, bin| mix32(key).wrapping_add_signed(bin));
        key as usize & (self.call.buckets - 1)
    }

    /// Calls `visit` with each neighbour, its shift and its squared distance, until that returns
    /// false. The own bin comes first.
    ///
    /// # Safety
    /// The points have been arranged.
    #[inline(always)]
    unsafe fn each_neighbor(&self, own: &Point, mut visit: impl FnMut(u32, [i32; 3], f64) -> bool) {
        let (call, frame) = (self.call, &self.frames[own.graph as usize]);
        // SAFETY: the caller's promise.
        let (starts, points) = unsafe {
            (
                slice::<u32>(call.starts, 0, call.buckets + 1),
                slice::<Point>(call.points, 0, call.len),
            )
        };
        let along = |k: usize| {
            let (reach, bins) = (frame.reach[k] as i32, frame.bins[k] as i32);
            (0..=2 * reach).map(move |step| {
                let bin = own.bin[k] + if step <= reach { step } else { reach - step };
                let image =
                    if bins == 0 || (0..bins).contains(&bin) { 0 } else { bin.div_euclid(bins) };
                (bin - image * bins, image)
            })
        };
        for z in along(2) {
            for y in along(1) {
                for x in along(0) {
                    let (bin, image) = ([x.0, y.0, z.0], [x.1, y.1, z.1]);
                    let key = self.bucket(own.graph, bin);
                    for other in &points[starts[key] as usize..starts[key + 1] as usize] {
                        let shift = from_fn(|k| {
                            image[k].wrapping_add(own.wraps[k]).wrapping_sub(other.wraps[k])
                        });
                        let is_itself = other.id == own.id && shift == [0; 3] && call.loops == 0;
                        if (other.graph, other.bin) != (own.graph, bin) || is_itself {
                            continue;
                        }
                        let square = self.square(frame, own, other, shift);
                        if square < frame.square && !visit(other.id, shift, square) {
                            return;
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn square(&self, frame: &Frame, own: &Point, other: &Point, shift: [i32; 3]) -> f64 {
        let mut square = 0.0;
        for k in 0..3 {
            let moved =
                if shift == [0; 3] { 0.0 } else { dot(shift.map(f64::from), &frame.cell[k..], 3) };
            let gap = other.place[k] - own.place[k] + moved;
            square += gap * gap;
        }
        if self.call.width > 3 {
            let rest = self.position(other.id).iter().zip(self.position(own.id)).skip(3);
            rest.for_each(|(far, near)| square += (far - near) * (far - near));
        }
        square
    }

    /// # Safety
    /// The points have been arranged, and there are offsets and a total.
    unsafe fn count(&self, own: &Point) {
        const REPORT: u32 = 1024;
        let (call, frame) = (self.call, &self.frames[own.graph as usize]);
        let (mut count, mut reported, limit) = (0, 0, call.limit as u64);
        // SAFETY: the caller's promise. The total is only ever used as an atomic.
        unsafe {
            let total = AtomicU64::from_ptr(call.total.host());
            if frame.square == f64::INFINITY {
                count = frame.most;
            } else if frame.most > 0 && total.load(Relaxed) <= limit {
                self.each_neighbor(own, |_, _, _| {
                    count += 1;
                    if count - reported < REPORT {
                        return count < frame.most;
                    }
                    reported = count;
                    total.fetch_add(REPORT.into(), Relaxed) <= limit && count < frame.most
                });
            }
            call.offsets.host::<u32>().add(own.id as usize).write(count);
            total.fetch_add((count - reported).into(), Relaxed);
        }
    }

    /// # Safety
    /// The points have been arranged, the offsets are summed, and the edges and flags have room.
    unsafe fn fill(&self, own: &Point) {
        let (call, id) = (self.call, own.id as usize);
        // SAFETY: the caller's promise. Flags are only ever used as atomics, and the edges between
        // a point's offsets are its own.
        unsafe {
            let flag = |at: usize| AtomicU32::from_ptr(call.flags.host::<u32>().add(at));
            if flag(id).load(Relaxed) != 0 {
                return;
            }
            let [first, end] = [0, 1].map(|i| slice::<u32>(call.offsets, id + i, 1)[0] as usize);
            let (len, mut next) = (end - first, 0);
            let sources = slice_mut::<u32>(call.sources, first, len);
            let mut shifts =
                (!call.shifts.is_null()).then(|| slice_mut::<[i32; 3]>(call.shifts, first, len));
            let mut squares =
                (!call.squares.is_null()).then(|| slice_mut::<f64>(call.squares, first, len));
            slice_mut::<u32>(call.destinations, first, len).fill(own.id);
            if len > 0 {
                self.each_neighbor(own, |source, shift, square| {
                    let precedes =
                        |squares: &[f64], at: usize| (square, source) < (squares[at], sources[at]);
                    let later = squares.as_ref().map_or(0, |squares| {
                        (0..next).rev().take_while(|&at| precedes(squares, at)).count()
                    });
                    let at = next - later;
                    if at < len {
                        next = len.min(next + 1);
                        insert(&mut sources[at..next], source);
                        shifts.iter_mut().for_each(|shifts| insert(&mut shifts[at..next], shift));
                        squares
                            .iter_mut()
                            .for_each(|squares| insert(&mut squares[at..next], square));
                    }
                    squares.is_some() || next < len
                });
            }
            flag(if next == len { id } else { call.len + own.graph as usize }).store(1, Relaxed);
        }
    }
}

/// Puts `item` first, and drops the last.
#[inline(always)]
fn insert<E: Copy>(items: &mut [E], item: E) {
    if items.len() > 1 {
        items.copy_within(..items.len() - 1, 1);
    }
    items[0] = item;
}
