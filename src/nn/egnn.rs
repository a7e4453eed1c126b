//! The layer that moves coordinates along with features.

use super::conv::{joined_width, results};
use super::{Activation, ExprModule, Inputs, Mlp, Module, Pass, Scope};
use crate::{Error, Reduce, Relation, Result, Tensor, concat, u, v};

/// The E(n)-equivariant convolution (Satorras et al.), DGL's `EGNNConv`.
///
/// An edge whose ends are in one place, such as a self loop, has no direction: it moves nothing and
/// gives the coordinates no gradient. DGL's gradient is NaN there.
#[derive(Clone, Debug)]
pub struct EgnnConv {
    settings: EgnnConvBuilder,
    edge_mlp: Mlp,
    node_mlp: Mlp,
    coord_mlp: Mlp,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features, with messages of `hidden_width`.
    EgnnConv::builder(in_width: usize, hidden_width: usize, out_width: usize) -> EgnnConvBuilder {
        /// The width of the edge features, if there are any.
        edge_width: Option<usize> = None,
    }
}

impl EgnnConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<EgnnConv> {
        let (own, hidden) = (self.in_width, self.hidden_width);
        let mlp =
            |from, to| Mlp::builder(from, to).hidden(vec![hidden]).activation(Activation::Silu);
        let joined = joined_width(&[own, own, 1, self.edge_width.unwrap_or(0)]);
        Ok(EgnnConv {
            edge_mlp: mlp(joined, hidden).activate_output(true).build(scope.scope("edge_mlp"))?,
            node_mlp: mlp(own + hidden, self.out_width).build(scope.scope("node_mlp"))?,
            coord_mlp: mlp(hidden, 1).output_bias(false).build(scope.scope("coord_mlp"))?,
            settings: self,
        })
    }
}

impl EgnnConv {
    /// The destinations' new features and coordinates. Like the features, `coordinates` are one
    /// `[nodes, dimensions]` tensor or a (source, destination) pair.
    pub fn forward<'a>(
        &self,
        pass: &Pass,
        relation: &Relation,
        inputs: impl Into<Inputs<'a>>,
        coordinates: impl Into<Inputs<'a>>,
    ) -> Result<(Tensor, Tensor)> {
        const OP: &str = "EgnnConv";
        let (inputs, coordinates) = (inputs.into(), coordinates.into());
        if coordinates.edges().is_some() {
            return Err(Error::invalid(OP, "edge features go with the features, not coordinates"));
        }
        let nodes = inputs.ends(OP, pass, relation, 0.0)?.of_width(OP, self.settings.in_width)?;
        let edges = inputs.optional_edge_rows(OP, relation, self.settings.edge_width)?;
        let places = coordinates.ends(OP, pass, relation, 0.0);
        let places = places.map_err(|error| error.within("the coordinates"))?;
        let dimensions = places.src.shape()[1];
        let places = places.of_width(OP, dimensions).map_err(|e| e.within("the coordinates"))?;

        let apart = u(&places.src) - v(&places.dst);
        let parts = [u(&nodes.src), v(&nodes.dst), apart.clone().square().sum()];
        let message = self.edge_mlp.forward_expr(pass, concat(parts.into_iter().chain(edges)))?;
        let length = apart.clone().norm();
        let per_length = length.clone().gt(0.0) / (length + 1e-30);
        let step = apart * (self.coord_mlp.forward_expr(pass, message.clone())? * per_length);
        let [sums, steps] =
            results(relation, [(message, Some(Reduce::Sum)), (step, Some(Reduce::Mean))])?;

        let features = self.node_mlp.forward(pass, &Tensor::concat(&[&nodes.dst, &sums], 1)?)?;
        Ok((features, steps.add_reusing(&places.dst)?))
    }
}
