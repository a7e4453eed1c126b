//! Samples the neighbourhoods that a model needs for some nodes or edges.

use std::sync::{Mutex, PoisonError};

use super::OP;
use super::draw::{Draw, Rule};
use super::excluded::banned_positions;
use super::resident::Resident;
use super::weights::Weights;
use crate::graph::{BlockEdges, Renumbering};
use crate::rng::derive;
use crate::{Block, Device, End, Error, HeteroGraph, Ids, Relation, RelationKey, Result, Tensor};

/// Draws in-edges layer by layer, like DGL's `NeighborSampler`: uniformly and without replacement,
/// unless [`weights`](Self::weights) or [`replace`](Self::replace) say otherwise.
///
/// What is drawn for a node depends on the seed, the layer and that node alone. So a batch that is
/// shared out among processes sees the neighbours that it would see in one, and every
/// [`device`](Self::device) gives the same blocks.
///
/// ```
/// use fusegraph::{Device, HeteroGraph, Ids, sample::NeighborSampler};
///
/// let graph = HeteroGraph::homogeneous(4, &[1, 2, 3, 0], &[0, 0, 0, 1])?;
/// let sampler = NeighborSampler::new(&graph, &[2, 2]).device(&Device::auto()?)?;
/// let blocks = sampler.sample(&[("_N", &Ids::new(&[0])?)], 7)?;
/// assert_eq!(blocks[1].sole_relation()?.num_edges(), 2);
/// assert_eq!(blocks[0].dst_nodes("_N")?, blocks[1].src_nodes("_N")?);
/// # Ok::<(), fusegraph::Error>(())
/// ```
pub struct NeighborSampler {
    graph: HeteroGraph,
    /// By layer and relation.
    fanouts: Vec<Vec<usize>>,
    replace: bool,
    /// By relation: as they were given, and as they are drawn from.
    weights: Vec<Option<(Tensor, Weights)>>,
    /// The device that draws, unless the host does.
    gpu: Option<Device>,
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

impl NeighborSampler {
    /// The most in-edges to draw for a node in each relation, for each layer from the input on.
    /// `usize::MAX` takes them all. The draws are made where the graph's edges are.
    pub fn new(graph: &HeteroGraph, fanouts: &[usize]) -> Self {
        let relations = graph.relations();
        Self {
            graph: graph.clone(),
            fanouts: fanouts.iter().map(|&fanout| vec![fanout; relations.len()]).collect(),
            replace: false,
            weights: relations.iter().map(|_| None).collect(),
            gpu: relations.iter().find_map(|relation| relation.topology.home().cloned()),
            spare: Mutex::default(),
        }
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

    /// Draws on `device`. A GPU keeps the graph's adjacency, which takes 4 bytes for each edge and
    /// for each destination, and the blocks stay there.
    pub fn device(mut self, device: &Device) -> Result<Self> {
        self.gpu = device.capabilities().builds_structure.then(|| device.clone());
        for (relation, weights) in self.graph.relations().iter().zip(&mut self.weights) {
            if self.gpu.is_some() && !relation.topology.is_complete() {
                relation.topology.sorted(device, End::Dst)?;
            }
            if let Some((given, summed)) = weights {
                *summed = Weights::new(relation, given, self.gpu.as_ref())?;
            }
        }
        Ok(self)
    }

    /// With replacement, a node that has an edge to draw gets exactly its fan-out, and an edge may
    /// come several times. `usize::MAX` still takes each edge once.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Draws one relation's edges in proportion to `weights`, like DGL's `prob`: a number for each
    /// edge, which is finite and not negative. An edge of weight zero is never drawn, so a mask
    /// serves too. Without replacement, each draw is among the edges that are left.
    ///
    /// The weights are summed now, into 8 bytes for each edge on the sampler's device.
    pub fn weights(mut self, key: impl RelationKey, weights: &Tensor) -> Result<Self> {
        let index = key.position(self.graph.relations())?;
        let summed = Weights::new(&self.graph.relations()[index], weights, self.gpu.as_ref())?;
        self.weights[index] = Some((weights.detach(), summed));
        Ok(self)
    }

    /// A block for each layer, the input's first. The last one's destinations are the `seeds` of
    /// each named node type, which must be distinct.
    pub fn sample(&self, seeds: &[(&str, &Ids)], seed: u64) -> Result<Vec<Block>> {
        match &self.gpu {
            Some(device) => self.blocks_on(device, seeds, Vec::new(), seed),
            None => self.with_numberings(seeds, |numberings| self.blocks(numberings, &[], seed)),
        }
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
        let banned = |other| banned_positions(other, relation, &targets, edges, self.gpu.as_ref());
        let banned = self.graph.relations().iter().map(banned).collect::<Result<Vec<_>>>()?;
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
            let blocks = match &self.gpu {
                Some(device) => {
                    let ends: Vec<_> =
                        numberings.iter().map(|own| Ids::trusted(own.old.clone())).collect();
                    let names = self.graph.node_types().iter().map(String::as_str);
                    self.blocks_on(device, &names.zip(&ends).collect::<Vec<_>>(), banned, seed)?
                }
                None => self.blocks(numberings, &banned, seed)?,
            };
            Ok(EdgeBatch { positive: positive?, negative: negative?, blocks })
        })
    }

