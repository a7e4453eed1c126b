//! The training loop: it runs the epochs, finds the best one, and keeps the run folder current.

use std::time::{Duration, Instant};

use super::data::Data;
use super::description::{Description, Settings, Task};
use super::epochs::{self, Epochs, Learner, Problem};
use super::folder::Folder;
use super::network::Network;
use super::progress::Progress;
use super::team::Team;
use super::{Metrics, bad_data, bad_settings};
use crate::io::Dataset;
use crate::nn::Params;
use crate::optim::Optimizer;
use crate::{Device, Error, Result};

/// How often the best weights and the curves are written. The checkpoint follows every epoch.
const SAVE_EVERY: Duration = Duration::from_secs(2);

/// A classifier in training. Call [`next_epoch`](Self::next_epoch) until it gives `None` or the
/// result is good enough, and then [`finish`](Self::finish).
pub struct Training {
    epochs: Box<dyn Epochs>,
    problem: Problem,
    learner: Learner,
    progress: Progress,
    /// Only the leading process has one.
    folder: Option<Folder>,
    /// When the results were last written, and how many epochs they covered.
    saved: (Instant, usize),
}

impl Training {
    /// `stored` describes the run in `folder`, if that is to be resumed.
    pub(super) fn new(
        dataset: Dataset,
        task: Task,
        settings: Settings,
        stored: Option<Description>,
        folder: Option<Folder>,
        team: Team,
        device: &Device,
    ) -> Result<Self> {
        let mut problem = prepare(dataset, task, settings, stored.as_ref(), folder.is_some())?;
        let (description, settings) = (&problem.description, &problem.description.settings);
        let mut params = team.separate_dropout(Params::new(device, settings.seed)?);
        let network = Network::new(description, &mut params)?;
        let optimizer = Optimizer::adam(settings.lr).weight_decay(settings.weight_decay);
        let mut learner = Learner { network, params, optimizer, team };
        let progress = match &folder {
            Some(folder) if stored.is_some() && folder.has_checkpoint() => {
                folder.load_checkpoint(&mut learner)?
            }
            _ => Progress::default(),
        };
        // This also holds the leader back until every process has read the folder.
        let (done, team) = (progress.history.len(), &learner.team);
        if team.sum(done as f64) != done as f64 * team.sum(1.0) {
            return Err(bad_settings(
                "`.resume()`: the processes see different checkpoints; `.out()` must be on a \
                 shared file system",
            ));
        }
        if done > settings.epochs {
            return Err(bad_settings(format!("`.epochs()`: the run has done {done} already")));
        }
        let folder = folder.filter(|_| team.leads());
        folder.iter().try_for_each(|folder| folder.start(description, done == 0))?;
        let mut notes = Vec::new();
        let epochs = epochs::new(&problem, &learner, &mut notes)?;
        problem.data.notes.append(&mut notes);
        Ok(Self { epochs, problem, learner, progress, folder, saved: (Instant::now(), 0) })
    }

    /// What was chosen on the caller's behalf, such as a drawn split, in sentences for a user.
    pub fn notes(&self) -> &[String] {
        &self.problem.data.notes
    }

    /// What may be a mistake in the data, in sentences for a user.
    pub fn warnings(&self) -> &[String] {
        &self.problem.data.warnings
    }

    /// How many epochs the whole run has.
    pub fn epochs(&self) -> usize {
        self.problem.description.settings.epochs
    }

    /// The epochs so far, with those before a resumption.
    pub fn history(&self) -> &[Metrics] {
        &self.progress.history
    }

    /// Trains and evaluates once, and writes the checkpoint. After the last epoch it gives `None`,
    /// and the run folder is complete.
    pub fn next_epoch(&mut self) -> Result<Option<Metrics>> {
        let epoch = self.history().len() + 1;
        if epoch > self.epochs() {
            return self.save_results().map(|()| None);
        }
        let metrics = self.run(epoch)?;
        self.progress.history.push(metrics);
        if let Some(folder) = &self.folder {
            if self.progress.best().is_some_and(|best| best.epoch == epoch) {
                self.progress.best_weights = self.learner.params.state()?;
            }
            folder.save_checkpoint(&mut self.learner, &self.progress)?;
        }
        if self.saved.0.elapsed() > SAVE_EVERY {
            self.save_results()?;
        }
        Ok(Some(metrics))
    }

    /// Ends the run, also before its last epoch, and gives the epoch whose weights the run folder
    /// holds: the first with the best validation accuracy, or without validation the last.
    pub fn finish(mut self) -> Result<Metrics> {
        self.save_results()?;
        self.learner.team.finish();
        self.progress.best().copied().ok_or_else(|| Error::invalid("train", "no epoch has run"))
    }

    fn run(&mut self, epoch: usize) -> Result<Metrics> {
        let Problem { description, examples, .. } = &self.problem;
        let Settings { lr, halve_every, .. } = description.settings;
        let halvings = (epoch - 1).checked_div(halve_every).unwrap_or(0);
        self.learner.optimizer.set_learning_rate(lr * 0.5f64.powf(halvings as f64))?;
        let start = Instant::now();
        let (loss, right) = self.epochs.run(&self.problem, &mut self.learner, epoch)?;
        let duration = Some(start.elapsed());

        let mean = |total: f64, part: usize| {
            Some(self.learner.team.sum(total) / examples.parts[part].len() as f64)
                .filter(|_| !examples.parts[part].is_empty())
        };
        let loss = mean(loss, 0).unwrap_or(0.0);
        if !loss.is_finite() {
            return Err(bad_settings(format!(
                "the loss is {loss} in epoch {epoch}; look for NaN or huge values in `{}`, or \
                 lower `.lr()`",
                description.feature
            )));
        }
        let (val_accuracy, test_accuracy) = (mean(right[0] as f64, 1), mean(right[1] as f64, 2));
        Ok(Metrics { epoch, loss, val_accuracy, test_accuracy, duration })
    }

    fn save_results(&mut self) -> Result<()> {
        let done = self.history().len();
        if let Some(folder) = self.folder.as_ref().filter(|_| done > self.saved.1) {
            folder.save_results(&self.progress)?;
            self.saved = (Instant::now(), done);
        }
        Ok(())
    }
}

/// Reads the features, the classes and the split. A run that `is_saved` gets a digest of them.
fn prepare(
    dataset: Dataset,
    task: Task,
    settings: Settings,
    stored: Option<&Description>,
    is_saved: bool,
) -> Result<Problem> {
    let mut data = Data::new(dataset, task, settings.model)?;
    let (mut description, labels) = data.describe(task, settings)?;
    data.load_features(&description, &description.feature)?;
    if description.settings.feature.is_none() && description.feature != "feat" {
        data.notes.push(format!("there is no `feat`: the input is `{}`", description.feature));
    }
    let mut notes = Vec::new();
    let examples = data.examples(&description, &labels, &mut notes)?;
    data.notes.append(&mut notes);
    if is_saved && stored.is_none_or(|stored| stored.data_digest.is_some()) {
        description.data_digest = Some(data.digest(&examples)?);
    }
    if stored.is_some_and(|stored| {
        Description { settings: description.settings.clone(), ..stored.clone() } != description
    }) {
        return Err(bad_data("`.resume()`: the run was started on other data"));
    }
    Ok(Problem { description, data, examples })
}

impl std::fmt::Debug for Training {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Training after {} of {} epochs", self.history().len(), self.epochs())
    }
}
