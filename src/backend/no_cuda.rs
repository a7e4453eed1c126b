//! What stands for the CUDA back end in a build without it: every request is refused.

use super::cpu::Cpu;
use crate::{Error, Result};

pub(super) struct Cuda;

fn refuse<T>() -> Result<T> {
    Err(Error::CudaUnavailable { missing: "this build lacks the feature `cuda-13000`".into() })
}

pub(super) fn count() -> Result<usize> {
    refuse()
}

pub(super) fn findings() -> (Vec<String>, usize) {
    (Vec::from_iter(count().err().map(|error| error.to_string())), 0)
}

impl Cuda {
    pub fn open(_ordinal: usize) -> Result<Cpu> {
        refuse()
    }

    #[cfg(feature = "interop")]
    pub unsafe fn on_stream(ordinal: usize, _stream: usize) -> Result<Cpu> {
        Self::open(ordinal)
    }
}
