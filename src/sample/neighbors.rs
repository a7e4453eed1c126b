//! Samples the neighbourhoods that a model needs for some nodes or edges.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use crate::graph::{BlockEdges, Renumbering};
use crate::rng::{Rng, derive};
use crate::topology::Adjacency;
use crate::{Block, End, Error, HeteroGraph, Ids, Relation, RelationKey, Result};

const OP: &str = "sample";

/// Draws in-edges uniformly without replacement, layer by layer, like DGL's `NeighborSampler`.
///
/// What is drawn for a node depends on the seed, the layer and that node alone. So a batch that is
/// shared out among processes sees the neighbours that it would see in one.
///
/// ```
/// use fusegraph::{HeteroGraph, Ids, sample::NeighborSampler};
///
/// let graph = HeteroGraph::homogeneous(4, &[1, 2, 3, 0], &[0, 0, 0, 1])?;
/// let blocks = NeighborSampler::new(&graph, &[2, 2]).sample(&[("_N", &Ids::new(&[0])?)], 7)?;
/// assert_eq!(blocks[1].sole_relation()?.num_edges(), 2);
/// assert_eq!(blocks[0].dst_nodes("_N")?, blocks[1].src_nodes("_N")?);
/// # Ok::<(), fusegraph::Error>(())
/// ```
pub struct NeighborSampler {
    graph: HeteroGraph,
    /// By layer and relation.
    fanouts: Vec<Vec<usize>>,
    /// Tables as large as the graph, kept between batches.
    spare: Mutex<Vec<Vec<Renumbering>>>,
}

/// The blocks for some target edges, from [`NeighborSampler::sample_edges`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EdgeBatch {
    /// The input layer's first.
    pub blocks: Vec<Block>,
    /// The target edges, between the destinations of the last block.
    pub positive: Relation,
    /// Their negatives, between the same nodes.
    pub negative: Relation,
}

/// For each relation, the (destination, edge id) pairs that may not be drawn, sorted.
type Excluded = Vec<Vec<(u32, u32)>>;

impl NeighborSampler {
    /// The most in-edges to draw for a node in each relation, for each layer from the input on.
    /// `usize::MAX` takes them all.
    pub fn new(graph: &HeteroGraph, fanouts: &[usize]) -> Self {
        let fanouts = fanouts.iter().map(|&fanout| vec![fanout; graph.relations().len()]).collect();
        Self { graph: graph.clone(), fanouts, spare: Mutex::default() }
    }

    /// Gives one relation other fan-outs, again one for each layer.
    pub fn relation_fanouts(mut self, key: impl RelationKey, fanouts: &[usize]) -> Result<Self> {
        let index = key.position(self.graph.relations())?;
        if fanouts.len() != self.fanouts.len() {
            return Err(Error::invalid(
                OP,
                format!("{} fan-outs for {} layers", fanouts.len(), self.fanouts.len()),
            ));
        }
        self.fanouts.iter_mut().zip(fanouts).for_each(|(layer, &fanout)| layer[index] = fanout);
        Ok(self)
    }

    /// A block for each layer, the input's first. The last one's destinations are the `seeds` of
    /// each named node type, which must be distinct.
    pub fn sample(&self, seeds: &[(&str, &Ids)], seed: u64) -> Result<Vec<Block>> {
        self.with_numberings(seeds, |numberings| self.blocks(numberings, &Vec::new(), seed))
    }

    /// The blocks for the ends of `edges`, and of `negatives` random edges for each. The blocks
    /// hold neither those edges nor their reverses: no edge `v -> u` for a target `u -> v`, in any
    /// relation between the same two node types.
    pub fn sample_edges(
        &self,
        key: impl RelationKey,
        edges: &Ids,
        negatives: usize,
        seed: u64,
    ) -> Result<EdgeBatch> {
        let relation = self.graph.relation(key)?;
        let (targets, [from, to]) = (relation.select(edges)?, self.graph.end_types(relation)?);
        let pairs =
            [targets.clone(), super::negative_edges(&targets, negatives, derive(seed, u64::MAX))?];
        let excluded = self
            .graph
            .relations()
            .iter()
            .map(|other| self.excluded_from(other, relation, &targets, edges))
            .collect();
        self.with_numberings(&[], |numberings| {
            let mut number = |pairs: &Relation| -> (Vec<u32>, Vec<u32>) {
                let ends = |(src, dst)| {
                    let mut ends = [src as u32, dst as u32];
                    numberings[from].add(&mut ends[..1]);
                    numberings[to].add(&mut ends[1..]);
                    (ends[0], ends[1])
                };
                pairs.edges().map(ends).unzip()
            };
            let [positive, negative] = pairs.each_ref().map(&mut number).map(|(src, dst)| {
                relation.with_edges(numberings[from].old.len(), numberings[to].old.len(), src, dst)
            });
            Ok(EdgeBatch {
                positive: positive?,
                negative: negative?,
                blocks: self.blocks(numberings, &excluded, seed)?,
            })
        })
    }

