//! The folder that a run writes. Every file is replaced atomically, and the checkpoint alone is
//! enough to write the others again, so a kill at any moment loses at most the epoch under way.

use std::path::PathBuf;

use super::ByType;
use super::description::Description;
use super::epochs::Learner;
use super::progress::{Metrics, Progress};
use crate::nn::Params;
use crate::{Device, Error, Result, Tensor, io};

const DESCRIPTION: &str = "model.json";
const WEIGHTS: &str = "model.safetensors";
const CHECKPOINT: &str = "checkpoint.safetensors";

pub struct Folder(pub PathBuf);

impl Folder {
    pub fn holds_a_run(&self) -> bool {
        [CHECKPOINT, WEIGHTS].iter().any(|name| self.0.join(name).exists())
    }

    pub fn has_checkpoint(&self) -> bool {
        self.0.join(CHECKPOINT).exists()
    }

    /// Whether a run got at least as far as describing itself.
    pub fn was_started(&self) -> bool {
        self.has_checkpoint() || self.0.join(DESCRIPTION).exists()
    }

    pub fn read_description(&self) -> Result<Description> {
        Description::read(&self.0.join(DESCRIPTION))
    }

    /// Reads the best epoch's weights into `params`.
    pub fn load_weights(&self, params: &mut Params) -> Result<()> {
        let path = &self.0.join(WEIGHTS);
        params.load(&io::load_tensors(path)?).map_err(|error| Error::format(path, error))
    }

    /// Writes the description. With `afresh`, the results of an earlier run go first.
    pub fn start(&self, description: &Description, afresh: bool) -> Result<()> {
        std::fs::create_dir_all(&self.0).map_err(|cause| Error::io(&self.0, cause))?;
        for path in [CHECKPOINT, WEIGHTS]
            .map(|name| self.0.join(name))
            .iter()
            .filter(|path| afresh && path.exists())
        {
            std::fs::remove_file(path).map_err(|cause| Error::io(path, cause))?;
        }
        let json = serde_json::to_string_pretty(description);
        self.write(DESCRIPTION, json.map(|json| json + "\n"))
    }

    pub fn save_checkpoint(&self, learner: &mut Learner, progress: &Progress) -> Result<()> {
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
        io::save_safetensors(self.0.join(CHECKPOINT), &tensors)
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
            duration: None,
        });
        Ok(Progress { history: history.collect(), best_weights: part("best/") })
    }

    /// The best weights, the metrics and the curves.
    pub fn save_results(&self, progress: &Progress) -> Result<()> {
        io::save_safetensors(self.0.join(WEIGHTS), &progress.best_weights)?;
        let line = |metrics| serde_json::to_string(metrics).map(|json| json + "\n");
        self.write("metrics.jsonl", progress.history.iter().map(line).collect())?;
        self.write("curves.svg", Ok(super::curves::draw(progress)))
    }

    fn write(&self, name: &str, text: serde_json::Result<String>) -> Result<()> {
        let path = &self.0.join(name);
        io::write_atomically(path, text.map_err(|error| Error::format(path, error))?.as_bytes())
    }
}
