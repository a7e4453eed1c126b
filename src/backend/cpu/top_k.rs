//! Brute-force nearest neighbours that keep only the best `k` of each row.

use super::lanes::vectorized;
use super::real::Real;
use super::{Cpu, slice, slice_mut};
use crate::backend::calls::TopK;

/// Keys scored at once, in registers.
const BLOCK: usize = 64;
/// Queries that visit a block of keys while it is in the cache.
const QUERIES: usize = 64;

pub(super) fn top_k<T: Real>(cpu: &Cpu, call: &TopK) {
    let TopK { k, width, num_keys, by_distance, .. } = *call;
    // SAFETY: the keys are `[width, num_keys]`.
    let keys = unsafe { slice::<T>(call.keys, 0, width * num_keys) };
    cpu.threads.ranges(call.num_queries, QUERIES, |range| {
        // SAFETY: tasks take disjoint rows of the three tensors.
        let (queries, scores, ids) = unsafe {
            (
                slice::<T>(call.queries, range.start * width, range.len() * width),
                slice_mut::<T>(call.scores, range.start * k, range.len() * k),
                slice_mut::<u32>(call.ids, range.start * k, range.len() * k),
            )
        };
        let mut block = vec![[T::ZERO; BLOCK]; width];
        vectorized!(T, cpu.simd, {
            for first in (0..num_keys).step_by(BLOCK) {
                let count = BLOCK.min(num_keys - first);
                for (axis, line) in block.iter_mut().enumerate() {
                    line[..count].copy_from_slice(&keys[axis * num_keys + first..][..count]);
                }
                for row in 0..range.len() {
                    // Larger is better, so distances are negated until the end.
                    let mut merit = [T::ZERO; BLOCK];
                    for (line, &x) in block.iter().zip(&queries[row * width..][..width]) {
                        if by_distance {
                            (0..BLOCK)
                                .for_each(|i| merit[i] = merit[i] - (line[i] - x) * (line[i] - x));
                        } else {
                            (0..BLOCK).for_each(|i| merit[i] += line[i] * x);
                        }
                    }
                    let (best, ids) = (&mut scores[row * k..][..k], &mut ids[row * k..][..k]);
                    let worst = best[k - 1];
                    if first < k
                        || worst.is_nan()
                        || merit.iter().fold(false, |any, &m| any | (m > worst))
                    {
                        let merit = merit;
                        (0..count).for_each(|i| insert(best, ids, merit[i], first + i));
                    }
                }
            }
            if by_distance {
                scores.iter_mut().for_each(|score| *score = score.abs());
            }
        });
    });
}

/// Offers key `id` to a sorted list that has seen keys `0..id`.
fn insert<T: Real>(best: &mut [T], ids: &mut [u32], merit: T, id: usize) {
    let mut place = id.min(best.len());
    while place > 0 && (merit > best[place - 1] || (best[place - 1].is_nan() && !merit.is_nan())) {
        if place < best.len() {
            (best[place], ids[place]) = (best[place - 1], ids[place - 1]);
        }
        place -= 1;
    }
    if place < best.len() {
        (best[place], ids[place]) = (merit, id as u32);
    }
}
