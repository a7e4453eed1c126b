//! Scores of predictions, each between 0 and 1.

use crate::{DType, Error, Ids, Result, Tensor};

fn predictions(op: &'static str, logits: &Tensor, labels: &Ids) -> Result<Ids> {
    labels.require_labels(op, logits)?;
    Ids::from_tensor(&logits.argmax(1)?)
}

/// The share of rows of `[rows, classes]` logits whose largest is at the label. With one label for
/// each row, this is also the micro-averaged F1.
pub fn accuracy(logits: &Tensor, labels: &Ids) -> Result<f64> {
    let right = predictions("accuracy", logits, labels)?
        .iter()
        .zip(labels.iter())
        .filter(|(a, b)| a == b)
        .count();
    Ok(right as f64 / labels.len() as f64)
}

/// The mean F1 of the classes that occur as a label or a prediction.
pub fn macro_f1(logits: &Tensor, labels: &Ids) -> Result<f64> {
    let predicted = predictions("macro_f1", logits, labels)?;
    Ok(mean_f1(predicted.iter().zip(labels.iter()), logits.shape()[1]).unwrap_or(f64::NAN))
}

/// [`macro_f1`] of (prediction, label) pairs, if there are any.
pub(crate) fn mean_f1(pairs: impl Iterator<Item = (usize, usize)>, classes: usize) -> Option<f64> {
    // For each class: how often it was right, and how often it was predicted or true.
    let mut counts = vec![(0.0, 0.0); classes];
    for (predicted, label) in pairs {
        counts[label].0 += f64::from(predicted == label);
        counts[label].1 += 1.0;
        counts[predicted].1 += 1.0;
    }
    counts.retain(|class| class.1 > 0.0);
    let sum: f64 = counts.iter().map(|(right, seen)| 2.0 * right / seen).sum();
    (!counts.is_empty()).then(|| sum / counts.len() as f64)
}

fn scored(op: &'static str, scores: &Tensor, labels: &Ids) -> Result<Vec<(f64, bool)>> {
    labels.require_below(op, "label", 2)?;
    if scores.len() != labels.len() {
        return Err(Error::shape(
            op,
            format!("scores of shape {:?} do not match {} labels", scores.shape(), labels.len()),
        ));
    }
    let scores: Vec<f64> = scores.detach().cast(DType::F64)?.to_vec()?;
    match scores.iter().position(|score| score.is_nan()) {
        Some(row) => Err(Error::invalid(op, format!("score {row} is NaN"))),
        None => Ok(scores.into_iter().zip(labels.iter().map(|label| label == 1)).collect()),
    }
}

/// The positives and the negatives that have each score, from the highest down.
fn by_score(rows: &mut [(f64, bool)]) -> impl Iterator<Item = (f64, f64)> {
    rows.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
    rows.chunk_by(|a, b| a.0 == b.0).map(|tied| {
        let ones = tied.iter().filter(|row| row.1).count();
        (ones as f64, (tied.len() - ones) as f64)
    })
}

/// The area under the ROC curve: how often a positive (label 1) outscores a negative (label 0).
/// Ties count half.
pub fn roc_auc(scores: &Tensor, labels: &Ids) -> Result<f64> {
    let area = area_under_roc(&mut scored("roc_auc", scores, labels)?);
    area.ok_or_else(|| Error::invalid("roc_auc", "the labels need both a 0 and a 1"))
}

pub(crate) fn area_under_roc(rows: &mut [(f64, bool)]) -> Option<f64> {
    let (mut positives, mut negatives, mut wins) = (0.0, 0.0, 0.0);
    for (ones, zeros) in by_score(rows) {
        wins += zeros * (positives + ones / 2.0);
        (positives, negatives) = (positives + ones, negatives + zeros);
    }
    (positives * negatives > 0.0).then(|| wins / (positives * negatives))
}

/// The mean, over the positives (label 1), of the precision among all rows that score at least as
/// high. This is scikit-learn's `average_precision_score`.
pub fn average_precision(scores: &Tensor, labels: &Ids) -> Result<f64> {
    let precision = precision_at_positives(&mut scored("average_precision", scores, labels)?);
    precision.ok_or_else(|| Error::invalid("average_precision", "the labels need a 1"))
}

pub(crate) fn precision_at_positives(rows: &mut [(f64, bool)]) -> Option<f64> {
    let (mut positives, mut seen, mut sum) = (0.0, 0.0, 0.0);
    for (ones, zeros) in by_score(rows) {
        (positives, seen) = (positives + ones, seen + ones + zeros);
        sum += ones * positives / seen;
    }
    (positives > 0.0).then(|| sum / positives)
}
