//! Moves elements between the host, devices and element types.

use std::borrow::Cow;

use ndarray::{Array, ArrayD, Dimension};
use rayon::prelude::*;

use super::{Tensor, record_one};
use crate::backend::Buffer;
use crate::rng::{self, Rng};
use crate::shape::elements;
use crate::{DType, Device, Element, Error, Result};

fn check_len(op: &'static str, len: usize, shape: &[usize], size: usize) -> Result<()> {
    if elements(shape).checked_mul(size) == Some(len * size) {
        return Ok(());
    }
    Err(Error::shape(op, format!("{len} values do not fill shape {shape:?}")))
}

impl Tensor {
    /// Takes row-major `values`. On the CPU they are not copied.
    pub fn from_vec<T: Element>(values: Vec<T>, shape: &[usize], device: &Device) -> Result<Self> {
        check_len("from_vec", values.len(), shape, 1)?;
        Self::from_buffer(
            "from_vec",
            Buffer::share(device, "from_vec", values.into())?,
            0,
            shape,
            T::DTYPE,
        )
    }

    /// Takes an ndarray. On the CPU, one in standard layout is not copied.
    pub fn from_array<T: Element, D: Dimension>(
        array: Array<T, D>,
        device: &Device,
    ) -> Result<Self> {
        let (shape, len) = (array.shape().to_vec(), array.len());
        if !array.is_standard_layout() {
            return Self::from_vec(array.iter().copied().collect(), &shape, device);
        }
        let (mut values, start) = array.into_raw_vec_and_offset();
        values.drain(..start.unwrap_or(0));
        values.truncate(len);
        Self::from_vec(values, &shape, device)
    }

    /// Copies row-major elements in the machine's byte order.
    pub fn from_bytes(
        bytes: &[u8],
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        if elements(shape).checked_mul(dtype.size()) != Some(bytes.len()) {
            let problem =
                format!("{} bytes are not {dtype} values of shape {shape:?}", bytes.len());
            return Err(Error::shape("from_bytes", problem));
        }
        let out = Self::empty("from_bytes", shape, dtype, device)?;
        device.upload(out.view(), bytes)?;
        Ok(out)
    }

    /// A tensor whose bytes, zero at first, `fill` writes. On the CPU it writes them in place.
    pub(crate) fn filled(
        op: &'static str,
        shape: &[usize],
        dtype: DType,
        device: &Device,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut buffer = Buffer::new(device, op, shape, dtype.size())?;
        match buffer.zeroed_host_bytes()? {
            Some(bytes) => fill(bytes)?,
            None => {
                let len = elements(shape) * dtype.size();
                let mut words = vec![0u64; len.div_ceil(8)];
                let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..len];
                fill(bytes)?;
                device.upload(buffer.view(0, DType::U8, len), bytes)?;
            }
        }
        Self::from_buffer(op, buffer, 0, shape, dtype)
    }

    /// Standard normal `f32` values. A seed gives the same ones on every device.
    pub fn randn(shape: &[usize], seed: u64, device: &Device) -> Result<Self> {
        Self::random(shape, seed, device, Rng::normal)
    }

    pub(crate) fn random(
        shape: &[usize],
        seed: u64,
        device: &Device,
        draw: impl Fn(&mut Rng) -> f64 + Sync,
    ) -> Result<Self> {
        Self::filled("random", shape, DType::F32, device, |bytes| {
            let values: &mut [f32] = bytemuck::cast_slice_mut(bytes);
            values.par_chunks_mut(1 << 16).enumerate().for_each(|(index, values)| {
                let mut rng = Rng::new(rng::derive(seed, index as u64));
                values.fill_with(|| draw(&mut rng) as f32);
            });
            Ok(())
        })
    }

    /// The row-major elements in the machine's byte order, borrowed where they already are so.
    pub fn to_bytes(&self) -> Result<Cow<'_, [u8]>> {
        let len = self.len() * self.dtype.size();
        if len == 0 {
            return Ok(Cow::Borrowed(&[]));
        }
        if let Some(bytes) = self.memory().host_bytes().filter(|_| self.is_contiguous()) {
            return Ok(Cow::Borrowed(&bytes[self.offset..][..len]));
        }
        let (dense, mut bytes) = (self.detach().contiguous()?, vec![0; len]);
        self.device().download(dense.view(), &mut bytes)?;
        Ok(Cow::Owned(bytes))
    }

    /// The row-major elements. `T` must be the tensor's type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype {
            let problem = format!(
                "the tensor holds {}, not {}; convert it with `cast`",
                self.dtype,
                T::DTYPE
            );
            return Err(Error::dtype("to_vec", problem));
        }
        Ok(T::from_bytes(&self.to_bytes()?).into_owned())
    }

    /// The elements as an ndarray. `T` must be the tensor's type.
    pub fn to_array<T: Element>(&self) -> Result<ArrayD<T>> {
        ArrayD::from_shape_vec(self.shape(), self.to_vec()?)
            .map_err(|error| Error::shape("to_array", error))
    }

    /// The value of a tensor with one element, such as a loss.
    pub fn item(&self) -> Result<f64> {
        if self.len() != 1 {
            return Err(Error::shape(
                "item",
                format!("shape {:?} is not a single number", self.shape),
            ));
        }
        match self.dtype {
            DType::F32 => Ok(self.to_vec::<f32>()?[0].into()),
            _ => Ok(self.detach().cast(DType::F64)?.to_vec()?[0]),
        }
    }

    /// The same values on `device`.
    pub fn to(&self, device: &Device) -> Result<Self> {
        if self.device() == device {
            return Ok(self.clone());
        }
        let shares = |device: &Device| device.capabilities().host_memory;
        let out = if !(shares(self.device()) && shares(device)) {
            Self::from_bytes(&self.to_bytes()?, &self.shape, self.dtype, device)?
        } else {
            Self { buffer: self.memory().alias(device)?.into(), nonzeros: None, ..self.detach() }
        };
        let home = self.device().clone();
        record_one(self, out, move |grad| grad.to(&home))
    }

    /// The values as another type. Floats become integers by truncating and saturating.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype {
            return Ok(self.clone());
        }
        let out = Self::empty("cast", &self.shape, dtype, self.device())?;
        if dtype.beside(self.dtype).is_some() {
            self.convert_into(&out)
        } else {
            self.copy_into(&out)
        }?;
        if dtype.is_float() {
            // The tape gives each gradient the type of its tensor.
            record_one(self, out, |grad| Ok(grad.clone()))
        } else {
            Ok(out)
        }
    }
}
