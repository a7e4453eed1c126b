//! Losses. Each is a mean, and a tensor without axes.

use super::{Ids, Tensor, record_one};
use crate::backend::calls::RowOp;
use crate::{Error, Result};

impl Tensor {
    /// The cross-entropy of `[rows, classes]` logits against a label for each row.
    pub fn cross_entropy(&self, labels: &Ids) -> Result<Self> {
        const OP: &str = "cross_entropy";
        self.dtype.require_arithmetic(OP)?;
        let [rows, classes] = labels.require_labels(OP, self)?;
        let (losses, slopes) = (self.empty_like(OP, &[rows])?, self.empty_like(OP, &self.shape)?);
        self.row_kernel(
            RowOp::CrossEntropy {
                labels: &*labels.below(classes, self.device())?,
                losses: losses.view(),
            },
            &slopes,
        )?;
        record_one(self, losses.mean_all()?, move |grad| slopes.mul(&grad.div(rows as f64)?))
    }

    /// The binary cross-entropy of logits against targets between 0 and 1 of the same shape.
    pub fn binary_cross_entropy_with_logits(&self, targets: &Self) -> Result<Self> {
        self.require_targets("binary_cross_entropy_with_logits", targets)?;
        self.softplus()?.sub(&self.mul(targets)?)?.mean_all()
    }

    /// The mean squared difference from targets of the same shape.
    pub fn mse(&self, targets: &Self) -> Result<Self> {
        self.require_targets("mse", targets)?;
        let difference = self.sub(targets)?;
        difference.mul(&difference)?.mean_all()
    }

    /// The mean absolute difference from targets of the same shape.
    #[doc(alias = "mae")]
    pub fn l1(&self, targets: &Self) -> Result<Self> {
        self.require_targets("l1", targets)?;
        self.sub(targets)?.abs()?.mean_all()
    }

    /// The Huber loss against targets of the same shape: half the square of a difference up to
    /// `delta`, and growing with slope `delta` beyond.
    pub fn huber(&self, targets: &Self, delta: f64) -> Result<Self> {
        self.require_targets("huber", targets)?;
        if delta.is_nan() || delta <= 0.0 {
            return Err(Error::invalid("huber", format!("delta must be above zero, not {delta}")));
        }
        let distance = self.sub(targets)?.abs()?;
        let near = distance.minimum(delta)?;
        near.mul(&distance.sub(&near.mul(0.5)?)?)?.mean_all()
    }

    /// Targets may not broadcast: `[n, 1]` against `[n]` would silently compare all pairs.
    fn require_targets(&self, op: &'static str, targets: &Self) -> Result<()> {
        if self.shape != targets.shape {
            return Err(Error::shape(
                op,
                format!("predictions have shape {:?}, and targets {:?}", self.shape, targets.shape),
            ));
        }
        self.require_like(op, targets)
    }
}
