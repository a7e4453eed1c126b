//! `model.json`: all that is needed to build the model again, and how it was trained.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT_VERSION: u64 = 1;

/// How many parts [`Settings::fold`] chooses from.
pub const FOLDS: usize = 10;

/// The kind of layer that a model is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Architecture {
    /// [`GatConv`](crate::nn::GatConv).
    Gat,
    /// [`GatV2Conv`](crate::nn::GatV2Conv).
    GatV2,
    /// [`TransformerConv`](crate::nn::TransformerConv).
    Transformer,
    /// [`GraphConv`](crate::nn::GraphConv).
    Gcn,
    /// [`SageConv`](crate::nn::SageConv).
    Sage,
    /// [`GinConv`](crate::nn::GinConv).
    Gin,
}

impl Architecture {
    pub(super) fn attends(self) -> bool {
        matches!(self, Self::Gat | Self::GatV2 | Self::Transformer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// Node classification over one relation.
    Node,
    /// Node classification over several.
    HeteroNode,
    Graph,
}

/// A run's settings, with the recipe's values filled in. The names are the builder's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub model: Architecture,
    pub layers: usize,
    pub hidden: usize,
    pub heads: usize,
    pub dropout: f64,
    pub lr: f64,
    pub weight_decay: f64,
    /// The learning rate is halved every so many epochs; 0 for never.
    pub halve_every: usize,
    pub epochs: usize,
    pub seed: u64,
    /// -1 takes all edges.
    pub fanout: Vec<i64>,
    pub batch_size: usize,
    pub fold: Option<usize>,
    pub feature: Option<String>,
    pub label: Option<String>,
    pub node_type: Option<String>,
    pub masks: Vec<String>,
    pub classes: Option<usize>,
}

/// How one node type's features become the model's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    pub width: usize,
    /// Whether the feature is a category for each node, which becomes one-hot.
    pub one_hot: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub format_version: u64,
    pub task: Task,
    pub settings: Settings,
    /// The feature's name, or the path of a .npy file.
    pub feature: String,
    pub inputs: BTreeMap<String, Input>,
    pub relations: Vec<[String; 3]>,
    /// The type whose nodes are classified, or pooled.
    pub node_type: String,
    pub classes: usize,
    /// The nodes and edges of the training data.
    pub data_size: [usize; 2],
    /// Of the training data, for resuming; without it only the sizes are compared.
    pub data_digest: Option<String>,
}

impl Description {
    pub const CURRENT_VERSION: u64 = FORMAT_VERSION;

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|cause| Error::io(path, cause))?;
        let malformed = |error: serde_json::Error| {
            Error::format(path, format!("not a model description: {error}"))
        };
        let json: serde_json::Value =
            serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes))
                .map_err(malformed)?;
        if let Some(version) =
            json["format_version"].as_u64().filter(|&version| version != FORMAT_VERSION)
        {
            return Err(Error::format(
                path,
                format!(
                    "it has format version {version}, and this fusegraph reads version {FORMAT_VERSION}"
                ),
            ));
        }
        let description: Self = serde_json::from_value(json).map_err(malformed)?;
        description.settings.check().map_err(|problem| Error::format(path, problem))?;
        if description.inputs.is_empty() || description.classes == 0 {
            return Err(Error::format(path, "the model it describes has no input or no class"));
        }
        Ok(description)
    }
}

impl Settings {
    /// The recipes of docs/commands.md.
    pub fn defaults(model: Architecture, task: Task) -> Self {
        let (hidden, heads, dropout, lr) = match model {
            Architecture::Gat | Architecture::GatV2 | Architecture::Transformer => {
                (8, 8, 0.6, 0.005)
            }
            Architecture::Gcn => (16, 1, 0.5, 0.01),
            Architecture::Sage | Architecture::Gin => (64, 1, 0.5, 0.01),
        };
        let masks = ["train_mask", "val_mask", "test_mask"].map(String::from).into();
        let node = Self {
            model,
            layers: 2,
            hidden,
            heads,
            dropout,
            lr,
            weight_decay: 5e-4,
            halve_every: 0,
            epochs: 200,
            seed: 0,
            fanout: Vec::new(),
            batch_size: 1024,
            fold: None,
            feature: None,
            label: None,
            node_type: None,
            masks,
            classes: None,
        };
        if task != Task::Graph {
            return node;
        }
        let (hidden, heads) = if model.attends() { (8, 2) } else { (16, 1) };
        Self {
            layers: 4,
            hidden,
            heads,
            dropout: 0.5,
            lr: 0.01,
            weight_decay: 0.0,
            halve_every: 50,
            epochs: 350,
            ..node
        }
    }

    pub fn check(&self) -> std::result::Result<(), String> {
        let width = self.hidden.saturating_mul(self.heads);
        let problem = match self {
            _ if !(1..=1000).contains(&self.layers) => {
                "`.layers()` must be between 1 and 1000".into()
            }
            _ if !(1..1 << 24).contains(&width) => {
                "`.hidden()` times `.heads()` must be between 1 and 2^24".into()
            }
            _ if self.heads > 1 && !self.model.attends() => {
                "`.heads()` needs an attention model".into()
            }
            _ if !(0.0..1.0).contains(&self.dropout) => {
                "`.dropout()` must be at least 0 and below 1".into()
            }
            _ if ![self.lr, self.weight_decay]
                .iter()
                .all(|rate| (0.0..f64::INFINITY).contains(rate)) =>
            {
                "`.lr()` and `.weight_decay()` must be finite and at least 0".into()
            }
            _ if self.epochs == 0 => "`.epochs()` must be at least 1".into(),
            _ if self.batch_size == 0 => "`.batch_size()` must be at least 1".into(),
            _ if self.classes == Some(0) => "`.classes()` must be at least 1".into(),
            _ if self.fold >= Some(FOLDS) => format!("`.fold()` must be below {FOLDS}"),
            _ if self.masks.len() != 3 => {
                "`.masks()` takes three names: training, validation and test".into()
            }
            _ if self.fanout.iter().any(|&count| count < 1 && count != -1) => {
                "`.fanout()` must draw at least one edge in each layer".into()
            }
            _ if ![0, self.layers].contains(&self.fanout.len()) => {
                format!(
                    "`.fanout()` has {} values, but the model has {} layers",
                    self.fanout.len(),
                    self.layers
                )
            }
            _ => return Ok(()),
        };
        Err(problem)
    }
}
