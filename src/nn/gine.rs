//! The graph isomorphism layer with edge features.

use super::{Conv, Init, Inputs, Module, Param, Pass, Scope};
use crate::{Reduce, Relation, Result, Tensor, u};

/// GINE (Hu et al.), DGL's `GINEConv`: `function((1 + eps) own + sum of relu(source + edge))`. It
/// needs edge features as wide as the nodes'.
pub struct GineConv {
    function: Box<dyn Module>,
    eps: Param,
}

builder! {
    /// Starts a layer.
    GineConv::builder() -> GineConvBuilder {
        /// The initial `eps`.
        eps: f64 = 0.0,
        /// Whether `eps` is trained.
        learn_eps: bool = false,
    }
}

impl GineConvBuilder {
    /// Adds `eps` to `scope`. To load DGL's weights, build `function` in `apply_func` below it.
    pub fn build(self, function: impl Module + 'static, mut scope: Scope) -> Result<GineConv> {
        let add = if self.learn_eps { Scope::param } else { Scope::buffer };
        let eps = add(&mut scope, "eps", &[1], Init::Constant(self.eps))?;
        Ok(GineConv { function: Box::new(function), eps })
    }
}

impl Conv for GineConv {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        const OP: &str = "GineConv";
        let nodes = inputs.ends(OP, pass, relation, 0.0)?;
        let width = nodes.src.shape()[1];
        let (nodes, edges) =
            (nodes.of_width(OP, width)?, inputs.edge_rows(OP, relation, Some(width))?);
        let sums = relation.update_all((u(&nodes.src) + edges).relu(), Reduce::Sum)?;
        let own = nodes.dst.mul(&pass.get(self.eps)?.add(1.0)?)?;
        self.function.forward(pass, &sums.add_reusing(&own)?)
    }
}

impl std::fmt::Debug for GineConv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GineConv").finish_non_exhaustive()
    }
}
