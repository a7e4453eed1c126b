//! Kernels that treat each element alone.

use std::ops::Range;

use super::halves::{round, widen};
use super::lanes::vectorized;
use super::real::{Real, with_op};
use super::{Cpu, slice, slice_mut};
use crate::backend::calls::{Dropout, Map, Noise, Source, Update};
use crate::backend::{Address, View};
use crate::rng;
use crate::shape::Walk;

/// Elements in a task.
pub(super) const PIECE: usize = 1 << 15;
/// Elements that a map stages at a time.
const BLOCK: usize = 512;

/// Calls `run(position, offset, len)` for the runs along the last axis that make up `range`.
/// `offset` is where the run starts in tensor `which`.
#[inline(always)]
pub(super) fn for_runs<const N: usize>(
    walk: &Walk<N>,
    range: Range<usize>,
    mut run: impl FnMut(usize, [usize; N], usize),
) {
    let last = walk.shape.len() - 1;
    let (mut index, mut offsets, mut rest) = ([0; crate::shape::MAX_RANK], [0; N], range.start);
    for axis in (0..=last).rev() {
        (index[axis], rest) = (rest % walk.shape[axis], rest / walk.shape[axis]);
        (0..N).for_each(|i| offsets[i] += index[axis] * walk.strides[i][axis]);
    }
    let mut position = range.start;
    while position < range.end {
        let mut step = (walk.shape[last] - index[last]).min(range.end - position);
        run(position, offsets, step);
        position += step;
        for axis in (0..=last).rev() {
            index[axis] += step;
            (0..N).for_each(|i| offsets[i] += step * walk.strides[i][axis]);
            if index[axis] < walk.shape[axis] {
                break;
            }
            (0..N).for_each(|i| offsets[i] -= index[axis] * walk.strides[i][axis]);
            (index[axis], step) = (0, 1);
        }
    }
}

pub(super) fn map<T: Real>(cpu: &Cpu, call: &Map) {
    let walks: [Walk<1>; 3] =
        std::array::from_fn(|i| Walk::new(&call.walk.shape, [&call.walk.strides[i]]));
    let dense = walks.each_ref().map(|walk| walk.is_dense(0));
    cpu.threads.ranges(call.walk.len(), PIECE, |range| {
        // Inputs that are not dense, or are also the output, are staged here a block at a time.
        let staged = &mut call.inputs.map(|source| match source {
            Source::Constant(value) => [T::of(value); BLOCK],
            Source::Tensor(_) => [T::ZERO; BLOCK],
        });
        let (walks, rounded) = (&walks, &mut [T::ZERO; BLOCK]);
        vectorized!(T, cpu.simd, {
            for start in range.clone().step_by(BLOCK) {
                let len = BLOCK.min(range.end - start);
                let mut inputs: [&[T]; 3] = [&[]; 3];
                for (i, stage) in staged.iter_mut().enumerate() {
                    match call.inputs[i] {
                        Source::Tensor(view) if view.dtype.is_half() => {
                            stage_halves(view, &walks[i], start, &mut stage[..len]);
                        }
                        Source::Tensor(ptr) if dense[i] && ptr.ptr() != call.out.ptr() => {
                            // SAFETY: a dense input has the output's length.
                            inputs[i] = unsafe { slice(ptr, start, len) };
                            continue;
                        }
                        Source::Tensor(ptr) => {
                            let stride = walks[i].strides[0][walks[i].shape.len() - 1];
                            for_runs(
                                &walks[i],
                                start..start + len,
                                #[inline(always)]
                                |at, [offset], len| {
                                    // SAFETY: the walk stays within the input.
                                    let from =
                                        unsafe { slice(ptr, offset, (len - 1) * stride + 1) };
                                    copy_strided(&mut stage[at - start..][..len], from, stride);
                                },
                            );
                        }
                        Source::Constant(_) => {}
                    }
                    inputs[i] = &stage[..len];
                }
                let rounds = call.out.dtype.is_half();
                let out = match rounds {
                    true => &mut rounded[..len],
                    // SAFETY: tasks write disjoint ranges, and no input slice overlaps the output.
                    false => unsafe { slice_mut::<T>(call.out, start, len) },
                };
                let (a, b, c) = (&inputs[0][..len], &inputs[1][..len], &inputs[2][..len]);
                with_op!(call.op, T, |f| for i in 0..len {
                    out[i] = f(a[i], b[i], c[i]);
                });
                if rounds {
                    // SAFETY: as above.
                    round(call.out.dtype, out, unsafe { slice_mut(call.out, start, len) });
                }
            }
        });
    });
}

