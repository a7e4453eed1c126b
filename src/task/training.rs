//! The training loop: it runs the epochs, finds the best one, and keeps the run folder current.

use std::time::{Duration, Instant};

use super::description::{Description, Settings};
use super::folder::{Folder, Lock, Request};
use super::learner::{self, Epochs, Learner};
use super::links::LinkEpochs;
use super::outcome::Outcome;
use super::problem::{self, Problem, Remarks, Work};
use super::progress::Progress;
use super::recipe::Choices;
use super::report::Report;
use super::team::Team;
use super::{ColumnUse, Epoch, Metric, Score, Task, bad_data, bad_settings, epochs, transfer};
use crate::backend::Tf32Hold;
use crate::io::Dataset;
use crate::optim::Optimizer;
use crate::{Device, Error, Result};

/// How often the best weights and the curves are written. The checkpoint follows every epoch.
const SAVE_EVERY: Duration = Duration::from_secs(2);

/// A model in training. Call [`next_epoch`](Self::next_epoch) until it gives `None` or the result
/// is good enough, and then [`finish`](Self::finish).
pub struct Training {
    epochs: Box<dyn Epochs>,
    description: Description,
    remarks: Remarks,
    /// What the trivial baseline answers: each class's share, or each label's mean.
    usual: Vec<f64>,
    learner: Learner,
    progress: Progress,
    /// Only the leading process has one.
    folder: Option<(Folder, Lock)>,
    /// When the results were last written.
    saved: Option<Instant>,
    /// How many epochs the finished folder covers.
    completed: usize,
    /// An epoch, and how its weights do on the validation and the test examples.
    judged: Option<(usize, [Outcome; 2])>,
}

impl Training {
    pub(super) fn new(
        dataset: Dataset,
        choices: &Choices,
        out: Option<Request>,
        team: Team,
        device: &Device,
    ) -> Result<Self> {
        let claim = |out: &Request| {
            let lock = Lock::take(&out.path)?;
            Folder::new(&out.path).check_use(out.resume, out.force).map(|()| lock)
        };
        // A folder is made only once the data has proved good.
        let own = out.as_ref().filter(|_| team.leads());
        let lock = own.filter(|out| out.path.exists()).map(claim).transpose()?;
        // The others wait here until the leader has cleared up.
        team.sum(0.0);

        // A run that was killed before its first checkpoint starts again, with its settings.
        let resumed = out
            .as_ref()
            .filter(|out| out.resume)
            .map(|out| Folder::latest(&out.path))
            .filter(Folder::was_started);
        let stored = resumed.as_ref().map(Folder::read_description).transpose()?;
        let checkpoint = resumed.as_ref().filter(|own| own.has_checkpoint());
        let init = stored.as_ref().map_or(&choices.init, |own| &own.settings.init).as_deref();
        let init = init.filter(|_| checkpoint.is_none()).map(Folder::new);
        let start = init.as_ref().map(Folder::read_description).transpose()?;

        let Problem { mut description, data, work, mut remarks } =
            problem::new(dataset, choices, stored.as_ref(), start.as_ref())?;
        if out.is_some() {
            description.data_digest = Some(data.digest(work.words())?);
        }
        if stored.is_some_and(|stored| !description.has_the_data_of(&stored)) {
            return Err(bad_data("`.resume()`: the run was started on other data"));
        }
        let (settings, metric) = (&description.settings, description.target.metric);
        let (network, mut params) = learner::build(&description, device)?;
        if let Some((folder, start)) = init.zip(start) {
            remarks.notes.push(folder.with_weights(|weights| {
                transfer::start_from((&start, weights), &description, &mut params)
            })?);
        }
        let optimizer = Optimizer::adam(settings.lr).weight_decay(settings.weight_decay);
        let mut learner =
            Learner { network, params: team.separate_dropout(params), optimizer, team };
        let progress = match checkpoint {
            Some(folder) => folder.load_checkpoint(&mut learner, metric)?,
            None => Progress::new(metric),
        };
        // This also holds the leader back until every process has read the folder.
        let (done, team) = (progress.history().len(), &learner.team);
        if team.sum(done as f64) != done as f64 * team.sum(1.0) {
            return Err(bad_settings(
                "`.resume()`: the processes see different checkpoints; `.out()` must be on a \
                 shared file system",
            ));
        }
        if done > settings.epochs {
            return Err(bad_settings(format!("`.epochs()`: the run has done {done} already")));
        }
        let notes = &mut remarks.notes;
        let (usual, epochs): (_, Box<dyn Epochs>) = match work {
            Work::Examples(examples) => (
                examples.usual.iter().map(|own| own.mean).collect(),
                epochs::new(&description, data, examples, &learner, notes)?,
            ),
            Work::Links(links, train) => (
                Vec::new(),
                Box::new(LinkEpochs::new(&description, (data, links, train), &learner, notes)?),
            ),
        };
        let open = |out: &Request| {
            let lock = lock.map_or_else(|| claim(out), Ok)?;
            if !lock.is_enforced {
                let path = out.path.display();
                remarks.warnings.push(format!(
                    "the file system of {path} has no locks, so let no other run write there"
                ));
            }
            let folder = resumed.map_or_else(|| Folder::afresh(&out.path), Ok)?;
            folder.save_description(&description).map(|()| (folder, lock))
        };
        let folder = own.map(open).transpose()?;
        Ok(Self {
            epochs,
            description,
            remarks,
            usual,
            learner,
            progress,
            folder,
            saved: None,
            completed: 0,
            judged: None,
        })
    }

