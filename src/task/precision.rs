//! The number formats that a model can compute in.

use serde::{Deserialize, Serialize};

use crate::backend::Tf32Hold;
use crate::nn::Params;
use crate::{DType, Device, Result};

/// What a model computes in. Its weights are `f32` in every case, so a run that was trained in one
/// format predicts in any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// 32-bit floats.
    #[default]
    F32,
    /// The same, but while the model works, its device is as after [`Device::set_tf32`].
    Tf32,
    /// Rows in bfloat16, with sums in `f32`.
    Bf16,
    /// Rows in float16, with sums in `f32` and a scaled loss.
    F16,
}

impl Precision {
    pub(super) fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Tf32 => DType::F32,
            Self::Bf16 => DType::BF16,
            Self::F16 => DType::F16,
        }
    }

    pub(super) fn params(self, device: &Device, seed: u64) -> Result<Params> {
        // A GPU that is too old refuses now, and not at the first step.
        self.hold(device)?;
        Params::with_dtype(device, seed, self.dtype())
    }

    pub(super) fn hold(self, device: &Device) -> Result<Option<Tf32Hold>> {
        (self == Self::Tf32).then(|| device.hold_tf32()).transpose()
    }
}
