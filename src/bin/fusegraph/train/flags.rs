//! The flags of `train`.

use std::path::PathBuf;

use fusegraph::task::{Architecture, Metric, Task, Training, TrainingBuilder};

use crate::Result;
use crate::compute::{Compute, Format, non_negative, positive};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Gat,
    Gatv2,
    Transformer,
    Gcn,
    Sage,
    Gin,
    Gine,
    Pna,
    Rgcn,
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
            Kind::Gine => Self::Gine,
            Kind::Pna => Self::Pna,
            Kind::Rgcn => Self::Rgcn,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Question {
    Class,
    Multilabel,
    Regress,
    Links,
}

impl From<Question> for Task {
    fn from(question: Question) -> Self {
        match question {
            Question::Class => Self::Class,
            Question::Multilabel => Self::Multilabel,
            Question::Regress => Self::Regress,
            Question::Links => Self::Links,
        }
    }
}

/// Train a model of classes, numbers or links, on tables or a graph file
///
/// Unset flags follow the recipes in docs/commands.md and docs/tables.md.
#[derive(clap::Args)]
pub struct Args {
    /// A graph file, folder or named data set [default: that of a resumed run, or else the built-in Cora]
    pub file: Option<PathBuf>,
    /// What to predict [default: what the label suggests]
    #[arg(long, value_enum)]
    task: Option<Question>,
    /// What picks the best epoch: accuracy, macro-f1, roc-auc, average-precision, mae, rmse, mrr or
    /// hits@K [default: what suits the task]
    #[arg(long, value_name = "NAME", value_parser = metric)]
    metric: Option<Metric>,
    /// The layer [default: what suits the data]
    #[arg(long, value_enum)]
    model: Option<Kind>,
    /// Seeds the weights, dropout, sampling and any drawn split [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Passes over the training examples
    #[arg(long, value_name = "N", value_parser = positive)]
    epochs: Option<usize>,
    /// Stop after N epochs without a better validation score
    #[arg(long, value_name = "N", value_parser = positive)]
    patience: Option<usize>,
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
    /// Seed nodes, graphs or links in a step, over all processes
    #[arg(long, value_name = "N", value_parser = positive)]
    batch_size: Option<usize>,
    /// Test on this one of ten stratified folds, and train on the others
    #[arg(long, value_name = "0..9", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(0..10))]
    fold: Option<usize>,
    /// The input columns, or a .npy file to map from disk [default: all columns of tables; in a
    /// graph file, the first of feat, node_attr, attr and node_labels]
    #[arg(long, value_name = "NAME,...")]
    feature: Option<String>,
    /// Columns to leave out of the input
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    ignore: Option<Vec<String>>,
    /// The columns to predict, or a .npy file; for links, a relation [default: label]
    #[arg(long, value_name = "NAME,...")]
    label: Option<String>,
    /// The node type to predict [default: the one with labels]
    #[arg(long, value_name = "NAME")]
    node_type: Option<String>,
    /// The three masks of the split [default: train_mask,val_mask,test_mask]
    #[arg(long, value_name = "TRAIN,VAL,TEST", value_delimiter = ',', conflicts_with = "fold")]
    masks: Option<Vec<String>>,
    /// The column that says train, val or test [default: split, if there is one]
    #[arg(long, value_name = "COLUMN", conflicts_with_all = ["fold", "masks"])]
    split: Option<String>,
    /// The links for validation [default: a random 5%]
    #[arg(long, value_name = "FILE")]
    val_edges: Option<PathBuf>,
    /// The links for test [default: a random 10%]
    #[arg(long, value_name = "FILE")]
    test_edges: Option<PathBuf>,
    /// Let each class count as much in the loss as any other, however rare it is
    #[arg(long)]
    class_weights: bool,
    /// Start from the model of another run
    #[arg(long, value_name = "RUN")]
    init: Option<PathBuf>,
    /// The number format to compute in; weights stay f32 [default: f32]
    #[arg(long, value_enum)]
    precision: Option<Format>,
    /// The number of classes [default: the largest label plus one]
    #[arg(long, value_name = "N", value_parser = positive)]
    classes: Option<usize>,
    /// Write the best weights, a description, the metrics, a report and a checkpoint here
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Continue the run in --out, with its settings and data
    #[arg(long, requires = "out")]
    resume: bool,
    /// Replace the run in --out, once the new one is finished
    #[arg(long, requires = "out", conflicts_with = "resume")]
    force: bool,
    /// Print a JSON line for each epoch, and one with the result
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub tables: crate::tables::TableFlags,
    #[command(flatten)]
    pub compute: Compute,
    #[command(flatten)]
    pub reading: crate::input::Reading,
}

fn fanout(text: &str) -> std::result::Result<usize, String> {
    if text.trim() == "-1" { Ok(usize::MAX) } else { positive(text) }
}

fn metric(text: &str) -> std::result::Result<Metric, String> {
    text.parse().map_err(|error| crate::wording::for_user("")(error).to_string())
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
            batch_size, fold, classes, task, metric, patience, precision;
            fanout, feature, ignore, label, node_type, split, val_edges, test_edges, init, out);
        // A flag that is absent leaves a resumed run's choice as it is.
        if self.class_weights {
            settings = settings.class_weights(true);
        }
        if self.tables.undirected {
            settings = settings.undirected(true);
        }
        match self.masks.as_deref() {
            None => Ok(settings),
            Some([train, val, test]) => Ok(settings.masks([train, val, test])),
            Some(_) => Err("--masks takes three names: training, validation and test".into()),
        }
    }
}
