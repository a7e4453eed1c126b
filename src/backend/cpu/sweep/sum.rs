//! The weighted sum of each segment's vectors, where most of the time goes.

use super::batch::Segment;
use super::rows::{BatchRows, Extent, ROWS_AHEAD, request};
use crate::backend::NO_SLOT;
use crate::backend::Ptr;
use crate::backend::cpu::lanes::Lanes;
use crate::backend::cpu::real::Real;

/// A number for each head of each edge, or of each segment; `None` stands for 1.
pub(super) type Factors<T> = Option<*const T>;

/// Sets each segment's row to `(row * carry + the sum of scale * value) * finish`. If `first`, an
/// opening segment does not read its row, unless `adding` and it is no partial result.
pub(super) struct RowSums<'a, T> {
    pub segments: &'a [Segment],
    pub value: BatchRows<'a, T>,
    pub extent: Extent,
    pub scale: Factors<T>,
    pub carry: Factors<T>,
    pub finish: Factors<T>,
    pub first: bool,
    pub adding: bool,
    pub whole: Ptr,
    pub partial: Ptr,
}

impl<T: Real> RowSums<'_, T> {
    /// Requires that all of the above have the sizes of `extent`, and that this thread owns the rows.
    #[inline(always)]
    pub unsafe fn run<L: Lanes<T>>(&self, lanes: L) {
        let Extent { heads, width } = self.extent;
        let vectors = width.div_ceil(L::LEN);
        let mut head = 0;
        while head < heads {
            let together = match (vectors, heads - head) {
                (1 | 2, 4..) => 4,
                (4, 2..) => 2,
                _ => 1,
            };
            let mut done = 0;
            while done < vectors {
                let (column, count) = (done * L::LEN, 1 << (vectors - done).min(8).ilog2());
                // SAFETY: each block lies within the heads and the width.
                unsafe {
                    match (together, count) {
                        (4, 1) => self.block::<L, 4, 1>(lanes, head, column),
                        (4, _) => self.block::<L, 4, 2>(lanes, head, column),
                        (2, _) => self.block::<L, 2, 4>(lanes, head, column),
                        (_, 8) => self.block::<L, 1, 8>(lanes, head, column),
                        (_, 4) => self.block::<L, 1, 4>(lanes, head, column),
                        (_, 2) => self.block::<L, 1, 2>(lanes, head, column),
                        _ => self.block::<L, 1, 1>(lanes, head, column),
                    }
                }
                done += count;
            }
            head += together;
        }
    }

    /// `H` heads of `V` vectors, kept in registers over the edges. The last vector may be partial.
    #[inline(always)]
    unsafe fn block<L: Lanes<T>, const H: usize, const V: usize>(
        &self,
        lanes: L,
        head: usize,
        column: usize,
    ) {
        let Self {
            segments, extent: Extent { heads, width }, first, adding, whole, partial, ..
        } = *self;
        let offset = head * self.value.head_stride + column;
        let value = BatchRows { base: self.value.base.wrapping_add(offset), ..self.value };
        let count = (width - column - (V - 1) * L::LEN).min(L::LEN);
        let ones = [T::ONE; H];
        let [scale, carry, finish] = [self.scale, self.carry, self.finish].map(|factors| {
            factors.map_or((ones.as_ptr(), 0), |all| (all.wrapping_add(head), heads))
        });
        // SAFETY: `run`'s requirement, and `last` keeps the final vector within the width.
        lanes.enter(
            #[inline(always)]
            move || unsafe {
                let last = lanes.first(count);
                for (index, segment) in segments.iter().enumerate() {
                    let mut sums = [[lanes.splat(T::ZERO); V]; H];
                    for edge in segment.edges() {
                        let (from, later) = (value.at(edge, 0), value.later(edge, 0));
                        for (h, sums) in sums.iter_mut().enumerate() {
                            request(later.wrapping_add(h * value.head_stride), V * L::LEN);
                            let scale = lanes.splat(*scale.0.add(edge * scale.1 + h));
                            for (v, sum) in sums.iter_mut().enumerate() {
                                let from = from.add(h * value.head_stride + v * L::LEN);
                                let value = match v + 1 < V {
                                    true => lanes.load(from),
                                    false => lanes.load_part(from, last),
                                };
                                *sum = lanes.mul_add(value, scale, *sum);
                            }
                        }
                    }
                    let row = segment.destination::<T>(whole, partial, heads * width);
                    let row = row.add(head * width + column);
                    for h in 0..H {
                        request(row.wrapping_add((ROWS_AHEAD * heads + h) * width), V * L::LEN);
                    }
                    if !(first && segment.opens) || (adding && segment.slot == NO_SLOT) {
                        for (h, sums) in sums.iter_mut().enumerate() {
                            let carry = lanes.splat(*carry.0.add(index * carry.1 + h));
                            for (v, sum) in sums.iter_mut().enumerate() {
                                let from = row.add(h * width + v * L::LEN);
                                let earlier = match v + 1 < V {
                                    true => lanes.load(from),
                                    false => lanes.load_part(from, last),
                                };
                                *sum = lanes.mul_add(earlier, carry, *sum);
                            }
                        }
                    }
                    for (h, sums) in sums.iter().enumerate() {
                        let finish = lanes.splat(*finish.0.add(index * finish.1 + h));
                        for (v, &sum) in sums.iter().enumerate() {
                            let (to, sum) =
                                (row.add(h * width + v * L::LEN), lanes.mul(sum, finish));
                            match v + 1 < V || count == L::LEN {
                                true => lanes.store(to, sum),
                                false => lanes.store_part(to, last, sum),
                            }
                        }
                    }
                }
            },
        );
    }
}
