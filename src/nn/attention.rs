//! The parts that the attention layers share.

use super::conv::Ends;
use super::init::RELU_GAIN;
use super::{Init, Linear, Module, Pass, Scope};
use crate::{End, Error, Expr, Relation, Result, Tensor, e, shared};

/// Implements [`Conv`](super::Conv) for a layer whose `run` returns its output and its score.
macro_rules! attention_conv {
    ($($layer:ty),*) => {$(
        impl $crate::nn::Conv for $layer {
            fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
                Ok(self.run(pass, relation, inputs)?.0)
            }

            fn apply_with_attention(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<(Tensor, Tensor)> {
                let (out, score) = self.run(pass, relation, inputs)?;
                Ok((out, $crate::nn::attention::weights(relation, score)?))
            }
        }
    )*};
}
pub(super) use attention_conv;

pub(super) const XAVIER: Init = Init::XavierNormal(RELU_GAIN);

pub(super) fn weights(relation: &Relation, score: Expr) -> Result<Tensor> {
    relation.edge_softmax(score, End::Dst)?.flatten()
}

/// The number of heads, and the width of each.
#[derive(Clone, Copy, Debug)]
pub(super) struct Heads(pub usize, pub usize);

impl Heads {
    pub fn new(op: &'static str, heads: usize, width: usize) -> Result<Self> {
        match heads.checked_mul(width) {
            Some(1..) => Ok(Self(heads, width)),
            _ => {
                Err(Error::invalid(op, format!("{heads} heads of width {width} are not possible")))
            }
        }
    }

    pub fn total(self) -> usize {
        self.0 * self.1
    }

    /// A layer from `in_width` to all heads.
    pub fn linear(
        self,
        in_width: usize,
        bias: bool,
        init: Option<Init>,
        scope: Scope,
    ) -> Result<Linear> {
        Linear::builder(in_width, self.total()).bias(bias).init(init).build(scope)
    }

    pub fn split(self, rows: &Tensor) -> Result<Tensor> {
        rows.reshape(&[rows.shape()[0], self.0, self.1])
    }

    /// The weight of a layer made by [`linear`](Self::linear), as `[heads, width, in_width]`.
    pub fn weight(self, pass: &Pass, layer: &Linear) -> Result<Tensor> {
        let weight = pass.get(layer.weight)?;
        weight.reshape(&[self.0, self.1, weight.shape()[1]])
    }
}

/// Projects both ends to `[nodes, heads, width]`, by one layer or by two.
#[derive(Clone, Debug)]
pub(super) struct Projection {
    pub heads: Heads,
    pub src: Linear,
    pub dst: Option<Linear>,
}

impl Projection {
    /// DGL's `fc`, or `fc_src` and `fc_dst` if the destinations have a width of their own.
    pub fn new(
        heads: Heads,
        in_width: usize,
        dst_width: Option<usize>,
        init: Option<Init>,
        scope: &mut Scope,
    ) -> Result<Self> {
        let src = heads.linear(
            in_width,
            false,
            init,
            scope.scope(if dst_width.is_some() { "fc_src" } else { "fc" }),
        )?;
        let dst = dst_width
            .map(|width| heads.linear(width, false, init, scope.scope("fc_dst")))
            .transpose()?;
        Ok(Self { heads, src, dst })
    }

    pub fn forward(&self, pass: &Pass, ends: &Ends) -> Result<(Tensor, Tensor)> {
        let src = self.heads.split(&self.src.forward(pass, &ends.src)?)?;
        let dst = match &self.dst {
            None if ends.shared => src.narrow(0, 0, ends.dst.shape()[0])?,
            own => {
                self.heads.split(&own.as_ref().unwrap_or(&self.src).forward(pass, &ends.dst)?)?
            }
        };
        Ok((src, dst))
    }
}

/// `[num_edges, 1, width]` edge features, which all heads read.
pub(super) fn edge_features(
    op: &'static str,
    edges: Option<&Tensor>,
    width: usize,
) -> Result<Tensor> {
    match edges.map(|edges| (edges, edges.shape())) {
        Some((edges, &[rows, own])) if own == width => edges.reshape(&[rows, 1, width]),
        _ => Err(Error::shape(
            op,
            format!("needs edge features of shape [edges, {width}]; see `Inputs::with_edges`"),
        )),
    }
}

/// `[nodes, heads, a] x [heads, a, b]`.
pub(super) fn per_head(rows: &Tensor, weights: &Tensor) -> Result<Tensor> {
    rows.transpose(0, 1)?.matmul(weights)?.transpose(0, 1)
}

/// Attends to `message + edges weight'`. The product is linear, so it is taken after the sum, once
/// for each node. `weight` is `[heads, width, edge width]`.
pub(super) fn attend_with_edges(
    pass: &Pass,
    relation: &Relation,
    [score, message]: [Expr; 2],
    [edges, weight]: [&Tensor; 2],
    dropout: f64,
) -> Result<Tensor> {
    let ones = Tensor::full(&[weight.shape()[0], 1], 1.0, weight.dtype(), weight.device())?;
    let kept = pass.edge_dropout(shared(&ones), dropout)?;
    let from_edges =
        per_head(&relation.attend(score.clone(), kept.clone() * e(edges))?, &weight.t()?)?;
    relation.attend(score, kept * message)?.add(&from_edges)
}

/// An error if `required` and some destination has no in-edge.
pub(super) fn check_in_edges(op: &'static str, relation: &Relation, required: bool) -> Result<()> {
    match required.then(|| relation.first_unreached(End::Dst)).transpose()?.flatten() {
        Some(node) => Err(Error::invalid(
            op,
            format!(
                "node {node} has no in-edge in {relation}; add self loops, or drop `require_in_edges`"
            ),
        )),
        None => Ok(()),
    }
}
