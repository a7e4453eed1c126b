//! The networks for a prepared feature, in which the layers read it directly. Each is a list of
//! stages that pass messages once.

use std::collections::BTreeMap;

use super::data::View;
use super::description::{Description, Level};
use super::{Architecture, ByType};
use crate::nn::*;
use crate::{Cross, Error, HeteroGraph, Reduce, Relation, Result, Tensor, multi_update_all, u};

/// A stage's new rows, and if they were asked for, each relation's attention weights.
pub type Staged = (ByType, Vec<Option<Tensor>>);

enum Layers {
    Node(Vec<Box<dyn Conv>>),
    Hetero {
        inputs: BTreeMap<String, Linear>,
        layers: Vec<HeteroGraphConv>,
        output: Linear,
    },
    /// Every layer's output is pooled and classified, and the input too.
    Graph {
        layers: Vec<(Box<dyn Conv>, BatchNorm)>,
        outputs: Vec<Linear>,
    },
}

pub struct Direct {
    description: Description,
    layers: Layers,
}

fn layer(
    description: &Description,
    [from, to, heads]: [usize; 3],
    mut scope: Scope,
) -> Result<Box<dyn Conv>> {
    let level = description.level;
    let dropout = if level == Level::Graph { 0.0 } else { description.settings.dropout };
    let dst_width = (level == Level::HeteroNode).then_some(from);
    Ok(match description.settings.model {
        Architecture::Gat => Box::new(
            GatConv::builder(from, to)
                .heads(heads)
                .dst_width(dst_width)
                .dropout(dropout)
                .build(scope)?,
        ),
        Architecture::GatV2 => {
            Box::new(GatV2Conv::builder(from, to).heads(heads).dropout(dropout).build(scope)?)
        }
        Architecture::Transformer => Box::new(
            TransformerConv::builder(from, to)
                .heads(heads)
                .attention_dropout(dropout)
                .build(scope)?,
        ),
        Architecture::Gcn => Box::new(
            GraphConv::builder(from, to)
                .norm(if level == Level::HeteroNode { Norm::Right } else { Norm::Both })
                .build(scope)?,
        ),
        Architecture::Sage => Box::new(SageConv::builder(from, to).build(scope)?),
        Architecture::Gine | Architecture::Pna | Architecture::Rgcn => {
            return Err(Error::invalid(
                "model",
                "this model reads columns, and none are described",
            ));
        }
        Architecture::Gin => {
            let (mut inner, width, normalised) =
                (scope.scope("apply_func"), description.settings.hidden, level == Level::Graph);
            let first =
                Linear::builder(from, width).bias(!normalised).build(inner.scope("linears.0"))?;
            let second =
                Linear::builder(width, to).bias(!normalised).build(inner.scope("linears.1"))?;
            let norm =
                normalised.then(|| BatchNorm::new(width, inner.scope("batch_norm"))).transpose()?;
            let function = move |pass: &Pass, rows: &Tensor| {
                let hidden = norm.iter().try_fold(first.forward(pass, rows)?, |hidden, norm| {
                    norm.forward_any_rows(pass, &hidden)
                })?;
                second.forward(pass, &hidden.relu()?)
            };
            Box::new(GinConv::builder().build(function, scope)?)
        }
    })
}

/// One layer on the sole relation, with its heads side by side.
fn convolve(
    layer: &dyn Conv,
    pass: &Pass,
    view: &View,
    rows: &Tensor,
    attention: bool,
) -> Result<(Tensor, Option<Tensor>)> {
    let inputs = Inputs::from(rows);
    let (out, weights) = match attention {
        true => layer
            .apply_with_attention(pass, &view.relations[0], inputs)
            .map(|(out, weights)| (out, Some(weights)))?,
        false => (layer.apply(pass, &view.relations[0], inputs)?, None),
    };
    Ok((out.flatten()?, weights))
}

