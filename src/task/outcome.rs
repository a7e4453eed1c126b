//! A model's answers for some examples beside the right ones, and their scores.

use super::Metric;
use crate::nn::metrics::{area_under_roc, mean_f1, precision_at_positives};

/// Matrices have a row for each example, and `width` columns. An unknown truth is NaN.
pub enum Outcome {
    /// `probabilities` is empty if no metric needs it.
    Classes {
        truth: Vec<usize>,
        predicted: Vec<usize>,
        probabilities: Vec<f64>,
        width: usize,
    },
    Labels {
        truth: Vec<f64>,
        probabilities: Vec<f64>,
        width: usize,
    },
    Values {
        truth: Vec<f64>,
        predicted: Vec<f64>,
        width: usize,
    },
    /// The score of each link and of as many other pairs; if needed, each end's rank, and among how
    /// many candidates.
    Links {
        scores: Vec<(f64, bool)>,
        ranks: Vec<(f64, usize)>,
    },
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0usize), |(sum, count), own| (sum + own, count + 1));
    (count > 0).then(|| sum / count as f64)
}

/// A metric of scores against yes and no.
pub fn binary(metric: Metric, mut rows: Vec<(f64, bool)>) -> Option<f64> {
    match metric {
        Metric::RocAuc => area_under_roc(&mut rows),
        Metric::AveragePrecision => precision_at_positives(&mut rows),
        _ => {
            let right = rows.iter().filter(|row| row.0 > 0.5 && row.1).count();
            let seen: usize =
                rows.iter().map(|row| usize::from(row.0 > 0.5) + usize::from(row.1)).sum();
            (!rows.is_empty()).then(|| 2.0 * right as f64 / seen.max(1) as f64)
        }
    }
}

/// The known cells of one label.
pub fn label_column(truth: &[f64], scores: &[f64], width: usize, at: usize) -> Vec<(f64, bool)> {
    let cells = scores.iter().zip(truth).skip(at).step_by(width);
    cells.filter(|cell| !cell.1.is_nan()).map(|(&score, &truth)| (score, truth == 1.0)).collect()
}

/// The first position of the largest value.
pub fn largest(values: &[f64]) -> usize {
    (0..values.len())
        .reduce(|best, at| if values[at] > values[best] { at } else { best })
        .unwrap_or(0)
}

impl Outcome {
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Classes { truth, .. } => truth.is_empty(),
            Self::Labels { truth, .. } | Self::Values { truth, .. } => truth.is_empty(),
            Self::Links { scores, .. } => scores.is_empty(),
        }
    }

    pub fn score(&self, metric: Metric) -> Option<f64> {
        match (self, metric) {
            (Self::Classes { truth, predicted, .. }, Metric::Accuracy) => {
                mean(truth.iter().zip(predicted).map(|(a, b)| f64::from(a == b)))
            }
            (Self::Classes { truth, predicted, width, .. }, Metric::MacroF1) => {
                mean_f1(predicted.iter().copied().zip(truth.iter().copied()), *width)
            }
            (Self::Classes { truth, probabilities, width, .. }, _) => {
                let of_class = |class: usize| {
                    let scores = probabilities.iter().skip(class).step_by(*width);
                    binary(
                        metric,
                        scores.zip(truth).map(|(&own, &truth)| (own, truth == class)).collect(),
                    )
                };
                // Of two classes, the second is the positive one.
                mean((usize::from(*width == 2)..*width).filter_map(of_class))
            }
            (Self::Labels { truth, probabilities, width }, Metric::Accuracy) => {
                let is_right =
                    |(truth, own): (&f64, &f64)| truth.is_nan() || (*truth == 1.0) == (*own > 0.5);
                let rows = truth.chunks(*width).zip(probabilities.chunks(*width));
                mean(rows.map(|(truth, own)| truth.iter().zip(own).all(is_right).into()))
            }
            (Self::Labels { truth, probabilities, width }, _) => {
                mean((0..*width).filter_map(|at| {
                    binary(metric, label_column(truth, probabilities, *width, at))
                }))
            }
            (Self::Values { truth, predicted, width }, _) => {
                let of_column = |at: usize| {
                    let errors = truth.iter().zip(predicted).skip(at).step_by(*width);
                    let errors = errors.filter(|pair| !pair.0.is_nan()).map(|(a, b)| (a - b).abs());
                    match metric {
                        Metric::Mae => mean(errors),
                        _ => mean(errors.map(|error| error * error)).map(f64::sqrt),
                    }
                };
                mean((0..*width).filter_map(of_column))
            }
            (Self::Links { ranks, .. }, Metric::Mrr) => mean(ranks.iter().map(|own| own.0.recip())),
            (Self::Links { ranks, .. }, Metric::Hits(most)) => {
                mean(ranks.iter().map(|own| f64::from(own.0 <= most as f64)))
            }
            (Self::Links { scores, .. }, _) => binary(metric, scores.clone()),
        }
    }

    /// The score of giving every row `usual`, the mean of the training labels.
    pub fn baseline(&self, metric: Metric, usual: &[f64]) -> Option<f64> {
        let repeated = |truth: &[f64]| usual.iter().copied().cycle().take(truth.len()).collect();
        let trivial = match (self, metric) {
            (Self::Classes { truth, width, .. }, _) => Self::Classes {
                predicted: vec![largest(usual); truth.len()],
                probabilities: if metric.ranks() { usual.repeat(truth.len()) } else { Vec::new() },
                truth: truth.clone(),
                width: *width,
            },
            (Self::Labels { truth, width, .. }, _) => {
                Self::Labels { probabilities: repeated(truth), truth: truth.clone(), width: *width }
            }
            (Self::Values { truth, width, .. }, _) => {
                Self::Values { predicted: repeated(truth), truth: truth.clone(), width: *width }
            }
            (Self::Links { ranks, .. }, Metric::Mrr) => {
                return mean(ranks.iter().map(|own| harmonic(own.1) / own.1 as f64));
            }
            (Self::Links { ranks, .. }, Metric::Hits(most)) => {
                return mean(ranks.iter().map(|own| most.min(own.1) as f64 / own.1 as f64));
            }
            (Self::Links { scores, .. }, _) => Self::Links {
                scores: scores.iter().map(|own| (0.0, own.1)).collect(),
                ranks: Vec::new(),
            },
        };
        trivial.score(metric)
    }
}

