//! The network for tables: it projects and embeds each node's columns, and each layer adds to that.

use super::data::{Nodes, View};
use super::description::{Columns, Description, Level};
use super::encoding::{Column, ID, Rows, width};
use super::{Architecture, Task};
use crate::nn::*;
use crate::{DType, End, Error, HeteroGraph, Ids, Reduce, Result, Tensor, e, u, v};

/// The width of the embedding of an edge's category, which every edge holds.
const EDGE_EMBEDDING: usize = 8;
/// Inputs with at least this many numbers get dropout too.
pub const WIDE: usize = 100;
/// With more relations than this, their weights in R-GCN are mixtures of so many.
const BASES: usize = 32;

/// Embeddings for one column of categories. The code 0 gives zeros.
struct Table {
    weight: Param,
    /// Whether each node has a row of its own, which a model could learn by heart.
    is_own: bool,
}

impl Table {
    /// `own` is the first deviation of embeddings that each node has for itself.
    fn all(
        columns: &[Column],
        width: usize,
        own: Option<f64>,
        scope: &mut Scope,
    ) -> Result<Vec<Self>> {
        let count = columns.iter().filter_map(Column::category_names).count() as f64;
        let named = columns.iter().filter_map(|own| Some((own, own.category_names()?)));
        let table = |(index, (column, names)): (usize, (&Column, &[String]))| {
            // A large table's rows are each seen too rarely to unlearn their noise.
            let usual = if names.len() > 100 { 0.1 } else { 0.5 / count.sqrt() };
            let deviation = own.filter(|_| column.name == ID).unwrap_or(usual);
            let weight = scope.param(
                &format!("tables.{index}"),
                &[names.len(), width],
                Init::Normal(deviation),
            )?;
            Ok(Self { weight, is_own: column.name == ID })
        };
        named.enumerate().map(table).collect()
    }

    fn rows(&self, pass: &Pass, codes: &Ids) -> Result<Tensor> {
        let known = pass.get(self.weight)?;
        let unknown = Tensor::zeros(&[1, known.shape()[1]], known.dtype(), known.device())?;
        Tensor::concat(&[&unknown, known], 0)?.gather(codes)
    }
}

/// From the columns of one table to rows of the hidden width.
struct Encoder {
    numbers: Option<Linear>,
    tables: Vec<Table>,
    bias: Param,
}

impl Encoder {
    fn new(columns: &[Column], to: usize, own: Option<f64>, mut scope: Scope) -> Result<Self> {
        let from = width(columns);
        let numbers =
            (from > 0).then(|| Linear::builder(from, to).bias(false).build(scope.scope("numbers")));
        let numbers = numbers.transpose()?;
        let tables = Table::all(columns, to, own, &mut scope)?;
        Ok(Self { numbers, tables, bias: scope.param("bias", &[to], Init::Normal(0.1))? })
    }

    /// `dropout` is for wide inputs, and `hiding` is how often a node's own embedding is withheld.
    fn forward(&self, pass: &Pass, rows: &Rows, [dropout, hiding]: [f64; 2]) -> Result<Tensor> {
        let bias = pass.get(self.bias)?;
        let mut sum = bias.broadcast_to(&[rows.count, bias.len()])?;
        if let Some((layer, numbers)) = self.numbers.as_ref().zip(rows.numbers.as_ref()) {
            let dropout = if numbers.shape()[1] >= WIDE { dropout } else { 0.0 };
            sum = layer
                .forward(pass, &pass.dropout(&numbers.cast(bias.dtype())?, dropout)?)?
                .add(bias)?;
        }
        for (table, codes) in self.tables.iter().zip(&rows.codes) {
            let mut own = table.rows(pass, codes)?;
            if table.is_own && pass.is_training() && hiding > 0.0 {
                let ones = Tensor::full(&[rows.count, 1], 1.0, own.dtype(), own.device())?;
                own = own.mul(&pass.dropout(&ones, hiding)?)?;
            }
            sum = sum.add(&own)?;
        }
        sum.contiguous()
    }
}

enum Messages {
    /// A layer of the library that takes the edges' rows.
    Reading(Box<dyn Conv>),
    /// One that takes a weight for each edge, which is learned from those rows.
    Weighted(Box<dyn Conv>, Option<Linear>),
    Rgcn(RelGraphConv, Option<Linear>),
    /// GINE, with the edges' projection inside the message.
    Gine {
        edges: Option<Linear>,
        update: Update,
    },
    /// PNA, without the library layer's normalisation by the size of the graph, which a block lacks.
    Pna {
        ends: [Linear; 2],
        edges: Option<Linear>,
        update: Linear,
    },
}

