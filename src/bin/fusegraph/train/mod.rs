//! The `train` command.

mod curves;
mod epochs;
mod flags;
mod folder;
mod team;

use std::io::Write;
use std::time::{Duration, Instant};

use fusegraph::Device;
use fusegraph::nn::Params;
use fusegraph::optim::Optimizer;
use indicatif::{ProgressBar, ProgressStyle};

pub use flags::Args;

use crate::Result;
use crate::compute::{self, median};
use crate::model::{Data, Description, Examples, Network, Task};
use epochs::Learner;
use folder::{Folder, Metrics, Progress};
use team::Team;

pub fn run(args: Args) -> Result {
    let team = Team::join()?;
    let device = args.compute.open(team.local_rank(), team.leads())?;
    let folder = args.out.clone().map(Folder);
    let resumed = folder.as_ref().filter(|folder| args.resume && folder.has_checkpoint());
    if let Some(Folder(path)) =
        folder.as_ref().filter(|folder| resumed.is_none() && !args.force && folder.holds_a_run())
    {
        let choice = if args.resume {
            "has no checkpoint to resume; use"
        } else {
            "already holds a run; use --resume, or"
        };
        return Err(
            format!("--out {}: the folder {choice} --force to replace it", path.display()).into()
        );
    }
    // A run that was killed before its first checkpoint starts again, with its settings.
    let started = args.out.as_deref().filter(|path| {
        args.resume && (resumed.is_some() || path.join(crate::model::DESCRIPTION).exists())
    });
    let stored = started.map(Description::read).transpose()?;
    let (description, data, examples) = prepare(&args, stored.as_ref(), &team)?;

    let mut params = team.separate_dropout(Params::new(&device, description.settings.seed)?);
    let network = Network::new(&description, data.graph.relations(), &mut params)?;
    let optimizer =
        Optimizer::adam(description.settings.lr).weight_decay(description.settings.weight_decay);
    let mut learner = Learner { network, params, optimizer, team: &team };
    let mut progress =
        resumed.map(|folder| folder.load_checkpoint(&mut learner)).transpose()?.unwrap_or_default();
    // This also holds the leader back until every process has read the folder.
    let epochs_done = progress.history.len() as f64;
    if team.sum(epochs_done) != epochs_done * team.sum(1.0) {
        return Err("--resume: the processes see different checkpoints; --out must be on a shared file system".into());
    }
    if progress.history.len() > description.settings.epochs {
        return Err(format!("--epochs: the run has done {epochs_done} already").into());
    }
    let folder = folder.filter(|_| team.leads());
    folder.iter().try_for_each(|folder| folder.start(&description, progress.history.is_empty()))?;

    let mut run = Run {
        description: &description,
        folder,
        json: args.json && team.leads(),
        times: Vec::new(),
    };
    run.epochs(&mut learner, &data, &examples, &mut progress, team.leads() && !args.json)?;
    if team.leads() {
        run.report(&progress, &device)?;
    }
    drop(learner);
    team.finish();
    Ok(())
}

fn prepare(
    args: &Args,
    stored: Option<&Description>,
    team: &Team,
) -> Result<(Description, Data, Examples)> {
    let dataset = crate::input::open(args.file.as_deref())?;
    let named = crate::input::blame(args.file.as_deref());
    let task = Task::of(&dataset).map_err(named)?;
    let settings = args.settings(task, stored.map(|stored| &stored.settings))?;
    let read = || {
        let mut data = Data::new(dataset, task, settings.model)?;
        let (mut description, labels) = data.describe(task, settings)?;
        data.load_features(&description, &description.feature)?;
        let tell = |note: &str| {
            if team.leads() {
                eprintln!("{note}");
            }
        };
        if description.settings.feature.is_none() && description.feature != "feat" {
            tell(&format!("there is no `feat`: the input is `{}`", description.feature));
        }
        let examples = data.examples(&description, &labels, tell)?;
        if args.out.is_some() && stored.is_none_or(|stored| stored.data_digest.is_some()) {
            description.data_digest = Some(data.digest(&examples)?);
        }
        if stored.is_some_and(|stored| {
            Description { settings: description.settings.clone(), ..stored.clone() } != description
        }) {
            return Err("--resume: the run was started on other data".into());
        }
        Ok((description, data, examples))
    };
    Ok(read().map_err(named)?)
}

