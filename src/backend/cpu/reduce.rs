//! Reductions along an axis, and kernels that work on whole rows.

use std::ops::Range;

use super::elementwise::PIECE;
use super::lanes::{LaneJob, Lanes, vectorized};
use super::real::Real;
use super::{Cpu, slice, slice_mut};
use crate::Reduce;
use crate::backend::Address;
use crate::backend::calls::{Mask, Reduction, RowKernel, RowOp};

/// The sum of `term(0..len)`, in an order that vectorises.
#[inline(always)]
fn sum_of<T: Real>(a: &[T], b: &[T], term: impl Fn(T, T) -> T) -> T {
    let ((blocks_a, tail_a), (blocks_b, tail_b)) = (a.as_chunks::<16>(), b.as_chunks::<16>());
    let mut total = T::ZERO;
    if !blocks_a.is_empty() {
        let mut lanes = [T::ZERO; 16];
        for (a, b) in blocks_a.iter().zip(blocks_b) {
            (0..16).for_each(|i| lanes[i] += term(a[i], b[i]));
        }
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|i| lanes[i] += lanes[i + half]);
        }
        total = lanes[0];
    }
    tail_a.iter().zip(tail_b).fold(total, |total, (&a, &b)| total + term(a, b))
}

/// The mask bytes of `row`, if there is a mask.
#[inline(always)]
fn mask_row<'a>(mask: Option<Mask>, row: usize, width: usize) -> Option<&'a [u8]> {
    // SAFETY: a mask is `[mask.rows, width]`.
    mask.map(|mask| unsafe { slice(mask.bytes, row % mask.rows * width, width) })
}

/// Sets `out` to the sum of the rows of `input`, with a factor for each run of `width` elements.
#[inline(always)]
fn add_scaled<T: Real>(out: &mut [T], input: &[T], factors: &[T], width: usize) {
    out.fill(T::ZERO);
    for (row, factors) in input.chunks_exact(out.len()).zip(factors.chunks_exact(out.len() / width))
    {
        let runs = out.chunks_exact_mut(width).zip(row.chunks_exact(width));
        for ((sums, run), &factor) in runs.zip(factors).filter(|(_, factor)| **factor != T::ZERO) {
            sums.iter_mut().zip(run).for_each(|(sum, &value)| *sum += factor * value);
        }
    }
}

pub(super) fn reduce<T: Real>(cpu: &Cpu, call: &Reduction) {
    let Reduction { by, outer, len, inner, piece, .. } = *call;
    let pieces = len.div_ceil(piece);
    cpu.threads.ranges(outer * pieces, PIECE / (piece * inner), |range| {
        vectorized!(T, cpu.simd, {
            for index in range {
                let (row, first) = (index / pieces, index % pieces * piece);
                let count = piece.min(len - first);
                // SAFETY: the shapes are those of the call, and tasks write disjoint rows.
                let (input, out) = unsafe {
                    let input = slice::<T>(call.input, (row * len + first) * inner, count * inner);
                    (input, slice_mut::<T>(call.out, index * inner, inner))
                };
                if let Some((factors, parts)) = call.factors {
                    // SAFETY: there are `parts` factors for each of the input's rows.
                    let factors =
                        unsafe { slice::<T>(factors, (row * len + first) * parts, count * parts) };
                    add_scaled(out, input, factors, inner / parts);
                    continue;
                }
                if by == Reduce::Sum && inner == 1 {
                    out[0] = sum_of(input, input, |a, _| a);
                    continue;
                }
                out.fill(T::ZERO);
                if by == Reduce::Sum {
                    for part in input.chunks_exact(inner) {
                        (0..inner).for_each(|i| out[i] += part[i]);
                    }
                    continue;
                }
                // SAFETY: the winners have the output's shape.
                let winners = unsafe { slice_mut::<u32>(call.winners, index * inner, inner) };
                winners.fill(u32::MAX);
                let mask = mask_row(call.mask, row, len);
                for (position, part) in input.chunks_exact(inner).enumerate() {
                    if mask.is_some_and(|mask| mask[position] == 0) {
                        continue;
                    }
                    for i in 0..inner {
                        if winners[i] == u32::MAX || part[i].beats(out[i], by == Reduce::Max) {
                            (out[i], winners[i]) = (part[i], position as u32);
                        }
                    }
                }
            }
        });
    });
}

/// Turns scores into weights in place. Returns the shift and the sum of the shifted powers.
#[inline(always)]
pub(super) fn softmax<T: Real>(scores: &mut [T]) -> (T, T) {
    let shift = reduced(scores, T::NEG_INFINITY, T::raised_to).as_shift();
    for score in scores.iter_mut() {
        *score = (*score - shift).exp();
    }
    let sum = sum_of(scores, scores, |a, _| a);
    let reciprocal = sum.reciprocal_or_zero();
    scores.iter_mut().for_each(|weight| *weight *= reciprocal);
    (shift, sum)
}

#[inline(always)]
pub(super) fn dot<T: Real>(a: &[T], b: &[T]) -> T {
    sum_of(a, b, |a, b| a * b)
}

