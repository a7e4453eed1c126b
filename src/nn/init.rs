//! Initial values of parameters.

use crate::shape::elements;
use crate::{DType, Device, Result, Tensor};

/// How a new parameter is filled. Fans are PyTorch's: axis 1 is the input and axis 0 the output,
/// each times the size of any further axes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Init {
    /// One value.
    Constant(f64),
    /// Uniform between minus and plus this bound.
    Uniform(f64),
    /// Normal with this standard deviation.
    Normal(f64),
    /// Xavier (Glorot) uniform with this gain.
    XavierUniform(f64),
    /// Xavier (Glorot) normal with this gain.
    XavierNormal(f64),
}

/// The gain that suits ReLU.
pub(super) const RELU_GAIN: f64 = std::f64::consts::SQRT_2;

impl Init {
    /// PyTorch's default for a linear layer.
    pub(super) fn by_fan_in(width: usize) -> Self {
        Self::Uniform((width.max(1) as f64).powf(-0.5))
    }

    pub(super) fn draw(
        self,
        shape: &[usize],
        seed: u64,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let (sides, further) = shape.split_at(shape.len().min(2));
        let fans = (sides.iter().map(|&side| side as f64).sum::<f64>() * elements(further) as f64)
            .max(1.0);
        let uniform = |bound: f64| {
            Tensor::random(shape, seed, device, |rng| (2.0 * rng.uniform() - 1.0) * bound)
        };
        let normal =
            |deviation: f64| Tensor::random(shape, seed, device, |rng| rng.normal() * deviation);
        let values = match self {
            Self::Constant(value) => Tensor::full(shape, value, dtype, device),
            Self::Uniform(bound) => uniform(bound),
            Self::Normal(deviation) => normal(deviation),
            Self::XavierUniform(gain) => uniform(gain * (6.0 / fans).sqrt()),
            Self::XavierNormal(gain) => normal(gain * (2.0 / fans).sqrt()),
        };
        values?.cast(dtype)
    }
}