impl Direct {
    /// Adds the parameters of the described model to `params`.
    pub fn new(description: &Description, params: &mut Params) -> Result<Self> {
        let (settings, classes) = (&description.settings, description.classes);
        let (width, count) = (settings.hidden * settings.heads, settings.layers);
        let from = |index| {
            if index == 0 {
                description.inputs.values().map(|input| input.width).sum()
            } else {
                width
            }
        };
        let hidden = |from| [from, settings.hidden, settings.heads];
        let layers = match description.level {
            Level::Node => {
                let sizes = |index| {
                    if index + 1 == count { [from(index), classes, 1] } else { hidden(from(index)) }
                };
                Layers::Node(
                    (0..count)
                        .map(|i| layer(description, sizes(i), params.scope(&format!("layers.{i}"))))
                        .collect::<Result<_>>()?,
                )
            }
            Level::HeteroNode => {
                let inputs = description.inputs.iter().map(|(name, input)| {
                    Ok((
                        name.clone(),
                        Linear::builder(input.width, width)
                            .build(params.scope(&format!("inputs.{name}")))?,
                    ))
                });
                let inputs = inputs.collect::<Result<_>>()?;
                // The layers need only the relations' names.
                let edgeless = Relation::new::<u32>(0, 0, &[], &[])?.topology;
                let named =
                    |names: &[String; 3]| Relation::named(names.clone().into(), edgeless.clone());
                let relations: Vec<Relation> = description.relations.iter().map(named).collect();
                let each = |_: &Relation, scope: Scope| layer(description, hidden(width), scope);
                let layers = (0..count).map(|i| {
                    HeteroGraphConv::new(
                        &relations,
                        Cross::Sum,
                        params.scope(&format!("layers.{i}")),
                        each,
                    )
                });
                Layers::Hetero {
                    inputs,
                    layers: layers.collect::<Result<_>>()?,
                    output: Linear::builder(width, classes).build(params.scope("output"))?,
                }
            }
            Level::Graph => {
                let layers = (0..count).map(|i| {
                    let conv =
                        layer(description, hidden(from(i)), params.scope(&format!("layers.{i}")))?;
                    Ok((conv, BatchNorm::new(width, params.scope(&format!("norms.{i}")))?))
                });
                let layers = layers.collect::<Result<_>>()?;
                let outputs = (0..=count).map(|i| {
                    Linear::builder(from(i), classes).build(params.scope(&format!("outputs.{i}")))
                });
                Layers::Graph { layers, outputs: outputs.collect::<Result<_>>()? }
            }
        };
        Ok(Self { description: description.clone(), layers })
    }

    /// The input rows in the type that the model computes in.
    pub fn input(&self, rows: &Tensor) -> Result<Tensor> {
        rows.cast(self.description.settings.precision.dtype())
    }

    /// With several relations, a first stage gives states to the node types without features.
    pub fn stages(&self) -> usize {
        self.description.settings.layers + usize::from(self.description.level == Level::HeteroNode)
    }

    /// Stage `index` of a node model. The last one gives the rows of the classified type alone.
    pub fn stage(
        &self,
        index: usize,
        pass: &Pass,
        view: &View,
        rows: &ByType,
        attention: bool,
    ) -> Result<Staged> {
        let (settings, last) = (&self.description.settings, index + 1 == self.stages());
        // GAT layers have their own feature dropout, and the others' recipes keep the input whole.
        let dropped = |rows: &Tensor| match settings.model {
            Architecture::Gat | Architecture::GatV2 => Ok(rows.clone()),
            Architecture::Gcn | Architecture::Sage | Architecture::Gin if index == 0 => {
                Ok(rows.clone())
            }
            _ => pass.dropout(rows, settings.dropout),
        };
        match &self.layers {
            Layers::Node(layers) => {
                let node_type = view.relations[0].dst_type();
                let (out, weights) =
                    convolve(&*layers[index], pass, view, &dropped(&rows[node_type])?, attention)?;
                let out = if last {
                    out
                } else if settings.model.attends() {
                    out.elu()?
                } else {
                    out.relu()?
                };
                Ok(([(node_type.into(), out)].into(), vec![weights]))
            }
            Layers::Hetero { inputs, .. } if index == 0 => {
                Ok((self.first_states(inputs, pass, view, rows)?, Vec::new()))
            }
            Layers::Hetero { layers, .. } => {
                let inputs = rows
                    .iter()
                    .map(|(name, rows)| Ok((name.clone(), dropped(rows)?)))
                    .collect::<Result<_>>()?;
                let (updates, weights) = match attention {
                    true => {
                        layers[index - 1].forward_with_attention(pass, &view.relations, &inputs)?
                    }
                    false => {
                        (layers[index - 1].forward(pass, &view.relations, &inputs)?, Vec::new())
                    }
                };
                let states = rows
                    .iter()
                    .filter(|(name, _)| !last || **name == self.description.node_type)
                    .map(|(name, rows)| {
                        let own = rows.narrow(0, 0, view.counts[name])?;
                        let state = updates
                            .get(name)
                            .into_iter()
                            .try_fold(own, |own, update| own.add(&update.flatten()?))?
                            .elu()?;
                        Ok((name.clone(), state))
                    });
                Ok((states.collect::<Result<_>>()?, weights))
            }
            Layers::Graph { .. } => Err(Error::invalid("model", "it classifies graphs, not nodes")),
        }
    }

