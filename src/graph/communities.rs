//! An order of the nodes in which neighbours are near each other.

use super::Relation;
use crate::{End, Error, Ids, Result, Rng};

const ROUNDS: usize = 10;
/// The most in-edges of a node that are heard in one round.
const HEARD: usize = 24;

impl Relation {
    /// All nodes, with those of each community together.
    ///
    /// [`HeteroGraph::node_subgraph`](crate::HeteroGraph::node_subgraph) renumbers a graph and its
    /// features in this order, after which the rows that a kernel gathers are more often in the
    /// cache. That pays for a fixed graph that has communities and does not list them together yet.
    /// They are found by label propagation on the host, in time linear in the nodes.
    pub fn community_order(&self) -> Result<Ids> {
        let (op, count) = ("community_order", self.num_dst());
        self.topology.stored_edges(op)?;
        if self.src_type() != self.dst_type() || self.num_src() != count {
            return Err(Error::invalid(op, format!("{self} joins two sets of nodes")));
        }
        let (adjacency, mut rng) = (self.topology.adjacency(End::Dst)?, Rng::new(0));
        let (mut labels, mut heard) = (Vec::from_iter(0..count as u32), Vec::new());
        for _ in 0..ROUNDS {
            for node in 0..count {
                let neighbors = &adjacency.neighbors[adjacency.row(node)];
                let step = neighbors.len().div_ceil(HEARD).max(1);
                let some = neighbors[rng.below(step).min(neighbors.len())..].iter().step_by(step);
                heard.clear();
                heard.extend(some.map(|&neighbor| labels[neighbor as usize]));
                heard.sort_unstable();
                // Of labels that are heard equally often, chance picks one.
                let runs = heard.chunk_by(|a, b| a == b).map(|run| (run.len(), rng.bits(), run[0]));
                labels[node] = runs.max().map_or(labels[node], |best| best.2);
            }
        }
        let mut order = Vec::from_iter(0..count as u32);
        order.sort_by_key(|&node| labels[node as usize]);
        Ok(Ids::trusted(order))
    }
}