/// Two linear layers with a normalisation between them, which tames a sum over many edges.
struct Update(Linear, LayerNorm, Linear);

impl Update {
    fn new(width: usize, mut scope: Scope) -> Result<Self> {
        let first = Linear::builder(width, width).build(scope.scope("0"))?;
        let norm = LayerNorm::new(width, scope.scope("1"))?;
        Ok(Self(first, norm, Linear::builder(width, width).build(scope.scope("3"))?))
    }
}

impl Module for Update {
    fn forward(&self, pass: &Pass, rows: &Tensor) -> Result<Tensor> {
        self.2.forward(pass, &self.1.forward(pass, &self.0.forward(pass, rows)?)?.relu()?)
    }
}

fn linear(from: usize, to: usize, name: &str, scope: &mut Scope) -> Result<Linear> {
    Linear::builder(from, to).build(scope.scope(name))
}

impl Messages {
    fn new(description: &Description, edge_width: usize, mut scope: Scope) -> Result<Self> {
        let settings = &description.settings;
        let (hidden, heads, width) = (settings.hidden, settings.heads, settings.width());
        let given = (edge_width > 0).then_some(edge_width);
        let mut of_edges = |to| given.map(|from| linear(from, to, "edges", &mut scope)).transpose();
        Ok(match settings.model {
            Architecture::Gat => Self::Reading(match given {
                Some(edges) => Box::new(
                    EdgeGatConv::builder(width, edges, hidden)
                        .heads(heads)
                        .residual(true)
                        .build(scope)?,
                ),
                None => Box::new(
                    GatConv::builder(width, hidden).heads(heads).residual(true).build(scope)?,
                ),
            }),
            Architecture::Transformer => Self::Reading(Box::new(
                TransformerConv::builder(width, hidden)
                    .heads(heads)
                    .edge_width(given)
                    .build(scope)?,
            )),
            Architecture::Gine => Self::Gine {
                edges: of_edges(width)?,
                update: Update::new(width, scope.scope("update"))?,
            },
            Architecture::Pna => Self::Pna {
                edges: of_edges(width)?,
                ends: [
                    linear(width, width, "sources", &mut scope)?,
                    linear(width, width, "destinations", &mut scope)?,
                ],
                update: linear(13 * width, width, "update", &mut scope)?,
            },
            Architecture::Rgcn => {
                let (gate, kinds) = (of_edges(1)?, description.kinds());
                Self::Rgcn(
                    RelGraphConv::builder(width, width, kinds)
                        .bases((kinds > BASES).then_some(BASES))
                        .build(scope)?,
                    gate,
                )
            }
            model => {
                let gate = of_edges(1)?;
                let layer: Box<dyn Conv> = match model {
                    Architecture::GatV2 => Box::new(
                        GatV2Conv::builder(width, hidden)
                            .heads(heads)
                            .residual(true)
                            .build(scope)?,
                    ),
                    Architecture::Gcn => Box::new(GraphConv::builder(width, width).build(scope)?),
                    Architecture::Sage => Box::new(SageConv::builder(width, width).build(scope)?),
                    _ => Box::new(
                        GinConv::builder()
                            .build(Update::new(width, scope.scope("update"))?, scope)?,
                    ),
                };
                Self::Weighted(layer, gate)
            }
        })
    }

