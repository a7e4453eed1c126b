//! Edges grouped by one end (compressed sparse rows).

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::pages;

/// Row `r` owns positions `offsets[r]..offsets[r + 1]`. Within a row, edge ids ascend.
#[derive(Debug, PartialEq)]
pub(crate) struct Adjacency {
    pub offsets: Vec<u32>,
    pub neighbors: Arc<Vec<u32>>,
    pub edges: Arc<Vec<u32>>,
}

impl Adjacency {
    /// A stable counting sort. Each thread scans all edges and places those of its own rows.
    pub fn sort(num_rows: usize, rows: &[u32], others: &[u32]) -> Self {
        const EDGES_PER_THREAD: usize = 1 << 18;
        let mut offsets = pages::table(num_rows + 1);
        rows.iter().for_each(|&row| offsets[row as usize + 1] += 1);
        (0..num_rows).for_each(|row| offsets[row + 1] += offsets[row]);

        let (mut neighbors, mut edges) = (pages::table(rows.len()), pages::table(rows.len()));
        let threads = (rows.len() / EDGES_PER_THREAD).clamp(1, rayon::current_num_threads());
        let (mut free_neighbors, mut free_edges) = (&mut neighbors[..], &mut edges[..]);
        let (mut shares, mut first) = (Vec::new(), 0);
        for share in 1..=threads {
            let target = rows.len() * share / threads;
            let end = offsets.partition_point(|&offset| (offset as usize) < target);
            let size = (offsets[end] - offsets[first]) as usize;
            let (own_neighbors, own_edges);
            (own_neighbors, free_neighbors) = free_neighbors.split_at_mut(size);
            (own_edges, free_edges) = free_edges.split_at_mut(size);
            shares.push((first..end, own_neighbors, own_edges));
            first = end;
        }
        shares.into_par_iter().for_each(|(own, neighbors, edges)| {
            let mut next: Vec<u32> =
                offsets[own.clone()].iter().map(|offset| offset - offsets[own.start]).collect();
            // Selecting without a branch first keeps the scan free of mispredictions.
            let mut chosen = [0u32; 1024];
            for (block, ids) in rows.chunks(chosen.len()).enumerate() {
                let mut count = 0;
                for (index, &row) in ids.iter().enumerate() {
                    chosen[count % 1024] = (block * 1024 + index) as u32;
                    count += usize::from((row as usize).wrapping_sub(own.start) < own.len());
                }
                for &edge in &chosen[..count] {
                    let position = &mut next[rows[edge as usize] as usize - own.start];
                    neighbors[*position as usize] = others[edge as usize];
                    edges[*position as usize] = edge;
                    *position += 1;
                }
            }
        });
        Self { offsets, neighbors: neighbors.into(), edges: edges.into() }
    }

    /// The disjoint union of parts, each given with its number of possible neighbours.
    pub fn join(parts: &[(&Self, usize)]) -> Self {
        let len = parts.iter().map(|part| part.0.edges.len()).sum();
        let (mut offsets, mut neighbors, mut edges) =
            (vec![0], Vec::with_capacity(len), Vec::with_capacity(len));
        let mut first_neighbor = 0;
        for (part, count) in parts {
            let first_edge = edges.len() as u32;
            offsets.extend(part.offsets[1..].iter().map(|offset| offset + first_edge));
            neighbors.extend(part.neighbors.iter().map(|id| id + first_neighbor));
            edges.extend(part.edges.iter().map(|id| id + first_edge));
            first_neighbor += *count as u32;
        }
        Self { offsets, neighbors: neighbors.into(), edges: edges.into() }
    }

    pub fn row(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }
}
