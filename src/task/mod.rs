//! Ready-made models of classes, numbers and links: what the `train` and `predict` commands run.
//!
//! A [`Training`] writes a run folder, and a [`Model`] loads one, whether this library or the
//! command wrote it.
//!
//! ```
//! use fusegraph::task::{Architecture, Model, Training};
//! use fusegraph::{Device, io};
//!
//! # let scratch = tempfile::tempdir().unwrap();
//! # let folder = scratch.path();
//! let device = Device::auto()?;
//! let settings = Training::builder().model(Architecture::Gcn).epochs(3).out(folder);
//! let mut training = settings.start(io::cora()?, &device)?;
//! while let Some(epoch) = training.next_epoch()? {
//!     println!("epoch {}: loss {:.3}", epoch.number(), epoch.loss());
//! }
//! training.finish()?;
//!
//! let prediction = Model::load(folder, &device)?.predict(io::cora()?)?;
//! assert_eq!(prediction.logits().shape(), [2708, 7]);
//! # Ok::<(), fusegraph::Error>(())
//! ```

mod attention;
mod batches;
mod builder;
mod curves;
mod data;
mod description;
mod direct;
mod encoding;
mod epochs;
mod examples;
mod folder;
mod frame;
mod inference;
mod joined;
mod labels;
mod learner;
mod links;
mod metric;
mod model;
mod network;
mod outcome;
mod precision;
mod prediction;
mod prepared;
mod problem;
mod progress;
mod recipe;
mod report;
mod residual;
mod selection;
mod split;
mod svg;
mod table;
mod team;
mod training;
mod transfer;

pub use builder::TrainingBuilder;
pub use description::Architecture;
pub use metric::{Metric, Score, Task};
pub use model::Model;
pub use precision::Precision;
pub use prediction::Prediction;
pub use problem::ColumnUse;
pub use progress::Epoch;
pub use training::Training;

use std::fmt::Display;

use crate::{Error, Tensor};

/// Tensors by node type, or by parameter name.
type ByType = std::collections::BTreeMap<String, Tensor>;

/// The command tells the two kinds apart by their `op`. Their text names a setting by its method,
/// as in `` `.fanout()` ``.
fn bad_settings(problem: impl Display) -> Error {
    Error::invalid("settings", problem)
}

fn bad_data(problem: impl Display) -> Error {
    Error::invalid("data", problem)
}

/// For `map_err`: puts the setting that chose a part of the data before an error about that part.
fn chosen_by(setting: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::OutOfMemory { .. } => error,
        Error::Invalid { op: "data", problem } => bad_data(format!("`.{setting}()`: {problem}")),
        _ => bad_data(format!("`.{setting}()`: {error}")),
    }
}

/// Turns each `` `.batch_size()` `` of a message into `--batch-size`. It is for the `fusegraph`
/// command, and not part of the stable interface.
#[doc(hidden)]
pub fn with_flags(text: &str) -> String {
    let is_setting = |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    let mut parts = text.split("`.");
    let first = parts.next().unwrap_or_default().to_string();
    parts.fold(first, |done, part| match part.split_once("()`") {
        Some((name, rest)) if is_setting(name) => done + "--" + &name.replace('_', "-") + rest,
        _ => done + "`." + part,
    })
}
