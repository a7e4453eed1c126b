//! Dropout whose mask is a hash, so that backward recomputes it instead of storing it.

use super::{Ids, Tensor, record_one};
use crate::backend::calls::{self, Noise};
use crate::{Error, Result};

/// Names one mask.
#[derive(Clone, Debug)]
pub(crate) struct Dropout {
    pub probability: f64,
    pub salt: u64,
    /// The training step, as an `f64` on the device.
    pub step: Option<Tensor>,
}

impl Dropout {
    pub fn check(probability: f64) -> Result<()> {
        if (0.0..=1.0).contains(&probability) {
            return Ok(());
        }
        Err(Error::invalid(
            "dropout",
            format!("the probability must be between 0 and 1, not {probability}"),
        ))
    }

    pub fn noise(&self, device: &crate::Device) -> Result<Noise<'_>> {
        Self::check(self.probability)?;
        self.step.iter().try_for_each(|step| device.require_same("dropout", step.device()))?;
        Ok(Noise {
            step: self.step.as_ref().map(Tensor::view),
            salt: self.salt,
            threshold: (self.probability * 2f64.powi(32)) as u32,
            scale: if self.probability < 1.0 { 1.0 / (1.0 - self.probability) } else { 0.0 },
        })
    }

    /// Drops elements of `input`. Its rows are hashed under `row_ids`, or else their positions.
    pub fn apply(&self, input: &Tensor, row_ids: Option<&Ids>) -> Result<Tensor> {
        input.dtype.require_arithmetic("dropout")?;
        let (device, dense) = (input.device(), input.contiguous()?);
        let (noise, mut out) = (self.noise(device)?, input.empty_like("dropout", &input.shape)?);
        if let (Some((cells, false)), None) = (input.nonzeros(), row_ids) {
            let left = cells.dropout(noise)?;
            out = out.with_nonzeros(left);
        } else if !out.is_empty() {
            let rows = input.shape.first().copied().unwrap_or(1);
            device.dropout(&calls::Dropout {
                noise,
                rows,
                width: input.len() / rows,
                row_ids: row_ids.map(|ids| ids.on(device)).transpose()?.as_deref(),
                input: dense.view(),
                out: out.view(),
            })?;
        }
        let (mask, row_ids) = (self.clone(), row_ids.cloned());
        record_one(input, out, move |grad| mask.apply(grad, row_ids.as_ref()))
    }
}
