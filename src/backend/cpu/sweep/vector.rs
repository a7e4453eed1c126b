//! The loops over the vectors of a batch, where nearly all of the time goes.
//!
//! Every function here requires that its [`Rows`] address `heads` vectors of `width` for each edge
//! that it is given, and that its output has room for what it writes.

use std::ops::Range;

use super::batch::{MAX_BATCH, Prefetcher};
use crate::backend::cpu::lanes::Lanes;
use crate::backend::cpu::real::{Real, with_op};
use crate::plan::Op;

/// A [`Location`](super::code::Location) resolved for one thread.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a, T> {
    pub base: *const T,
    pub index: &'a [u32; MAX_BATCH],
    pub stride: usize,
    pub head_stride: usize,
}

impl<T> Rows<'_, T> {
    #[inline(always)]
    pub fn at(&self, edge: usize, head: usize) -> *const T {
        let row = self.index[edge % MAX_BATCH] as usize;
        self.base.wrapping_add(row * self.stride + head * self.head_stride)
    }
}

/// The sizes of a value.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub heads: usize,
    pub width: usize,
}

impl Extent {
    /// As one long head, if the heads of all `rows` lie back to back.
    #[inline(always)]
    pub fn flattened<T>(self, rows: &[Rows<T>]) -> Self {
        let adjacent = rows.iter().all(|rows| rows.head_stride == self.width);
        if adjacent { Self { heads: 1, width: self.heads * self.width } } else { self }
    }
}

/// `op` on 16 elements. The fixed size lets the compiler use whole registers.
#[inline(always)]
unsafe fn map_block<T: Real>(
    f: &impl Fn(T, T, T) -> T,
    args: [*const T; 3],
    out: *mut T,
    at: usize,
) {
    // SAFETY: the caller passes 16 elements from `at` in each.
    unsafe {
        let read = |from: *const T| from.add(at).cast::<[T; 16]>().read_unaligned();
        let (mut a, b, c) = (read(args[0]), read(args[1]), read(args[2]));
        for i in 0..16 {
            a[i] = f(a[i], b[i], c[i]);
        }
        out.add(at).cast::<[T; 16]>().write_unaligned(a);
    }
}

/// `op` on `len` elements of scratch, rounded up to 16.
#[inline(always)]
pub(super) unsafe fn map_flat<T: Real>(op: Op, args: [*const T; 3], out: *mut T, len: usize) {
    with_op!(op, T, |f| for block in 0..len.div_ceil(16) {
        // SAFETY: scratch rows are multiples of 16 long.
        unsafe { map_block(&f, args, out, block * 16) }
    });
}

#[inline(always)]
pub(super) unsafe fn map<T: Real>(
    op: Op,
    args: [Rows<T>; 3],
    mut out: *mut T,
    edges: usize,
    extent: Extent,
    ahead: &mut Prefetcher,
) {
    let Extent { heads, width } = extent.flattened(&args);
    with_op!(op, T, |f| for edge in 0..edges {
        ahead.tick();
        for head in 0..heads {
            let from = [args[0].at(edge, head), args[1].at(edge, head), args[2].at(edge, head)];
            // SAFETY: the module's requirement. The last block overlaps the one before it, which
            // is harmless because the output is not an input.
            unsafe {
                if width < 16 {
                    (0..width).for_each(|i| {
                        *out.add(i) = f(*from[0].add(i), *from[1].add(i), *from[2].add(i))
                    });
                } else {
                    for block in 0..width.div_ceil(16) {
                        map_block(&f, from, out, (block * 16).min(width - 16));
                    }
                }
                out = out.add(width);
            }
        }
    });
}

/// Writes `[edges, heads]` dot products, `edges` rounded up to 4.
#[inline(always)]
pub(super) unsafe fn dot<T: Real, L: Lanes<T>>(
    lanes: L,
    [a, b]: [Rows<T>; 2],
    out: *mut T,
    edges: usize,
    Extent { heads, width }: Extent,
    ahead: &mut Prefetcher,
) {
    let whole = width / L::LEN * L::LEN;
    for edge in (0..edges).step_by(4) {
        let mut x = [a.at(edge, 0), a.at(edge + 1, 0), a.at(edge + 2, 0), a.at(edge + 3, 0)];
        let mut y = [b.at(edge, 0), b.at(edge + 1, 0), b.at(edge + 2, 0), b.at(edge + 3, 0)];
        for head in 0..heads {
            ahead.tick();
            let mut sums = [lanes.splat(T::ZERO); 4];
            // SAFETY: the module's requirement; entries past the batch's end are valid rows.
            unsafe {
                let mut at = 0;
                while at < whole {
                    for i in 0..4 {
                        sums[i] = lanes.mul_add(
                            lanes.load(x[i].add(at)),
                            lanes.load(y[i].add(at)),
                            sums[i],
                        );
                    }
                    at += L::LEN;
                }
                if whole < width {
                    for i in 0..4 {
                        let x = lanes.load_first(x[i].add(whole), width - whole);
                        sums[i] = lanes.mul_add(
                            x,
                            lanes.load_first(y[i].add(whole), width - whole),
                            sums[i],
                        );
                    }
                }
                for i in 0..4 {
                    *out.add((edge + i) * heads + head) = lanes.sum(sums[i]);
                    (x[i], y[i]) =
                        (x[i].wrapping_add(a.head_stride), y[i].wrapping_add(b.head_stride));
                }
            }
        }
    }
}