    /// What was chosen on the caller's behalf, such as a drawn split, in sentences for a user.
    pub fn notes(&self) -> &[String] {
        &self.remarks.notes
    }

    /// What may be a mistake in the data, in sentences for a user.
    pub fn warnings(&self) -> &[String] {
        &self.remarks.warnings
    }

    /// What was done with each column of the data.
    pub fn columns(&self) -> &[ColumnUse] {
        &self.remarks.columns
    }

    /// What the model predicts.
    pub fn task(&self) -> Task {
        self.description.target.task
    }

    /// The metric that picks the best epoch.
    pub fn metric(&self) -> Metric {
        self.progress.metric
    }

    /// How many epochs the whole run has, unless its patience ends first.
    pub fn epochs(&self) -> usize {
        self.description.settings.epochs
    }

    /// The epochs so far, with those before a resumption.
    pub fn history(&self) -> &[Epoch] {
        self.progress.history()
    }

    /// Trains and evaluates once, and writes the checkpoint. After the last epoch it gives `None`,
    /// and the run folder is complete.
    pub fn next_epoch(&mut self) -> Result<Option<Epoch>> {
        let done = self.history().len();
        let waited = self.progress.waited();
        if done >= self.epochs()
            || self.description.settings.patience.is_some_and(|most| waited >= most)
        {
            return self.complete().map(|()| None);
        }
        let metrics = self.run(done + 1)?;
        if self.progress.push(metrics) {
            self.progress.best_weights = self.learner.params.state()?;
        }
        if let Some((folder, _)) = &self.folder {
            folder.save_checkpoint(&mut self.learner, &self.progress)?;
            if self.saved.is_none_or(|then| then.elapsed() > SAVE_EVERY) {
                folder.save_results(&self.progress)?;
                self.saved = Some(Instant::now());
            }
        }
        Ok(Some(metrics))
    }

    /// Every metric that suits the task, for the best epoch so far. The run's own metric is first.
    /// Under MPI, all processes must call it.
    pub fn scores(&mut self) -> Result<Vec<Score>> {
        self.judge()?;
        let others = self.task().metrics().iter().copied().filter(|&own| own != self.metric());
        let scores = self.judged.iter().flat_map(|(_, [val, test])| {
            [self.metric()].into_iter().chain(others.clone()).map(|metric| Score {
                metric,
                val: val.score(metric),
                test: test.score(metric),
                baseline: test.baseline(metric, &self.usual),
            })
        });
        Ok(scores.collect())
    }

