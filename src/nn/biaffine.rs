//! Biaffine attention, as in dependency parsers.

use super::attention::attention_conv;
use super::{Init, Inputs, Param, Pass, Scope};
use crate::{Error, Expr, Relation, Result, Tensor, attend_each, u, v};

/// Scores an edge `u -> v` as `[h_u; 1]' A [h_v; 1]`, and sums the `h_u` under the softmax of the
/// scores. Gives `[num_dst, width]`.
#[derive(Clone, Debug)]
pub struct BiaffineAttention {
    weight: Param,
}

impl BiaffineAttention {
    /// Adds `weight`, which is `A` of shape `[width + 1, width + 1]`, to `scope`.
    pub fn new(width: usize, mut scope: Scope) -> Result<Self> {
        let side = width.saturating_add(1);
        Ok(Self { weight: scope.param("weight", &[side, side], Init::Normal(1.0 / side as f64))? })
    }

    /// The result on each of several relations over the same nodes, which share the projection.
    pub fn forward_each(
        &self,
        pass: &Pass,
        relations: &[Relation],
        h: &Tensor,
    ) -> Result<Vec<Tensor>> {
        attend_each(relations, Self::score(h, h, pass.get(self.weight)?)?, u(h))
    }

    /// The layer's score for a given `A`, without the terms that cancel in the softmax because
    /// they depend on the destination alone.
    pub fn score(src: &Tensor, dst: &Tensor, a: &Tensor) -> Result<Expr> {
        let width = match (dst.shape(), a.shape()) {
            (&[_, width], &[rows, columns]) if rows == columns && rows == width + 1 => width,
            (h, a) => {
                return Err(Error::shape(
                    "BiaffineAttention",
                    format!("features of shape {h:?} do not fit a weight of shape {a:?}"),
                ));
            }
        };
        let parts = a.narrow(0, 0, width)?.t()?.split(0, &[width, 1])?;
        Ok(u(src).dot(v(&dst.matmul(&parts[0])?.add_reusing(&parts[1].contiguous()?)?)))
    }

    fn run(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<(Tensor, Expr)> {
        let op = "BiaffineAttention";
        let ends = inputs.ends(op, pass, relation, 0.0)?;
        let score = Self::score(&ends.src, &ends.dst, pass.get(self.weight)?)?;
        Ok((relation.attend(score.clone(), inputs.weighted(op, u(&ends.src))?)?, score))
    }
}

attention_conv!(BiaffineAttention);
