//! What each epoch measured, and which one was the best.

use std::time::Duration;

use serde::Serialize;

use super::{ByType, Metric};

/// The result of one epoch. It serializes to a line of the run folder's `metrics.jsonl`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Epoch {
    pub(super) epoch: usize,
    pub(super) loss: f64,
    pub(super) val_accuracy: Option<f64>,
    pub(super) test_accuracy: Option<f64>,
    pub(super) val_score: Option<f64>,
    pub(super) test_score: Option<f64>,
    #[serde(skip)]
    pub(super) duration: Option<Duration>,
}

impl Epoch {
    /// Which epoch it was, from 1.
    pub fn number(&self) -> usize {
        self.epoch
    }

    /// The mean loss of the training examples.
    pub fn loss(&self) -> f64 {
        self.loss
    }

    /// The share of validation examples that were right, if there are any with classes.
    pub fn val_accuracy(&self) -> Option<f64> {
        self.val_accuracy
    }

    /// The share of test examples that were right, if there are any with classes.
    pub fn test_accuracy(&self) -> Option<f64> {
        self.test_accuracy
    }

    /// The run's [metric](super::Training::metric) on the validation examples, if it is defined there.
    pub fn val_score(&self) -> Option<f64> {
        self.val_score
    }

    /// The same on the test examples.
    pub fn test_score(&self) -> Option<f64> {
        self.test_score
    }

    /// How long training and evaluation took. An epoch that was read from a checkpoint has none.
    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }
}

/// The epochs so far, and the weights of the best.
pub struct Progress {
    pub metric: Metric,
    history: Vec<Epoch>,
    /// The epoch with the best validation score; without one, the last.
    best: Option<Epoch>,
    /// The last epoch that was better than all before it.
    improved: usize,
    pub best_weights: ByType,
}

impl Progress {
    pub fn new(metric: Metric) -> Self {
        Self { metric, history: Vec::new(), best: None, improved: 0, best_weights: ByType::new() }
    }

    /// Adds an epoch, and says whether it is the best so far. Of equals that is the first, unless the
    /// metric sees only ranks: those may be perfect long before the probabilities are of any use.
    pub fn push(&mut self, next: Epoch) -> bool {
        let scores = next.val_score.zip(self.best.and_then(|best| best.val_score));
        let is_better = scores.is_none_or(|(next, best)| self.metric.is_better(next, best));
        let is_best =
            is_better || (self.metric.ranks() && scores.is_some_and(|(next, best)| next == best));
        self.improved = if is_better { next.epoch } else { self.improved };
        self.best = if is_best { Some(next) } else { self.best };
        self.history.push(next);
        is_best
    }

    /// How many epochs have passed without a better score.
    pub fn waited(&self) -> usize {
        self.history.len() - self.improved
    }

    pub fn history(&self) -> &[Epoch] {
        &self.history
    }

    pub fn best(&self) -> Option<&Epoch> {
        self.best.as_ref()
    }
}
