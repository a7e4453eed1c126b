//! Additive graph attention.

use super::attention::{
    Heads, Projection, XAVIER, attend_with_edges, attention_conv, check_in_edges, edge_features,
};
use super::conv::Ends;
use super::{Init, Inputs, Linear, Module, Param, Pass, Scope};
use crate::{Error, Expr, Relation, Result, Tensor, e, shared, u, v};

/// Defines a builder with the settings that all three layers have, and some more.
macro_rules! gat_builder {
    ($(#[$doc:meta])* $layer:ident::builder($($args:tt)*) -> $builder:ident { $($more:tt)* }) => {
        builder! {
            $(#[$doc])*
            $layer::builder($($args)*) -> $builder {
                /// The number of heads.
                heads: usize = 1,
                /// The destinations' own input width, which gives them their own weights.
                dst_width: Option<usize> = None,
                /// Dropout on the input features.
                feature_dropout: f64 = 0.0,
                /// Dropout on the attention weights.
                attention_dropout: f64 = 0.0,
                /// The slope of the score's leaky ReLU.
                negative_slope: f64 = 0.2,
                /// Whether to add the destination's input, projected if need be.
                residual: bool = false,
                /// Whether there is a bias.
                bias: bool = true,
                /// Whether a node without in-edges is an error, as it is by default in DGL.
                require_in_edges: bool = false,
                $($more)*
            }
        }

        impl $builder {
            /// Sets both kinds of dropout.
            pub fn dropout(self, probability: f64) -> Self {
                self.feature_dropout(probability).attention_dropout(probability)
            }
        }
    };
}

/// What is added to the aggregate.
#[derive(Clone, Debug)]
struct Tail {
    heads: Heads,
    residual: bool,
    projection: Option<Linear>,
    bias: Option<Param>,
}

impl Tail {
    /// `projected` is the input width of `res_fc`, and whether that has a bias.
    fn new(
        heads: Heads,
        residual: bool,
        projected: Option<(usize, bool)>,
        bias: bool,
        scope: &mut Scope,
    ) -> Result<Self> {
        let projection = projected
            .map(|(width, bias)| heads.linear(width, bias, Some(XAVIER), scope.scope("res_fc")))
            .transpose()?;
        let bias =
            bias.then(|| scope.param("bias", &[heads.total()], Init::Constant(0.0))).transpose()?;
        Ok(Self { heads, residual, projection, bias })
    }

    fn add(&self, pass: &Pass, mut out: Tensor, ends: &Ends) -> Result<Tensor> {
        if self.residual {
            let input = self
                .projection
                .as_ref()
                .map_or_else(|| Ok(ends.dst.clone()), |layer| layer.forward(pass, &ends.dst))?;
            out = out.add_reusing(&self.heads.split(&input)?)?;
        }
        self.bias.into_iter().try_fold(out, |out, bias| {
            out.add_reusing(&pass.get(bias)?.reshape(&[self.heads.0, self.heads.1])?)
        })
    }
}

fn attention_vector(scope: &mut Scope, name: &str, heads: Heads) -> Result<Param> {
    scope.param(name, &[1, heads.0, heads.1], XAVIER)
}

fn read(pass: &Pass, vector: Param) -> Result<Expr> {
    let vector = pass.get(vector)?;
    Ok(shared(&vector.reshape(&vector.shape()[1..])?))
}

/// Graph attention (Veličković et al.), DGL's `GATConv`. Gives `[num_dst, heads, out_width]`, and
/// takes optional edge weights.
#[derive(Clone, Debug)]
pub struct GatConv {
    settings: GatConvBuilder,
    projection: Projection,
    vectors: [Param; 2],
    tail: Tail,
}

gat_builder! {
    /// Starts a layer from `in_width` features to `out_width` for each head.
    GatConv::builder(in_width: usize, out_width: usize) -> GatConvBuilder {}
}

impl GatConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<GatConv> {
        let heads = Heads::new("GatConv", self.heads, self.out_width)?;
        let projected = Some(self.dst_width.unwrap_or(self.in_width))
            .filter(|&width| self.residual && width != heads.total());
        Ok(GatConv {
            projection: Projection::new(
                heads,
                self.in_width,
                self.dst_width,
                Some(XAVIER),
                &mut scope,
            )?,
            vectors: [
                attention_vector(&mut scope, "attn_l", heads)?,
                attention_vector(&mut scope, "attn_r", heads)?,
            ],
            tail: Tail::new(
                heads,
                self.residual,
                projected.map(|width| (width, self.bias)),
                self.bias && projected.is_none(),
                &mut scope,
            )?,
            settings: self,
        })
    }
}

impl GatConv {
    fn run(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<(Tensor, Expr)> {
        let (op, settings) = ("GatConv", &self.settings);
        check_in_edges(op, relation, settings.require_in_edges)?;
        let ends = inputs.ends(op, pass, relation, settings.feature_dropout)?;
        let (src, dst) = self.projection.forward(pass, &ends)?;
        let score = (u(&src).dot(read(pass, self.vectors[0])?)
            + v(&dst).dot(read(pass, self.vectors[1])?))
        .leaky_relu(settings.negative_slope);
        let message =
            pass.edge_dropout(inputs.weighted(op, u(&src))?, settings.attention_dropout)?;
        Ok((self.tail.add(pass, relation.attend(score.clone(), message)?, &ends)?, score))
    }
}

/// Dynamic graph attention (Brody et al.), DGL's `GATv2Conv`. Gives `[num_dst, heads, out_width]`,
/// and takes optional edge weights.
#[derive(Clone, Debug)]
pub struct GatV2Conv {
    settings: GatV2ConvBuilder,
    projection: Projection,
    vector: Param,
    tail: Tail,
}

gat_builder! {
    /// Starts a layer from `in_width` features to `out_width` for each head.
    GatV2Conv::builder(in_width: usize, out_width: usize) -> GatV2ConvBuilder {
        /// Whether `fc_src` projects the destinations too. As in DGL, it is also stored as `fc_dst`.
        share_weights: bool = false,
    }
}

impl GatV2ConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<GatV2Conv> {
        let (heads, dst_width) = (
            Heads::new("GatV2Conv", self.heads, self.out_width)?,
            self.dst_width.unwrap_or(self.in_width),
        );
        if self.share_weights && self.dst_width.is_some() {
            return Err(Error::invalid(
                "GatV2Conv",
                "`share_weights` and `dst_width` exclude each other",
            ));
        }
        let src = heads.linear(self.in_width, self.bias, Some(XAVIER), scope.scope("fc_src"))?;
        let dst = if self.share_weights {
            scope.alias("fc_src", "fc_dst");
            None
        } else {
            Some(heads.linear(dst_width, self.bias, Some(XAVIER), scope.scope("fc_dst"))?)
        };
        let projected =
            (self.residual && dst_width != heads.total()).then_some((dst_width, self.bias));
        Ok(GatV2Conv {
            projection: Projection { heads, src, dst },
            vector: attention_vector(&mut scope, "attn", heads)?,
            tail: Tail::new(heads, self.residual, projected, false, &mut scope)?,
            settings: self,
        })
    }
}

impl GatV2Conv {
    fn run(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<(Tensor, Expr)> {
        let (op, settings) = ("GatV2Conv", &self.settings);
        check_in_edges(op, relation, settings.require_in_edges)?;
        let ends = inputs.ends(op, pass, relation, settings.feature_dropout)?;
        let (src, dst) = self.projection.forward(pass, &ends)?;
        let score =
            (u(&src) + v(&dst)).leaky_relu(settings.negative_slope).dot(read(pass, self.vector)?);
        let message =
            pass.edge_dropout(inputs.weighted(op, u(&src))?, settings.attention_dropout)?;
        Ok((self.tail.add(pass, relation.attend(score.clone(), message)?, &ends)?, score))
    }
}

/// Graph attention with edge features in the score and the message, DGL's `EdgeGATConv`. Gives
/// `[num_dst, heads, out_width]`.
#[derive(Clone, Debug)]
pub struct EdgeGatConv {
    settings: EdgeGatConvBuilder,
    projection: Projection,
    edge: Linear,
    vectors: [Param; 3],
    tail: Tail,
}

gat_builder! {
    /// Starts a layer from `in_width` node and `edge_width` edge features to `out_width` for each
    /// head. Unlike in DGL, the residual is off by default.
    EdgeGatConv::builder(in_width: usize, edge_width: usize, out_width: usize) -> EdgeGatConvBuilder {}
}

impl EdgeGatConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<EdgeGatConv> {
        let heads = Heads::new("EdgeGatConv", self.heads, self.out_width)?;
        let [left, right, edge] =
            ["attn_l", "attn_r", "attn_edge"].map(|name| attention_vector(&mut scope, name, heads));
        let projected = self.residual.then_some((self.dst_width.unwrap_or(self.in_width), false));
        Ok(EdgeGatConv {
            projection: Projection::new(
                heads,
                self.in_width,
                self.dst_width,
                Some(XAVIER),
                &mut scope,
            )?,
            edge: heads.linear(self.edge_width, false, Some(XAVIER), scope.scope("fc_edge"))?,
            vectors: [left?, right?, edge?],
            tail: Tail::new(heads, self.residual, projected, self.bias, &mut scope)?,
            settings: self,
        })
    }
}

impl EdgeGatConv {
    fn run(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<(Tensor, Expr)> {
        let (op, settings, heads) = ("EdgeGatConv", &self.settings, self.projection.heads);
        check_in_edges(op, relation, settings.require_in_edges)?;
        let ends = inputs.ends(op, pass, relation, settings.feature_dropout)?;
        let (src, dst) = self.projection.forward(pass, &ends)?;
        let (edges, weight) = (
            edge_features(op, inputs.edges(), settings.edge_width)?,
            heads.weight(pass, &self.edge)?,
        );
        // The edge's share of the score needs only the weight folded with its attention vector.
        let folded =
            pass.get(self.vectors[2])?.reshape(&[heads.0, heads.1, 1])?.mul(&weight)?.sum(1)?;
        let own =
            edges.flatten()?.matmul(&folded.t()?)?.reshape(&[edges.shape()[0], heads.0, 1])?;
        let score = u(&src).dot(read(pass, self.vectors[0])?)
            + v(&dst).dot(read(pass, self.vectors[1])?)
            + e(&own);
        let score = score.leaky_relu(settings.negative_slope);
        let out = attend_with_edges(
            pass,
            relation,
            [score.clone(), u(&src)],
            [&edges, &weight],
            settings.attention_dropout,
        )?;
        Ok((self.tail.add(pass, out, &ends)?, score))
    }
}

attention_conv!(GatConv, GatV2Conv, EdgeGatConv);
