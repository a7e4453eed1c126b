//! What each epoch measured, and which one was the best.

use std::time::Duration;

use serde::Serialize;

use super::ByType;

/// The result of one epoch. It serializes to a line of the run folder's `metrics.jsonl`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Metrics {
    pub(super) epoch: usize,
    pub(super) loss: f64,
    pub(super) val_accuracy: Option<f64>,
    pub(super) test_accuracy: Option<f64>,
    #[serde(skip)]
    pub(super) duration: Option<Duration>,
}

impl Metrics {
    /// The epoch's number, from 1.
    pub fn epoch(&self) -> usize {
        self.epoch
    }

    /// The mean loss of the training examples.
    pub fn loss(&self) -> f64 {
        self.loss
    }

    /// The share of validation examples that were right, if there are any.
    pub fn val_accuracy(&self) -> Option<f64> {
        self.val_accuracy
    }

    /// The share of test examples that were right, if there are any.
    pub fn test_accuracy(&self) -> Option<f64> {
        self.test_accuracy
    }

    /// How long training and evaluation took. An epoch that was read from a checkpoint has none.
    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }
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
