//! Dot-product graph attention.

use super::attention::{
    Heads, Projection, attend_with_edges, attention_conv, check_in_edges, edge_features, per_head,
};
use super::{Inputs, Linear, Module, Pass, Scope};
use crate::{Error, Expr, Relation, Result, Tensor, e, u, v};

/// Attention by the scaled dot product of both ends' projections, DGL's `DotGatConv`. Gives
/// `[num_dst, heads, out_width]`, and takes optional edge weights.
#[derive(Clone, Debug)]
pub struct DotGatConv {
    projection: Projection,
    require_in_edges: bool,
}

builder! {
    /// Starts a layer from `in_width` features to `out_width` for each head.
    DotGatConv::builder(in_width: usize, out_width: usize) -> DotGatConvBuilder {
        /// The number of heads.
        heads: usize = 1,
        /// The destinations' own input width, which gives them their own weights.
        dst_width: Option<usize> = None,
        /// Whether a node without in-edges is an error, as it is by default in DGL.
        require_in_edges: bool = false,
    }
}

impl DotGatConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<DotGatConv> {
        let heads = Heads::new("DotGatConv", self.heads, self.out_width)?;
        let projection = Projection::new(heads, self.in_width, self.dst_width, None, &mut scope)?;
        Ok(DotGatConv { projection, require_in_edges: self.require_in_edges })
    }
}

impl DotGatConv {
    fn run(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<(Tensor, Expr)> {
        let op = "DotGatConv";
        check_in_edges(op, relation, self.require_in_edges)?;
        let (src, dst) = self.projection.forward(pass, &inputs.ends(op, pass, relation, 0.0)?)?;
        let score = u(&src).dot(v(&dst)) * (self.projection.heads.1 as f64).powf(-0.5);
        Ok((relation.attend(score.clone(), inputs.weighted(op, u(&src))?)?, score))
    }
}

/// The graph transformer layer (Shi et al.), PyG's `TransformerConv`. Gives
/// `[num_dst, heads * out_width]`, or the mean of the heads.
#[derive(Clone, Debug)]
pub struct TransformerConv {
    settings: TransformerConvBuilder,
    heads: Heads,
    key: Linear,
    query: Linear,
    value: Linear,
    skip: Linear,
    edge: Option<Linear>,
    gate: Option<Linear>,
}

builder! {
    /// Starts a layer from `in_width` features to `out_width` for each head.
    TransformerConv::builder(in_width: usize, out_width: usize) -> TransformerConvBuilder {
        /// The number of heads.
        heads: usize = 1,
        /// The destinations' input width, if it differs.
        dst_width: Option<usize> = None,
        /// The width of edge features, which are added to the keys and values.
        edge_width: Option<usize> = None,
        /// Whether the heads are joined rather than averaged.
        concat: bool = true,
        /// Whether to add the destination's projected input.
        root_weight: bool = true,
        /// Whether a learned gate mixes that input with the aggregate.
        beta: bool = false,
        /// Dropout on the attention weights.
        attention_dropout: f64 = 0.0,
        /// Whether `lin_skip` has a bias.
        bias: bool = true,
    }
}

impl TransformerConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<TransformerConv> {
        let heads = Heads::new("TransformerConv", self.heads, self.out_width)?;
        let (dst_width, out) = (
            self.dst_width.unwrap_or(self.in_width),
            if self.concat { heads.total() } else { heads.1 },
        );
        let gate = |scope| Linear::builder(3 * out, 1).bias(false).build(scope);
        Ok(TransformerConv {
            heads,
            key: heads.linear(self.in_width, true, None, scope.scope("lin_key"))?,
            query: heads.linear(dst_width, true, None, scope.scope("lin_query"))?,
            value: heads.linear(self.in_width, true, None, scope.scope("lin_value"))?,
            skip: Linear::builder(dst_width, out).bias(self.bias).build(scope.scope("lin_skip"))?,
            edge: self
                .edge_width
                .map(|width| heads.linear(width, false, None, scope.scope("lin_edge")))
                .transpose()?,
            gate: (self.beta && self.root_weight)
                .then_some(scope.scope("lin_beta"))
                .map(gate)
                .transpose()?,
            settings: self,
        })
    }
}

impl TransformerConv {
    fn run(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<(Tensor, Expr)> {
        let (op, settings, heads) = ("TransformerConv", &self.settings, self.heads);
        let ends = inputs.ends(op, pass, relation, 0.0)?;
        let project = |layer: &Linear, rows| heads.split(&layer.forward(pass, rows)?);
        let (keys, values, queries) = (
            project(&self.key, &ends.src)?,
            project(&self.value, &ends.src)?,
            project(&self.query, &ends.dst)?,
        );
        let (product, scale) = (u(&keys).dot(v(&queries)), (heads.1 as f64).powf(-0.5));
        let (out, score) = match self.edge.as_ref().zip(settings.edge_width) {
            Some((layer, width)) => {
                let (edges, weight) =
                    (edge_features(op, inputs.edges(), width)?, heads.weight(pass, layer)?);
                let score = (product + e(&edges).dot(v(&per_head(&queries, &weight)?))) * scale;
                (
                    attend_with_edges(
                        pass,
                        relation,
                        [score.clone(), u(&values)],
                        [&edges, &weight],
                        settings.attention_dropout,
                    )?,
                    score,
                )
            }
            None if inputs.edges().is_some() => {
                return Err(Error::invalid(
                    op,
                    "edge features need a layer built with `edge_width`",
                ));
            }
            None => {
                let score = product * scale;
                (
                    relation.attend(
                        score.clone(),
                        pass.edge_dropout(u(&values), settings.attention_dropout)?,
                    )?,
                    score,
                )
            }
        };
        let out = if settings.concat { out.flatten()? } else { out.mean(1)? };
        if !settings.root_weight {
            return Ok((out, score));
        }
        let root = self.skip.forward(pass, &ends.dst)?;
        let Some(gate) = &self.gate else { return Ok((root.add_reusing(&out)?, score)) };
        let difference = out.sub(&root)?;
        let share =
            gate.forward(pass, &Tensor::concat(&[&out, &root, &difference], 1)?)?.sigmoid()?;
        Ok((out.sub(&share.mul(&difference)?)?, score))
    }
}

attention_conv!(DotGatConv, TransformerConv);
