//! The flags of `train`, and the settings that they make with a recipe or a stored run.

use std::path::PathBuf;

use crate::Result;
use crate::compute::{Compute, non_negative, positive};
use crate::model::{Kind, Settings, Task};

/// Train a node or graph classifier
///
/// A file with one graph trains a node classifier, and one with several a graph classifier. Unset
/// flags follow the model's recipe in docs/commands.md.
#[derive(clap::Args)]
pub struct Args {
    /// A graph file, folder or named data set [default: the built-in Cora]
    pub file: Option<PathBuf>,
    /// The layer [default: gat for nodes, gin for graphs]
    #[arg(long, value_enum)]
    model: Option<Kind>,
    /// Seeds the weights, dropout, sampling and any drawn split [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Passes over the training examples
    #[arg(long, value_name = "N", value_parser = positive)]
    epochs: Option<usize>,
    /// Message-passing layers
    #[arg(long, value_name = "N", value_parser = positive)]
    layers: Option<usize>,
    /// Hidden features for each head
    #[arg(long, value_name = "N", value_parser = positive)]
    hidden: Option<usize>,
    /// Attention heads
    #[arg(long, value_name = "N", value_parser = positive)]
    heads: Option<usize>,
    /// The dropout probability
    #[arg(long, value_name = "P", value_parser = non_negative)]
    dropout: Option<f64>,
    /// Adam's learning rate
    #[arg(long, value_name = "RATE", value_parser = non_negative)]
    lr: Option<f64>,
    /// Adam's weight decay
    #[arg(long, value_name = "RATE", value_parser = non_negative)]
    weight_decay: Option<f64>,
    /// Halve the learning rate every N epochs; 0 for never
    #[arg(long, value_name = "N")]
    halve_every: Option<usize>,
    /// Sample this many in-edges a node in each layer, from the input on; -1 for all
    #[arg(long, value_name = "N,N", value_delimiter = ',', allow_hyphen_values = true, value_parser = fanout)]
    fanout: Option<Vec<i64>>,
    /// Seed nodes or graphs in a step, over all processes [default: 1024]
    #[arg(long, value_name = "N", value_parser = positive)]
    batch_size: Option<usize>,
    /// Test on this one of ten stratified folds, and train on the others
    #[arg(long, value_name = "0..9", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(0..10))]
    fold: Option<usize>,
    /// The input feature, or a .npy file to map from disk [default: the first of feat, node_attr,
    /// attr and node_labels]
    #[arg(long, value_name = "NAME")]
    feature: Option<String>,
    /// The feature that holds the classes, or a .npy file [default: label]
    #[arg(long, value_name = "NAME")]
    label: Option<String>,
    /// The node type to classify [default: the one with labels]
    #[arg(long, value_name = "NAME")]
    node_type: Option<String>,
    /// The three masks of the split [default: train_mask,val_mask,test_mask]
    #[arg(long, value_name = "TRAIN,VAL,TEST", value_delimiter = ',', conflicts_with = "fold")]
    masks: Option<Vec<String>>,
    /// The number of classes [default: the largest label plus one]
    #[arg(long, value_name = "N", value_parser = positive)]
    classes: Option<usize>,
    /// Write the best weights, a description, the metrics and a checkpoint here
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Continue the run in --out, with its settings
    #[arg(long, requires = "out")]
    pub resume: bool,
    /// Replace the run in --out
    #[arg(long, requires = "out", conflicts_with = "resume")]
    pub force: bool,
    /// Print a JSON line for each epoch, and one with the result
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub compute: Compute,
}

fn fanout(text: &str) -> std::result::Result<i64, String> {
    if text.trim() == "-1" { Ok(-1) } else { Ok(positive(text)?.try_into().unwrap_or(i64::MAX)) }
}

impl Args {
    /// The flags on top of a stored run's settings, or else of the recipe.
    pub fn settings(&self, task: Task, stored: Option<&Settings>) -> Result<Settings> {
        let usual = if task == Task::Graph { Kind::Gin } else { Kind::Gat };
        let mut settings = stored
            .cloned()
            .unwrap_or_else(|| Settings::defaults(self.model.unwrap_or(usual), task));
        settings.layers = self.fanout.as_ref().map_or(settings.layers, Vec::len);
        macro_rules! set {
            ($($plain:ident),*; $($optional:ident),*) => {
                $(settings.$plain = self.$plain.clone().unwrap_or(settings.$plain);)*
                $(settings.$optional = self.$optional.clone().or(settings.$optional);)*
            };
        }
        set!(model, seed, epochs, layers, hidden, heads, dropout, lr, weight_decay, halve_every, fanout, batch_size, masks;
            fold, feature, label, node_type, classes);
        settings.check()?;
        if task == Task::Graph && !settings.fanout.is_empty() {
            return Err(
                "--fanout samples nodes, but the file holds several graphs to classify".into()
            );
        }
        if task != Task::Graph && settings.fanout.is_empty() && self.batch_size.is_some() {
            return Err(
                "--batch-size needs --fanout: without it every step uses the whole graph".into()
            );
        }
        if task != Task::Graph
            && settings.feature.as_deref() == Some(settings.label.as_deref().unwrap_or("label"))
        {
            return Err("--feature names the label, which would be both question and answer".into());
        }
        let (now, before) =
            (serde_json::to_value(&settings)?, serde_json::to_value(stored.unwrap_or(&settings))?);
        match now
            .as_object()
            .into_iter()
            .flatten()
            .find(|(name, value)| *name != "epochs" && before[name] != **value)
        {
            Some((name, _)) if before[name].is_null() => {
                Err(format!("--resume: the run was started without --{}", name.replace('_', "-"))
                    .into())
            }
            Some((name, _)) => Err(format!(
                "--resume: the run was started with --{} {}",
                name.replace('_', "-"),
                before[name]
            )
            .into()),
            None => Ok(settings),
        }
    }
}
