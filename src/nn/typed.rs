//! Layers on one relation whose edges, and perhaps nodes, carry a type id.
//!
//! A weight that depends on the edge's type is applied once for each distinct (source, type) pair,
//! and the messages then run from those pairs.

use std::sync::Arc;

use super::attention::{Heads, per_head, weights};
use super::dense::add_bias;
use super::init::RELU_GAIN;
use super::{Init, Inputs, LayerNorm, Module, Param, Pass, Scope};
use crate::{Error, Expr, Ids, Reduce, Relation, Result, Tensor, u, v};

/// Distinct (row, type) pairs, sorted by type.
struct Pairs {
    rows: Ids,
    /// The pairs of each type.
    counts: Vec<usize>,
    /// The pair of each item that they were made from.
    places: Ids,
}

impl Pairs {
    fn new(
        op: &'static str,
        rows: impl ExactSizeIterator<Item = usize>,
        types: &Ids,
        count: usize,
    ) -> Result<Self> {
        types.require_below(op, "type", count)?;
        if rows.len() != types.len() {
            return Err(Error::shape(
                op,
                format!("there are {} type ids for {} rows", types.len(), rows.len()),
            ));
        }
        let items: Vec<(usize, usize)> = types.iter().zip(rows).collect();
        let mut pairs = items.clone();
        pairs.sort_unstable();
        pairs.dedup();
        let mut counts = vec![0; count];
        pairs.iter().for_each(|pair| counts[pair.0] += 1);
        let places: Vec<u32> =
            items.iter().map(|item| pairs.partition_point(|pair| pair < item) as u32).collect();
        Ok(Self {
            rows: Ids::trusted(pairs.iter().map(|pair| pair.1 as u32).collect::<Vec<_>>()),
            counts,
            places: Ids::trusted(places),
        })
    }

    /// The pairs of a relation's sources, and the same edges leading from them.
    fn of_edges(
        op: &'static str,
        relation: &Relation,
        types: &Ids,
        count: usize,
    ) -> Result<Arc<(Self, Relation)>> {
        types.cache().get_joint(
            &[count as u64, relation.materialized.into()],
            &[&relation.topology],
            || {
                let pairs = Self::new(op, relation.edges().map(|edge| edge.0), types, count)?;
                let from_pairs = relation.with_edges(
                    pairs.rows.len(),
                    relation.num_dst(),
                    pairs.places.values().into(),
                    relation.ends(op)?.1.into(),
                )?;
                Ok((pairs, from_pairs))
            },
        )
    }

    /// Each pair's row times its type's entry of `weights`.
    fn multiply(
        &self,
        rows: &Tensor,
        weights: &Tensor,
        product: fn(&Tensor, &Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (groups, each) = (
            rows.gather(&self.rows)?.split(0, &self.counts)?,
            weights.split(0, &vec![1; self.counts.len()])?,
        );
        let products = groups
            .iter()
            .zip(each)
            .map(|(group, weight)| product(group, &weight.reshape(&weights.shape()[1..])?));
        Tensor::concat(&products.collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), 0)
    }
}

fn typed_weight(scope: &mut Scope, name: &str, shape: [usize; 3]) -> Result<Param> {
    scope.param(&format!("{name}.W"), &shape, Init::by_fan_in(shape[1]))
}

/// The relational convolution (Schlichtkrull et al.), DGL's `RelGraphConv`.
#[derive(Clone, Debug)]
pub struct RelGraphConv {
    settings: RelGraphConvBuilder,
    weight: Param,
    coefficients: Option<Param>,
    own: Option<Param>,
    bias: Option<Param>,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features, for `num_types` types of edge.
    RelGraphConv::builder(in_width: usize, out_width: usize, num_types: usize) -> RelGraphConvBuilder {
        /// Makes each type's weight a mixture of this many bases.
        bases: Option<usize> = None,
        /// Whether to add the destination's projected input.
        self_loop: bool = true,
        /// Whether there is a bias.
        bias: bool = true,
    }
}

