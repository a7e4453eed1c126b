//! Degrees as tensors, kept with their relation.

use super::Relation;
use crate::{DType, Device, End, Result, Tensor};

impl Relation {
    /// The degree of each node at `end`, kept with the relation.
    pub(crate) fn degrees_on(&self, end: End, dtype: DType, device: &Device) -> Result<Tensor> {
        self.of_degrees(end, u64::MAX, |degree| degree, dtype, device)
    }

    /// `max(degree, 1) ^ power`, likewise.
    pub(crate) fn degree_power(
        &self,
        end: End,
        power: f64,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        self.of_degrees(end, power.to_bits(), |degree| degree.max(1.0).powf(power), dtype, device)
    }

    fn of_degrees(
        &self,
        end: End,
        key: u64,
        function: impl Fn(f64) -> f64,
        dtype: DType,
        device: &Device,
    ) -> Result<Tensor> {
        let build = || {
            let values: Vec<f64> =
                self.topology.degrees(end).iter().map(|&degree| function(degree.into())).collect();
            Tensor::from_vec(values, &[self.topology.count(end)], device)?.cast(dtype)
        };
        Ok(Tensor::clone(
            &*self.topology.cache.get(&[device.id(), end as u64, key, dtype as u64], build)?,
        ))
    }
}