/// Folds in 16 chains, which the compiler makes one vector.
#[inline(always)]
pub(super) fn reduced<T: Real>(values: &[T], neutral: T, fold: impl Fn(T, T) -> T) -> T {
    let (blocks, rest) = values.as_chunks::<16>();
    let mut chains = [neutral; 16];
    if !blocks.is_empty() {
        for block in blocks {
            chains = std::array::from_fn(|lane| fold(chains[lane], block[lane]));
        }
        for half in [8, 4, 2, 1] {
            (0..half).for_each(|lane| chains[lane] = fold(chains[lane], chains[lane + half]));
        }
    }
    rest.iter().fold(chains[0], |total, &value| fold(total, value))
}

/// The widest rows that [`ShortDots`] takes. Longer ones need several chains of additions.
const SHORT: usize = 64;

/// The dot products of some short rows, whose lanes are added up four rows at a time.
struct ShortDots<'a>(&'a RowKernel<'a>, Range<usize>);

impl<T: Real> LaneJob<T> for ShortDots<'_> {
    #[inline(always)]
    fn run<L: Lanes<T>>(self, lanes: L) {
        let Self(&RowKernel { op, width, input, out, .. }, range) = self;
        let RowOp::Dot { other, rows, stride } = op else { return };
        let (whole, zero) = ((width - 1) / L::LEN * L::LEN, lanes.splat(T::ZERO));
        let (last, mut own) = (lanes.first(width - whole), range.start % rows);
        for first in range.clone().step_by(4) {
            let mut sums = [zero; 4];
            for (i, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the input has the range's rows and `other` has `rows`, and `last` keeps the
                // final vector within the width.
                unsafe {
                    let a = input.host::<T>().add((first + i).min(range.end - 1) * width);
                    let (b, mut at) = (other.host::<T>().add(own * width), 0);
                    while at < whole {
                        *sum = lanes.mul_add(lanes.load(a.add(at)), lanes.load(b.add(at)), *sum);
                        at += L::LEN;
                    }
                    let tails =
                        [lanes.load_part(a.add(at), last), lanes.load_part(b.add(at), last)];
                    *sum = lanes.mul_add(tails[0], tails[1], *sum);
                }
                own = if own + 1 == rows { 0 } else { own + 1 };
            }
            for (row, sum) in (first..range.end).zip(lanes.sums(sums)) {
                // SAFETY: the output has an element every `stride`, and tasks take disjoint rows.
                unsafe { *out.host::<T>().add(row * stride) = sum };
            }
        }
    }
}

pub(super) fn rows<T: Real>(cpu: &Cpu, call: &RowKernel) {
    let width = call.width;
    if matches!(call.op, RowOp::Dot { .. }) && width <= SHORT {
        let work = |range| T::vectorize(cpu.simd, ShortDots(call, range));
        return cpu.threads.ranges(call.rows, PIECE / width, work);
    }
    // A list finds its address through the allocator, which is too slow for each row.
    let labels =
        if let RowOp::CrossEntropy { labels, .. } = call.op { Some(labels.ptr()) } else { None };
    cpu.threads.ranges(call.rows, PIECE / width, |range| {
        vectorized!(T, cpu.simd, {
            for row in range {
                // SAFETY: inputs are `[rows, width]`.
                let read = |ptr| unsafe { slice::<T>(ptr, row * width, width) };
                // SAFETY: an output has `len` elements a row, and tasks write disjoint rows.
                let write = |ptr, len| unsafe { slice_mut::<T>(ptr, row * len, len) };
                let input = read(call.input);
                match call.op {
                    RowOp::Softmax(mask) => {
                        let out = write(call.out, width);
                        out.copy_from_slice(input);
                        for (score, &kept) in
                            out.iter_mut().zip(mask_row(mask, row, width).unwrap_or(&[]))
                        {
                            *score = if kept == 0 { T::NEG_INFINITY } else { *score };
                        }
                        softmax(out);
                    }
                    RowOp::SoftmaxGrad { grad } => {
                        let (grad, out) = (read(grad), write(call.out, width));
                        let delta = dot(input, grad);
                        (0..width).for_each(|i| out[i] = input[i] * (grad[i] - delta));
                    }
                    RowOp::CrossEntropy { losses, .. } => {
                        // SAFETY: there is a label for each row.
                        let label = unsafe { slice::<u32>(labels, row, 1) }[0] as usize;
                        let out = write(call.out, width);
                        out.copy_from_slice(input);
                        let (shift, sum) = softmax(out);
                        write(losses, 1)[0] = sum.ln() - (input[label] - shift);
                        out[label] += -T::ONE;
                    }
                    RowOp::Dot { other, rows, stride } => {
                        // SAFETY: `other` has `rows` rows, and the output an element every `stride`.
                        unsafe {
                            let own = if rows == call.rows { row } else { row % rows };
                            *call.out.host::<T>().add(row * stride) =
                                dot(input, slice(other, own * width, width));
                        }
                    }
                }
            }
        });
    });
}