impl RelGraphConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<RelGraphConv> {
        let (xavier, sides) = (Init::XavierUniform(RELU_GAIN), [self.in_width, self.out_width]);
        Ok(RelGraphConv {
            weight: typed_weight(
                &mut scope,
                "linear_r",
                [self.bases.unwrap_or(self.num_types), sides[0], sides[1]],
            )?,
            coefficients: self
                .bases
                .map(|bases| scope.param("linear_r.coeff", &[self.num_types, bases], xavier))
                .transpose()?,
            own: self.self_loop.then(|| scope.param("loop_weight", &sides, xavier)).transpose()?,
            bias: self
                .bias
                .then(|| scope.param("h_bias", &sides[1..], Init::Constant(0.0)))
                .transpose()?,
            settings: self,
        })
    }
}

impl RelGraphConv {
    /// `[num_dst, out_width]`. Edge weights in `inputs` are DGL's `norm`.
    pub fn forward<'a>(
        &self,
        pass: &Pass,
        relation: &Relation,
        inputs: impl Into<Inputs<'a>>,
        edge_types: &Ids,
    ) -> Result<Tensor> {
        let (op, inputs, settings) = ("RelGraphConv", inputs.into(), &self.settings);
        let (ends, mut weight) =
            (inputs.ends(op, pass, relation, 0.0)?, pass.get(self.weight)?.clone());
        if let Some(coefficients) = self.coefficients {
            weight = pass.get(coefficients)?.matmul(&weight.flatten()?)?.reshape(&[
                settings.num_types,
                settings.in_width,
                settings.out_width,
            ])?;
        }
        let (pairs, from_pairs) = &*Pairs::of_edges(op, relation, edge_types, settings.num_types)?;
        let messages = pairs.multiply(&ends.src, &weight, Tensor::matmul)?;
        let out = add_bias(
            pass,
            from_pairs.update_all(inputs.weighted(op, u(&messages))?, Reduce::Sum)?,
            self.bias,
        )?;
        self.own
            .into_iter()
            .try_fold(out, |out, own| out.add_reusing(&ends.dst.matmul(pass.get(own)?)?))
    }
}

/// The heterogeneous graph transformer (Hu et al.), DGL's `HGTConv`.
#[derive(Clone, Debug)]
pub struct HgtConv {
    settings: HgtConvBuilder,
    heads: Heads,
    /// Keys, queries, values and output, by node type.
    projections: [Param; 4],
    /// For each head, by edge type: the key's weight, the value's, and the prior.
    by_edge_type: Vec<[Param; 3]>,
    skip: Param,
    residual: Option<Param>,
    norm: Option<LayerNorm>,
}

builder! {
    /// Starts a layer from `in_width` features to `head_width` for each head.
    HgtConv::builder(in_width: usize, head_width: usize, num_node_types: usize, num_edge_types: usize) -> HgtConvBuilder {
        /// The number of heads.
        heads: usize = 1,
        /// Dropout on the projected aggregate.
        dropout: f64 = 0.2,
        /// Whether to end with a layer normalisation.
        norm: bool = false,
    }
}

impl HgtConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<HgtConv> {
        let heads = Heads::new("HgtConv", self.heads, self.head_width)?;
        let (from, to, square) =
            (self.in_width, heads.total(), [self.num_edge_types, heads.1, heads.1]);
        let [k, q, v, a] =
            [("k", from), ("q", from), ("v", from), ("a", to)].map(|(name, from)| {
                typed_weight(&mut scope, &format!("linear_{name}"), [self.num_node_types, from, to])
            });
        let by_edge_type = (0..heads.0).map(|head| {
            let [key, value] = ["att", "msg"]
                .map(|name| typed_weight(&mut scope, &format!("relation_{name}.{head}"), square));
            Ok([
                key?,
                value?,
                scope.param(&format!("relation_pri.{head}"), &square[..1], Init::Constant(1.0))?,
            ])
        });
        Ok(HgtConv {
            heads,
            projections: [k?, q?, v?, a?],
            by_edge_type: by_edge_type.collect::<Result<_>>()?,
            skip: scope.param("skip", &[self.num_node_types], Init::Constant(1.0))?,
            residual: (from != to)
                .then(|| scope.param("residual_w", &[from, to], Init::XavierUniform(1.0)))
                .transpose()?,
            norm: self.norm.then(|| LayerNorm::new(to, scope.scope("norm"))).transpose()?,
            settings: self,
        })
    }
}

