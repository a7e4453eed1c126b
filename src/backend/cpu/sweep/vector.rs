//! The loops that compute a batch's values.
//!
//! Every function here requires that its [`BatchRows`] address `heads` vectors of `width` for each edge
//! that it is given, and that its output has room for what it writes.

use super::rows::{BatchRows, Extent, request};
use crate::DType;
use crate::backend::cpu::halves::widen;
use crate::backend::cpu::lanes::Lanes;
use crate::backend::cpu::real::{Real, with_op};
use crate::ir::Op;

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
pub(in crate::backend::cpu) unsafe fn map_flat<T: Real>(
    op: Op,
    args: [*const T; 3],
    out: *mut T,
    len: usize,
) {
    with_op!(op, T, |f| for block in 0..len.div_ceil(16) {
        // SAFETY: scratch rows are multiples of 16 long.
        unsafe { map_block(&f, args, out, block * 16) };
        // Without this the compiler may vectorise across the blocks, with gathers and scatters.
        std::hint::black_box(());
    });
}

#[inline(always)]
pub(super) unsafe fn map<T: Real>(
    op: Op,
    args: [BatchRows<T>; 3],
    mut out: *mut T,
    edges: usize,
    extent: Extent,
) {
    let Extent { heads, width } = extent.flattened(&args);
    let moves = args[0].moves() || args[1].moves();
    with_op!(op, T, |f| for edge in 0..edges {
        let mut from = [args[0].at(edge, 0), args[1].at(edge, 0), args[2].at(edge, 0)];
        // The third operand is a constant, or has been read before.
        let distance = |i: usize| args[i].later(edge, 0).addr().wrapping_sub(from[i].addr());
        let distances = [distance(0), distance(1)];
        let ask = |from: [*const T; 3], at: usize| {
            if moves {
                (0..2).for_each(|i| {
                    request(from[i].wrapping_byte_add(distances[i]).wrapping_add(at), 16)
                });
            }
        };
        for _ in 0..heads {
            // SAFETY: the module's requirement. The last block overlaps the one before it, which
            // is harmless because the output is not an input.
            unsafe {
                if width < 16 {
                    (0..width).for_each(|i| {
                        *out.add(i) = f(*from[0].add(i), *from[1].add(i), *from[2].add(i))
                    });
                } else {
                    let mut at = 0;
                    while at + 16 < width {
                        ask(from, at);
                        map_block(&f, from, out, at);
                        at += 16;
                    }
                    map_block(&f, from, out, width - 16);
                }
                ask(from, width.saturating_sub(1) / 16 * 16);
                out = out.add(width);
            }
            (0..3).for_each(|i| from[i] = from[i].wrapping_add(args[i].head_stride));
        }
    });
}

/// Writes `[edges, heads]` dot products, their number rounded up to 4.
#[inline(always)]
pub(super) unsafe fn dot<T: Real, L: Lanes<T>>(
    lanes: L,
    args: [BatchRows<T>; 2],
    out: *mut T,
    edges: usize,
    extent: Extent,
) {
    // SAFETY: the module's requirement.
    unsafe {
        match extent.width.div_ceil(L::LEN) {
            1 => dots::<T, L, 1, false>(lanes, args, out, edges, extent),
            2 => dots::<T, L, 2, false>(lanes, args, out, edges, extent),
            3 => dots::<T, L, 3, false>(lanes, args, out, edges, extent),
            4 => dots::<T, L, 4, false>(lanes, args, out, edges, extent),
            vectors => match vectors % 4 {
                1 => dots::<T, L, 1, true>(lanes, args, out, edges, extent),
                2 => dots::<T, L, 2, true>(lanes, args, out, edges, extent),
                3 => dots::<T, L, 3, true>(lanes, args, out, edges, extent),
                _ => dots::<T, L, 4, true>(lanes, args, out, edges, extent),
            },
        }
    }
}

