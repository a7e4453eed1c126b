//! The folder that a run writes. Every file is replaced atomically, and the checkpoint alone is
//! enough to write the others again, so a kill at any moment loses at most the epoch under way.
//!
//! A run that is to replace another grows in the subfolder `.next`. When it is finished, one rename
//! makes that `.ready`, and its files move up. Readers look in `.ready` first, so they see either
//! the whole old run or the whole new one.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::description::Description;
use super::learner::Learner;
use super::progress::{Epoch, Progress};
use super::{ByType, Metric, bad_settings};
use crate::io::atomic::TEMPORARY;
use crate::{Device, Error, Result, Tensor, io};

const DESCRIPTION: &str = "model.json";
const WEIGHTS: &str = "model.safetensors";
const CHECKPOINT: &str = "checkpoint.safetensors";
const LOCK: &str = ".lock";
const NEXT: &str = ".next";
const READY: &str = ".ready";

/// What the caller wants of a folder.
pub struct Request {
    pub path: PathBuf,
    pub resume: bool,
    pub force: bool,
}

/// The files of one run.
pub struct Folder {
    root: PathBuf,
    /// Whether this is the run that waits to replace the folder's own.
    is_next: bool,
}

/// The sole right to write a folder. The system takes it back from a process that dies.
pub struct Lock {
    file: File,
    /// Some cluster file systems have no locks.
    pub is_enforced: bool,
}

impl Drop for Lock {
    // Closing would not suffice while a child that is being started shares the file.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

fn locked(root: &Path, file: File) -> Result<Lock> {
    match file.try_lock() {
        Ok(()) => Ok(Lock { file, is_enforced: true }),
        Err(TryLockError::WouldBlock) => Err(bad_settings(format!(
            "`.out()` {}: the folder is locked, as another run is writing to it; wait for that, or choose another folder",
            root.display()
        ))),
        Err(TryLockError::Error(cause)) if cause.kind() == ErrorKind::Unsupported => {
            Ok(Lock { file, is_enforced: false })
        }
        Err(TryLockError::Error(cause)) => Err(Error::io(&root.join(LOCK), cause)),
    }
}

/// Fails if a run is writing the folder now.
pub fn check_free(root: &Path) -> Result<()> {
    File::options()
        .write(true)
        .open(root.join(LOCK))
        .map_or(Ok(()), |file| locked(root, file).map(drop))
}

fn entries(folder: &Path) -> Result<Vec<fs::DirEntry>> {
    match folder.read_dir() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.and_then(Iterator::collect).map_err(|cause| Error::io(folder, cause)),
    }
}

/// Moves a finished run's files up from `.ready`.
fn settle(root: &Path) -> Result<()> {
    let ready = &root.join(READY);
    for entry in entries(ready)? {
        let path = root.join(entry.file_name());
        fs::rename(entry.path(), &path).map_err(|cause| Error::io(&path, cause))?;
    }
    if ready.exists() {
        fs::remove_dir(ready).map_err(|cause| Error::io(ready, cause))
    } else {
        Ok(())
    }
}

impl Lock {
    /// Makes the folder if need be, and clears up after a run that was killed.
    pub fn take(root: &Path) -> Result<Self> {
        fs::create_dir_all(root).map_err(|cause| Error::io(root, cause))?;
        let path = &root.join(LOCK);
        let file = File::options().append(true).create(true).open(path);
        let lock = locked(root, file.map_err(|cause| Error::io(path, cause))?)?;
        settle(root)?;
        for entry in entries(root)?.into_iter().chain(entries(&root.join(NEXT))?) {
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY) {
                fs::remove_file(entry.path()).map_err(|cause| Error::io(&entry.path(), cause))?;
            }
        }
        Ok(lock)
    }
}

