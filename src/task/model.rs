//! A trained model, read back from its run folder.

use std::path::Path;

use super::attention::Attention;
use super::description::{Description, Level};
use super::folder::Folder;
use super::frame::Source;
use super::inference::Inference;
use super::joined::Joined;
use super::links::{Known, Ranking};
use super::network::{Answer, Network};
use super::prediction::{Candidates, Keys};
use super::{Precision, Prediction, Task, bad_data, bad_settings, learner, prepared, problem};
use crate::graph::NODES;
use crate::io::origin::Origin;
use crate::io::{Dataset, Tables};
use crate::nn::Params;
use crate::{Device, Result};

/// A model that `fusegraph train` or a [`Training`](super::Training) wrote. Load it once, and
/// predict on any number of data sets, from any thread.
pub struct Model {
    description: Description,
    network: Network,
    params: Params,
    keeps_attention: bool,
}

impl Model {
    /// Reads the description and the best weights of a run folder onto `device`. It computes in `f32`.
    pub fn load(folder: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let folder = Folder::new(folder.as_ref());
        let mut description = folder.read_description()?;
        description.settings.precision = Precision::F32;
        let (network, mut params) = learner::build(&description, device)?;
        folder.with_weights(|weights| params.load(weights))?;
        Ok(Self { description, network, params, keeps_attention: false })
    }

    /// What it predicts.
    pub fn task(&self) -> Task {
        self.description.target.task
    }

    /// The name of the input feature, or the path of the `.npy` file that holds it. It is empty for
    /// a model that reads all columns.
    pub fn feature(&self) -> &str {
        &self.description.feature
    }

    /// Reads the input from another feature or `.npy` file than in training. It fails if the model
    /// reads several columns of its nodes.
    pub fn with_feature(mut self, feature: &str) -> Result<Self> {
        if let Some(columns) =
            self.description.columns.as_mut().filter(|_| feature != self.description.feature)
        {
            match columns.nodes.get_mut(&self.description.node_type).map(|own| &mut own[..]) {
                Some([only]) => only.name = feature.into(),
                _ => {
                    return Err(bad_settings(format!(
                        "the model reads several columns by their names, and `{feature}` cannot \
                         replace them"
                    )));
                }
            }
        }
        self.description.feature = feature.into();
        Ok(self)
    }

    /// Computes in another number format.
    pub fn with_precision(mut self, precision: Precision) -> Result<Self> {
        self.description.settings.precision = precision;
        let (network, mut params) = learner::build(&self.description, self.params.device())?;
        params.load(&self.params.state()?)?;
        Ok(Self { network, params, ..self })
    }

    /// Makes predictions keep the attention weight of every layer, edge and head. It fails for a
    /// model without attention, and for one of links.
    pub fn with_attention(self) -> Result<Self> {
        if !self.description.settings.model.attends() || self.task() == Task::Links {
            return Err(bad_settings(
                "attention weights need a gat, gatv2 or transformer model of nodes or graphs",
            ));
        }
        Ok(Self { keeps_attention: true, ..self })
    }

    /// Loads the data that the model was trained on, from where the run found it. It is `None` if
    /// that did not come from files, or if the first release wrote the run.
    pub fn stored_data(&self) -> Result<Option<Dataset>> {
        self.description.origin.clone().map(Origin::load).transpose()
    }

    /// For the command: the files and folders that [`stored_data`](Self::stored_data) reads.
    #[doc(hidden)]
    pub fn stored_paths(&self) -> Vec<std::path::PathBuf> {
        self.description
            .origin
            .clone()
            .iter_mut()
            .flat_map(Origin::paths)
            .map(|own| own.clone())
            .collect()
    }

    /// No table yet, but the names that the columns of ids had in training. Add the new tables to it.
    pub fn tables(&self) -> Tables {
        let mut tables = Tables::new();
        tables.0.columns =
            self.description.origin.as_ref().map(|own| own.columns.clone()).unwrap_or_default();
        tables
    }

