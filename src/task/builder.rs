//! What the caller chooses for a training run.

use std::path::{Path, PathBuf};

use super::folder::{self, Folder};
use super::recipe::Choices;
use super::team::Team;
use super::{Architecture, Metric, Precision, Task, Training, bad_settings};
use crate::io::Dataset;
use crate::{Device, Result};

/// The settings of a [`Training`]. They have the names of the `train` command's flags.
///
/// What is not set follows the run that is resumed, or else the recipe for the architecture and
/// the data, which `docs/commands.md` and `docs/tables.md` list.
#[derive(Debug, Default)]
#[must_use]
pub struct TrainingBuilder {
    choices: Choices,
    out: Option<PathBuf>,
    resume: bool,
    force: bool,
    team: Team,
}

impl Training {
    /// Starts the settings.
    pub fn builder() -> TrainingBuilder {
        TrainingBuilder::default()
    }
}

/// A path that holds when the run is resumed from another working directory.
fn lasting(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.into())
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.choices.$name = Some($name.into());
            self
        }
    )*};
}

impl TrainingBuilder {
    setters! {
        /// The kind of layer. The default follows from the data.
        model: Architecture,
        /// Seeds the weights, dropout, sampling and any drawn split. The default is 0.
        seed: u64,
        /// The passes over the training examples, counting those of a resumed run.
        epochs: usize,
        /// The number of message-passing layers.
        layers: usize,
        /// The hidden features of each head.
        hidden: usize,
        /// The number of attention heads.
        heads: usize,
        /// The dropout probability.
        dropout: f64,
        /// Adam's learning rate.
        lr: f64,
        /// Adam's weight decay.
        weight_decay: f64,
        /// Halves the learning rate every so many epochs; 0 for never.
        halve_every: usize,
        /// The seed nodes, graphs or links in a step, over all processes.
        batch_size: usize,
        /// Tests on this one of ten stratified folds, from 0, and trains on the others.
        fold: usize,
        /// The input columns, with commas between, or the path of a `.npy` file to map. The default
        /// is every column of a table, and in a graph file the first of `feat`, `node_attr`, `attr`
        /// and `node_labels`.
        feature: &str,
        /// The columns to predict, with commas between, or the path of a `.npy` file. The default is
        /// `label`. For links, it is the one relation to predict.
        label: &str,
        /// The node type to predict. The default is the one with labels.
        node_type: &str,
        /// The number of classes. The default is the largest label plus one.
        classes: usize,
        /// What to predict. The default follows from the label.
        task: Task,
        /// The metric that picks the best epoch. The default follows from the task.
        metric: Metric,
        /// Stops after so many epochs without a better validation score.
        patience: usize,
        /// Whether each class counts as much in the loss as any other, however rare it is.
        class_weights: bool,
        /// Whether to add reverse edges, as [`Dataset::undirected`] does, here and in prediction.
        undirected: bool,
        /// The column that says `train`, `val` or `test`. The default is a text column `split`.
        split: &str,
        /// The number format that training computes in.
        precision: Precision,
    }

    /// Leaves these columns out of the input.
    pub fn ignore(mut self, columns: &[impl AsRef<str>]) -> Self {
        self.choices.ignore = Some(columns.iter().map(|own| own.as_ref().into()).collect());
        self
    }

    /// A table of the links for validation, in place of a random 5%.
    pub fn val_edges(mut self, path: impl AsRef<Path>) -> Self {
        self.choices.val_edges = Some(lasting(path.as_ref()));
        self
    }

    /// A table of the links for test, in place of a random 10%.
    pub fn test_edges(mut self, path: impl AsRef<Path>) -> Self {
        self.choices.test_edges = Some(lasting(path.as_ref()));
        self
    }

    /// Starts from the model in another run's folder, with its columns and their statistics. What
    /// does not fit the new labels starts afresh.
    pub fn init(mut self, folder: impl AsRef<Path>) -> Self {
        self.choices.init = Some(lasting(folder.as_ref()));
        self
    }

    /// Trains on sampled blocks, with this many in-edges a node in each layer from the input on.
    /// `usize::MAX` takes them all.
    pub fn fanout(mut self, fanout: &[usize]) -> Self {
        let stored = fanout.iter().map(|&count| count.try_into().unwrap_or(-1));
        self.choices.fanout = Some(stored.collect());
        self
    }

    /// The names of the training, validation and test masks. The default is `train_mask`,
    /// `val_mask` and `test_mask`, or a seeded draw if the data has none.
    pub fn masks(mut self, masks: [&str; 3]) -> Self {
        self.choices.masks = Some(masks.map(String::from).into());
        self
    }

    /// The run folder, which gets the best weights, a description, the metrics and a checkpoint.
    /// Without one the run only measures, and keeps no model.
    pub fn out(self, folder: impl AsRef<Path>) -> Self {
        Self { out: Some(folder.as_ref().into()), ..self }
    }

    /// Whether to continue the run in the folder, on the same data. Only `epochs` and `patience`
    /// may change.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// Whether to replace a run that the folder holds. That one stays until the new one is finished.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Shares every batch among the processes of an MPI job, all of which must train alike. Rank 0
    /// writes the folder, and [`Training::finish`] leaves the job.
    #[cfg(feature = "mpi")]
    pub fn cluster(self, cluster: crate::cluster::Cluster) -> Self {
        Self { team: Team(Some(cluster)), ..self }
    }

    /// Fails if the run folder may not be used as asked. [`start`](Self::start) checks this too;
    /// call it to find out before loading a large data set.
    pub fn check_folder(&self) -> Result<()> {
        if self.resume && self.force {
            return Err(bad_settings("`.resume()` and `.force()` exclude each other"));
        }
        match &self.out {
            None if self.resume || self.force => {
                Err(bad_settings("`.resume()` and `.force()` need `.out()`"))
            }
            None => Ok(()),
            Some(path) => {
                if self.team.leads() {
                    folder::check_free(path)?;
                }
                Folder::new(path).check_use(self.resume, self.force)
            }
        }
    }

    /// Loads the data of the run that is to be resumed, from where that run found it. It is `None`
    /// without such a run, or if its data did not come from files.
    pub fn stored_data(&self) -> Result<Option<Dataset>> {
        let folder = self.out.as_ref().filter(|_| self.resume).map(|path| Folder::latest(path));
        match folder.filter(Folder::was_started) {
            Some(folder) => folder.read_description()?.origin.map(|own| own.load()).transpose(),
            None => Ok(None),
        }
    }

    /// Prepares the data and the model, and locks the run folder.
    pub fn start(self, dataset: Dataset, device: &Device) -> Result<Training> {
        self.check_folder()?;
        let out =
            self.out.map(|path| folder::Request { path, resume: self.resume, force: self.force });
        Training::new(dataset, &self.choices, out, self.team, device)
    }
}
