//! The convolution of point clouds.

use super::attention::check_in_edges;
use super::{BatchNorm, Conv, ExprModule, Inputs, Linear, Module, Pass, Scope};
use crate::{Reduce, Relation, Result, Tensor, u, v};

/// EdgeConv (Wang et al.), DGL's `EdgeConv`: the largest `theta(own - source) + phi(own)` of each
/// element. It gives `[num_dst, out_width]`.
#[derive(Clone, Debug)]
pub struct EdgeConv {
    settings: EdgeConvBuilder,
    theta: Linear,
    phi: Linear,
    norm: Option<BatchNorm>,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features.
    EdgeConv::builder(in_width: usize, out_width: usize) -> EdgeConvBuilder {
        /// Whether the messages are normalised over all edges.
        batch_norm: bool = false,
        /// Whether a node without in-edges is an error, as it is by default in DGL.
        require_in_edges: bool = false,
    }
}

impl EdgeConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<EdgeConv> {
        let linear = Linear::builder(self.in_width, self.out_width);
        Ok(EdgeConv {
            theta: linear.clone().build(scope.scope("theta"))?,
            phi: linear.build(scope.scope("phi"))?,
            norm: self
                .batch_norm
                .then(|| BatchNorm::new(self.out_width, scope.scope("bn")))
                .transpose()?,
            settings: self,
        })
    }
}

impl Conv for EdgeConv {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        const OP: &str = "EdgeConv";
        check_in_edges(OP, relation, self.settings.require_in_edges)?;
        inputs.optional_edge_rows(OP, relation, None)?;
        let nodes = inputs.ends(OP, pass, relation, 0.0)?.of_width(OP, self.settings.in_width)?;
        let mut message = self.theta.forward_expr(pass, v(&nodes.dst) - u(&nodes.src))?
            + v(&self.phi.forward(pass, &nodes.dst)?);
        if let Some(norm) = &self.norm {
            message = norm.over_edges(pass, relation, message)?;
        }
        relation.update_all(message, Reduce::Max)
    }
}