/// Widens a block of the elements that `walk` visits, from number `start`.
fn stage_halves<T: Real>(view: View, walk: &Walk<1>, start: usize, stage: &mut [T]) {
    let (stride, bits) = (walk.strides[0][walk.shape.len() - 1], &mut [0; BLOCK][..stage.len()]);
    for_runs(walk, start..start + stage.len(), |at, [offset], len| {
        // SAFETY: the walk stays within the input.
        let from = unsafe { slice(view, offset, (len - 1) * stride + 1) };
        copy_strided(&mut bits[at - start..][..len], from, stride);
    });
    widen(view.dtype, bits, stage);
}

#[inline(always)]
fn copy_strided<T: Copy>(to: &mut [T], from: &[T], stride: usize) {
    match stride {
        0 => to.fill(from[0]),
        1 => to.copy_from_slice(from),
        _ => to.iter_mut().zip(from.iter().step_by(stride)).for_each(|(to, from)| *to = *from),
    }
}

/// The key of the current step's mask.
pub(super) fn noise_key(noise: &Noise) -> u64 {
    // SAFETY: a step that is not null is one `f64`.
    let step = if noise.step.is_null() { 0.0 } else { unsafe { *noise.step.host::<f64>() } };
    rng::derive(noise.salt, step as u64)
}

pub(super) fn dropout<T: Real>(cpu: &Cpu, call: &Dropout) {
    let Dropout { noise, rows, width, .. } = *call;
    let (key, scale, row_ids) = (noise_key(&noise), T::of(noise.scale), call.row_ids.ptr());
    cpu.threads.ranges(rows, PIECE / width, |range| {
        vectorized!(T, cpu.simd, {
            for row in range {
                // SAFETY: both tensors are `[rows, width]`, and there is an id for each row.
                let (input, out, id) = unsafe {
                    let id = if row_ids.is_null() { row as u32 } else { slice(row_ids, row, 1)[0] };
                    (
                        slice::<T>(call.input, row * width, width),
                        slice_mut::<T>(call.out, row * width, width),
                        id,
                    )
                };
                for column in 0..width {
                    let kept = rng::cell_bits(key, id, column as u32) >= noise.threshold;
                    out[column] = input[column] * if kept { scale } else { T::ZERO };
                }
            }
        });
    });
}

pub(super) fn update<T: Real>(cpu: &Cpu, call: &Update) {
    // SAFETY: the flag is one `f64`.
    if call.proceed.is_some_and(|flag| unsafe { *flag.host::<f64>() } == 0.0) {
        return;
    }
    // SAFETY: the clock is two `f64`s.
    let [rate, step] = unsafe { *call.clock.host::<[f64; 2]>() };
    let [beta1, beta2, rest1, rest2, epsilon, decay, shrink] = [
        call.beta1,
        call.beta2,
        1.0 - call.beta1,
        1.0 - call.beta2,
        call.epsilon,
        call.coupled_decay,
        1.0 - rate * call.decoupled_decay,
    ]
    .map(T::of);
    let adam_rate = T::of(rate / (1.0 - call.beta1.powf(step)));
    let correction = T::of(1.0 / (1.0 - call.beta2.powf(step)).sqrt());
    cpu.threads.ranges(call.param.len, PIECE, |range| {
        let (start, len) = (range.start, range.len());
        // SAFETY: the buffers are distinct and equally long, and tasks take disjoint ranges.
        let part = |view: View| unsafe { slice_mut::<T>(view, start, len) };
        // SAFETY: as above.
        let (param, first, grad) =
            (part(call.param), part(call.first), unsafe { slice::<T>(call.grad, start, len) });
        vectorized!(T, cpu.simd, {
            let Some(second) = call.second else {
                for i in 0..len {
                    first[i] = beta1 * first[i] + (grad[i] + decay * param[i]);
                    param[i] = param[i] * shrink - T::of(rate) * first[i];
                }
                return;
            };
            let second = part(second);
            for i in 0..len {
                let grad = grad[i] + decay * param[i];
                first[i] = beta1 * first[i] + rest1 * grad;
                second[i] = beta2 * second[i] + rest2 * grad * grad;
                param[i] = param[i] * shrink
                    - adam_rate * first[i] / (second[i].sqrt() * correction + epsilon);
            }
        });
    });
}