/// Heads that end in `V` vectors, the last of which may be partial. If `LONG`, groups of four
/// vectors come before them.
#[inline(always)]
unsafe fn dots<T: Real, L: Lanes<T>, const V: usize, const LONG: bool>(
    lanes: L,
    [a, b]: [BatchRows<T>; 2],
    out: *mut T,
    edges: usize,
    Extent { heads, width }: Extent,
) {
    let lead = if LONG { (width.div_ceil(L::LEN) - V) * L::LEN } else { 0 };
    let last = lanes.first(width - lead - (V - 1) * L::LEN);
    let zero = lanes.splat(T::ZERO);
    // Four heads' lanes are added up together.
    let (mut waiting, mut cell) = ([zero; 4], 0);
    // SAFETY: the module's requirement, and `last` keeps the final vector within the width.
    unsafe {
        for edge in 0..edges {
            let (mut x, mut y) = (a.at(edge, 0), b.at(edge, 0));
            let mut later = [a.later(edge, 0), b.later(edge, 0)];
            for _ in 0..heads {
                let mut sum = zero;
                if LONG {
                    let (mut sums, mut at) = ([zero; 4], 0);
                    while at < lead {
                        later.iter().for_each(|later| request(later.wrapping_add(at), 4 * L::LEN));
                        for sum in &mut sums {
                            *sum =
                                lanes.mul_add(lanes.load(x.add(at)), lanes.load(y.add(at)), *sum);
                            at += L::LEN;
                        }
                    }
                    sum = lanes.add(lanes.add(sums[0], sums[1]), lanes.add(sums[2], sums[3]));
                }
                later.iter().for_each(|later| request(later.wrapping_add(lead), V * L::LEN));
                for at in (0..V - 1).map(|v| lead + v * L::LEN) {
                    sum = lanes.mul_add(lanes.load(x.add(at)), lanes.load(y.add(at)), sum);
                }
                let at = lead + (V - 1) * L::LEN;
                let tails = [lanes.load_part(x.add(at), last), lanes.load_part(y.add(at), last)];
                waiting[cell % 4] = lanes.mul_add(tails[0], tails[1], sum);
                cell += 1;
                if cell % 4 == 0 {
                    out.add(cell - 4).cast::<[T; 4]>().write(lanes.sums(waiting));
                }
                (x, y) = (x.wrapping_add(a.head_stride), y.wrapping_add(b.head_stride));
                later =
                    [later[0].wrapping_add(a.head_stride), later[1].wrapping_add(b.head_stride)];
            }
        }
        if cell % 4 != 0 {
            out.add(cell / 4 * 4).cast::<[T; 4]>().write(lanes.sums(waiting));
        }
    }
}

/// Copies `[edges, heads]` scalars.
#[inline(always)]
pub(super) unsafe fn fetch<T: Real>(from: BatchRows<T>, to: *mut T, edges: usize, heads: usize) {
    // SAFETY: the module's requirement.
    unsafe {
        match (heads, from.head_stride) {
            (1, _) => fetch_fields::<T, 1, 1, 1>(from, [to], edges, 1),
            (4, 1) => fetch_fields::<T, 4, 1, 1>(from, [to], edges, 4),
            (8, 1) => fetch_fields::<T, 8, 1, 1>(from, [to], edges, 8),
            (_, 1) => fetch_fields::<T, 1, 1, 1>(from, [to], edges, heads),
            _ => fetch_fields::<T, 1, 0, 1>(from, [to], edges, heads),
        }
    }
}

/// Copies the three statistics of each edge and head, each to an array of its own.
#[inline(always)]
pub(super) unsafe fn fetch_stats<T: Real>(
    from: BatchRows<T>,
    to: [*mut T; 3],
    edges: usize,
    heads: usize,
) {
    // SAFETY: the module's requirement; statistics are `[rows, heads, 4]`.
    unsafe {
        match heads {
            1 => fetch_fields::<T, 1, 4, 3>(from, to, edges, 1),
            _ if heads.is_multiple_of(4) => fetch_fields::<T, 4, 4, 3>(from, to, edges, heads),
            _ => fetch_fields::<T, 1, 4, 3>(from, to, edges, heads),
        }
    }
}

/// Copies `F` fields of heads that are `STEP` apart, `N` heads at a time.
#[inline(always)]
unsafe fn fetch_fields<T: Real, const N: usize, const STEP: usize, const F: usize>(
    from: BatchRows<T>,
    to: [*mut T; F],
    edges: usize,
    heads: usize,
) {
    for edge in 0..edges {
        let (row, later) = (from.at(edge, 0), from.later(edge, 0));
        for first in (0..heads / N).map(|group| group * N) {
            request(later.wrapping_add(first * STEP), 1);
            // SAFETY: the module's requirement.
            unsafe {
                let mut fields = [[T::ZERO; N]; F];
                for (field, values) in fields.iter_mut().enumerate() {
                    (0..N).for_each(|i| values[i] = *row.add((first + i) * STEP + field));
                }
                for (to, values) in to.iter().zip(fields) {
                    to.add(edge * heads + first).cast::<[T; N]>().write(values);
                }
            }
        }
    }
}

/// Widens each edge's 16-bit vectors into scratch.
#[inline(never)]
pub(super) unsafe fn fetch_halves<T: Real>(
    dtype: DType,
    from: BatchRows<u16>,
    to: *mut T,
    edges: usize,
    extent: Extent,
) {
    let Extent { heads, width } = extent.flattened(&[from]);
    for edge in 0..edges {
        from.request(edge);
        for head in 0..heads {
            // SAFETY: the module's requirement.
            unsafe {
                let to =
                    std::slice::from_raw_parts_mut(to.add((edge * heads + head) * width), width);
                widen(dtype, std::slice::from_raw_parts(from.at(edge, head), width), to);
            }
        }
    }
}
