//! The flags of `train`.

use std::path::PathBuf;

use fusegraph::task::{Architecture, Training, TrainingBuilder};

use crate::Result;
use crate::compute::{Compute, non_negative, positive};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Gat,
    Gatv2,
    Transformer,
    Gcn,
    Sage,
    Gin,
}

impl From<Kind> for Architecture {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Gat => Self::Gat,
            Kind::Gatv2 => Self::GatV2,
            Kind::Transformer => Self::Transformer,
            Kind::Gcn => Self::Gcn,
            Kind::Sage => Self::Sage,
            Kind::Gin => Self::Gin,
        }
    }
}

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
    fanout: Option<Vec<usize>>,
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
    resume: bool,
    /// Replace the run in --out
    #[arg(long, requires = "out", conflicts_with = "resume")]
    force: bool,
    /// Print a JSON line for each epoch, and one with the result
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub reading: crate::input::Reading,
}

fn fanout(text: &str) -> std::result::Result<usize, String> {
    if text.trim() == "-1" { Ok(usize::MAX) } else { positive(text) }
}

impl Args {
    /// The flags that were given. The library fills in the others.
    pub fn settings(&self) -> Result<TrainingBuilder> {
        let mut settings = Training::builder().resume(self.resume).force(self.force);
        macro_rules! set {
            ($($copied:ident),*; $($borrowed:ident),*) => {
                $(if let Some(value) = self.$copied {
                    settings = settings.$copied(value.into());
                })*
                $(if let Some(value) = &self.$borrowed {
                    settings = settings.$borrowed(value);
                })*
            };
        }
        set!(model, seed, epochs, layers, hidden, heads, dropout, lr, weight_decay, halve_every,
            batch_size, fold, classes; fanout, feature, label, node_type, out);
        match self.masks.as_deref() {
            None => Ok(settings),
            Some([train, val, test]) => Ok(settings.masks([train, val, test])),
            Some(_) => Err("--masks takes three names: training, validation and test".into()),
        }
    }
}
