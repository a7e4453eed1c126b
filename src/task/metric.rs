//! What a model is asked, and what its answers are measured by.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::bad_settings;
use crate::Error;

/// What a model predicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Task {
    /// One class for each node or graph.
    #[default]
    Class,
    /// Any number of labels for each.
    Multilabel,
    /// One or more numbers for each.
    Regress,
    /// Edges that the graph lacks.
    Links,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Class => "class",
            Self::Multilabel => "multilabel",
            Self::Regress => "regress",
            Self::Links => "links",
        })
    }
}

impl Task {
    /// The metrics that suit it.
    pub(super) fn metrics(self) -> &'static [Metric] {
        use Metric::*;
        match self {
            Self::Class | Self::Multilabel => &[Accuracy, MacroF1, RocAuc, AveragePrecision],
            Self::Regress => &[Mae, Rmse],
            Self::Links => &[RocAuc, AveragePrecision, Mrr, Hits(1), Hits(3), Hits(10)],
        }
    }
}

/// A score of predictions. It is written and parsed as on the command line, such as `roc-auc`.
///
/// With several classes or labels, the scores other than accuracy are means over those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// The share of rows that are wholly right.
    #[default]
    Accuracy,
    /// The harmonic mean of precision and recall.
    MacroF1,
    /// How often a positive outscores a negative. Ties count half.
    RocAuc,
    /// The mean precision at the scores of the positives.
    AveragePrecision,
    /// The mean absolute error.
    Mae,
    /// The root of the mean squared error.
    Rmse,
    /// The mean reciprocal rank of a link's end among all nodes that are not known to be right too.
    Mrr,
    /// How often that rank is at most this.
    Hits(usize),
}

impl Metric {
    /// Whether it is in the label's units, and less is better.
    pub(super) fn is_error(self) -> bool {
        matches!(self, Self::Mae | Self::Rmse)
    }

    pub(super) fn is_better(self, a: f64, b: f64) -> bool {
        if self.is_error() { a < b } else { a > b }
    }

    pub(super) fn suits(self, task: Task) -> bool {
        task.metrics().contains(&if let Self::Hits(1..) = self { Self::Hits(1) } else { self })
    }

    /// Whether it needs a score for each class or candidate, and not only the best one.
    pub(super) fn ranks(self) -> bool {
        matches!(self, Self::RocAuc | Self::AveragePrecision | Self::Mrr | Self::Hits(_))
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accuracy => f.pad("accuracy"),
            Self::MacroF1 => f.pad("macro-f1"),
            Self::RocAuc => f.pad("roc-auc"),
            Self::AveragePrecision => f.pad("average-precision"),
            Self::Mae => f.pad("mae"),
            Self::Rmse => f.pad("rmse"),
            Self::Mrr => f.pad("mrr"),
            Self::Hits(rank) => f.pad(&format!("hits@{rank}")),
        }
    }
}

impl FromStr for Metric {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.to_lowercase().replace(['-', '_', '@', ' '], "");
        let rank = name.strip_prefix("hits").and_then(|rank| rank.parse().ok());
        Ok(match (&*name, rank) {
            ("accuracy", _) => Self::Accuracy,
            ("macrof1", _) => Self::MacroF1,
            ("rocauc", _) => Self::RocAuc,
            ("averageprecision", _) => Self::AveragePrecision,
            ("mae", _) => Self::Mae,
            ("rmse", _) => Self::Rmse,
            ("mrr", _) => Self::Mrr,
            (_, Some(rank @ 1..)) => Self::Hits(rank),
            _ => {
                return Err(bad_settings(format!(
                    "`{text}` is none of accuracy, macro-f1, roc-auc, average-precision, mae, \
                     rmse, mrr and hits@K"
                )));
            }
        })
    }
}

impl Serialize for Metric {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Metric {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

/// One metric of the best epoch's model. A figure is `None` if there are no examples for it, or
/// if they have only one class and the metric needs two.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Score {
    /// What was measured.
    pub metric: Metric,
    /// On the validation examples.
    pub val: Option<f64>,
    /// On the test examples.
    pub test: Option<f64>,
    /// On the test examples, of a model that knows only the training labels: it gives every row
    /// the commonest class or the mean, and ranks links at random.
    pub baseline: Option<f64>,
}

impl Score {
    /// A score as people read it. It is not part of the stable interface.
    #[doc(hidden)]
    pub fn figure(value: f64) -> String {
        match value.abs() {
            0.0 | 0.001..1000.0 => format!("{value:.4}"),
            1000.0..1e9 => format!("{value:.1}"),
            _ => format!("{value:.3e}"),
        }
    }
}
