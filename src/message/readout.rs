//! Reductions over each member of a batch.

use super::expr::{e, u, v};
use crate::{End, HeteroGraph, Reduce, RelationKey, Result, Tensor};

impl HeteroGraph {
    /// Combines the rows of each member's nodes: `[batch_size, ...]`. An empty member gives zeros.
    pub fn readout_nodes(
        &self,
        node_type: &str,
        values: &Tensor,
        reduce: Reduce,
    ) -> Result<Tensor> {
        self.node_membership(self.type_index(node_type)?)?.update_all(u(values), reduce)
    }

    /// Combines the rows of each member's edges, like [`readout_nodes`](Self::readout_nodes).
    pub fn readout_edges(
        &self,
        key: impl RelationKey,
        values: &Tensor,
        reduce: Reduce,
    ) -> Result<Tensor> {
        self.edge_membership(key.position(self.relations())?)?.update_all(u(values), reduce)
    }

    /// Gives each node the row of its member, from `[batch_size, ...]`.
    pub fn broadcast_nodes(&self, node_type: &str, values: &Tensor) -> Result<Tensor> {
        self.node_membership(self.type_index(node_type)?)?.apply_edges(v(values))
    }

    /// Gives each edge the row of its member.
    pub fn broadcast_edges(&self, key: impl RelationKey, values: &Tensor) -> Result<Tensor> {
        self.edge_membership(key.position(self.relations())?)?.apply_edges(v(values))
    }

    /// The softmax over each member's nodes, for each element of a row apart.
    pub fn softmax_nodes(&self, node_type: &str, values: &Tensor) -> Result<Tensor> {
        self.node_membership(self.type_index(node_type)?)?.edge_softmax(e(values), End::Dst)
    }

    /// The softmax over each member's edges.
    pub fn softmax_edges(&self, key: impl RelationKey, values: &Tensor) -> Result<Tensor> {
        self.edge_membership(key.position(self.relations())?)?.edge_softmax(e(values), End::Dst)
    }
}