impl Folder {
    /// The run that the folder holds.
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), is_next: false }
    }

    /// The run that was started last: an unfinished replacement, if there is one.
    pub fn latest(root: &Path) -> Self {
        Self { root: root.into(), is_next: root.join(NEXT).join(DESCRIPTION).exists() }
    }

    /// The place for a new run. An earlier replacement that was never finished is removed.
    pub fn afresh(root: &Path) -> Result<Self> {
        let (next, is_next) = (&root.join(NEXT), Self::new(root).holds_a_run());
        if next.exists() {
            fs::remove_dir_all(next).map_err(|cause| Error::io(next, cause))?;
        }
        if is_next {
            fs::create_dir(next).map_err(|cause| Error::io(next, cause))?;
        }
        Ok(Self { root: root.into(), is_next })
    }

    /// Makes a replacement the folder's own run.
    pub fn take_over(&mut self) -> Result<()> {
        if self.is_next {
            let ready = &self.root.join(READY);
            fs::rename(self.root.join(NEXT), ready).map_err(|cause| Error::io(ready, cause))?;
            self.is_next = false;
        }
        settle(&self.root)
    }

    fn file(&self, name: &str) -> PathBuf {
        match self.root.join(READY).join(name) {
            _ if self.is_next => self.root.join(NEXT).join(name),
            ready if ready.exists() => ready,
            _ => self.root.join(name),
        }
    }

    fn holds_a_run(&self) -> bool {
        [CHECKPOINT, WEIGHTS].iter().any(|name| self.file(name).exists())
    }

    pub fn has_checkpoint(&self) -> bool {
        self.file(CHECKPOINT).exists()
    }

    /// Whether a run got at least as far as describing itself.
    pub fn was_started(&self) -> bool {
        self.has_checkpoint() || self.file(DESCRIPTION).exists()
    }

    /// Fails if a run would be lost.
    pub fn check_use(&self, resume: bool, force: bool) -> Result<()> {
        if force
            || !self.holds_a_run()
            || (resume && (self.has_checkpoint() || Self::latest(&self.root).is_next))
        {
            return Ok(());
        }
        let choice = match resume {
            true => "has no checkpoint to resume; use",
            false => "already holds a run; use `.resume()`, or",
        };
        let path = self.root.display();
        Err(bad_settings(format!("`.out()` {path}: the folder {choice} `.force()` to replace it")))
    }

    pub fn read_description(&self) -> Result<Description> {
        let mut description = Description::read(&self.file(DESCRIPTION))?;
        description
            .origin
            .iter_mut()
            .flat_map(|own| own.paths())
            .for_each(|path| *path = self.root.join(&path));
        Ok(description)
    }

    /// Data that is inside the folder gets a relative path, so that the two can move together.
    pub fn save_description(&self, description: &Description) -> Result<()> {
        let root = std::path::absolute(&self.root).map_err(|cause| Error::io(&self.root, cause))?;
        let mut description = description.clone();
        if description.format_version == 1 {
            description.target = Default::default();
        }
        for path in description.origin.iter_mut().flat_map(|own| own.paths()) {
            *path = path.strip_prefix(&root).unwrap_or(path).into();
        }
        self.write(DESCRIPTION, serde_json::to_string_pretty(&description).map(|json| json + "\n"))
    }

    /// Gives the best epoch's weights to `take`.
    pub fn with_weights<T>(&self, take: impl FnOnce(&ByType) -> Result<T>) -> Result<T> {
        let path = &self.file(WEIGHTS);
        take(&io::load_tensors(path)?).map_err(|error| Error::format(path, error))
    }

    pub fn save_checkpoint(&self, learner: &mut Learner, progress: &Progress) -> Result<()> {
        let table = |cells: &dyn Fn(&Epoch) -> Vec<Option<f64>>| {
            let all = progress.history().iter().flat_map(cells).map(|own| own.unwrap_or(f64::NAN));
            let (all, rows) = (Vec::from_iter(all), progress.history().len());
            let width = all.len() / rows.max(1);
            Tensor::from_vec(all, &[rows, width], &Device::cpu())
        };
        let history = table(&|own| vec![Some(own.loss), own.val_accuracy, own.test_accuracy])?;
        let step = Tensor::from_vec(vec![learner.params.step()? as i64], &[], &Device::cpu())?;
        let mut tensors = ByType::from([("history".into(), history), ("step".into(), step)]);
        if progress.metric != Metric::Accuracy {
            tensors.insert("scores".into(), table(&|own| vec![own.val_score, own.test_score])?);
        }
        for (prefix, part) in [
            ("params", &learner.params.state()?),
            ("optimizer", &learner.optimizer.state(&learner.params)?),
            ("best", &progress.best_weights),
        ] {
            tensors.extend(
                part.iter().map(|(name, tensor)| (format!("{prefix}/{name}"), tensor.clone())),
            );
        }
        io::save_safetensors(self.file(CHECKPOINT), &tensors)
    }

    pub fn load_checkpoint(&self, learner: &mut Learner, metric: Metric) -> Result<Progress> {
        let path = &self.file(CHECKPOINT);
        let tensors = io::load_tensors(path)?;
        let part = |prefix| {
            tensors
                .iter()
                .filter_map(|(name, tensor)| {
                    Some((name.strip_prefix(prefix)?.into(), tensor.clone()))
                })
                .collect()
        };
        let get = |name| {
            tensors
                .get(name)
                .ok_or_else(|| Error::invalid("checkpoint", format!("there is no `{name}`")))
        };
        let mut restore = || {
            learner.params.load(&part("params/"))?;
            learner.params.set_step(get("step")?.item()? as u64)?;
            learner.optimizer.load(&learner.params, &part("optimizer/"))?;
            let history = get("history")?;
            let scores = if metric == Metric::Accuracy {
                history.narrow(1, 1, 2)?
            } else {
                get("scores")?.clone()
            };
            Tensor::concat(&[history, &scores], 1)?.to_vec::<f64>()
        };
        let rows = restore().map_err(|error| Error::format(path, error))?;
        let known = |score: f64| Some(score).filter(|score| !score.is_nan());
        let mut progress = Progress::new(metric);
        for (epoch, &[loss, ref scores @ ..]) in (1..).zip(rows.as_chunks::<5>().0) {
            let [val_accuracy, test_accuracy, val_score, test_score] = scores.map(known);
            progress.push(Epoch {
                epoch,
                loss,
                val_accuracy,
                test_accuracy,
                val_score,
                test_score,
                duration: None,
            });
        }
        progress.best_weights = part("best/");
        Ok(progress)
    }

    /// The best weights, the metrics and the curves.
    pub fn save_results(&self, progress: &Progress) -> Result<()> {
        io::save_safetensors(self.file(WEIGHTS), &progress.best_weights)?;
        let line = |metrics| serde_json::to_string(metrics).map(|json| json + "\n");
        self.write("metrics.jsonl", progress.history().iter().map(line).collect())?;
        self.write("curves.svg", Ok(super::curves::draw(progress)))
    }

    pub fn save_report(&self, page: String) -> Result<()> {
        self.write("report.html", Ok(page))
    }

    fn write(&self, name: &str, text: serde_json::Result<String>) -> Result<()> {
        let path = &self.file(name);
        io::write_atomically(path, text.map_err(|error| Error::format(path, error))?.as_bytes())
    }
}