    /// Ends the run, also before its last epoch, and gives the epoch whose weights the run folder
    /// holds: that with the best validation score, or without one the last.
    pub fn finish(mut self) -> Result<Epoch> {
        self.complete()?;
        let best = self.best();
        self.learner.team.finish();
        best
    }

    fn allow_tf32(&self) -> Result<Option<Tf32Hold>> {
        self.description.settings.precision.hold(self.learner.params.device())
    }

    fn best(&self) -> Result<Epoch> {
        self.progress.best().copied().ok_or_else(|| Error::invalid("train", "no epoch has run"))
    }

    fn run(&mut self, epoch: usize) -> Result<Epoch> {
        let Settings { lr, halve_every, .. } = self.description.settings;
        let halvings = (epoch - 1).checked_div(halve_every).unwrap_or(0);
        self.learner.optimizer.set_learning_rate(lr * 0.5f64.powf(halvings as f64))?;
        let (_tf32, start) = (self.allow_tf32()?, Instant::now());
        let (loss, outcomes) = self.epochs.run(&self.description, &mut self.learner, epoch)?;
        if !loss.is_finite() {
            let advice = match &self.description.columns {
                None => format!(
                    "look for NaN or huge values in `{}`, or lower",
                    self.description.feature
                ),
                Some(_) => "lower".into(),
            };
            return Err(bad_settings(format!(
                "the loss is {loss} in epoch {epoch}; {advice} `.lr()`"
            )));
        }
        let by = |metric: Metric| {
            outcomes.each_ref().map(|own| metric.suits(self.task()).then(|| own.score(metric))?)
        };
        let ([val_accuracy, test_accuracy], [val_score, test_score]) =
            (by(Metric::Accuracy), by(self.metric()));
        if [val_score, test_score].iter().flatten().any(|own| !own.is_finite()) {
            return Err(bad_settings(format!(
                "the predictions are not finite after epoch {epoch}; lower `.lr()`"
            )));
        }
        Ok(Epoch {
            epoch,
            loss,
            val_accuracy,
            test_accuracy,
            val_score,
            test_score,
            duration: Some(start.elapsed()),
        })
    }

    /// Evaluates the best weights, in a model of their own so that training can go on.
    fn judge(&mut self) -> Result<()> {
        let epoch = self.best()?.epoch;
        if self.judged.as_ref().is_some_and(|own| own.0 == epoch) {
            return Ok(());
        }
        let _tf32 = self.allow_tf32()?;
        let (mut network, mut params) =
            learner::build(&self.description, self.learner.params.device())?;
        params.load(&self.progress.best_weights)?;
        let mut swap = |learner: &mut Learner| {
            std::mem::swap(&mut learner.network, &mut network);
            std::mem::swap(&mut learner.params, &mut params);
        };
        swap(&mut self.learner);
        let outcomes = self.epochs.evaluate(&self.description, &mut self.learner, epoch);
        swap(&mut self.learner);
        self.judged = Some((epoch, outcomes?));
        Ok(())
    }

    /// Writes what a finished folder holds. The weights come first, in case evaluating fails.
    fn complete(&mut self) -> Result<()> {
        let done = self.history().len();
        if done == self.completed {
            return Ok(());
        }
        self.folder.iter().try_for_each(|own| own.0.save_results(&self.progress))?;
        let scores = self.scores()?;
        if let Some(((folder, _), (_, outcomes))) = self.folder.as_mut().zip(self.judged.as_ref()) {
            let (description, remarks, progress) =
                (&self.description, &self.remarks, &self.progress);
            folder.save_report(
                Report { description, remarks, progress, scores: &scores, outcomes }.page(),
            )?;
            folder.take_over()?;
        }
        self.completed = done;
        Ok(())
    }
}

impl std::fmt::Debug for Training {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Training after {} of {} epochs", self.history().len(), self.epochs())
    }
}