    fn excluded_from(
        &self,
        other: &Relation,
        relation: &Relation,
        targets: &Relation,
        edges: &Ids,
    ) -> Vec<(u32, u32)> {
        let mut excluded = Vec::new();
        if std::ptr::eq(other, relation) {
            excluded.extend(
                targets.edges().zip(edges.values()).map(|((_, dst), &edge)| (dst as u32, edge)),
            );
        }
        let turned =
            (other.src_type(), other.dst_type()) == (relation.dst_type(), relation.src_type());
        if let Some(adjacency) = turned.then(|| other.topology.adjacency(End::Dst).ok()).flatten() {
            for (src, dst) in targets.edges() {
                let reverses = adjacency
                    .row(src)
                    .filter(|&position| adjacency.neighbors[position] as usize == dst);
                excluded.extend(reverses.map(|position| (src as u32, adjacency.edges[position])));
            }
        }
        excluded.sort_unstable();
        excluded
    }

    fn with_numberings<T>(
        &self,
        seeds: &[(&str, &Ids)],
        work: impl FnOnce(&mut [Renumbering]) -> Result<T>,
    ) -> Result<T> {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let used = spare().pop();
        let mut numberings =
            used.unwrap_or_else(|| self.graph.empty_numberings(Renumbering::lasting));
        let result =
            self.graph.restart(OP, &mut numberings, seeds).and_then(|()| work(&mut numberings));
        spare().push(numberings);
        result
    }

    fn blocks(
        &self,
        numberings: &mut [Renumbering],
        excluded: &Excluded,
        seed: u64,
    ) -> Result<Vec<Block>> {
        let mut blocks = Vec::new();
        for (layer, fanouts) in self.fanouts.iter().enumerate().rev() {
            blocks.push(Block::new(&self.graph, numberings, |index, nodes, sources| {
                let topology = &self.graph.relations()[index].topology;
                let Ok(adjacency) = topology.adjacency(End::Dst) else {
                    return BlockEdges::default();
                };
                let draw = Draw {
                    adjacency,
                    fanout: fanouts[index],
                    excluded: excluded.get(index).map_or(&[], Vec::as_slice),
                    key: derive(derive(seed, layer as u64), index as u64),
                };
                draw.edges(nodes, sources)
            })?);
        }
        blocks.reverse();
        Ok(blocks)
    }
}

/// One relation in one layer.
struct Draw<'a> {
    adjacency: &'a Adjacency,
    fanout: usize,
    excluded: &'a [(u32, u32)],
    key: u64,
}

impl Draw<'_> {
    /// Numbering the sources takes one thread, so the others draw the next group meanwhile.
    fn edges(&self, nodes: &[u32], sources: &mut Renumbering) -> BlockEdges {
        const NODES_PER_TASK: usize = 256;
        let group_len = 2 * NODES_PER_TASK * rayon::current_num_threads();
        let [src, dst, positions] =
            [(); 3].map(|()| Vec::with_capacity(nodes.len() * self.fanout.min(32)));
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
    /// Rows, positions and lookups each have a loop of their own, so that cache misses overlap.
    fn part(&self, nodes: &[u32], first: usize) -> BlockEdges {
        let rows: Vec<_> = nodes.iter().map(|&node| self.adjacency.row(node as usize)).collect();
        let most = rows.iter().map(|row| row.len().min(self.fanout)).sum();
        let (mut positions, mut dst) = (Vec::with_capacity(most), Vec::with_capacity(most));
        for ((rank, &node), row) in (first..).zip(nodes).zip(rows) {
            self.choose(node, row, &mut positions);
            dst.resize(positions.len(), rank as u32);
        }
        let neighbors = &self.adjacency.neighbors[..];
        let src = positions.iter().map(|&position| neighbors[position as usize]).collect();
        BlockEdges { src, dst, positions, list: None }
    }

    /// Appends the positions drawn for `node`.
    fn choose(&self, node: u32, row: std::ops::Range<usize>, positions: &mut Vec<u32>) {
        let (mut rng, first) = (Rng::new(derive(self.key, node.into())), positions.len());
        let banned = &self.excluded[self.excluded.partition_point(|pair| pair.0 < node)..];
        if banned.first().is_none_or(|pair| pair.0 != node) {
            distinct(&mut rng, row.len(), self.fanout, positions);
            return positions[first..].iter_mut().for_each(|rank| *rank += row.start as u32);
        }
        let allowed: Vec<usize> = row
            .filter(|&position| {
                banned.binary_search(&(node, self.adjacency.edges[position])).is_err()
            })
            .collect();
        distinct(&mut rng, allowed.len(), self.fanout, positions);
        positions[first..].iter_mut().for_each(|rank| *rank = allowed[*rank as usize] as u32);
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

impl std::fmt::Debug for NeighborSampler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NeighborSampler").finish_non_exhaustive()
    }
}