    /// `delta` is the mean of `log(1 + in-degree)` in training.
    fn forward(
        &self,
        pass: &Pass,
        view: &View,
        (rows, edges): (&Tensor, Option<&Tensor>),
        delta: f64,
        attention: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let (relation, inputs) = (&view.relations[0], Inputs::from(rows));
        let gated = |gate: &Option<Linear>| {
            gate.as_ref()
                .zip(edges)
                .map(|(gate, edges)| gate.forward(pass, edges)?.sigmoid()?.mul(2.0))
                .transpose()
        };
        let with_edges = |message, layer: &Option<Linear>| match layer.as_ref().zip(edges) {
            Some((layer, edges)) => Ok::<_, Error>(message + layer.forward_expr(pass, e(edges))?),
            None => Ok(message),
        };
        let apply = |layer: &dyn Conv, edges: Option<&Tensor>| {
            let inputs = edges.into_iter().fold(inputs, Inputs::with_edges);
            let (out, weights) = match attention {
                true => layer
                    .apply_with_attention(pass, relation, inputs)
                    .map(|own| (own.0, Some(own.1)))?,
                false => (layer.apply(pass, relation, inputs)?, None),
            };
            Ok((out.flatten()?, weights))
        };
        let out = match self {
            Self::Reading(layer) => return apply(&**layer, edges),
            Self::Weighted(layer, gate) => return apply(&**layer, gated(gate)?.as_ref()),
            Self::Rgcn(layer, gate) => {
                let shares = view
                    .shares
                    .clone()
                    .ok_or_else(|| Error::invalid("model", "the view has no shares"))?;
                let weights = gated(gate)?
                    .iter()
                    .try_fold(shares.cast(rows.dtype())?, |shares, gate| shares.mul(gate))?;
                let alike = || Ok(Ids::trusted(vec![0; relation.num_edges()]));
                let alike = view
                    .kinds
                    .is_none()
                    .then(|| relation.topology.cache.get(&[u64::MAX], alike))
                    .transpose()?;
                let kinds = view
                    .kinds
                    .as_ref()
                    .or(alike.as_deref())
                    .ok_or_else(|| Error::invalid("model", "no kinds"))?;
                layer.forward(pass, relation, inputs.with_edges(&weights), kinds)?
            }
            Self::Gine { edges, update } => {
                let sums = relation.update_all(with_edges(u(rows), edges)?.relu(), Reduce::Sum)?;
                update.forward(pass, &sums.add_reusing(&inputs.dst(relation)?)?)?
            }
            Self::Pna { ends: [from, to], edges, update } => {
                let own = inputs.dst(relation)?;
                let message =
                    with_edges(u(&from.forward(pass, rows)?) + v(&to.forward(pass, &own)?), edges)?;
                let reducers = [Reduce::Mean, Reduce::Max, Reduce::Min, Reduce::Std];
                let plain = relation.update_many(reducers.map(|by| (message.clone(), Some(by))))?;
                let plain = Tensor::concat(&Vec::from_iter(&plain), 1)?;
                let degrees =
                    relation.graph_degree_power(End::Dst, 1.0, rows.dtype(), rows.device())?;
                let growth = degrees.with_row_rank(1)?.log1p()?.div(delta)?;
                update.forward(
                    pass,
                    &Tensor::concat(
                        &[&own, &plain, &plain.mul(&growth)?, &plain.div(&growth)?],
                        1,
                    )?,
                )?
            }
        };
        Ok((out, None))
    }
}

pub struct Residual {
    /// For each node type.
    encoders: Vec<Encoder>,
    edge_tables: Vec<Table>,
    /// The embeddings of the relations, as a column of the edges.
    kinds: Option<Param>,
    layers: Vec<(Messages, LayerNorm)>,
    /// For the graphs' own columns, and for the pooled nodes.
    pooling: Option<(Encoder, Linear)>,
    hidden: Option<Linear>,
    /// DistMult takes the last layer's rows as they are.
    output: Option<Linear>,
    /// DistMult's vector for each relation.
    relations: Option<Param>,
    dtype: DType,
    dropout: f64,
    hiding: f64,
    delta: f64,
    /// The mean number of nodes in a training graph.
    size: f64,
}

impl Residual {
    pub fn new(description: &Description, columns: &Columns, params: &mut Params) -> Result<Self> {
        let (settings, is_links) = (&description.settings, description.target.task == Task::Links);
        let (to, scope) = (settings.width(), &mut params.scope(""));
        // DistMult must tell each node from all others, which a small embedding under a layer's
        // update is slow to learn.
        let is_distmult = is_links && description.relations.len() > 1;
        let identity = is_distmult.then_some(1.0);
        let encoders =
            columns.nodes.values().enumerate().map(|(at, own)| {
                Encoder::new(own, to, identity, scope.scope(&format!("nodes.{at}")))
            });
        let encoders = encoders.collect::<Result<_>>()?;
        let edge_tables =
            Table::all(&columns.edges, EDGE_EMBEDDING, None, &mut scope.scope("edges"))?;
        let kinds = (description.kinds() > 1 && settings.model != Architecture::Rgcn)
            .then(|| {
                scope.param(
                    "edges.relations",
                    &[description.kinds(), EDGE_EMBEDDING],
                    Init::Normal(0.5),
                )
            })
            .transpose()?;
        let edge_width = width(&columns.edges)
            .saturating_add(EDGE_EMBEDDING * (edge_tables.len() + usize::from(kinds.is_some())));
        let layers = (0..settings.layers).map(|at| {
            let messages =
                Messages::new(description, edge_width, scope.scope(&format!("layers.{at}")))?;
            Ok((messages, LayerNorm::new(to, scope.scope(&format!("norms.{at}")))?))
        });
        let layers = layers.collect::<Result<_>>()?;
        let pooling = (description.level == Level::Graph).then(|| {
            Ok::<_, Error>((
                Encoder::new(&columns.graphs, to, None, scope.scope("graphs"))?,
                linear(2 * to, to, "pooling", scope)?,
            ))
        });
        let pooling = pooling.transpose()?;
        let hidden = (!is_links).then(|| linear(to, to, "hidden", scope)).transpose()?;
        let outputs = if is_links { to } else { description.classes };
        let output = (!is_distmult).then(|| linear(to, outputs, "output", scope)).transpose()?;
        let count = description.relations.len();
        let relations =
            is_distmult.then(|| scope.param("output.relations", &[count, to], Init::Normal(1.0)));
        Ok(Self {
            encoders,
            edge_tables,
            kinds,
            layers,
            pooling,
            hidden,
            output,
            relations: relations.transpose()?,
            dtype: settings.precision.dtype(),
            dropout: settings.dropout,
            hiding: if is_links { 0.0 } else { 0.5 },
            delta: columns.delta,
            size: columns.graph_size,
        })
    }

