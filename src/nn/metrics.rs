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
    // For each class: how often it was right, and how often it was predicted or true.
    let mut counts = vec![(0.0, 0.0); logits.shape()[1]];
    for (predicted, label) in predicted.iter().zip(labels.iter()) {
        counts[label].0 += f64::from(predicted == label);
        counts[label].1 += 1.0;
        counts[predicted].1 += 1.0;
    }
    counts.retain(|class| class.1 > 0.0);
    Ok(counts.iter().map(|(right, seen)| 2.0 * right / seen).sum::<f64>() / counts.len() as f64)
}

/// The area under the ROC curve: how often a positive (label 1) outscores a negative (label 0).
/// Ties count half.
pub fn roc_auc(scores: &Tensor, labels: &Ids) -> Result<f64> {
    const OP: &str = "roc_auc";
    labels.require_below(OP, "label", 2)?;
    if scores.len() != labels.len() {
        return Err(Error::shape(
            OP,
            format!("scores of shape {:?} do not match {} labels", scores.shape(), labels.len()),
        ));
    }
    let mut rows: Vec<(f64, usize)> =
        scores.detach().cast(DType::F64)?.to_vec()?.into_iter().zip(labels.iter()).collect();
    if let Some(row) = rows.iter().position(|row| row.0.is_nan()) {
        return Err(Error::invalid(OP, format!("score {row} is NaN")));
    }
    rows.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut negatives, mut positives, mut wins) = (0.0, 0.0, 0.0);
    for tied in rows.chunk_by(|a, b| a.0 == b.0) {
        let ones = tied.iter().map(|row| row.1 as f64).sum::<f64>();
        let zeros = tied.len() as f64 - ones;
        wins += ones * (negatives + zeros / 2.0);
        (negatives, positives) = (negatives + zeros, positives + ones);
    }
    if negatives * positives == 0.0 {
        return Err(Error::invalid(OP, "the labels need both a 0 and a 1"));
    }
    Ok(wins / (negatives * positives))
}