struct Run<'a> {
    description: &'a Description,
    folder: Option<Folder>,
    json: bool,
    /// Each epoch's milliseconds, for training and evaluating.
    times: Vec<f64>,
}

impl Run<'_> {
    fn epochs(
        &mut self,
        learner: &mut Learner,
        data: &Data,
        examples: &Examples,
        progress: &mut Progress,
        show_bar: bool,
    ) -> Result {
        let settings = &self.description.settings;
        let bar =
            if show_bar { ProgressBar::new(settings.epochs as u64) } else { ProgressBar::hidden() };
        bar.set_style(ProgressStyle::with_template(
            "{bar:30} epoch {pos}/{len}  {msg}  {eta} left",
        )?);
        let (mut epochs, mut saved) =
            (epochs::new(self.description, data, examples, learner)?, Instant::now());
        for epoch in progress.history.len() + 1..=settings.epochs {
            let halvings = (epoch - 1).checked_div(settings.halve_every).unwrap_or(0);
            learner.optimizer.set_learning_rate(settings.lr * 0.5f64.powf(halvings as f64))?;
            let start = Instant::now();
            let (loss, right) = epochs.run(learner, epoch)?;
            self.times.push(start.elapsed().as_secs_f64() * 1e3);

            let mean = |total: f64, part: usize| {
                Some(learner.team.sum(total) / examples.parts[part].len() as f64)
                    .filter(|_| !examples.parts[part].is_empty())
            };
            let loss = mean(loss, 0).unwrap_or(0.0);
            if !loss.is_finite() {
                let feature = &self.description.feature;
                return Err(format!("the loss is {loss} in epoch {epoch}; look for NaN or huge values in `{feature}`, or lower --lr").into());
            }
            let metrics = Metrics {
                epoch,
                loss,
                val_accuracy: mean(right[0] as f64, 1),
                test_accuracy: mean(right[1] as f64, 2),
            };
            progress.history.push(metrics);
            if progress.best().is_some_and(|best| best.epoch == epoch) && self.folder.is_some() {
                progress.best_weights = learner.params.state()?;
            }
            if let Some(folder) = &self.folder {
                folder.save_checkpoint(learner, progress)?;
                if saved.elapsed() > Duration::from_secs(2) {
                    folder.save_results(progress)?;
                    saved = Instant::now();
                }
            }
            if self.json {
                writeln!(std::io::stdout(), "{}", serde_json::to_string(&metrics)?)?;
            }
            bar.set_message(format!(
                "loss {loss:.3}  validation {}",
                percent(metrics.val_accuracy)
            ));
            bar.set_position(epoch as u64);
        }
        bar.finish_and_clear();
        self.folder.iter().try_for_each(|folder| folder.save_results(progress))
    }

    fn report(&mut self, progress: &Progress, device: &Device) -> Result {
        let (best, last) =
            progress.best().zip(progress.history.last()).ok_or("no epoch has run")?;
        let (epoch_ms, peak_bytes, mut out) =
            (median(&mut self.times), device.memory_stats().peak, std::io::stdout());
        if self.json {
            let line = serde_json::json!({
                "best_epoch": best.epoch, "val_accuracy": best.val_accuracy, "test_accuracy": best.test_accuracy,
                "last_test_accuracy": last.test_accuracy, "epoch_ms": epoch_ms, "peak_bytes": peak_bytes, "device": compute::kind(device),
            });
            return Ok(writeln!(out, "{line}")?);
        }
        let (validation, test) = (percent(best.val_accuracy), percent(best.test_accuracy));
        writeln!(
            out,
            "best epoch {} of {}: validation accuracy {validation}, test accuracy {test}",
            best.epoch, last.epoch
        )?;
        writeln!(
            out,
            "{epoch_ms:.2} ms an epoch and {:.1} MB at the peak, on {device}",
            peak_bytes as f64 / 1e6
        )?;
        Ok(self
            .folder
            .iter()
            .try_for_each(|folder| writeln!(out, "saved in {}", folder.0.display()))?)
    }
}

fn percent(accuracy: Option<f64>) -> String {
    accuracy.map_or("not measured".into(), |accuracy| format!("{:.1}%", 100.0 * accuracy))
}
