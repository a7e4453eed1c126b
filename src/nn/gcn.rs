//! Convolutions with fixed, degree-normalised weights.

use super::attention::check_in_edges;
use super::dense::add_bias;
use super::{Conv, Init, Inputs, Param, Pass, Scope};
use crate::{End, Error, Expr, Reduce, Relation, Result, Tensor, e, u, v};

/// How [`GraphConv`] scales a message. A degree of 0 counts as 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Norm {
    /// Not at all.
    None,
    /// By the inverse square roots of both ends' degrees.
    Both,
    /// By the inverse of the source's out-degree.
    Left,
    /// By the inverse of the destination's in-degree.
    Right,
}

impl Norm {
    /// The scaled message. On a block it uses the graph's degrees, unless `block_degrees` is set.
    fn message(self, relation: &Relation, rows: &Tensor, block_degrees: bool) -> Result<Expr> {
        let (dtype, device) = (rows.dtype(), rows.device());
        let factor = |end, power| match block_degrees {
            true => relation.degree_power(end, power, dtype, device),
            false => relation.graph_degree_power(end, power, dtype, device),
        };
        let ratio = || match block_degrees {
            true => Ok(None),
            false => relation.sampling_ratio(dtype, device),
        };
        Ok(match self {
            Self::None => u(rows),
            Self::Both => {
                let into = ratio()?.iter().try_fold(factor(End::Dst, -0.5)?, |a, b| a.mul(b))?;
                u(rows) * (u(&factor(End::Src, -0.5)?) * v(&into))
            }
            Self::Left => {
                let out_of = u(&factor(End::Src, -1.0)?);
                u(rows) * ratio()?.iter().fold(out_of, |out_of, ratio| out_of * v(ratio))
            }
            // The graph's in-degree cancels against the sampling ratio, which leaves the block's.
            Self::Right => u(rows) * v(&relation.degree_power(End::Dst, -1.0, dtype, device)?),
        })
    }
}

/// Whether rows are multiplied by `weight` before they are aggregated. They are if that leaves less
/// to aggregate, unless sources so outnumber destinations, as in a block, that it costs more.
pub(super) fn multiplies_first(relation: &Relation, weight: &Tensor) -> bool {
    /// Roughly how many multiply-adds of a product cost as much as aggregating one element.
    const PRODUCTS_PER_ELEMENT: f64 = 16.0;
    let (from, to) = (weight.shape()[0] as f64, weight.shape()[1] as f64);
    let more_rows = relation.num_src().saturating_sub(relation.num_dst()) as f64;
    let saved = relation.num_edges() as f64 * (from - to) * PRODUCTS_PER_ELEMENT;
    from > to && saved >= more_rows * from * to
}

/// `aggregate(rows weight)`, with the product on the cheaper side.
pub(super) fn aggregate_product(
    relation: &Relation,
    rows: &Tensor,
    weight: &Tensor,
    aggregate: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    if multiplies_first(relation, weight) {
        aggregate(&rows.matmul(weight)?)
    } else {
        aggregate(rows)?.matmul(weight)
    }
}

/// The graph convolution (Kipf and Welling), DGL's `GraphConv`. Gives `[num_dst, out_width]`, and
/// takes optional edge weights.
///
/// On a [`Block`](crate::Block) it normalises by the degrees of the whole graph, so a block with
/// all in-edges gives the whole graph's result. Where only some were drawn, a normalised sum is
/// scaled up by the graph's in-degree over the block's, so that it is right on average.
#[derive(Clone, Debug)]
pub struct GraphConv {
    settings: GraphConvBuilder,
    weight: Param,
    bias: Option<Param>,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features.
    GraphConv::builder(in_width: usize, out_width: usize) -> GraphConvBuilder {
        /// The scaling by degrees.
        norm: Norm = Norm::Both,
        /// Whether to normalise by a block's own degrees, as DGL does, and not by its graph's.
        block_degrees: bool = false,
        /// Whether there is a bias.
        bias: bool = true,
        /// Whether a node without in-edges is an error, as it is by default in DGL.
        require_in_edges: bool = false,
    }
}

impl GraphConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<GraphConv> {
        Ok(GraphConv {
            weight: scope.param(
                "weight",
                &[self.in_width, self.out_width],
                Init::XavierUniform(1.0),
            )?,
            bias: self
                .bias
                .then(|| scope.param("bias", &[self.out_width], Init::Constant(0.0)))
                .transpose()?,
            settings: self,
        })
    }
}

impl Conv for GraphConv {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        check_in_edges("GraphConv", relation, self.settings.require_in_edges)?;
        let aggregate = |rows: &Tensor| {
            let message =
                self.settings.norm.message(relation, rows, self.settings.block_degrees)?;
            relation.update_all(inputs.weighted("GraphConv", message)?, Reduce::Sum)
        };
        add_bias(
            pass,
            aggregate_product(relation, inputs.src(), pass.get(self.weight)?, aggregate)?,
            self.bias,
        )
    }
}

/// Personalised PageRank propagation (Gasteiger et al.), DGL's `APPNPConv`. It has no parameters,
/// keeps the input's shape, and takes optional positive edge weights.
#[derive(Clone, Debug)]
pub struct Appnp {
    steps: usize,
    alpha: f64,
    edge_dropout: f64,
}

impl Appnp {
    /// `steps` rounds, each of which returns to the input with probability `alpha`.
    pub fn new(steps: usize, alpha: f64) -> Self {
        Self { steps, alpha, edge_dropout: 0.0 }
    }

    /// Dropout on the edges, drawn anew in each round.
    #[must_use]
    pub fn edge_dropout(self, edge_dropout: f64) -> Self {
        Self { edge_dropout, ..self }
    }
}

impl Conv for Appnp {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        if relation.num_src() != relation.num_dst() {
            return Err(Error::invalid(
                "Appnp",
                format!("it repeats its step, so {relation} must stay within one set of nodes"),
            ));
        }
        if !(0.0..=1.0).contains(&self.alpha) {
            let problem = format!("alpha must be between 0 and 1, not {}", self.alpha);
            return Err(Error::invalid("Appnp", problem));
        }
        let normalised = inputs.edges().map(|_| {
            let weight = inputs.weighted("Appnp", 1.0.into())?;
            let into = relation.update_all(weight.clone(), Reduce::Sum)?;
            let out_of = relation.reverse().update_all(weight.clone(), Reduce::Sum)?;
            relation.apply_edges(weight / (u(&out_of) * v(&into)).sqrt())
        });
        let (normalised, home) = (normalised.transpose()?, inputs.src().mul(self.alpha)?);
        (0..self.steps).try_fold(inputs.src().clone(), |rows, _| {
            let message = normalised.as_ref().map_or_else(
                || Norm::Both.message(relation, &rows, false),
                |weight| Ok(u(&rows) * e(weight)),
            )?;
            relation
                .update_all(
                    pass.edge_dropout(message, self.edge_dropout)? * (1.0 - self.alpha),
                    Reduce::Sum,
                )?
                .add_reusing(&home)
        })
    }
}
