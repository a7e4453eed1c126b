//! One way through either family of networks: rows of nodes, stages, pooling and a head.

use super::ByType;
use super::data::{Input, Nodes, View};
use super::description::Description;
use super::direct::{Direct, Staged};
use super::residual::Residual;
use crate::graph::NODES;
use crate::nn::{Params, Pass};
use crate::{Error, Ids, Result, Tensor};

pub enum Network {
    Direct(Box<Direct>),
    Residual(Box<Residual>),
}

/// What a pass gives for each node or graph.
pub struct Answer {
    /// In `f32`, whatever the model computes in.
    pub outputs: Tensor,
    /// The last hidden rows.
    pub embeddings: Tensor,
}

/// Takes a stage's number, and its attention weights for each relation.
pub type Watcher<'a> = Option<&'a mut dyn FnMut(usize, &[Option<Tensor>]) -> Result<()>>;

impl Network {
    /// Adds the parameters of the described model to `params`.
    pub fn new(description: &Description, params: &mut Params) -> Result<Self> {
        Ok(match &description.columns {
            Some(columns) => Self::Residual(Residual::new(description, columns, params)?.into()),
            None => Self::Direct(Direct::new(description, params)?.into()),
        })
    }

    /// How many times it passes messages.
    pub fn stages(&self) -> usize {
        match self {
            Self::Direct(own) => own.stages(),
            Self::Residual(own) => own.stages(),
        }
    }

    /// The rows that the first stage reads.
    pub fn encode(&self, pass: &Pass, nodes: &Nodes) -> Result<ByType> {
        match self {
            Self::Direct(_) => self.converted(
                &nodes
                    .rows
                    .iter()
                    .filter_map(|(name, own)| Some((name.clone(), own.numbers.clone()?)))
                    .collect(),
            ),
            Self::Residual(own) => Ok([(NODES.into(), own.encode(pass, nodes)?)].into()),
        }
    }

    /// Rows in the type that the stages compute in. Only a prepared feature may have another.
    pub fn converted(&self, rows: &ByType) -> Result<ByType> {
        let Self::Direct(own) = self else { return Ok(rows.clone()) };
        rows.iter().map(|(name, rows)| Ok((name.clone(), own.input(rows)?))).collect()
    }

    pub fn stage(
        &self,
        index: usize,
        pass: &Pass,
        view: &View,
        rows: &ByType,
        attention: bool,
    ) -> Result<Staged> {
        match self {
            Self::Direct(own) => own.stage(index, pass, view, rows, attention),
            Self::Residual(own) => {
                let (rows, weights) = own.stage(index, pass, view, &rows[NODES], attention)?;
                Ok(([(NODES.into(), rows)].into(), vec![weights]))
            }
        }
    }

    /// From the rows that the last two stages gave for the predicted nodes.
    pub fn head(&self, pass: &Pass, before: Option<Tensor>, last: Tensor) -> Result<Answer> {
        let outputs = match self {
            Self::Direct(own) => own.head(pass, &last)?,
            Self::Residual(own) => Some(own.head(pass, &last)?),
        };
        Ok(match outputs {
            Some(outputs) => Answer { outputs: outputs.widened()?, embeddings: last },
            None => Answer {
                embeddings: before.unwrap_or_else(|| last.clone()),
                outputs: last.widened()?,
            },
        })
    }

    /// The answer for each graph of the input, or else for the last view's destinations, or for
    /// those of them that are `picked`.
    pub fn run(
        &self,
        pass: &Pass,
        input: &Input,
        picked: Option<&Ids>,
        mut watcher: Watcher,
    ) -> Result<Answer> {
        let mut rows = self.encode(pass, &input.nodes)?;
        if let (Self::Direct(own), Some((batch, _))) = (self, &input.members) {
            let (outputs, embeddings, weights) =
                own.graph_logits(pass, batch, &input.views[0], &rows[NODES], watcher.is_some())?;
            for (layer, weights) in weights.into_iter().enumerate() {
                watcher
                    .iter_mut()
                    .try_for_each(|watcher| watcher(layer, &[Some(weights.clone())]))?;
            }
            return Ok(Answer { outputs: outputs.widened()?, embeddings });
        }
        let mut before = ByType::new();
        for index in 0..self.stages() {
            before.clear();
            let (new, weights) = self.stage(
                index,
                pass,
                &input.views[index % input.views.len()],
                &rows,
                watcher.is_some(),
            )?;
            watcher.iter_mut().try_for_each(|watcher| watcher(index, &weights))?;
            before = std::mem::replace(&mut rows, new);
        }
        let lacking = || Error::invalid("model", "the graph lacks the classified node type");
        let (name, last) = rows.pop_first().ok_or_else(lacking)?;
        match (self, &input.members, picked) {
            (Self::Residual(own), Some(members), _) => {
                self.head(pass, None, own.pool(pass, members, &last)?)
            }
            (Self::Residual(_), _, Some(picked)) => self.head(pass, None, last.gather(picked)?),
            _ => {
                let Answer { outputs, embeddings } = self.head(pass, before.remove(&name), last)?;
                Ok(Answer {
                    outputs: picked.iter().try_fold(outputs, |all, own| all.gather(own))?,
                    embeddings,
                })
            }
        }
    }

    /// In a model of links with several relations, a vector for each.
    pub fn relations(&self, pass: &Pass) -> Result<Option<Tensor>> {
        if let Self::Residual(own) = self { own.relations(pass) } else { Ok(None) }
    }
}
