//! Has a GPU draw a sample, and makes blocks of its lists, which stay there.

use super::OP;
use super::draw::Rule;
use crate::backend::{Banned, Degrees, Hop, WeightSums};
use crate::{Block, Device, End, Error, HeteroGraph, Ids, Result};

/// A sampler's graph on a GPU.
pub(super) struct Resident<'a> {
    pub graph: &'a HeteroGraph,
    pub device: &'a Device,
    /// By relation.
    pub weights: Vec<Option<&'a WeightSums>>,
}

impl Resident<'_> {
    /// The blocks, the input's first. `rules` are by layer from the output on, and `banned` has the
    /// positions that each relation leaves out, or is empty.
    pub fn blocks(
        &self,
        seeds: &[(&str, &Ids)],
        rules: &[Vec<Rule>],
        mut banned: Vec<Vec<u32>>,
    ) -> Result<Vec<Block>> {
        let (graph, device, weights) = (self.graph, self.device, &self.weights);
        let (mut totals, mut lists) = (Vec::new(), Vec::new());
        for (name, ids) in graph.node_types().iter().zip(graph.by_node_type(OP, seeds)?) {
            let total = graph.nodes(name)?.rows();
            ids.map_or(Ok(()), |ids| ids.require_below(OP, "node", total))?;
            lists.push(ids.map(|ids| ids.below(total, device)).transpose()?);
            totals.push(total);
        }
        banned.resize(graph.relations().len(), Vec::new());
        let relations = graph.relations().iter().zip(banned).map(|(relation, banned)| {
            let topology = &relation.topology;
            let sorted = (!topology.is_complete()).then(|| topology.sorted(device, End::Dst));
            let banned = (!banned.is_empty()).then(|| Banned::new(device, banned));
            Ok((graph.end_types(relation)?, sorted.transpose()?, banned.transpose()?))
        });
        let relations = relations.collect::<Result<Vec<_>>>()?;
        let hop = |(index, rule): (usize, &Rule)| Hop {
            types: relations[index].0,
            sorted: relations[index].1.as_deref(),
            banned: relations[index].2.as_ref(),
            weights: weights[index],
            fanout: rule.fanout.try_into().unwrap_or(u32::MAX),
            replace: rule.replace,
            key: rule.key,
        };
        let layers: Vec<Vec<Hop>> =
            rules.iter().map(|rules| rules.iter().enumerate().map(hop).collect()).collect();

        let lists: Vec<_> = lists.iter().map(Option::as_deref).collect();
        let Some(sample) = device.sample(&totals, &lists, &layers)? else {
            // The host finds which node it is.
            graph.numberings(OP, seeds)?;
            return Err(Error::invalid(OP, "a node is given twice"));
        };
        let resident = |lists: Vec<_>| lists.into_iter().map(Ids::resident).collect();
        let nodes: Vec<Vec<Ids>> = sample.nodes.into_iter().map(resident).collect();
        let blocks = sample.edges.into_iter().zip(&layers).enumerate().rev();
        let blocks = blocks.map(|(layer, (edges, hops))| {
            let degrees = hops.iter().enumerate().map(|(index, hop)| self.in_degrees(index, hop));
            let edges = edges.into_iter().zip(degrees.collect::<Result<Vec<_>>>()?).collect();
            Block::resident(graph, [nodes[layer + 1].clone(), nodes[layer].clone()], edges)
        });
        blocks.collect()
    }

    /// What is known of the in-degrees that `hop` gives a block's relation.
    fn in_degrees(&self, relation: usize, hop: &Hop) -> Result<Degrees> {
        if hop.sorted.is_none() {
            return Ok(Degrees::at_most(0));
        }
        let whole = self.graph.relations()[relation].topology.degree_facts(End::Dst)?;
        let (fanout, is_plain) =
            (hop.fanout as usize, hop.weights.is_none() && hop.banned.is_none());
        Ok(Degrees {
            most: if hop.replace { fanout } else { fanout.min(whole.most) },
            reaches_all: whole.reaches_all && is_plain && fanout > 0,
        })
    }
}
