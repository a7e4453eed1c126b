//! The factor by which an `f16` model's loss is scaled, so that small gradients do not vanish.

use crate::{DType, Device, Result, Tensor};

const FIRST: f64 = 65536.0;
/// After so many steps without an overflow, the factor doubles.
const PATIENCE: f64 = 2000.0;

/// The factor and the steps since it last changed, as two `f64`s. They are on the device and change
/// there, so a step never waits for the host and can be replayed.
#[derive(Debug)]
pub(crate) struct LossScale(pub Tensor);

impl LossScale {
    pub fn new(device: &Device) -> Result<Self> {
        Tensor::from_vec(vec![FIRST, 0.0], &[2], device)?.copy().map(Self)
    }

    /// The factor now, in `f32`.
    pub fn factor(&self) -> Result<Tensor> {
        self.0.narrow(0, 0, 1)?.reshape(&[])?.cast(DType::F32)
    }

    /// Adapts to a step's gradients. Returns an `f64` that is 1 if they are all finite, and else 0.
    pub fn judge<'a>(&self, gradients: impl Iterator<Item = &'a Tensor>) -> Result<Tensor> {
        let mut zero_or_nan = Tensor::zeros(&[], DType::F32, self.0.device())?;
        for gradient in gradients {
            zero_or_nan = zero_or_nan.add_reusing(&gradient.detach().mul(0.0)?.sum_all()?)?;
        }
        let finite = zero_or_nan.eq(0.0)?.cast(DType::F64)?;
        let (factor, streak) = (self.0.narrow(0, 0, 1)?, self.0.narrow(0, 1, 1)?);
        let streak = streak.add(1.0)?.mul(&finite)?;
        let grows = streak.ge(PATIENCE)?;
        let factor = factor.mul(&finite.select(&grows.add(1.0)?, 0.5)?)?;
        // Beyond these, the scaling itself would leave the range of `f32`.
        let factor = factor.clamp(2f64.powi(-40), 2f64.powi(40))?;
        Tensor::concat(&[&factor, &grows.select(0.0, &streak)?], 0)?.copy_into(&self.0)?;
        Ok(finite)
    }
}