    /// Predicts each node, each graph or new links, as in training. The data needs the model's
    /// relations and input columns, but no labels. Reverse edges are added if they were in training.
    ///
    /// The nodes of a graph that does not fit the device are predicted layer by layer, with the
    /// same result up to rounding.
    pub fn predict(&self, dataset: Dataset) -> Result<Prediction> {
        let description @ Description { level, settings, columns, .. } = &self.description;
        let (is_links, of_graphs) = (self.task() == Task::Links, *level == Level::Graph);
        let dataset = problem::directed_as(settings, is_links, dataset)?;
        let _tf32 = settings.precision.hold(self.params.device())?;
        let members = if of_graphs { Vec::new() } else { dataset.graphs.clone() };
        let is_plain = description.relations.len() == 1
            && columns.as_ref().is_none_or(|own| own.nodes.len() == 1);
        let (is_batch, merges_types) =
            (of_graphs || members.len() > 1, of_graphs && is_plain && !dataset.is_tabular);
        let source = Source::new(dataset, is_batch, merges_types)?;
        let (mut notes, mut warnings) = (Vec::new(), Vec::new());
        if source.graph.num_edges() == 0 && description.data_size[1] > 0 {
            warnings.push(
                "the data has no edges, unlike in training, so each node is judged alone".into(),
            );
        }

        let joined = columns
            .as_ref()
            .map(|own| {
                Ok::<_, crate::Error>((Joined::of_model(&source.graph, description, own)?, own))
            })
            .transpose()?;
        let links =
            joined.as_ref().filter(|_| is_links).map(|(joined, own)| joined.links(&own.symmetric));
        let data = match &joined {
            Some((joined, own)) => {
                joined.data(&source, (description, own), links.as_deref(), &mut notes)?
            }
            None => prepared::data(&source, description, &mut warnings)?,
        };
        // The predicted type's name in this data, and its rows among those that the network gives.
        let (node_type, span) = match &joined {
            _ if of_graphs || is_links => (source.graph.node_types()[0].clone(), None),
            Some((joined, own)) => {
                let place =
                    own.nodes.keys().position(|name| *name == description.node_type).unwrap_or(0);
                let lacking =
                    || bad_data(format!("the graph has no `{}` node", description.node_type));
                (
                    joined.names[place].clone().ok_or_else(lacking)?,
                    Some(joined.firsts[place]..joined.firsts[place + 1]),
                )
            }
            None if *level == Level::HeteroNode => (description.node_type.clone(), None),
            None => (source.graph.node_types()[0].clone(), None),
        };

        let mut attention =
            self.keeps_attention.then(|| Attention::new(&data.structure.graph, &node_type));
        let mut inference = Inference {
            network: &self.network,
            params: &self.params,
            data: &data,
            attention: attention.as_mut(),
        };
        let mut answer = match of_graphs {
            true => inference.graphs(source.graphs.rows)?,
            false => inference.nodes(
                if data.is_joined { NODES } else { &node_type },
                settings.precision.dtype(),
                &mut notes,
            )?,
        };
        if let Some(span) = span {
            let [outputs, embeddings] = [answer.outputs, answer.embeddings]
                .map(|all| all.narrow(0, span.start, span.len()));
            answer = Answer { outputs: outputs?, embeddings: embeddings? };
        }

        let graph_names = source.dataset.graph_names.clone();
        let mut keys = Keys { heading: "node_id", names: None, groups: None };
        let mut candidates = None;
        if of_graphs {
            keys = Keys { heading: "graph_id", names: graph_names, groups: None };
        } else if let Some(((joined, own), links)) = joined.as_ref().zip(links) {
            let types = Vec::from_iter(own.nodes.keys().map(|name| &**name));
            let known = Known::new(
                joined,
                (&types, &description.relations),
                &own.symmetric,
                links.iter().map(|&at| joined.edges[at as usize]),
            );
            let label = &description.target.label;
            let is_predicted = description
                .relations
                .iter()
                .map(|own| label.is_empty() || own[1] == *label)
                .collect();
            let (nodes, relations) = (
                answer.outputs.to(self.params.device())?,
                self.network.relations(&self.params.eval())?,
            );
            candidates = Some(Candidates {
                ranking: Ranking::new(nodes, relations, known, is_predicted),
                relations: description.relations.clone(),
            });
            let tables = joined
                .names
                .iter()
                .flatten()
                .map(|name| Ok((name.clone(), source.graph.nodes(name)?)));
            keys = Keys::of_nodes("node_type", tables.collect::<Result<_>>()?);
            answer.embeddings = answer.outputs.clone();
        } else if is_batch {
            let name = |at: usize| {
                graph_names.as_ref().map_or_else(|| at.to_string(), |names| names[at].clone())
            };
            let tables = members
                .iter()
                .enumerate()
                .map(|(at, graph)| Ok((name(at), graph.nodes(&node_type)?)));
            keys = Keys::of_nodes("graph_id", tables.collect::<Result<_>>()?);
        } else {
            keys.names = source.graph.nodes(&node_type)?.row_names().map(Vec::from);
        }
        let attention =
            attention.map(|own| if data.is_joined { own.dealt_to(&source.graph) } else { own });
        Prediction::new(
            description.target.clone(),
            answer,
            keys,
            (attention, candidates),
            [notes, warnings],
        )
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (model, question) = (self.description.settings.model, self.description.question());
        write!(f, "Model({model:?} of {question}, on {})", self.params.device())
    }
}
