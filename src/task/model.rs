//! A trained model, read back from its run folder.

use std::path::Path;

use super::attention::Attention;
use super::data::{Data, View};
use super::description::{Description, Task};
use super::folder::Folder;
use super::network::Network;
use super::{ByType, Prediction, bad_data, bad_settings};
use crate::io::Dataset;
use crate::nn::Params;
use crate::sample::layerwise;
use crate::{Device, Error, Result, Tensor};

/// A classifier that `fusegraph train` or a [`Training`](super::Training) wrote. Load it once, and
/// predict on any number of data sets, from any thread.
pub struct Model {
    description: Description,
    network: Network,
    params: Params,
    keeps_attention: bool,
}

impl Model {
    /// Reads the description and the best weights of a run folder onto `device`.
    pub fn load(folder: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let folder = Folder(folder.as_ref().into());
        let description = folder.read_description()?;
        let mut params = Params::new(device, 0)?;
        let network = Network::new(&description, &mut params)?;
        folder.load_weights(&mut params)?;
        Ok(Self { description, network, params, keeps_attention: false })
    }

    /// The name of the input feature, or the path of the `.npy` file that holds it.
    pub fn feature(&self) -> &str {
        &self.description.feature
    }

    /// Reads the input from another feature or `.npy` file than in training.
    #[must_use]
    pub fn with_feature(mut self, feature: &str) -> Self {
        self.description.feature = feature.into();
        self
    }

    /// Makes predictions keep the attention weight of every layer, edge and head. It fails for a
    /// model without attention.
    pub fn with_attention(self) -> Result<Self> {
        if !self.description.settings.model.attends() {
            return Err(bad_settings("attention weights need a gat, gatv2 or transformer model"));
        }
        Ok(Self { keeps_attention: true, ..self })
    }

    /// Classifies the nodes of the one graph, or each of the graphs, as in training. The data needs
    /// the model's relations and input feature, but no labels.
    ///
    /// The nodes of a graph that does not fit the device are predicted layer by layer, with the
    /// same result up to rounding.
    pub fn predict(&self, dataset: Dataset) -> Result<Prediction> {
        let mut data = self.read(dataset)?;
        let node_type = match self.description.task {
            Task::HeteroNode => self.description.node_type.clone(),
            Task::Node | Task::Graph => data.graph.node_types()[0].clone(),
        };
        let mut attention = Attention::new(&data.graph, &node_type);
        let (logits, heading, names) = if self.description.task == Task::Graph {
            let logits = self.graph_logits(&data, &node_type, &mut attention)?;
            (logits, "graph_id", data.graph_names.take())
        } else {
            let logits = self.node_logits(&mut data, &node_type, &mut attention)?;
            (logits, "node_id", data.graph.nodes(&node_type)?.row_names().map(Vec::from))
        };
        Prediction::new(&logits, heading, names, self.keeps_attention.then_some(attention), data)
    }

    fn read(&self, dataset: Dataset) -> Result<Data> {
        let Description { task, settings, relations, feature, .. } = &self.description;
        let mut data = Data::new(dataset, *task, settings.model)?;
        for [src, name, dst] in relations.iter().filter(|_| *task == Task::HeteroNode) {
            data.graph.relation((&**src, &**name, &**dst))?;
        }
        let (given, wanted) = (data.graph.relations().len(), relations.len());
        if given != wanted {
            return Err(bad_data(format!(
                "the graph has {given} relations, and the model {wanted}"
            )));
        }
        data.load_features(&self.description, feature)?;
        Ok(data)
    }

    fn graph_logits(
        &self,
        data: &Data,
        node_type: &str,
        attention: &mut Attention,
    ) -> Result<Tensor> {
        let (pass, features) =
            (self.params.eval(), data.features[node_type].to(self.params.device())?);
        let (logits, weights) =
            self.network.graph_logits(&pass, &data.graph, &features, self.keeps_attention)?;
        for (layer, weights) in weights.into_iter().enumerate() {
            attention.store(layer, None, &[Some(weights)])?;
        }
        Ok(logits)
    }

    fn node_logits(
        &self,
        data: &mut Data,
        node_type: &str,
        attention: &mut Attention,
    ) -> Result<Tensor> {
        let mut rows = match self.whole_graph(data, attention) {
            Err(Error::OutOfMemory { .. }) => {
                data.notes.push(format!(
                    "the graph does not fit the memory of {}: predicting layer by layer",
                    self.params.device()
                ));
                self.layer_by_layer(data, attention)?
            }
            rows => rows?,
        };
        rows.remove(node_type)
            .ok_or_else(|| bad_data(format!("the graph has no `{node_type}` node")))
    }

    fn whole_graph(&self, data: &Data, attention: &mut Attention) -> Result<ByType> {
        // Relations of their own, whose device copies are freed if this attempt fails.
        let mut view = View::of(&data.graph)?;
        view.relations.iter_mut().for_each(|relation| *relation = relation.reverse().reverse());
        let (pass, features) = (self.params.eval(), data.features_on(self.params.device())?);
        (0..self.network.stages()).try_fold(features, |rows, stage| {
            let (rows, weights) =
                self.network.stage(stage, &pass, &view, &rows, self.keeps_attention)?;
            attention.store(stage, None, &weights).map(|()| rows)
        })
    }

    fn layer_by_layer(&self, data: &Data, attention: &mut Attention) -> Result<ByType> {
        let pass = self.params.eval();
        (0..self.network.stages()).try_fold(data.features.clone(), |rows, stage| {
            layerwise(&data.graph, &rows, self.params.device(), |block, rows| {
                let view = View::of_block(block)?;
                let (rows, weights) =
                    self.network.stage(stage, &pass, &view, rows, self.keeps_attention)?;
                attention.store(stage, Some(block), &weights).map(|()| rows)
            })
        })
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Description { settings, classes, .. } = &self.description;
        write!(f, "Model({:?} for {classes} classes on {})", settings.model, self.params.device())
    }
}
