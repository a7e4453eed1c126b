//! A readout that learns which nodes matter.

use super::{Module, Pass};
use crate::{Error, HeteroGraph, Result, Tensor, u};

/// Attention pooling (Li et al.), DGL's `GlobalAttentionPooling`: the sum of each member's node
/// features, weighted by the softmax of a gate over its nodes.
///
/// It has no parameters but those of its modules. To load DGL's weights, build those in the scopes
/// `gate_nn` and `feat_nn`.
pub struct GlobalAttentionPooling {
    gate: Box<dyn Module>,
    features: Option<Box<dyn Module>>,
}

impl GlobalAttentionPooling {
    /// `gate` gives each node's score, as `[nodes, 1]`.
    pub fn new(gate: impl Module + 'static) -> Self {
        Self { gate: Box::new(gate), features: None }
    }

    /// Sums the results of `features` instead of the rows themselves.
    #[must_use]
    pub fn features(self, features: impl Module + 'static) -> Self {
        Self { features: Some(Box::new(features)), ..self }
    }

    /// A row for each member of the batch. An empty member gives zeros.
    pub fn forward(
        &self,
        pass: &Pass,
        graph: &HeteroGraph,
        node_type: &str,
        rows: &Tensor,
    ) -> Result<Tensor> {
        self.pool(pass, graph, node_type, rows).map(|(pooled, _)| pooled)
    }

    /// The same, with each node's weight: `[nodes, 1]`.
    pub fn forward_with_attention(
        &self,
        pass: &Pass,
        graph: &HeteroGraph,
        node_type: &str,
        rows: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let (pooled, scores) = self.pool(pass, graph, node_type, rows)?;
        Ok((pooled, graph.softmax_nodes(node_type, &scores)?))
    }

    /// The result and the scores.
    fn pool(
        &self,
        pass: &Pass,
        graph: &HeteroGraph,
        node_type: &str,
        rows: &Tensor,
    ) -> Result<(Tensor, Tensor)> {
        let members = graph.node_membership(graph.type_index(node_type)?)?;
        let (scores, nodes) = (self.gate.forward(pass, rows)?, members.num_src());
        if !matches!(*scores.shape(), [own, .., 1] if own == nodes) {
            let problem = format!(
                "the gate must give one score for each node, as [{nodes}, 1], not {:?}",
                scores.shape()
            );
            return Err(Error::shape("GlobalAttentionPooling", problem));
        }
        let features = self.features.as_ref().map(|features| features.forward(pass, rows));
        let features = features.transpose()?;
        Ok((members.attend(u(&scores), u(features.as_ref().unwrap_or(rows)))?, scores))
    }
}

impl std::fmt::Debug for GlobalAttentionPooling {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GlobalAttentionPooling").finish_non_exhaustive()
    }
}
