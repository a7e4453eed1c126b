//! Losses. Each is a mean, and a tensor without axes. 16-bit predictions are widened first.

use super::{Ids, Tensor, record_one};
use crate::backend::calls::RowOp;
use crate::{Error, Result};

impl Tensor {
    /// The cross-entropy of `[rows, classes]` logits against a label for each row.
    pub fn cross_entropy(&self, labels: &Ids) -> Result<Self> {
        const OP: &str = "cross_entropy";
        self.dtype.require_arithmetic(OP)?;
        let [rows, classes] = labels.require_labels(OP, self)?;
        let logits = self.widened()?;
        let (losses, slopes) =
            (logits.empty_like(OP, &[rows])?, logits.empty_like(OP, &self.shape)?);
        logits.row_kernel(
            RowOp::CrossEntropy {
                labels: &*labels.below(classes, self.device())?,
                losses: losses.view(),
            },
            &slopes,
        )?;
        let saved = self.clone();
        record_one(self, losses.mean_all()?, move |grad| {
            let share = grad.div(rows as f64)?;
            if !saved.is_tracked() {
                return slopes.mul(&share);
            }
            // The slopes are the softmax less a constant, so they change as it does.
            let weights = saved.widened()?.softmax()?;
            slopes.add(&weights.sub(&weights.detach())?)?.mul(&share)
        })
    }

    /// The binary cross-entropy of logits against targets between 0 and 1 of the same shape.
    pub fn binary_cross_entropy_with_logits(&self, targets: &Self) -> Result<Self> {
        let logits = self.against("binary_cross_entropy_with_logits", targets)?;
        logits.softplus()?.sub(&logits.mul(targets)?)?.mean_all()
    }

    /// The mean squared difference from targets of the same shape.
    pub fn mse(&self, targets: &Self) -> Result<Self> {
        let difference = self.against("mse", targets)?.sub(targets)?;
        difference.mul(&difference)?.mean_all()
    }

    /// The mean absolute difference from targets of the same shape.
    #[doc(alias = "mae")]
    pub fn l1(&self, targets: &Self) -> Result<Self> {
        self.against("l1", targets)?.sub(targets)?.abs()?.mean_all()
    }

    /// The Huber loss against targets of the same shape: half the square of a difference up to
    /// `delta`, and growing with slope `delta` beyond.
    pub fn huber(&self, targets: &Self, delta: f64) -> Result<Self> {
        let predictions = self.against("huber", targets)?;
        if delta.is_nan() || delta <= 0.0 {
            return Err(Error::invalid("huber", format!("delta must be above zero, not {delta}")));
        }
        let distance = predictions.sub(targets)?.abs()?;
        let near = distance.minimum(delta)?;
        near.mul(&distance.sub(&near.mul(0.5)?)?)?.mean_all()
    }

    /// These predictions in their wide type, if `targets` fit them. Targets may not broadcast:
    /// `[n, 1]` against `[n]` would silently compare all pairs.
    fn against(&self, op: &'static str, targets: &Self) -> Result<Self> {
        if self.shape != targets.shape {
            return Err(Error::shape(
                op,
                format!("predictions have shape {:?}, and targets {:?}", self.shape, targets.shape),
            ));
        }
        self.narrower(op, targets).and_then(|_| self.widened())
    }
}
