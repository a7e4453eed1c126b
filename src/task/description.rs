//! `model.json`: all that is needed to build the model again, and how it was trained.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::encoding::{Column, Encoding, Scale};
use super::{Metric, Precision, Task};
use crate::io::excerpt;
use crate::io::origin::Origin;
use crate::{Error, Result};

const FORMAT_VERSION: u64 = 2;

/// The usual names of the split's masks.
pub const MASKS: [&str; 3] = ["train_mask", "val_mask", "test_mask"];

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
    /// The mathematics of [`GineConv`](crate::nn::GineConv), with a projection of the edges' columns.
    Gine,
    /// The reducers and scalers of [`PnaConv`](crate::nn::PnaConv).
    Pna,
    /// [`RelGraphConv`](crate::nn::RelGraphConv), with a mean for each relation.
    Rgcn,
}

impl Architecture {
    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether there is a direct network of it.
    pub(super) fn is_direct(self) -> bool {
        !matches!(self, Self::Gine | Self::Pna | Self::Rgcn)
    }

    pub(super) fn attends(self) -> bool {
        matches!(self, Self::Gat | Self::GatV2 | Self::Transformer)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// The nodes or links of a graph with one relation.
    Node,
    /// Those of a graph with several.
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
    // Version 1 has none of these.
    pub task: Option<Task>,
    pub metric: Option<Metric>,
    pub patience: Option<usize>,
    #[serde(default)]
    pub class_weights: bool,
    #[serde(default)]
    pub undirected: bool,
    pub split: Option<String>,
    #[serde(default)]
    pub ignore: Vec<String>,
    pub val_edges: Option<PathBuf>,
    pub test_edges: Option<PathBuf>,
    pub init: Option<PathBuf>,
    #[serde(default)]
    pub precision: Precision,
}

/// What the model predicts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub task: Task,
    /// What picks the best epoch.
    #[serde(rename = "measure")]
    pub metric: Metric,
    /// The columns that held the labels, or for links the one relation that is predicted.
    pub label: String,
    /// Of the classes or the outputs. Without them, the classes are their own numbers.
    pub names: Vec<String>,
    /// From a regression's outputs to the labels' units.
    pub scales: Vec<Scale>,
}

impl Target {
    fn is_implied(&self) -> bool {
        *self == Self::default()
    }

    /// Whether the outputs of a model for one mean the same for the other.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.task, &self.names) == (other.task, &other.names)
    }

    pub fn name(&self, output: usize) -> String {
        self.names.get(output).cloned().unwrap_or_else(|| output.to_string())
    }
}

/// What a residual network reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Columns {
    /// By node type.
    pub nodes: BTreeMap<String, Vec<Column>>,
    pub edges: Vec<Column>,
    pub graphs: Vec<Column>,
    /// In a model of links, whether each relation is its own reverse.
    pub symmetric: Vec<bool>,
    /// The mean of `log(1 + in-degree)`, for PNA.
    pub delta: f64,
    /// The mean number of nodes in a training graph.
    pub graph_size: f64,
}

/// How one node type's prepared feature becomes a direct network's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    pub width: usize,
    /// Whether the feature is a category for each node, which becomes one-hot.
    pub one_hot: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub format_version: u64,
    #[serde(rename = "task")]
    pub level: Level,
    pub settings: Settings,
    /// The feature's name, or the path of a .npy file.
    pub feature: String,
    pub inputs: BTreeMap<String, Prepared>,
    pub relations: Vec<[String; 3]>,
    /// The type whose nodes are classified, or pooled.
    pub node_type: String,
    /// The number of classes, or of other outputs.
    pub classes: usize,
    /// The nodes and edges of the training data.
    pub data_size: [usize; 2],
    /// Of the training data, for resuming; without it only the sizes are compared.
    pub data_digest: Option<String>,
    #[serde(default, skip_serializing_if = "Target::is_implied")]
    pub target: Target,
    /// With these, the network is a residual one.
    pub columns: Option<Columns>,
    /// Where the training data was. A relative path starts at the run folder.
    pub origin: Option<Origin>,
}

impl Description {
    /// A run that the first release would predict and resume alike keeps its version.
    pub fn lowest_version(&self) -> u64 {
        let Settings { undirected, class_weights, split, patience, precision, .. } = &self.settings;
        let is_new = *undirected
            || *class_weights
            || split.is_some()
            || patience.is_some()
            || *precision != Precision::F32;
        if is_new || self.columns.is_some() || self.target.metric != Metric::Accuracy {
            FORMAT_VERSION
        } else {
            1
        }
    }

