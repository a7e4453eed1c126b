//! Folds a batch's values into the outputs: sums, the online softmax, and extrema.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use super::Machine;
use super::batch::{Prefetcher, Segment};
use super::code::{Index, Term};
use super::vector::{self, Extent, RowSum};
use crate::backend::Ptr;
use crate::backend::cpu::lanes::Lanes;
use crate::backend::cpu::real::{Real, inlined};
use crate::plan::{Mode, Op, Target};
use crate::topology::{Item, NO_SLOT};

/// The row of `len` elements that an item writes: its own, or its partial result's.
#[inline(always)]
pub(super) fn destination<E>(item: &Item, whole: Ptr, partial: Ptr, len: usize) -> *mut E {
    match item.slot {
        NO_SLOT => whole.host::<E>().wrapping_add(item.row as usize * len),
        slot => partial.host::<E>().wrapping_add(slot as usize * len),
    }
}

impl<T: Real, L: Lanes<T>> Machine<'_, T, L> {
    #[inline(always)]
    pub(super) fn combine(&self, task: usize, opens_task: bool, ahead: &mut Prefetcher) {
        let call = self.job.launch.call;
        // SAFETY: see `Machine`. A row, a partial result, an edge and a task's totals each belong
        // to one task.
        unsafe {
            match call.program.mode {
                Mode::Sum => (0..call.outputs.len())
                    .for_each(|output| self.sum(output, task, opens_task, ahead)),
                Mode::Softmax { .. } if call.heads.is_multiple_of(4) => self.softmax::<4>(ahead),
                Mode::Softmax { .. } => self.softmax::<1>(ahead),
                Mode::Extremum { largest, .. } => self.lanes.enter(
                    #[inline(always)]
                    || self.extremum(largest, ahead),
                ),
            }
        }
    }

    /// The sizes of output `index`; a softmax without one has width 0.
    #[inline(always)]
    fn extent(&self, index: usize) -> Extent {
        let call = self.job.launch.call;
        let width = call
            .program
            .outputs
            .get(index)
            .map_or(0, |output| call.widths[usize::from(output.width)]);
        Extent { heads: call.heads, width }
    }

    #[inline(always)]
    fn row(&self, segment: &Segment, output: usize, extent: Extent) -> *mut T {
        let launch = self.job.launch;
        destination(
            &segment.item,
            launch.call.outputs[output],
            launch.partials[output],
            extent.heads * extent.width,
        )
    }

    #[inline(always)]
    unsafe fn sum(&self, output: usize, task: usize, opens_task: bool, ahead: &mut Prefetcher) {
        let (call, extent) = (self.job.launch.call, self.extent(output));
        let (terms, len) = (&self.job.code.outputs[output], extent.heads * extent.width);
        let (target, out) = (call.program.outputs[output].target, call.outputs[output].host::<T>());
        if target == Target::Edge {
            let value = self.rows::<T>(terms[0].value);
            let Extent { heads, width } = extent.flattened(&[value]);
            for (i, &edge) in
                self.batch.indices[Index::Edge as usize][..self.batch.len].iter().enumerate()
            {
                ahead.tick();
                for head in 0..heads {
                    // SAFETY: see `Machine`; the output has a row for each edge.
                    unsafe {
                        out.add(edge as usize * len + head * width)
                            .copy_from_nonoverlapping(value.at(i, head), width)
                    };
                }
            }
            return;
        }
        for (index, &Term { scale, value }) in terms.iter().enumerate() {
            let value = self.rows(value);
            let mut sum = RowSum {
                value,
                scale: scale.map_or(std::ptr::null(), |slot| self.slot(slot)),
                extent: if scale.is_none() { extent.flattened(&[value]) } else { extent },
                edges: 0..self.batch.len,
                out: out.wrapping_add(task * len),
                fresh: opens_task && index == 0,
            };
            let segments = if target == Target::Total {
                &self.batch.segments[..1]
            } else {
                &self.batch.segments[..]
            };
            self.lanes.enter(
                #[inline(always)]
                || {
                    for segment in segments {
                        if target == Target::Row {
                            (sum.edges, sum.fresh) =
                                (segment.start..segment.end, segment.opens && index == 0);
                            sum.out = self.row(segment, output, extent);
                        }
                        // SAFETY: see `Machine`.
                        unsafe { sum.run(self.lanes, ahead) };
                    }
                },
            );
        }
    }

    /// While a row is open, its statistics hold the largest score and the sum of the powers.
    #[inline(always)]
    unsafe fn softmax<const N: usize>(&self, ahead: &mut Prefetcher) {
        let (launch, code) = (self.job.launch, &self.job.code);
        let extent @ Extent { heads, width } = self.extent(0);
        let (scores, weights) = (self.slot(code.control.unwrap_or(0)), self.slot(code.weights));
        let stats = |segment: &Segment, head: usize| {
            destination::<[T; 4]>(&segment.item, launch.call.extra, launch.partial_extra, heads)
                .wrapping_add(head)
        };
        let group = |values: *mut T, edge: usize, first: usize| {
            values.wrapping_add(edge * heads + first).cast::<[T; N]>()
        };
        let rescale = inlined(
            #[inline(always)]
            |segment, head: usize, factor| {
                if width > 0 {
                    // SAFETY: the head lies within the segment's row.
                    unsafe {
                        vector::scale(
                            self.lanes,
                            self.row(segment, 0, extent).add(head * width),
                            width,
                            factor,
                        )
                    };
                }
            },
        );
        // SAFETY: scores and weights are `[batch, heads]`, and statistics `[rows, heads, 4]`.
        self.lanes.enter(
            #[inline(always)]
            || unsafe {
                for segment in &self.batch.segments {
                    for first in (0..heads).step_by(N) {
                        let mut largest = [T::NEG_INFINITY; N];
                        for edge in segment.start..segment.end {
                            let score = *group(scores, edge, first);
                            (0..N).for_each(|i| largest[i] = largest[i].raised_to(score[i]));
                        }
                        for (head, largest) in (first..).zip(&mut largest) {
                            let stats = &mut *stats(segment, head);
                            if segment.opens {
                                *stats = [*largest, T::ZERO, T::ZERO, T::ZERO];
                            } else if *largest > stats[0] {
                                let factor = (stats[0] - *largest).exp();
                                (stats[0], stats[1]) = (*largest, stats[1] * factor);
                                rescale(segment, head, factor);
                            }
                            *largest = stats[0].as_shift();
                        }
                        for edge in segment.start..segment.end {
                            let score = *group(scores, edge, first);
                            *group(weights, edge, first) =
                                std::array::from_fn(|i| score[i] - largest[i]);
                        }
                    }
                }
                vector::map_flat(Op::Exp, [weights; 3], weights, self.batch.len * heads);
            },
        );
        if width > 0 {
            self.execute(&code.weighted, ahead);
            // SAFETY: the caller's promise.
            unsafe { self.sum(0, 0, false, ahead) };
        }
        // SAFETY: as above.
        self.lanes.enter(
            #[inline(always)]
            || unsafe {
                for segment in &self.batch.segments {
                    for first in (0..heads).step_by(N) {
                        let mut sums = [T::ZERO; N];
                        for edge in segment.start..segment.end {
                            let weight = *group(weights, edge, first);
                            (0..N).for_each(|i| sums[i] += weight[i]);
                        }
                        for (head, sum) in (first..).zip(sums) {
                            let stats = &mut *stats(segment, head);
                            stats[1] += sum;
                            if segment.closes {
                                (stats[0], stats[1]) =
                                    (stats[0].as_shift(), stats[1].reciprocal_or_zero());
                                rescale(segment, head, stats[1]);
                            }
                        }
                    }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn extremum(&self, largest: bool, ahead: &mut Prefetcher) {
        let (launch, code) = (self.job.launch, &self.job.code);
        let (value, extent) = (self.rows::<T>(code.outputs[0][0].value), self.extent(0));
        let Extent { heads, width } =
            if code.control.is_none() { extent.flattened(&[value]) } else { extent };
        for segment in &self.batch.segments {
            let winners = destination::<u32>(
                &segment.item,
                launch.call.extra,
                launch.partial_extra,
                heads * width,
            );
            // SAFETY: the output and the winners have `heads * width` elements a row.
            let (out, winners) = unsafe {
                (
                    from_raw_parts_mut(self.row(segment, 0, extent), heads * width),
                    from_raw_parts_mut(winners, heads * width),
                )
            };
            if segment.opens {
                out.fill(T::ZERO);
                winners.fill(u32::MAX);
            }
            for i in segment.start..segment.end {
                ahead.tick();
                let edge = self.batch.indices[Index::Edge as usize][i];
                for head in 0..heads {
                    // SAFETY: see `Machine`.
                    let (values, masked) = unsafe {
                        let masked = code
                            .control
                            .is_some_and(|keep| *self.slot(keep).add(i * heads + head) == T::ZERO);
                        (from_raw_parts(value.at(i, head), width), masked)
                    };
                    let (out, winners) =
                        (&mut out[head * width..][..width], &mut winners[head * width..][..width]);
                    for column in 0..if masked { 0 } else { width } {
                        let wins = (winners[column] == u32::MAX)
                            | values[column].beats(out[column], largest);
                        out[column] = if wins { values[column] } else { out[column] };
                        winners[column] = if wins { edge } else { winners[column] };
                    }
                }
            }
        }
    }
}
