//! Draws in-edges on the host. `cuda/draw.cu` makes the same draws, number for number.
//!
//! An edge is named by its position in the graph's adjacency.

use std::collections::HashSet;
use std::ops::Range;

use rayon::prelude::*;

use super::weights::HostSums;
use crate::backend::prefetch;
use crate::graph::{BlockEdges, Renumbering};
use crate::rng::{Rng, derive};
use crate::topology::Adjacency;

/// How to draw from one relation in one layer, on any device.
#[derive(Clone, Copy)]
pub(super) struct Rule {
    pub fanout: usize,
    pub replace: bool,
    /// A node's draws are the stream that this derives for it.
    pub key: u64,
}

/// One relation in one layer.
pub(super) struct Draw<'a> {
    pub adjacency: &'a Adjacency,
    pub rule: Rule,
    pub weights: Option<&'a HostSums>,
    /// The distinct positions that may not be drawn, ascending.
    pub banned: &'a [u32],
}

impl Draw<'_> {
    /// Numbering the sources takes one thread, so the others draw the next group meanwhile.
    pub fn edges(&self, nodes: &[u32], sources: &mut Renumbering) -> BlockEdges {
        const NODES_PER_TASK: usize = 256;
        let group_len = 2 * NODES_PER_TASK * rayon::current_num_threads();
        let [src, dst, positions] =
            [(); 3].map(|()| Vec::with_capacity(nodes.len() * self.rule.fanout.min(32)));
        let mut edges =
            BlockEdges { src, dst, positions, list: Some(self.adjacency.edges.clone()) };
        let mut append = |parts: Vec<BlockEdges>| {
            for mut part in parts {
                sources.add(&mut part.src);
                edges.src.extend(part.src);
                edges.dst.extend(part.dst);
                edges.positions.extend(part.positions);
            }
        };
        if nodes.len() <= NODES_PER_TASK {
            append(vec![self.part(nodes, 0)]);
            return edges;
        }
        rayon::scope(|_| {
            let mut drawn = Vec::new();
            for (first, group) in (0..).step_by(group_len).zip(nodes.chunks(group_len)) {
                let part = |(task, nodes)| self.part(nodes, first + task * NODES_PER_TASK);
                let draw = || group.par_chunks(NODES_PER_TASK).enumerate().map(part).collect();
                drawn = rayon::join(|| append(drawn), draw).1;
            }
            append(drawn);
        });
        edges
    }

    /// The edges into the destinations from `first` on, with the graph's numbers for sources.
    /// The neighbours are on their way from memory while later nodes draw.
    fn part(&self, nodes: &[u32], first: usize) -> BlockEdges {
        let rows: Vec<_> = nodes.iter().map(|&node| self.adjacency.row(node as usize)).collect();
        let most = rows.iter().map(|row| row.len().min(self.rule.fanout)).sum();
        let (mut positions, mut dst) = (Vec::with_capacity(most), Vec::with_capacity(most));
        let list = self.adjacency.neighbors.as_ptr();
        for ((rank, &node), row) in (first..).zip(nodes).zip(rows) {
            self.choose(node, row, &mut positions);
            positions[dst.len()..]
                .iter()
                .for_each(|&at| prefetch(list.wrapping_add(at as usize).cast()));
            dst.resize(positions.len(), rank as u32);
        }
        let neighbors = &self.adjacency.neighbors[..];
        let src = positions.iter().map(|&position| neighbors[position as usize]).collect();
        BlockEdges { src, dst, positions, list: None }
    }

    /// Appends the positions drawn for `node`.
    fn choose(&self, node: u32, row: Range<usize>, out: &mut Vec<u32>) {
        let Rule { fanout, replace, key } = self.rule;
        let (mut rng, first) = (Rng::new(derive(key, node.into())), out.len());
        let [from, to] =
            [row.start, row.end].map(|at| self.banned.partition_point(|&own| (own as usize) < at));
        let banned = &self.banned[from..to];
        if let Some(weights) = self.weights {
            let positive = weights.num_positive[node as usize] as usize;
            return WeightedRow { weights, row, banned }.choose(&mut rng, self.rule, positive, out);
        }
        let allowed = row.len() - banned.len();
        if replace && allowed > 0 {
            out.extend((0..fanout).map(|_| rng.below(allowed) as u32));
        } else {
            distinct(&mut rng, allowed, fanout, out);
        }
        if banned.is_empty() {
            return out[first..].iter_mut().for_each(|rank| *rank += row.start as u32);
        }
        let allowed: Vec<u32> = (row.start as u32..row.end as u32)
            .filter(|at| banned.binary_search(at).is_err())
            .collect();
        out[first..].iter_mut().for_each(|rank| *rank = allowed[*rank as usize]);
    }
}