    pub fn stages(&self) -> usize {
        self.layers.len()
    }

    pub fn encode(&self, pass: &Pass, nodes: &Nodes) -> Result<Tensor> {
        let each = self.encoders.iter().zip(&nodes.rows);
        let each = each
            .map(|(encoder, (_, rows))| encoder.forward(pass, rows, [self.dropout, self.hiding]));
        let mut each = each.collect::<Result<Vec<_>>>()?;
        let all = if each.len() == 1 {
            each.remove(0)
        } else {
            Tensor::concat(&Vec::from_iter(&each), 0)?
        };
        nodes.order.iter().try_fold(all, |all, order| all.gather(order))
    }

    /// The edges' numbers, beside the embeddings of their categories.
    fn edge_rows(&self, pass: &Pass, view: &View) -> Result<Option<Tensor>> {
        let numbers = view.edges.iter().flat_map(|own| &own.numbers);
        let mut parts = numbers.map(|own| own.cast(self.dtype)).collect::<Result<Vec<_>>>()?;
        for (table, codes) in
            self.edge_tables.iter().zip(view.edges.iter().flat_map(|own| &own.codes))
        {
            parts.push(table.rows(pass, codes)?);
        }
        if let Some((table, kinds)) = self.kinds.zip(view.kinds.as_ref()) {
            parts.push(pass.get(table)?.gather(kinds)?);
        }
        if parts.len() > 1 {
            Tensor::concat(&Vec::from_iter(&parts), 1).map(Some)
        } else {
            Ok(parts.pop())
        }
    }

    /// The destinations' new rows, and if they were asked for, the attention weights.
    pub fn stage(
        &self,
        index: usize,
        pass: &Pass,
        view: &View,
        rows: &Tensor,
        attention: bool,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let ((messages, norm), edges) = (&self.layers[index], self.edge_rows(pass, view)?);
        let (update, weights) =
            messages.forward(pass, view, (rows, edges.as_ref()), self.delta, attention)?;
        let update = pass.dropout(&norm.forward(pass, &update)?.relu()?, self.dropout)?;
        Ok((update.add_reusing(&rows.narrow(0, 0, view.relations[0].num_dst())?)?, weights))
    }

    /// A row for each graph, from the mean and the sum of its nodes and from its own columns.
    pub fn pool(
        &self,
        pass: &Pass,
        (batch, own): &(HeteroGraph, Rows),
        rows: &Tensor,
    ) -> Result<Tensor> {
        let (encoder, layer) = self
            .pooling
            .as_ref()
            .ok_or_else(|| Error::invalid("model", "it predicts no graphs"))?;
        let [mean, sum] = [Reduce::Mean, Reduce::Sum]
            .map(|by| batch.readout_nodes(&batch.node_types()[0], rows, by));
        let pooled = layer.forward(pass, &Tensor::concat(&[&mean?, &sum?.div(self.size)?], 1)?)?;
        pooled.add_reusing(&encoder.forward(pass, own, [self.dropout, 0.0])?)
    }

    /// The outputs for nodes or graphs. For links they are the vectors whose products are scores.
    pub fn head(&self, pass: &Pass, rows: &Tensor) -> Result<Tensor> {
        let output = |rows: Tensor| {
            self.output.iter().try_fold(rows, |rows, layer| layer.forward(pass, &rows))
        };
        match &self.hidden {
            Some(hidden) => {
                output(pass.dropout(&hidden.forward(pass, rows)?.relu()?, self.dropout)?)
            }
            None => output(rows.clone())?.mul((rows.shape()[1] as f64).powf(-0.25)),
        }
    }

    /// For DistMult, a vector for each relation.
    pub fn relations(&self, pass: &Pass) -> Result<Option<Tensor>> {
        self.relations.map(|own| pass.get(own)?.widened()).transpose()
    }
}
