//! The convolution whose edges are gates with a state of their own.

use super::conv::results;
use super::{Activation, BatchNorm, ExprModule, Inputs, Linear, Module, Pass, Scope};
use crate::{Reduce, Relation, Result, Tensor, u, v};

/// The gated graph convolution (Bresson and Laurent), DGL's `GatedGCNConv`.
#[derive(Clone, Debug)]
pub struct GatedGcnConv {
    settings: GatedGcnConvBuilder,
    own: Linear,
    message: Linear,
    /// The parts of the gate that come from the source, the destination and the edge.
    gate: [Linear; 3],
    node_norm: BatchNorm,
    edge_norm: BatchNorm,
}

builder! {
    /// Starts a layer from `in_width` node and `edge_width` edge features to `out_width` of each.
    GatedGcnConv::builder(
        in_width: usize, edge_width: usize, out_width: usize
    ) -> GatedGcnConvBuilder {
        /// Dropout on both results.
        dropout: f64 = 0.0,
        /// Whether both results are normalised. As in DGL, the parameters for it exist either way.
        batch_norm: bool = true,
        /// Whether the inputs are added to the results, if all three widths are equal.
        residual: bool = true,
        /// What follows the normalisation.
        activation: Option<Activation> = Some(Activation::Relu),
    }
}

impl GatedGcnConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<GatedGcnConv> {
        let Self { in_width, edge_width, out_width, .. } = self;
        let mut linear = |name, from| Linear::builder(from, out_width).build(scope.scope(name));
        Ok(GatedGcnConv {
            own: linear("A", in_width)?,
            message: linear("B", in_width)?,
            gate: [linear("D", in_width)?, linear("E", in_width)?, linear("C", edge_width)?],
            node_norm: BatchNorm::new(out_width, scope.scope("bn_node"))?,
            edge_norm: BatchNorm::new(out_width, scope.scope("bn_edge"))?,
            settings: Self {
                residual: self.residual && in_width == out_width && edge_width == out_width,
                ..self
            },
        })
    }
}

impl GatedGcnConv {
    /// The new rows of the destinations and of the edges. It needs edge features.
    pub fn forward(
        &self,
        pass: &Pass,
        relation: &Relation,
        inputs: Inputs,
    ) -> Result<(Tensor, Tensor)> {
        const OP: &str = "GatedGcnConv";
        let GatedGcnConvBuilder { edge_width, dropout, batch_norm, residual, activation, .. } =
            self.settings;
        let nodes = inputs.ends(OP, pass, relation, 0.0)?;
        let edges = inputs.edge_rows(OP, relation, Some(edge_width))?;

        let [from_src, from_dst, from_edge] = &self.gate;
        let mut state = u(&from_src.forward(pass, &nodes.src)?)
            + v(&from_dst.forward(pass, &nodes.dst)?)
            + from_edge.forward_expr(pass, edges.clone())?;
        let gate = state.clone().sigmoid();
        let gated = gate.clone() * u(&self.message.forward(pass, &nodes.src)?);
        if batch_norm {
            state = self.edge_norm.over_edges(pass, relation, state)?;
        }
        if let Some(activation) = activation {
            state = activation.forward_expr(pass, state)?;
        }
        if residual {
            state = state + edges;
        }
        let sum = Some(Reduce::Sum);
        let [gated, gates, state] = results(relation, [(gated, sum), (gate, sum), (state, None)])?;

        let mut out =
            gated.div(&gates.add(1e-6)?)?.add_reusing(&self.own.forward(pass, &nodes.dst)?)?;
        if batch_norm {
            out = self.node_norm.forward(pass, &out)?;
        }
        if let Some(activation) = activation {
            out = activation.forward(pass, &out)?;
        }
        if residual {
            out = out.add_reusing(&nodes.dst)?;
        }
        Ok((pass.dropout(&out, dropout)?, pass.dropout(&state, dropout)?))
    }
}
