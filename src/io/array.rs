//! Elements that still lie in a file's bytes: little-endian, row-major, at any alignment.

use rayon::prelude::*;

use super::budget;
use crate::topology::MAX_COUNT;
use crate::{DType, Device, Error, Result, Tensor};

#[derive(Clone)]
pub(super) struct Array<'a> {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: &'a [u8],
}

/// The size of an array's data, unless that overflows.
pub(super) fn byte_length(shape: &[usize], dtype: DType) -> Option<usize> {
    shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size))
}

impl<'a> Array<'a> {
    /// Checks that `bytes` are as many as the shape needs.
    pub fn new(dtype: DType, shape: Vec<usize>, bytes: &'a [u8]) -> Result<Self> {
        if byte_length(&shape, dtype) != Some(bytes.len()) {
            let problem =
                format!("{} bytes are not {dtype} values of shape {shape:?}", bytes.len());
            return Err(Error::shape("load", problem));
        }
        Ok(Self { dtype, shape, bytes })
    }

    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        if self.dtype != DType::Bool {
            return Tensor::from_bytes(self.bytes, &self.shape, self.dtype, &Device::cpu());
        }
        Tensor::filled("load", &self.shape, self.dtype, &Device::cpu(), |out| {
            out.iter_mut().zip(self.bytes).for_each(|(out, &byte)| *out = u8::from(byte != 0));
            Ok(())
        })
    }

    /// The elements as ids, offsets or counts. `what` names them in an error.
    pub fn ids(&self, what: &str) -> Result<Vec<u32>> {
        match self.dtype {
            DType::I64 => narrow(what, self.bytes, i64::from_le_bytes),
            DType::I32 => narrow(what, self.bytes, i32::from_le_bytes),
            DType::I16 => narrow(what, self.bytes, i16::from_le_bytes),
            DType::I8 => narrow(what, self.bytes, i8::from_le_bytes),
            DType::U64 => narrow(what, self.bytes, u64::from_le_bytes),
            DType::U32 => narrow(what, self.bytes, u32::from_le_bytes),
            DType::U16 => narrow(what, self.bytes, u16::from_le_bytes),
            DType::U8 => narrow(what, self.bytes, u8::from_le_bytes),
            // NumPy makes an empty list an array of floats.
            _ if self.bytes.is_empty() => Ok(Vec::new()),
            other => Err(Error::dtype("load", format!("{what} must be integers, not {other}"))),
        }
    }
}

/// The elements of an integer tensor, as [`Array::ids`] gives them.
pub(super) fn tensor_ids(tensor: &Tensor, what: &str) -> Result<Vec<u32>> {
    Array::new(tensor.dtype(), tensor.shape().into(), &tensor.to_bytes()?)?.ids(what)
}

fn narrow<const N: usize, T: Into<i128>>(
    what: &str,
    bytes: &[u8],
    decode: impl Fn([u8; N]) -> T + Sync,
) -> Result<Vec<u32>> {
    const CHUNK: usize = 1 << 18;
    let (items, _) = bytes.as_chunks::<N>();
    let fits = |value: i128| value as u64 <= MAX_COUNT as u64;
    // No early exit, so that the loop is vectorised.
    let convert = |(out, items): (&mut [u32], &[[u8; N]])| {
        out.iter_mut().zip(items).fold(true, |good, (out, &item)| {
            let value = decode(item).into();
            *out = value as u32;
            good & fits(value)
        })
    };
    let mut ids = budget::repeat(0, items.len())?;
    let good = match items.len() {
        0..=CHUNK => convert((&mut ids, items)),
        _ => ids.par_chunks_mut(CHUNK).zip(items.par_chunks(CHUNK)).all(convert),
    };
    let values = items.iter().map(|&item| decode(item).into());
    match (!good).then(|| values.enumerate().find(|&(_, value)| !fits(value))).flatten() {
        None => Ok(ids),
        Some((at, value)) => Err(Error::invalid(
            "load",
            format!("{what} hold {value} at position {at}, outside 0 to {MAX_COUNT}"),
        )),
    }
}

/// The row of each entry of a compressed sparse matrix, from the offsets of its rows.
pub(super) fn expand_offsets(offsets: &[u32], entries: usize) -> Result<Vec<u32>> {
    let spans = offsets.first() == Some(&0) && offsets.last() == Some(&(entries as u32));
    if !spans || entries > MAX_COUNT || !offsets.is_sorted() {
        let problem = format!("the row offsets do not rise from 0 to the {entries} entries");
        return Err(Error::invalid("load", problem));
    }
    let mut rows = budget::vec(entries)?;
    for (row, &end) in offsets[1..].iter().enumerate() {
        rows.resize(end as usize, row as u32);
    }
    Ok(rows)
}