/// 1 + 1/2 + ... + 1/count.
fn harmonic(count: usize) -> f64 {
    match count {
        ..100 => (1..=count).map(|term| (term as f64).recip()).sum(),
        _ => (count as f64 + 0.5).ln() + std::f64::consts::EULER_GAMMA,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::Task;

    #[track_caller]
    fn assert_scores(outcome: &Outcome, task: Task, want: &[f64]) {
        for (&metric, want) in task.metrics().iter().zip(want) {
            let got = outcome.score(metric).unwrap();
            assert!((got - want).abs() < 1e-9, "{metric}: {got} is not {want}");
        }
    }

    /// The wanted figures are those of scikit-learn, with macro averages. Most scores are tied.
    #[test]
    fn scores_equal_scikit_learns() {
        let truth = vec![0, 1, 2, 1, 0, 2, 2, 1, 0, 0];
        let (a, b, c) = ([0.5, 0.25, 0.25], [0.25, 0.5, 0.25], [0.25, 0.25, 0.5]);
        let rows = [a, b, c, a, a, b, [0.1, 0.1, 0.8], c, b, [0.8, 0.1, 0.1]];
        let classes = |truth: Vec<usize>, probabilities: Vec<f64>, width| {
            let predicted = probabilities.chunks(width).map(largest).collect();
            Outcome::Classes { truth, predicted, probabilities, width }
        };
        assert_scores(
            &classes(truth.clone(), rows.concat(), 3),
            Task::Class,
            &[0.6, 0.5833333333, 0.7539682540, 0.5879629630],
        );
        let pairs = rows.map(|own| [1.0 - own[0], own[0]]).concat();
        let two = classes(truth.iter().map(|&own| usize::from(own == 0)).collect(), pairs, 2);
        assert_scores(&two, Task::Class, &[0.7, 0.6, 0.8333333333, 0.7361111111]);

        let is_set = |at: usize| truth[at / 3] == at % 3 || at % 9 == 1;
        let (truth, probabilities) = (
            Vec::from_iter((0..30).map(|at| f64::from(is_set(at)))),
            Vec::from_iter(rows.concat().iter().map(|own| own + 0.1)),
        );
        let values =
            Outcome::Values { truth: truth.clone(), predicted: probabilities.clone(), width: 3 };
        assert_scores(&values, Task::Regress, &[0.4433333333, 0.4706379154]);
        assert_scores(
            &Outcome::Labels { truth, probabilities, width: 3 },
            Task::Multilabel,
            &[0.3, 0.5462962963, 0.6309523810, 0.6361111111],
        );
    }
}