    /// Whether both were made from the same data, as far as a resumed run must know.
    pub fn has_the_data_of(&self, stored: &Self) -> bool {
        let comparable = Self {
            format_version: stored.format_version,
            settings: stored.settings.clone(),
            origin: stored.origin.clone(),
            // The first release wrote no target, and its earliest runs no digest.
            target: if stored.format_version == 1 { &stored.target } else { &self.target }.clone(),
            data_digest: stored.data_digest.as_ref().and(self.data_digest.clone()),
            ..self.clone()
        };
        comparable == *stored
    }

    /// How many kinds of edge a residual network tells apart. The reverse of a link is one of its own.
    pub fn kinds(&self) -> usize {
        let has_reverses = self.columns.iter().flat_map(|own| &own.symmetric).any(|own| !own);
        self.relations.len().max(1) * (1 + usize::from(has_reverses))
    }

    /// What is predicted, in words.
    pub fn question(&self) -> String {
        let (label, count) = (excerpt(&self.target.label), self.classes);
        let rows = match self.level {
            Level::Graph => "graph".into(),
            _ if self.node_type == crate::graph::NODES => "node".into(),
            _ => format!("`{}` node", excerpt(&self.node_type)),
        };
        match (self.target.task, self.relations.len()) {
            (Task::Class, _) => format!("one of the {count} classes of `{label}` for each {rows}"),
            (Task::Multilabel, _) => format!("the {count} labels of `{label}` for each {rows}"),
            (Task::Regress, _) => format!("the value of `{label}` for each {rows}"),
            (Task::Links, 1) => "new links, scored by a dot product".into(),
            (Task::Links, count) if label.is_empty() => {
                format!("new links of {count} relations, scored by DistMult")
            }
            (Task::Links, _) => format!("new links of `{label}`, scored by DistMult"),
        }
    }

    /// Whether the parts fit together, as they may not in a file that was edited.
    fn is_whole(&self) -> bool {
        let Target { task, names, scales, .. } = &self.target;
        let fits = self.classes > 0
            && [0, self.classes].contains(&names.len())
            && (*task != Task::Regress || scales.len() == self.classes);
        let Some(columns) = &self.columns else {
            return fits && !self.inputs.is_empty() && *task == Task::Class;
        };
        let has_scales = |own: &Column| !matches!(&own.encoding, Encoding::Vector { scales, .. } if scales.is_empty());
        let is_typed = |own: &[String; 3]| {
            columns.nodes.contains_key(&own[0]) && columns.nodes.contains_key(&own[2])
        };
        fits && columns.nodes.contains_key(&self.node_type)
            && self.relations.iter().all(is_typed)
            && columns
                .nodes
                .values()
                .flatten()
                .chain(&columns.edges)
                .chain(&columns.graphs)
                .all(has_scales)
            && columns.symmetric.len()
                == if *task == Task::Links { self.relations.len() } else { 0 }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).map_err(|cause| Error::io(path, cause))?;
        let malformed = |error: serde_json::Error| {
            Error::format(path, format!("not a model description: {error}"))
        };
        let json: serde_json::Value =
            serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes))
                .map_err(malformed)?;
        if let Some(version) = json["format_version"]
            .as_u64()
            .filter(|version| !(1..=FORMAT_VERSION).contains(version))
        {
            return Err(Error::format(
                path,
                format!(
                    "it has format version {version}, and this fusegraph reads up to version {FORMAT_VERSION}"
                ),
            ));
        }
        if json["format_version"] == FORMAT_VERSION && json["target"].is_null() {
            return Err(Error::format(
                path,
                format!(
                    "it has format version {FORMAT_VERSION}, but lacks that version's `target`"
                ),
            ));
        }
        let description: Self = serde_json::from_value(json).map_err(malformed)?;
        description.settings.check().map_err(|problem| Error::format(path, problem))?;
        if !description.is_whole() {
            return Err(Error::format(
                path,
                "the model it describes has no input or no class, or its parts do not fit",
            ));
        }
        Ok(description)
    }
}

impl Settings {
    /// The width of the hidden rows.
    pub fn width(&self) -> usize {
        self.hidden.saturating_mul(self.heads)
    }

    pub fn check(&self) -> std::result::Result<(), String> {
        let width = self.width();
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
            _ if self.patience == Some(0) => "`.patience()` must be at least 1".into(),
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
