//! Matrices that know where their few numbers are.

use std::sync::Arc;

use super::Tensor;
use crate::Result;
use crate::backend::{Buffer, Nonzeros};

impl Tensor {
    /// The same matrix, on which dropout and products skip the zeros, as in bag-of-words features.
    ///
    /// This holds for `f32` on the CPU, if at most a sixth of the numbers are not zero, and takes 8
    /// bytes for each of those. Any other tensor is returned as it is. A zero that is skipped gives
    /// no NaN beside an infinite weight.
    pub fn skipping_zeros(&self) -> Result<Self> {
        let (&[rows, width], true) = (self.shape(), self.is_contiguous()) else {
            return Ok(self.clone());
        };
        let found = Nonzeros::of(self.view(), [rows, width], self.len() / 6)?;
        Ok(found.map_or_else(|| self.clone(), |found| self.clone().with_nonzeros(found)))
    }

    pub(super) fn with_nonzeros(self, nonzeros: Nonzeros) -> Self {
        Self { nonzeros: Some(Arc::new(nonzeros)), ..self }
    }

    /// The memory, for reading. A matrix that dropout has made is written there only now.
    pub(super) fn memory(&self) -> &Arc<Buffer> {
        self.nonzeros.iter().for_each(|known| known.complete(&self.buffer));
        &self.buffer
    }

    /// The cells if this view is the whole of such a matrix, and whether it is transposed.
    pub(super) fn nonzeros(&self) -> Option<(&Nonzeros, bool)> {
        let known = self.nonzeros.as_deref()?;
        let ([rows, width], layout) = (known.shape(), (self.shape(), &self.strides[..]));
        let is_upright = layout == (&[rows, width], &[width, 1]);
        (is_upright || layout == (&[width, rows], &[1, width])).then_some((known, !is_upright))
    }
}
