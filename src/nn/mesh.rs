//! The block of mesh simulators, which keeps a state on the edges.

use super::conv::{joined_width, results};
use super::{Activation, ExprModule, Inputs, Mlp, Module, Pass, Scope};
use crate::{Reduce, Relation, Result, Tensor, concat, u, v};

/// A processor block of MeshGraphNets (Pfaff et al.):
///
/// ```text
/// edge' = edge + edge_mlp([edge, source, destination])
/// node' = node + node_mlp([node, sum of edge'])
/// ```
///
/// Each of the two is an [`Mlp`] that ends in a [`LayerNorm`](super::LayerNorm).
#[derive(Clone, Debug)]
pub struct MeshGraphNetBlock {
    settings: MeshGraphNetBlockBuilder,
    edge_mlp: Mlp,
    node_mlp: Mlp,
}

builder! {
    /// Starts a block for `node_width` node and `edge_width` edge features.
    MeshGraphNetBlock::builder(node_width: usize, edge_width: usize) -> MeshGraphNetBlockBuilder {
        /// The width of each hidden layer of both networks.
        hidden: Vec<usize> = vec![node_width; 2],
        /// What follows each hidden layer.
        activation: Activation = Activation::Relu,
    }
}

impl MeshGraphNetBlockBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<MeshGraphNetBlock> {
        let (node, edge) = (self.node_width, self.edge_width);
        let mut mlp = |name, from: &[usize], to| {
            Mlp::builder(joined_width(from), to)
                .hidden(self.hidden.clone())
                .activation(self.activation)
                .layer_norm(true)
                .build(scope.scope(name))
        };
        Ok(MeshGraphNetBlock {
            edge_mlp: mlp("edge_mlp", &[edge, node, node], edge)?,
            node_mlp: mlp("node_mlp", &[node, edge], node)?,
            settings: self,
        })
    }
}

impl MeshGraphNetBlock {
    /// The new rows of the destinations and of the edges. It needs edge features.
    pub fn forward(
        &self,
        pass: &Pass,
        relation: &Relation,
        inputs: Inputs,
    ) -> Result<(Tensor, Tensor)> {
        const OP: &str = "MeshGraphNetBlock";
        let nodes = inputs.ends(OP, pass, relation, 0.0)?.of_width(OP, self.settings.node_width)?;
        let edges = inputs.edge_rows(OP, relation, Some(self.settings.edge_width))?;
        let joined = concat([edges.clone(), u(&nodes.src), v(&nodes.dst)]);
        let state = edges + self.edge_mlp.forward_expr(pass, joined)?;
        let [sums, state] = results(relation, [(state.clone(), Some(Reduce::Sum)), (state, None)])?;
        let change = self.node_mlp.forward(pass, &Tensor::concat(&[&nodes.dst, &sums], 1)?)?;
        Ok((change.add_reusing(&nodes.dst)?, state))
    }
}
