//! The folder that a run writes. Every file is replaced atomically, and the checkpoint alone is
//! enough to write the others again, so a kill at any moment loses at most the epoch under way.

use std::path::{Path, PathBuf};

use fusegraph::{Device, Error, Tensor, io};
use serde::Serialize;

use super::epochs::Learner;
use crate::Result;
use crate::model::{ByType, DESCRIPTION, Description, WEIGHTS};

const CHECKPOINT: &str = "checkpoint.safetensors";

/// An accuracy is `None` if its part of the split is empty.
#[derive(Clone, Copy, Serialize)]
pub struct Metrics {
    pub epoch: usize,
    pub loss: f64,
    pub val_accuracy: Option<f64>,
    pub test_accuracy: Option<f64>,
}

/// The epochs so far, and the weights of the best.
#[derive(Default)]
pub struct Progress {
    pub history: Vec<Metrics>,
    pub best_weights: ByType,
}

impl Progress {
    /// The first epoch with the best validation accuracy; without validation, the last.
    pub fn best(&self) -> Option<&Metrics> {
        self.history.iter().reduce(|best, next| {
            if next.val_accuracy.is_none() || next.val_accuracy > best.val_accuracy {
                next
            } else {
                best
            }
        })
    }
}

pub struct Folder(pub PathBuf);

impl Folder {
    pub fn holds_a_run(&self) -> bool {
        [CHECKPOINT, WEIGHTS].iter().any(|name| self.0.join(name).exists())
    }

    pub fn has_checkpoint(&self) -> bool {
        self.0.join(CHECKPOINT).exists()
    }

    /// Writes the description. With `afresh`, the results of an earlier run go first.
    pub fn start(&self, description: &Description, afresh: bool) -> Result {
        std::fs::create_dir_all(&self.0).map_err(|cause| Error::io(&self.0, cause))?;
        for path in [CHECKPOINT, WEIGHTS]
            .map(|name| self.0.join(name))
            .iter()
            .filter(|path| afresh && path.exists())
        {
            std::fs::remove_file(path).map_err(|cause| Error::io(path, cause))?;
        }
        Ok(io::write_atomically(
            self.0.join(DESCRIPTION),
            (serde_json::to_string_pretty(description)? + "\n").as_bytes(),
        )?)
    }

    pub fn save_checkpoint(&self, learner: &mut Learner, progress: &Progress) -> Result {
        let row = |metrics: &Metrics| {
            [
                metrics.loss,
                metrics.val_accuracy.unwrap_or(f64::NAN),
                metrics.test_accuracy.unwrap_or(f64::NAN),
            ]
        };
        let history = Tensor::from_vec(
            progress.history.iter().flat_map(row).collect(),
            &[progress.history.len(), 3],
            &Device::cpu(),
        )?;
        let step = Tensor::from_vec(vec![learner.params.step()? as i64], &[], &Device::cpu())?;
        let mut tensors = ByType::from([("history".into(), history), ("step".into(), step)]);
        for (prefix, part) in [
            ("params", &learner.params.state()?),
            ("optimizer", &learner.optimizer.state(&learner.params)?),
            ("best", &progress.best_weights),
        ] {
            tensors.extend(
                part.iter().map(|(name, tensor)| (format!("{prefix}/{name}"), tensor.clone())),
            );
        }
        Ok(io::save_safetensors(self.0.join(CHECKPOINT), &tensors)?)
    }

    pub fn load_checkpoint(&self, learner: &mut Learner) -> Result<Progress> {
        let path = &self.0.join(CHECKPOINT);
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
            get("history")?.to_vec::<f64>()
        };
        let history = restore().map_err(|error| Error::format(path, error))?;
        let known = |accuracy: f64| Some(accuracy).filter(|accuracy| !accuracy.is_nan());
        let history = (1..).zip(history.chunks_exact(3)).map(|(epoch, row)| Metrics {
            epoch,
            loss: row[0],
            val_accuracy: known(row[1]),
            test_accuracy: known(row[2]),
        });
        Ok(Progress { history: history.collect(), best_weights: part("best/") })
    }

    /// The best weights, the metrics and the curves.
    pub fn save_results(&self, progress: &Progress) -> Result {
        let write = |name: &str, text: String| {
            io::write_atomically(self.0.join(Path::new(name)), text.as_bytes())
        };
        io::save_safetensors(self.0.join(WEIGHTS), &progress.best_weights)?;
        write(
            "metrics.jsonl",
            progress
                .history
                .iter()
                .map(|metrics| Ok(serde_json::to_string(metrics)? + "\n"))
                .collect::<Result<_>>()?,
        )?;
        Ok(write("curves.svg", super::curves::draw(progress))?)
    }
}