/// A node's weighted in-edges, and those among them that may not be drawn.
struct WeightedRow<'a> {
    weights: &'a HostSums,
    row: Range<usize>,
    banned: &'a [u32],
}

impl WeightedRow<'_> {
    fn weight(&self, position: u32) -> u64 {
        let stretch = self.weights.stretch(&self.row, position);
        stretch.end - stretch.start
    }

    /// Each edge owns a stretch of the row's total weight, and a draw is a point in what is left of
    /// it. The point steps over the stretches of banned edges and, without replacement, of earlier
    /// draws, which are kept in ascending order for that.
    fn choose(&self, rng: &mut Rng, rule: Rule, positive: usize, out: &mut Vec<u32>) {
        let (Self { weights, row, banned }, first) = (self, out.len());
        let allowed = positive - banned.iter().filter(|&&at| self.weight(at) > 0).count();
        if allowed == 0 || (!rule.replace && allowed <= rule.fanout) {
            let is_allowed = |at: &u32| self.weight(*at) > 0 && banned.binary_search(at).is_err();
            return out.extend((row.start as u32..row.end as u32).filter(is_allowed));
        }
        let sums = &weights.sums[row.clone()];
        let mut left = sums[sums.len() - 1] - banned.iter().map(|&at| self.weight(at)).sum::<u64>();
        for _ in 0..rule.fanout {
            let mut point = ((u128::from(rng.bits()) * u128::from(left)) >> 64) as u64;
            let (mut banned, mut drawn) = (*banned, if rule.replace { &[] } else { &out[first..] });
            while let Some(&gone) = banned.first().into_iter().chain(drawn.first()).min() {
                if point < weights.stretch(row, gone).start {
                    break;
                }
                point += self.weight(gone);
                let list = if banned.first() == Some(&gone) { &mut banned } else { &mut drawn };
                *list = &list[1..];
            }
            let position = (row.start + sums.partition_point(|&sum| sum <= point)) as u32;
            out.insert(out.len() - drawn.len(), position);
            left -= if rule.replace { 0 } else { self.weight(position) };
        }
    }
}

/// Appends a uniform subset of `0..count` with at most `wanted` members, by Floyd's method.
fn distinct(rng: &mut Rng, count: usize, wanted: usize, out: &mut Vec<u32>) {
    const SCAN: usize = 64;
    if count <= wanted {
        return out.extend(0..count as u32);
    }
    if count <= 128 {
        let mut seen = 0u128;
        return out.extend((count - wanted..count).map(|last| {
            let drawn = rng.below(last + 1);
            let chosen = std::hint::select_unpredictable(seen >> drawn & 1 == 1, last, drawn);
            seen |= 1 << chosen;
            chosen as u32
        }));
    }
    let (first, mut seen) = (out.len(), (wanted > SCAN).then(HashSet::new));
    for last in count - wanted..count {
        let drawn = rng.below(last + 1) as u32;
        let taken = seen
            .as_ref()
            .map_or_else(|| out[first..].contains(&drawn), |seen| seen.contains(&drawn));
        let chosen = if taken { last as u32 } else { drawn };
        seen.iter_mut().for_each(|seen| _ = seen.insert(chosen));
        out.push(chosen);
    }
}
