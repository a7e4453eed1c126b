//! The layer with several reducers, which it scales by the degree.

use super::conv::{Ends, joined_width};
use super::dense::add_bias;
use super::{BatchNorm, Inputs, Linear, Module, Pass, Scope};
use crate::{End, Error, Expr, HeteroGraph, Reduce, Result, Tensor, u, v};

const OP: &str = "PnaConv";

/// What [`PnaConv`] multiplies an aggregate by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scaler {
    /// One.
    Identity,
    /// `log(in-degree + 1) / delta`.
    Amplification,
    /// `delta / log(in-degree + 1)`.
    Attenuation,
}

/// Principal neighbourhood aggregation (Corso et al.), DGL's `PNAConv`.
#[derive(Clone, Debug)]
pub struct PnaConv {
    settings: PnaConvBuilder,
    towers: Vec<Tower>,
    mixing: Linear,
}

/// The layers for one share of the features.
#[derive(Clone, Debug)]
struct Tower {
    message: Linear,
    update: Linear,
    norm: BatchNorm,
}

builder! {
    /// Starts a layer from `in_width` to `out_width` features. `delta` is the mean of
    /// `log(in-degree + 1)` over the training set.
    PnaConv::builder(in_width: usize, out_width: usize, delta: f64) -> PnaConvBuilder {
        /// How the messages are aggregated.
        reducers: Vec<Reduce> = vec![Reduce::Mean, Reduce::Max, Reduce::Min, Reduce::Std],
        /// What each aggregate is multiplied by.
        scalers: Vec<Scaler> = vec![Scaler::Identity, Scaler::Amplification, Scaler::Attenuation],
        /// Into how many shares the features are split. It must divide both widths.
        towers: usize = 1,
        /// The width of the edge features, if there are any.
        edge_width: Option<usize> = None,
        /// Dropout on the towers' results.
        dropout: f64 = 0.0,
        /// Whether the input is added to the result, if their widths are equal.
        residual: bool = true,
    }
}

impl PnaConvBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<PnaConv> {
        self.check()?;
        let (from, to) = (self.in_width / self.towers, self.out_width / self.towers);
        let joined = joined_width(&[from, from, self.edge_width.unwrap_or(0)]);
        let aggregates = from.saturating_mul(self.reducers.len() * self.scalers.len() + 1);
        let tower = |index| {
            let mut scope = scope.scope(&format!("towers.{index}"));
            Ok(Tower {
                message: Linear::builder(joined, from).build(scope.scope("M"))?,
                update: Linear::builder(aggregates, to).build(scope.scope("U"))?,
                norm: BatchNorm::new(to, scope.scope("batchnorm"))?,
            })
        };
        Ok(PnaConv {
            towers: (0..self.towers).map(tower).collect::<Result<_>>()?,
            mixing: Linear::builder(self.out_width, self.out_width)
                .build(scope.scope("mixing_layer.0"))?,
            settings: self,
        })
    }

    fn check(&self) -> Result<()> {
        let Self { in_width, out_width, towers, delta, .. } = *self;
        let divides = |width: usize| width > 0 && width.is_multiple_of(towers);
        let problem = if !divides(in_width) || !divides(out_width) {
            format!("widths {in_width} and {out_width} cannot be split among {towers} towers")
        } else if self.reducers.is_empty() || self.scalers.is_empty() {
            "it needs at least one reducer and one scaler".into()
        } else if !delta.is_finite() || delta <= 0.0 {
            format!("delta must be finite and above zero, not {delta}")
        } else {
            return Ok(());
        };
        Err(Error::invalid(OP, problem))
    }
}

impl PnaConv {
    /// The nodes' new rows. It takes a graph with one relation and not the relation itself, because
    /// rows are divided by the root of the number of nodes in their member of the batch.
    pub fn forward<'a>(
        &self,
        pass: &Pass,
        graph: &HeteroGraph,
        inputs: impl Into<Inputs<'a>>,
    ) -> Result<Tensor> {
        let (settings, relation, inputs) = (&self.settings, graph.sole_relation()?, inputs.into());
        let nodes = inputs.ends(OP, pass, relation, 0.0)?.of_width(OP, settings.in_width)?;
        let edges = inputs.optional_edge_rows(OP, relation, settings.edge_width)?;
        let message = self.message(pass, &nodes, edges)?;
        let aggregates = relation
            .update_many(settings.reducers.iter().map(|&by| (message.clone(), Some(by))))?;

        // A degree of 0 counts as 1, which leaves that node's aggregates zero.
        let (dtype, device) = (nodes.dst.dtype(), nodes.dst.device());
        let degrees = relation.degree_power(End::Dst, 1.0, dtype, device)?.with_row_rank(1)?;
        let growth = degrees.log1p()?.div(settings.delta)?;
        let members = graph.node_membership(graph.type_index(relation.dst_type())?)?;
        let by_size =
            members.apply_edges(v(&members.degree_power(End::Dst, -0.5, dtype, device)?))?;

        let width = settings.in_width / settings.towers;
        let mut results = Vec::new();
        for (index, tower) in self.towers.iter().enumerate() {
            let share = |rows: &Tensor| rows.narrow(1, index * width, width);
            let mut parts = vec![share(&nodes.dst)?];
            for scaler in &settings.scalers {
                for aggregate in &aggregates {
                    parts.push(match scaler {
                        Scaler::Identity => share(aggregate)?,
                        Scaler::Amplification => share(aggregate)?.mul(&growth)?,
                        Scaler::Attenuation => share(aggregate)?.div(&growth)?,
                    });
                }
            }
            let rows =
                tower.update.forward(pass, &join(&parts)?)?.mul(&by_size.with_row_rank(1)?)?;
            results.push(pass.dropout(&tower.norm.forward(pass, &rows)?, settings.dropout)?);
        }
        let out = self.mixing.forward(pass, &join(&results)?)?.leaky_relu(0.01)?;
        let residual = settings.residual && settings.in_width == settings.out_width;
        if residual { out.add_reusing(&nodes.dst) } else { Ok(out) }
    }

    /// All towers' messages side by side, so that the edges have one product however many there are.
    fn message(&self, pass: &Pass, nodes: &Ends, edges: Option<Expr>) -> Result<Expr> {
        let width = self.settings.in_width / self.settings.towers;
        let sizes = [width, width, self.settings.edge_width.unwrap_or(0)];
        let (mut sources, mut destinations, mut edge_weights) = (vec![], vec![], vec![]);
        for (index, Tower { message, .. }) in self.towers.iter().enumerate() {
            let share = |rows: &Tensor| rows.narrow(1, index * width, width);
            let weights = pass.get(message.weight)?.t()?.split(0, &sizes)?;
            sources.push(share(&nodes.src)?.matmul(&weights[0])?);
            destinations.push(add_bias(
                pass,
                share(&nodes.dst)?.matmul(&weights[1])?,
                message.bias,
            )?);
            edge_weights.push(weights[2].clone());
        }
        let ends = u(&join(&sources)?) + v(&join(&destinations)?);
        Ok(match edges {
            Some(edges) => ends + edges.matmul(&join(&edge_weights)?),
            None => ends,
        })
    }
}

fn join(columns: &[Tensor]) -> Result<Tensor> {
    match columns {
        [only] => Ok(only.clone()),
        _ => Tensor::concat(&columns.iter().collect::<Vec<_>>(), 1),
    }
}
