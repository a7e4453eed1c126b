//! The online softmax. While a row is open, its statistics hold the largest score so far and the
//! sum of the powers.

use super::Machine;
use super::batch::Segment;
use super::vector;
use crate::backend::Address;
use crate::backend::cpu::lanes::Lanes;
use crate::backend::cpu::real::Real;
use crate::ir::Op;

impl<T: Real, L: Lanes<T>> Machine<'_, T, L> {
    /// Leaves each edge's power in `weights`, and for each segment the factor of its row's earlier
    /// sum in `carry` and that of the new sum in `finish`. Works on `N` heads at a time.
    #[inline(always)]
    pub(super) unsafe fn softmax<const N: usize>(&self) {
        let (launch, code, heads) = (self.job.launch, &self.job.code, self.job.launch.call.heads);
        let slots = [code.control.unwrap_or(0), code.weights, code.carry, code.finish];
        let [scores, weights, carry, finish] = slots.map(|slot| self.slot(slot));
        let (segments, edges) = (self.batch.segments(), self.batch.len);
        let (whole, partial) = (launch.call.extra.ptr(), launch.partial_extra);
        let stats = move |segment: &Segment, first: usize| {
            let row = segment.destination::<[T; 4]>(whole, partial, heads);
            row.wrapping_add(first).cast::<[[T; 4]; N]>()
        };
        let group = move |values: *mut T, index: usize, first: usize| {
            values.wrapping_add(index * heads + first).cast::<[T; N]>()
        };
        // SAFETY: the slots are `[batch, heads]`, a batch has no more segments than that, and the
        // statistics are `[rows, heads, 4]`.
        self.lanes.enter(
            #[inline(always)]
            move || unsafe {
                for first in (0..heads / N).map(|group| group * N) {
                    for (index, segment) in segments.iter().enumerate() {
                        let stats = stats(segment, first);
                        if segment.opens {
                            stats.write([[T::NEG_INFINITY, T::ZERO, T::ZERO, T::ZERO]; N]);
                        }
                        let earlier = each::<T, N>(|i| (*stats)[i][0]);
                        let mut largest = earlier;
                        for edge in segment.edges() {
                            let score = *group(scores, edge, first);
                            largest = each(|i| largest[i].raised_to(score[i]));
                        }
                        (0..N).for_each(|i| (*stats)[i][0] = largest[i]);
                        let shift = each::<T, N>(|i| largest[i].as_shift());
                        *group(carry, index, first) = each(|i| earlier[i] - shift[i]);
                        for edge in segment.edges() {
                            let score = *group(scores, edge, first);
                            *group(weights, edge, first) = each(|i| score[i] - shift[i]);
                        }
                    }
                }
                vector::map_flat(Op::Exp, [weights; 3], weights, edges * heads);
                vector::map_flat(Op::Exp, [carry; 3], carry, segments.len() * heads);
                for first in (0..heads / N).map(|group| group * N) {
                    for (index, segment) in segments.iter().enumerate() {
                        let (stats, carry) = (stats(segment, first), *group(carry, index, first));
                        let mut sum = [T::ZERO; N];
                        for edge in segment.edges() {
                            let weight = *group(weights, edge, first);
                            sum = each(|i| sum[i] + weight[i]);
                        }
                        sum = each(|i| sum[i] + (*stats)[i][1] * carry[i]);
                        let mut factor = [T::ONE; N];
                        if segment.closes {
                            sum = each(|i| sum[i].reciprocal_or_zero());
                            factor = sum;
                            (0..N).for_each(|i| (*stats)[i][0] = (*stats)[i][0].as_shift());
                        }
                        (0..N).for_each(|i| (*stats)[i][1] = sum[i]);
                        *group(finish, index, first) = factor;
                    }
                }
            },
        );
    }
}

/// `std::array::from_fn`, which is not always inlined.
#[inline(always)]
fn each<T: Real, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::ZERO; N];
    for (i, slot) in values.iter_mut().enumerate() {
        *slot = value(i);
    }
    values
}