    /// A type with features is projected. Another takes the mean state of its neighbours that have
    /// features, or zeros.
    fn first_states(
        &self,
        inputs: &BTreeMap<String, Linear>,
        pass: &Pass,
        view: &View,
        rows: &ByType,
    ) -> Result<ByType> {
        let projected = inputs
            .iter()
            .map(|(name, layer)| Ok((name.as_str(), layer.forward(pass, &rows[name])?)));
        let projected: BTreeMap<&str, Tensor> = projected.collect::<Result<_>>()?;
        let lending =
            view.relations.iter().filter(|relation| !projected.contains_key(relation.dst_type()));
        let means = lending.filter_map(|relation| {
            Some((relation, u(projected.get(relation.src_type())?), Reduce::Mean))
        });
        let mut states = multi_update_all(means, Cross::Mean)?;
        let any = projected
            .values()
            .next()
            .ok_or_else(|| Error::invalid("model", "no node type has features"))?;
        for (name, &count) in &view.counts {
            if let Some(own) = projected.get(name.as_str()) {
                states.insert(name.clone(), own.narrow(0, 0, count)?);
            } else if !states.contains_key(name) {
                states.insert(
                    name.clone(),
                    Tensor::zeros(&[count, any.shape()[1]], any.dtype(), any.device())?,
                );
            }
        }
        Ok(states)
    }

    /// The logits of the last stage's rows; `None` if those are the logits already.
    pub fn head(&self, pass: &Pass, rows: &Tensor) -> Result<Option<Tensor>> {
        let Layers::Hetero { output, .. } = &self.layers else { return Ok(None) };
        output.forward(pass, rows).map(Some)
    }

    /// The logits of each member of a batch, its last layer's pooled rows, and if asked for, each
    /// layer's attention weights.
    pub fn graph_logits(
        &self,
        pass: &Pass,
        batch: &HeteroGraph,
        view: &View,
        features: &Tensor,
        attention: bool,
    ) -> Result<(Tensor, Tensor, Vec<Tensor>)> {
        let Layers::Graph { layers, outputs } = &self.layers else {
            return Err(Error::invalid("model", "it classifies nodes, not graphs"));
        };
        let pool = |rows: &Tensor| batch.readout_nodes(&batch.node_types()[0], rows, Reduce::Sum);
        let vote = |output: &Linear, pooled: &Tensor| {
            pass.dropout(&output.forward(pass, pooled)?, self.description.settings.dropout)
        };
        let (mut rows, mut pooled, mut all) = (features.clone(), pool(features)?, Vec::new());
        let mut logits = vote(&outputs[0], &pooled)?;
        for ((layer, norm), output) in layers.iter().zip(&outputs[1..]) {
            let (out, weights) = convolve(&**layer, pass, view, &rows, attention)?;
            rows = norm.forward_any_rows(pass, &out)?.relu()?;
            pooled = pool(&rows)?;
            logits = logits.add(&vote(output, &pooled)?)?;
            all.extend(weights);
        }
        Ok((logits, pooled, all))
    }
}