/// Adds `scale * value` over some edges to one row, or overwrites the row if `fresh`.
pub(super) struct RowSum<'a, T> {
    pub value: Rows<'a, T>,
    /// `[edges, heads]`, or null for 1.
    pub scale: *const T,
    pub extent: Extent,
    pub edges: Range<usize>,
    pub out: *mut T,
    pub fresh: bool,
}

impl<T: Real> RowSum<'_, T> {
    #[inline(always)]
    pub unsafe fn run<L: Lanes<T>>(&self, lanes: L, ahead: &mut Prefetcher) {
        let Extent { heads, width } = self.extent;
        let vectors = width.div_ceil(L::LEN);
        let mut head = 0;
        // SAFETY: each block lies within the heads and the width.
        unsafe {
            while head + 4 <= heads && vectors <= 2 {
                match vectors {
                    1 => self.block::<L, 4, 1>(lanes, head, 0, ahead),
                    _ => self.block::<L, 4, 2>(lanes, head, 0, ahead),
                }
                head += 4;
            }
            for head in head..heads {
                let mut done = 0;
                while done < vectors {
                    let column = done * L::LEN;
                    let count = 1 << (vectors - done).min(8).ilog2();
                    match count {
                        8 => self.block::<L, 1, 8>(lanes, head, column, ahead),
                        4 => self.block::<L, 1, 4>(lanes, head, column, ahead),
                        2 => self.block::<L, 1, 2>(lanes, head, column, ahead),
                        _ => self.block::<L, 1, 1>(lanes, head, column, ahead),
                    }
                    done += count;
                }
            }
        }
    }

    /// `H` heads of `V` vectors, kept in registers over the edges. The last vector may be partial.
    #[inline(always)]
    unsafe fn block<L: Lanes<T>, const H: usize, const V: usize>(
        &self,
        lanes: L,
        head: usize,
        column: usize,
        ahead: &mut Prefetcher,
    ) {
        let Extent { heads, width } = self.extent;
        let last = (width - column - (V - 1) * L::LEN).min(L::LEN);
        let mut sums = [[lanes.splat(T::ZERO); V]; H];
        // SAFETY: the module's requirement, and `last` keeps the final vector within the width.
        unsafe {
            for edge in self.edges.clone() {
                ahead.tick();
                let from = self.value.at(edge, head).add(column);
                for (h, sums) in sums.iter_mut().enumerate() {
                    let scale = if self.scale.is_null() {
                        T::ONE
                    } else {
                        *self.scale.add(edge * heads + head + h)
                    };
                    for (v, sum) in sums.iter_mut().enumerate() {
                        let from = from.add(h * self.value.head_stride + v * L::LEN);
                        let value =
                            if v + 1 < V { lanes.load(from) } else { lanes.load_first(from, last) };
                        *sum = lanes.mul_add(value, lanes.splat(scale), *sum);
                    }
                }
            }
            for (h, sums) in sums.iter().enumerate() {
                for (v, &sum) in sums.iter().enumerate() {
                    let to = self.out.add((head + h) * width + column + v * L::LEN);
                    if v + 1 < V || last == L::LEN {
                        lanes.store(
                            to,
                            if self.fresh { sum } else { lanes.add(sum, lanes.load(to)) },
                        );
                    } else {
                        let sum = if self.fresh {
                            sum
                        } else {
                            lanes.add(sum, lanes.load_first(to, last))
                        };
                        lanes.store_first(to, last, sum);
                    }
                }
            }
        }
    }
}

/// Multiplies `len` elements by `factor`.
#[inline(always)]
pub(super) unsafe fn scale<T: Real, L: Lanes<T>>(lanes: L, values: *mut T, len: usize, factor: T) {
    let (factor, zero) = (lanes.splat(factor), lanes.splat(T::ZERO));
    let whole = len / L::LEN * L::LEN;
    // SAFETY: the caller passes `len` elements.
    unsafe {
        for at in (0..whole).step_by(L::LEN) {
            lanes.store(values.add(at), lanes.mul_add(lanes.load(values.add(at)), factor, zero));
        }
        if whole < len {
            let tail = lanes.load_first(values.add(whole), len - whole);
            lanes.store_first(values.add(whole), len - whole, lanes.mul_add(tail, factor, zero));
        }
    }
}
