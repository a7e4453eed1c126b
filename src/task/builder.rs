//! What the caller chooses for a training run, and the settings that this makes together with a
//! recipe or a stored run.

use std::path::{Path, PathBuf};

use super::description::{Description, Settings, Task};
use super::folder::Folder;
use super::team::Team;
use super::{Architecture, Training, bad_settings};
use crate::io::Dataset;
use crate::{Device, Result};

/// The settings of a [`Training`]. They have the names of the `train` command's flags.
///
/// What is not set follows the run that is resumed, or else the recipe for the architecture and
/// the data, which `docs/commands.md` lists.
#[derive(Debug, Default)]
#[must_use]
pub struct TrainingBuilder {
    model: Option<Architecture>,
    seed: Option<u64>,
    epochs: Option<usize>,
    layers: Option<usize>,
    hidden: Option<usize>,
    heads: Option<usize>,
    dropout: Option<f64>,
    lr: Option<f64>,
    weight_decay: Option<f64>,
    halve_every: Option<usize>,
    fanout: Option<Vec<i64>>,
    batch_size: Option<usize>,
    fold: Option<usize>,
    feature: Option<String>,
    label: Option<String>,
    node_type: Option<String>,
    masks: Option<Vec<String>>,
    classes: Option<usize>,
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

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: $type) -> Self {
            Self { $name: Some($name.into()), ..self }
        }
    )*};
}

impl TrainingBuilder {
    setters! {
        /// The kind of layer. The default is GAT for nodes, and GIN for graphs.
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
        /// The seed nodes or graphs in a step, over all processes. The default is 1,024.
        batch_size: usize,
        /// Tests on this one of ten stratified folds, from 0, and trains on the others.
        fold: usize,
        /// The input feature, or the path of a `.npy` file to map. The default is the first of
        /// `feat`, `node_attr`, `attr` and `node_labels`.
        feature: &str,
        /// The feature that holds the classes, or the path of a `.npy` file. The default is
        /// `label`. A negative or NaN class marks a row as unlabelled.
        label: &str,
        /// The node type to classify. The default is the one with labels.
        node_type: &str,
        /// The number of classes. The default is the largest label plus one.
        classes: usize,
    }

    /// Trains on sampled blocks, with this many in-edges a node in each layer from the input on.
    /// `usize::MAX` takes them all.
    pub fn fanout(self, fanout: &[usize]) -> Self {
        let stored = fanout.iter().map(|&count| count.try_into().unwrap_or(-1));
        Self { fanout: Some(stored.collect()), ..self }
    }

    /// The names of the training, validation and test masks. The default is `train_mask`,
    /// `val_mask` and `test_mask`, or a seeded draw if the data has none.
    pub fn masks(self, masks: [&str; 3]) -> Self {
        Self { masks: Some(masks.map(String::from).into()), ..self }
    }

    /// The run folder, which gets the best weights, a description, the metrics and a checkpoint.
    /// Without one the run only measures, and keeps no model.
    pub fn out(self, folder: impl AsRef<Path>) -> Self {
        Self { out: Some(folder.as_ref().into()), ..self }
    }

    /// Whether to continue the run in the folder, on the same data. Only `epochs` may change.
    pub fn resume(self, resume: bool) -> Self {
        Self { resume, ..self }
    }

    /// Whether to replace a run that the folder holds.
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
        let Some(folder) = self.out.clone().map(Folder) else {
            return match self.resume || self.force {
                true => Err(bad_settings("`.resume()` and `.force()` need `.out()`")),
                false => Ok(()),
            };
        };
        if self.force || !folder.holds_a_run() || (self.resume && folder.has_checkpoint()) {
            return Ok(());
        }
        let choice = match self.resume {
            true => "has no checkpoint to resume; use",
            false => "already holds a run; use `.resume()`, or",
        };
        let path = folder.0.display();
        Err(bad_settings(format!("`.out()` {path}: the folder {choice} `.force()` to replace it")))
    }

    /// Prepares the data and the model. One graph trains a node classifier, and several graphs a
    /// graph classifier.
    pub fn start(self, dataset: Dataset, device: &Device) -> Result<Training> {
        self.check_folder()?;
        let folder = self.out.clone().map(Folder);
        // A run that was killed before its first checkpoint starts again, with its settings.
        let started = folder.as_ref().filter(|folder| self.resume && folder.was_started());
        let stored: Option<Description> = started.map(Folder::read_description).transpose()?;
        let task = Task::of(&dataset)?;
        let settings = self.settings(task, stored.as_ref().map(|stored| &stored.settings))?;
        Training::new(dataset, task, settings, stored, folder, self.team, device)
    }

    /// The caller's choices on top of a stored run's settings, or else of the recipe.
    fn settings(&self, task: Task, stored: Option<&Settings>) -> Result<Settings> {
        let usual = if task == Task::Graph { Architecture::Gin } else { Architecture::Gat };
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
        set!(model, seed, epochs, layers, hidden, heads, dropout, lr, weight_decay, halve_every,
            fanout, batch_size, masks; fold, feature, label, node_type, classes);
        settings.check().map_err(bad_settings)?;
        if let Some(problem) = self.conflict(task, &settings) {
            return Err(bad_settings(problem));
        }
        stored.into_iter().try_for_each(|stored| check_unchanged(stored, &settings))?;
        Ok(settings)
    }

    /// Why settings that are each in range do not suit one another or the task.
    fn conflict(&self, task: Task, settings: &Settings) -> Option<&'static str> {
        let (label, samples) = (settings.label.as_deref(), !settings.fanout.is_empty());
        Some(match task {
            _ if self.fold.is_some() && self.masks.is_some() => {
                "`.fold()` and `.masks()` both choose the split; give one"
            }
            Task::Graph if samples => {
                "`.fanout()` samples nodes, but the file holds several graphs to classify"
            }
            Task::Graph => return None,
            _ if !samples && self.batch_size.is_some() => {
                "`.batch_size()` needs `.fanout()`: without it every step uses the whole graph"
            }
            _ if settings.feature.as_deref() == Some(label.unwrap_or("label")) => {
                "`.feature()` names the label, which would be both question and answer"
            }
            _ => return None,
        })
    }
}

/// Fails if a resumed run would differ from the stored one in anything but its length.
fn check_unchanged(stored: &Settings, settings: &Settings) -> Result<()> {
    let json = |settings| serde_json::to_value(settings).map_err(bad_settings);
    let (before, now) = (json(stored)?, json(settings)?);
    let mut fields = now.as_object().into_iter().flatten();
    let Some((name, _)) = fields.find(|(name, value)| *name != "epochs" && before[name] != **value)
    else {
        return Ok(());
    };
    Err(bad_settings(match &before[name] {
        serde_json::Value::Null => format!("`.resume()`: the run was started without `.{name}()`"),
        value => format!("`.resume()`: the run was started with `.{name}()` {value}"),
    }))
}
