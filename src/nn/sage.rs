//! Layers that combine a node's own row with an aggregate of its neighbours'.

use super::dense::add_bias;
use super::gcn::{aggregate_product, multiplies_first};
use super::init::RELU_GAIN;
use super::{Conv, Init, Inputs, Linear, Module, Param, Pass, Scope};
use crate::{End, Reduce, Relation, Result, Tensor, u};

/// How [`SageConv`] aggregates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregator {
    /// The neighbours' mean.
    Mean,
    /// The mean of the neighbours and the node itself, with one weight for both.
    Gcn,
    /// The largest of each element, after a linear layer and a ReLU.
    Pool,
}

/// GraphSAGE (Hamilton et al.), DGL's `SAGEConv`. Gives `[num_dst, out_width]`, and takes optional
/// edge weights.
#[derive(Clone, Debug)]
pub struct SageConv {
    feature_dropout: f64,
    pool: Option<Linear>,
    neighbors: Linear,
    /// `None` for [`Aggregator::Gcn`], which has `bias` instead.
    own: Option<Linear>,
    bias: Option<Param>,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features.
    SageConv::builder(in_width: usize, out_width: usize) -> SageConvBuilder {
        /// The aggregator.
        aggregator: Aggregator = Aggregator::Mean,
        /// The destinations' input width, if it differs.
        dst_width: Option<usize> = None,
        /// Dropout on the input features.
        feature_dropout: f64 = 0.0,
        /// Whether there is a bias.
        bias: bool = true,
    }
}

impl SageConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<SageConv> {
        let is_gcn = self.aggregator == Aggregator::Gcn;
        let bias = (is_gcn && self.bias)
            .then(|| scope.param("bias", &[self.out_width], Init::Constant(0.0)))
            .transpose()?;
        let mut linear = |name, from, to, bias| {
            Linear::builder(from, to)
                .bias(bias)
                .init(Some(Init::XavierUniform(RELU_GAIN)))
                .build(scope.scope(name))
        };
        Ok(SageConv {
            feature_dropout: self.feature_dropout,
            pool: (self.aggregator == Aggregator::Pool)
                .then(|| linear("fc_pool", self.in_width, self.in_width, true))
                .transpose()?,
            neighbors: linear("fc_neigh", self.in_width, self.out_width, false)?,
            own: (!is_gcn)
                .then(|| {
                    linear(
                        "fc_self",
                        self.dst_width.unwrap_or(self.in_width),
                        self.out_width,
                        self.bias,
                    )
                })
                .transpose()?,
            bias,
        })
    }
}

impl Conv for SageConv {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        let ends = inputs.ends("SageConv", pass, relation, self.feature_dropout)?;
        let aggregate = |rows: &Tensor, reduce| {
            relation.update_all(inputs.weighted("SageConv", u(rows))?, reduce)
        };
        let weight = pass.get(self.neighbors.weight)?.t()?;
        let neighbors = match (&self.pool, &self.own) {
            (Some(pool), _) => {
                aggregate(&pool.forward(pass, &ends.src)?.relu()?, Reduce::Max)?.matmul(&weight)?
            }
            (None, Some(_)) if multiplies_first(relation, &weight) => {
                aggregate(&ends.src.matmul(&weight)?, Reduce::Mean)?
            }
            (None, Some(own)) => {
                let means = aggregate(&ends.src, Reduce::Mean)?;
                return own.forward(pass, &ends.dst)?.add_matmul(&means, &weight);
            }
            (None, None) => {
                let sums = aggregate_product(relation, &ends.src, &weight, |rows| {
                    aggregate(rows, Reduce::Sum)
                })?;
                let counts =
                    relation.degrees_on(End::Dst, sums.dtype(), sums.device())?.add(1.0)?;
                let sums = sums.add_reusing(&ends.dst.matmul(&weight)?)?;
                sums.div(&counts.with_row_rank(1)?)?.cast(sums.dtype())?
            }
        };
        match &self.own {
            Some(own) => neighbors.add_reusing(&own.forward(pass, &ends.dst)?),
            None => add_bias(pass, neighbors, self.bias),
        }
    }
}

/// The graph isomorphism layer (Xu et al.), DGL's `GINConv`: `function((1 + eps) own + aggregate)`.
/// It takes optional edge weights.
pub struct GinConv {
    function: Box<dyn Module>,
    reduce: Reduce,
    eps: Param,
}

builder! {
    /// Starts a layer.
    GinConv::builder() -> GinConvBuilder {
        /// How the neighbours are aggregated.
        reduce: Reduce = Reduce::Sum,
        /// The initial `eps`.
        eps: f64 = 0.0,
        /// Whether `eps` is trained.
        learn_eps: bool = false,
    }
}

impl GinConvBuilder {
    /// Adds `eps` to `scope`. To load DGL's weights, build `function` in `apply_func` below it.
    pub fn build(self, function: impl Module + 'static, mut scope: Scope) -> Result<GinConv> {
        let add = if self.learn_eps { Scope::param } else { Scope::buffer };
        Ok(GinConv {
            function: Box::new(function),
            reduce: self.reduce,
            eps: add(&mut scope, "eps", &[1], Init::Constant(self.eps))?,
        })
    }
}

impl Conv for GinConv {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        let ends = inputs.ends("GinConv", pass, relation, 0.0)?;
        let neighbors =
            relation.update_all(inputs.weighted("GinConv", u(&ends.src))?, self.reduce)?;
        self.function
            .forward(pass, &neighbors.add_reusing(&ends.dst.mul(&pass.get(self.eps)?.add(1.0)?)?)?)
    }
}

impl std::fmt::Debug for GinConv {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("GinConv").finish_non_exhaustive()
    }
}