    fn with_numberings<T>(
        &self,
        seeds: &[(&str, &Ids)],
        work: impl FnOnce(&mut [Renumbering]) -> Result<T>,
    ) -> Result<T> {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let used = spare().pop();
        Device::check_host(
            OP,
            if used.is_none() { self.graph.num_nodes() } else { 0 },
            size_of::<u32>(),
        )?;
        let mut numberings =
            used.unwrap_or_else(|| self.graph.empty_numberings(Renumbering::lasting));
        let result =
            self.graph.restart(OP, &mut numberings, seeds).and_then(|()| work(&mut numberings));
        spare().push(numberings);
        result
    }

    /// The rules in the order that they are applied: by layer from the output on, and by relation.
    fn rules(&self, seed: u64) -> Vec<Vec<Rule>> {
        let layers = self.fanouts.iter().enumerate().rev().map(|(layer, fanouts)| {
            let rule = |(index, &fanout): (u64, &usize)| Rule {
                fanout,
                replace: self.replace && fanout < u32::MAX as usize,
                key: derive(derive(seed, layer as u64), index),
            };
            (0..).zip(fanouts).map(rule).collect()
        });
        layers.collect()
    }

    fn blocks(
        &self,
        numberings: &mut [Renumbering],
        banned: &[Vec<u32>],
        seed: u64,
    ) -> Result<Vec<Block>> {
        let mut blocks = Vec::new();
        for rules in self.rules(seed) {
            blocks.push(Block::new(&self.graph, numberings, |index, nodes, sources| {
                let (topology, rule) = (&self.graph.relations()[index].topology, rules[index]);
                if topology.is_complete() {
                    return Ok(BlockEdges::default());
                }
                if rule.replace {
                    let edges = nodes.len().saturating_mul(rule.fanout);
                    crate::topology::check_count("edges", edges)?;
                    crate::io::budget::check(OP, edges, 3 * size_of::<u32>())?;
                }
                let draw = Draw {
                    adjacency: topology.adjacency(End::Dst)?,
                    rule,
                    weights: self.weights[index].as_ref().and_then(|own| own.1.on_host()),
                    banned: banned.get(index).map_or(&[], Vec::as_slice),
                };
                Ok(draw.edges(nodes, sources))
            })?);
        }
        blocks.reverse();
        Ok(blocks)
    }

    fn blocks_on(
        &self,
        device: &Device,
        seeds: &[(&str, &Ids)],
        banned: Vec<Vec<u32>>,
        seed: u64,
    ) -> Result<Vec<Block>> {
        let weights = self.weights.iter().map(|own| own.as_ref()?.1.on_device()).collect();
        Resident { graph: &self.graph, device, weights }.blocks(seeds, &self.rules(seed), banned)
    }
}

impl std::fmt::Debug for NeighborSampler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("NeighborSampler").finish_non_exhaustive()
    }
}