impl HgtConv {
    /// `[num_dst, heads * head_width]`, from each source's row and type. The destinations are the
    /// first sources.
    pub fn forward(
        &self,
        pass: &Pass,
        relation: &Relation,
        rows: &Tensor,
        node_types: &Ids,
        edge_types: &Ids,
    ) -> Result<Tensor> {
        Ok(self.run(pass, relation, rows, node_types, edge_types)?.0)
    }

    /// The same, with the `[num_edges, heads]` attention weights.
    pub fn forward_with_attention(
        &self,
        pass: &Pass,
        relation: &Relation,
        rows: &Tensor,
        node_types: &Ids,
        edge_types: &Ids,
    ) -> Result<(Tensor, Tensor)> {
        let (out, from_pairs, score) = self.run(pass, relation, rows, node_types, edge_types)?;
        Ok((out, weights(&from_pairs, score)?))
    }

    fn run(
        &self,
        pass: &Pass,
        relation: &Relation,
        rows: &Tensor,
        node_types: &Ids,
        edge_types: &Ids,
    ) -> Result<(Tensor, Relation, Expr)> {
        let (op, settings) = ("HgtConv", &self.settings);
        let ends = Inputs::from(rows).ends(op, pass, relation, 0.0)?;
        let typed_rows = |count: usize| {
            node_types.cache().get(&[count as u64, settings.num_node_types as u64], || {
                let types = Ids::trusted(
                    node_types.values().iter().take(count).copied().collect::<Vec<_>>(),
                );
                Ok((Pairs::new(op, 0..count, &types, settings.num_node_types)?, types))
            })
        };
        if node_types.len() != relation.num_src() {
            return Err(Error::shape(
                op,
                format!("there are {} type ids for {} nodes", node_types.len(), relation.num_src()),
            ));
        }
        let project = |which: usize, rows: &Tensor| {
            let pairs = &typed_rows(rows.shape()[0])?.0;
            pairs
                .multiply(rows, pass.get(self.projections[which])?, Tensor::matmul)?
                .gather(&pairs.places)
        };
        let stacked = |which: usize| {
            Tensor::stack(
                &self
                    .by_edge_type
                    .iter()
                    .map(|head| pass.get(head[which]))
                    .collect::<Result<Vec<_>>>()?,
                1,
            )
        };
        let (pairs, from_pairs) =
            &*Pairs::of_edges(op, relation, edge_types, settings.num_edge_types)?;
        let priors = stacked(2)?.reshape(&[settings.num_edge_types, self.heads.0, 1, 1])?;
        let keys = pairs.multiply(
            &self.heads.split(&project(0, &ends.src)?)?,
            &stacked(0)?.mul(&priors)?,
            per_head,
        )?;
        let values =
            pairs.multiply(&self.heads.split(&project(2, &ends.src)?)?, &stacked(1)?, per_head)?;
        let score = u(&keys).dot(v(&self.heads.split(&project(1, &ends.dst)?)?))
            * (self.heads.1 as f64).powf(-0.5);

        let update = pass.dropout(
            &project(3, &from_pairs.attend(score.clone(), u(&values))?.flatten()?)?,
            settings.dropout,
        )?;
        let share = pass
            .get(self.skip)?
            .sigmoid()?
            .gather(&typed_rows(relation.num_dst())?.1)?
            .with_row_rank(1)?;
        let own = self
            .residual
            .map_or_else(|| Ok(ends.dst.clone()), |weight| ends.dst.matmul(pass.get(weight)?))?;
        let out = update.sub(&own)?.mul(&share)?.add_reusing(&own)?;
        Ok((
            self.norm.iter().try_fold(out, |out, norm| norm.forward(pass, &out))?,
            from_pairs.clone(),
            score,
        ))
    }
}
