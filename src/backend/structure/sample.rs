//! Samples all layers of a neighbourhood on a device: `draw.rs` and `numbering.rs` take turns.
//!
//! With small fan-outs every list has a bound that the host can work out. The whole sample is then
//! queued at once, in two allocations, and one read-back at its end gives all counts. Otherwise the
//! host reads each hop's count before it makes room for the edges.

use super::arena::Arena;
use super::draw::{Draws, Hop};
use super::launch::{BLOCK, check_len};
use super::numbering::Numbering;
use super::workspace::{Count, Nodes, Workspace};
use crate::backend::{Device, IdList};
use crate::{Error, Result};

/// Beyond these, bounds waste more than read-backs cost.
const MOST_PLANNED_FANOUT: u32 = 128;
const MOST_PLANNED_EDGES: usize = 1 << 24;

/// The result of [`Device::sample`].
pub(crate) struct Sample {
    /// The nodes of each type: first the seeds, and then those after each layer. Every list starts
    /// with the one before it.
    pub nodes: Vec<Vec<IdList>>,
    /// By layer and hop.
    pub edges: Vec<Vec<SampledEdges>>,
}

/// The edges of one hop, in the order of their destinations.
pub(crate) struct SampledEdges {
    /// The sources and the destinations, as positions in the sample's lists of nodes.
    pub ends: [IdList; 2],
    pub offsets: IdList,
    /// Where each edge is in the graph's adjacency.
    pub positions: IdList,
}

/// The memory for a sample whose lists all have bounds.
struct Plan {
    /// The most nodes of each type.
    nodes: Vec<usize>,
    arenas: [Arena; 2],
}

impl Device {
    /// Draws the hops of each layer in turn, for the nodes that the layers before it reached.
    /// `totals` and `seeds` are by node type. The result is `None` if a seed is given twice.
    pub(crate) fn sample(
        &self,
        totals: &[usize],
        seeds: &[Option<&IdList>],
        layers: &[Vec<Hop>],
    ) -> Result<Option<Sample>> {
        self.check_graph().that(totals.len() == seeds.len(), "seeds are by node type")?;
        layers.iter().flatten().try_for_each(|hop| hop.check(self, totals))?;
        let counts = totals.len() + 3 * layers.iter().map(Vec::len).sum::<usize>();
        let plan = self.plan_sample(totals, seeds, layers, counts)?;
        let is_planned = plan.is_some();
        let Plan { nodes: rooms, arenas } = plan
            .unwrap_or_else(|| Plan { nodes: vec![0; totals.len()], arenas: Default::default() });

        let space = &mut Workspace::new(self, arenas, counts)?;
        let start = |own: usize| Numbering::new(space, seeds[own], totals[own], rooms[own]);
        let mut numberings = (0..totals.len()).map(start).collect::<Result<Vec<_>>>()?;
        let reached = |numberings: &[Numbering]| -> Vec<Nodes> {
            numberings.iter().map(|numbering| numbering.nodes.clone()).collect()
        };
        let (mut stages, mut drawn) = (vec![reached(&numberings)], Vec::new());
        for (layer, hops) in layers.iter().enumerate() {
            for hop in hops {
                let (sources, nodes) =
                    (&mut numberings[hop.types[0]], &stages[layer][hop.types[1]]);
                let mut room = hop.most_edges(nodes.most);
                let Some(sorted) = hop.sorted.filter(|_| room > 0) else {
                    let draws = Draws::none(space, nodes)?;
                    drawn.push((
                        draws.count,
                        [draws.dst.clone(), draws.dst],
                        draws.offsets,
                        draws.positions,
                    ));
                    continue;
                };
                let counted = hop.count(space, nodes)?;
                if !is_planned {
                    let counts = space.read()?;
                    check_len(hop.most_edges(counts.get(nodes.count)))?;
                    room = counts.get(counted.count);
                    sources.reserve(space, counts.get(sources.nodes.count), room)?;
                }
                let draws = counted.draw(space, room)?;
                let src = sources.add(space, &draws, &sorted.neighbors)?;
                drawn.push((draws.count, [src, draws.dst], draws.offsets, draws.positions));
            }
            stages.push(reached(&numberings));
        }

        let counts = space.read()?;
        if counts.get(Count::REPEATED) > 0 {
            return Ok(None);
        }
        let lists = |stage: &Vec<Nodes>| {
            stage.iter().zip(totals).map(|(nodes, &total)| nodes.list(&counts, total)).collect()
        };
        let nodes: Vec<Vec<IdList>> = stages.iter().map(lists).collect::<Result<_>>()?;
        let mut edges: Vec<Vec<_>> = layers.iter().map(|_| Vec::new()).collect();
        let hops =
            (0..).zip(layers).flat_map(|(layer, hops)| hops.iter().map(move |hop| (layer, hop)));
        for ((layer, hop), (count, [src, dst], offsets, positions)) in hops.zip(drawn) {
            let ([from, to], len) = (hop.types, counts.get(count));
            let (num_src, num_dst) = (nodes[layer + 1][from].len(), nodes[layer][to].len());
            edges[layer].push(SampledEdges {
                ends: [src.list(len, num_src)?, dst.list(len, num_dst)?],
                offsets: offsets.list(num_dst + 1, len + 1)?,
                positions: positions.list(len, hop.num_edges())?,
            });
        }
        Ok(Some(Sample { nodes, edges }))
    }

    /// `None` if the bounds are too loose, or their memory is past the budget.
    fn plan_sample(
        &self,
        totals: &[usize],
        seeds: &[Option<&IdList>],
        layers: &[Vec<Hop>],
        counts: usize,
    ) -> Result<Option<Plan>> {
        let given: Vec<usize> = seeds.iter().map(|seeds| seeds.map_or(0, IdList::len)).collect();
        let (mut nodes, mut all_edges) = (given.clone(), 0);
        let words = |lists: &[usize]| -> usize {
            lists.iter().map(|len| len.next_multiple_of(Arena::ALIGNMENT)).sum()
        };
        let (mut kept, mut scratch) = (0, words(&[Count::RESERVED + counts]));
        for hops in layers {
            let destinations = nodes.clone();
            for hop in hops {
                let ([from, to], rows) = (hop.types, destinations[hop.types[1]] + 1);
                let edges = hop.most_edges(destinations[to]);
                all_edges = edges.saturating_add(all_edges);
                if (edges > 0 && hop.fanout > MOST_PLANNED_FANOUT) || all_edges > MOST_PLANNED_EDGES
                {
                    return Ok(None);
                }
                nodes[from] = (nodes[from] + edges).min(totals[from] + given[from]);
                kept += words(&[rows, edges, edges, edges]);
                scratch += words(&[rows.div_ceil(BLOCK), edges.div_ceil(BLOCK), 2 * edges]);
            }
        }
        kept += words(&nodes);
        scratch += nodes.iter().map(|&room| words(&[Numbering::table_words(room)])).sum::<usize>();
        match Arena::new(self, kept).and_then(|kept| Ok([kept, Arena::new(self, scratch)?])) {
            Err(Error::OutOfMemory { .. }) => Ok(None),
            arenas => Ok(Some(Plan { nodes, arenas: arenas? })),
        }
    }
}
