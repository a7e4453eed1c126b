//! Combines the partial results of split rows.

use super::real::Real;
use super::{Cpu, slice, slice_mut};
use crate::backend::Split;
use crate::backend::sweep::Merge;
use crate::ir::{Mode, Reduce};

pub(super) fn merge<T: Real>(cpu: &Cpu, call: &Merge) {
    let (launch, width, heads) = (call.launch, call.width, call.launch.call.heads);
    // SAFETY: `splits` holds this many. Partials are `[slots, heads, ..]` and outputs
    // `[rows, heads, ..]`, and each row is split once, so tasks write disjoint rows.
    cpu.threads.ranges(launch.work.num_splits, 64, |range| unsafe {
        for split in slice::<Split>(&launch.work.splits, range.start, range.len()) {
            for head in 0..heads {
                let to = split.row as usize * heads + head;
                let slots = (split.first_slot..split.first_slot + split.count)
                    .map(|slot| slot as usize * heads + head);
                let out: &mut [T] =
                    if width == 0 { &mut [] } else { slice_mut(call.out, to * width, width) };
                let part = |slot| -> &[T] {
                    if width == 0 { &[] } else { slice(call.partial, slot * width, width) }
                };
                let add = |out: &mut [T], slot, weight| {
                    out.iter_mut().zip(part(slot)).for_each(|(out, &value)| *out += value * weight);
                };
                if !call.adding {
                    out.fill(T::ZERO);
                }
                match launch.call.program.mode {
                    Mode::Reduce { by, .. } if !by.has_winner() => {
                        slots.for_each(|slot| add(out, slot, T::ONE))
                    }
                    Mode::Softmax { .. } => {
                        let stats = |slot| slice::<T>(launch.partial_extra, slot * 4, 2);
                        let filled = slots.filter(|&slot| stats(slot)[1] != T::ZERO);
                        let shift = filled
                            .clone()
                            .fold(T::NEG_INFINITY, |m, slot| m.raised_to(stats(slot)[0]))
                            .as_shift();
                        let mass = |slot| (stats(slot)[0] - shift).exp() / stats(slot)[1];
                        let reciprocal = filled
                            .clone()
                            .fold(T::ZERO, |sum, slot| sum + mass(slot))
                            .reciprocal_or_zero();
                        filled.for_each(|slot| add(out, slot, mass(slot) * reciprocal));
                        slice_mut(launch.call.extra, to * 4, 4).copy_from_slice(&[
                            shift,
                            reciprocal,
                            T::ZERO,
                            T::ZERO,
                        ]);
                    }
                    Mode::Reduce { by, .. } => {
                        let winners = slice_mut::<u32>(launch.call.extra, to * width, width);
                        winners.fill(u32::MAX);
                        for slot in slots {
                            let (values, edges) = (
                                part(slot),
                                slice::<u32>(launch.partial_extra, slot * width, width),
                            );
                            for i in (0..width).filter(|&i| edges[i] != u32::MAX) {
                                if winners[i] == u32::MAX
                                    || values[i].beats(out[i], by == Reduce::Max)
                                {
                                    (out[i], winners[i]) = (values[i], edges[i]);
                                }
                            }
                        }
                    }
                }
            }
        }
    });
}
