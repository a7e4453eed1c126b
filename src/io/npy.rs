//! NumPy's `.npy` files.

use std::fs::File;
use std::path::Path;

use super::array::{Array, byte_length};
use super::cursor::Cursor;
use super::source::{Source, blame, excerpt};
use crate::backend::Buffer;
use crate::shape::MAX_RANK;
use crate::{DType, Error, Result, Tensor};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// An array as NumPy stores it.
pub(super) struct Npy<'a> {
    /// In column-major order, its axes are reversed.
    stored: Array<'a>,
    big_endian: bool,
    column_major: bool,
}

/// Maps an `.npy` file into memory as a CPU tensor. The system reads its pages when they are used,
/// so the file may be larger than the memory, and it does not count against the budget.
///
/// The file must be uncompressed and little-endian, and must not change while the tensor lives.
pub fn map_npy(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    let buffer = File::open(path).and_then(|file| Buffer::map_file(&file));
    let buffer = buffer.map_err(|cause| Error::io(path, cause))?;
    let bytes = buffer.host_bytes().unwrap_or_default();
    let refuse = |why| Err(Error::format(path, format!("cannot be mapped: {why}")));
    if !bytes.starts_with(MAGIC) {
        return refuse("it is not an uncompressed .npy file");
    }
    let Npy { stored, big_endian, column_major } = Npy::parse(bytes).map_err(blame(path))?;
    let offset = stored.bytes.as_ptr().addr() - bytes.as_ptr().addr();
    let Array { dtype, shape, bytes } = stored;
    if big_endian {
        return refuse("it is big-endian; save it again with `astype` of a native type");
    }
    if !offset.is_multiple_of(dtype.size()) {
        return refuse("its data is not aligned; save it again with NumPy");
    }
    if dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
        return refuse("it holds bools that are neither 0 nor 1");
    }
    let tensor = Tensor::from_buffer("map_npy", buffer, offset, &shape, dtype);
    tensor.and_then(|tensor| turn(tensor, column_major)).map_err(blame(path))
}

pub(super) fn read(source: &Source) -> Result<Tensor> {
    Npy::parse(source.bytes()).and_then(|npy| npy.to_tensor()).map_err(blame(&source.path))
}

/// Writes a matrix of `f32`.
pub(crate) fn save_matrix(path: &Path, matrix: &Tensor) -> Result<()> {
    let ([rows, columns], values) =
        ([0, 1].map(|axis| matrix.shape()[axis]), matrix.to_vec::<f32>()?);
    let header =
        format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({rows}, {columns})}}");
    // With the ten bytes before it, the header fills 128.
    let header = format!("{header:117}\n");
    let parts = [MAGIC, &[1, 0, 118, 0], header.as_bytes(), bytemuck::cast_slice(&values)];
    super::atomic::write_with(path, |out| {
        parts
            .iter()
            .try_for_each(|part| out.write_all(part))
            .map_err(|cause| Error::io(path, cause))
    })
}

/// Reverses the axes of a tensor that was stored in column-major order.
fn turn(tensor: Tensor, column_major: bool) -> Result<Tensor> {
    let rank = if column_major { tensor.shape().len() } else { 0 };
    (0..rank / 2).try_fold(tensor, |tensor, axis| tensor.transpose(axis, rank - 1 - axis))
}

/// The element type that NumPy writes as `<f4` and the like, and whether it is big-endian.
fn element_type(code: &str) -> Result<(DType, bool)> {
    let dtype = match code.trim_start_matches(['<', '>', '|', '=']) {
        "b1" | "?" => DType::Bool,
        "u1" => DType::U8,
        "u2" => DType::U16,
        "u4" => DType::U32,
        "u8" => DType::U64,
        "i1" => DType::I8,
        "i2" => DType::I16,
        "i4" => DType::I32,
        "i8" => DType::I64,
        "f2" => DType::F16,
        "f4" => DType::F32,
        "f8" => DType::F64,
        other => {
            let kind = match other.as_bytes().first() {
                Some(b'O') => "pickled Python objects".into(),
                Some(b'U' | b'S') => "text".into(),
                Some(b'[') => "records".into(),
                _ => format!("values of type `{}`", excerpt(code)),
            };
            return Err(Error::dtype("load", format!("the array holds {kind}, not plain numbers")));
        }
    };
    Ok((dtype, code.starts_with('>') && dtype.size() > 1))
}

impl<'a> Npy<'a> {
    /// The array of type `code` at the start of `data`.
    pub fn new(
        code: &str,
        mut shape: Vec<usize>,
        column_major: bool,
        data: &'a [u8],
    ) -> Result<Self> {
        let (dtype, big_endian) = element_type(code)?;
        let needed = byte_length(&shape, dtype).filter(|_| shape.len() <= MAX_RANK);
        let Some(bytes) = needed.and_then(|needed| data.get(..needed)) else {
            let problem = match shape.len() {
                0..=MAX_RANK => format!(
                    "{} bytes are too few for {dtype} values of shape {shape:?}; the file is cut \
                     or damaged",
                    data.len()
                ),
                rank => format!("the array has {rank} axes; the most is {MAX_RANK}"),
            };
            return Err(Error::shape("load", problem));
        };
        if column_major {
            shape.reverse();
        }
        Ok(Self { stored: Array { dtype, shape, bytes }, big_endian, column_major })
    }

    /// Reads the header, a Python dictionary with three fixed keys.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let (mut cursor, what) = (Cursor::new(bytes), "the .npy header");
        if cursor.take(MAGIC.len() as u64, what)? != MAGIC {
            return Err(Error::invalid("load", "this is not an .npy file"));
        }
        let len = match cursor.fixed(what)? {
            [1, _] => cursor.u16(what)?.into(),
            [2 | 3, _] => cursor.u32(what)?.into(),
            [version, _] => return Err(cursor.error(format!("unknown .npy version {version}"))),
        };
        let header = String::from_utf8_lossy(cursor.take(len, what)?).replace('"', "'");
        let value = |key| Some(header.split_once(key)?.1.trim_start().strip_prefix(':')?.trim());
        let fields = || {
            let code = value("'descr'")?;
            let code =
                code.strip_prefix('\'').map_or(Some(code), |code| code.split('\'').next())?;
            let order = value("'fortran_order'")?;
            let column_major = order.starts_with("True");
            let sizes = value("'shape'")?.strip_prefix('(')?.split_once(')')?.0.split(',');
            // Python 2 wrote long integers with an `L`.
            let sizes = sizes.map(|size| size.trim().trim_end_matches('L'));
            let shape = sizes.filter(|size| !size.is_empty()).map(|size| size.parse().ok());
            let shape = shape.collect::<Option<_>>()?;
            (column_major || order.starts_with("False")).then_some((code, shape, column_major))
        };
        let damaged = || cursor.error(format!("{what} is damaged: `{}`", excerpt(&header)));
        let (code, shape, column_major) = fields().ok_or_else(damaged)?;
        Self::new(code, shape, column_major, cursor.rest())
    }

    pub fn dtype(&self) -> DType {
        self.stored.dtype
    }

    pub fn shape(&self) -> Vec<usize> {
        let sizes = self.stored.shape.iter().copied();
        if self.column_major { sizes.rev().collect() } else { sizes.collect() }
    }

    pub fn to_tensor(&self) -> Result<Tensor> {
        let Array { dtype, shape, bytes } = &self.stored;
        let tensor = match self.big_endian {
            false => self.stored.to_tensor()?,
            true => Tensor::filled("load", shape, *dtype, &crate::Device::cpu(), |out| {
                out.copy_from_slice(bytes);
                out.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
                Ok(())
            })?,
        };
        turn(tensor, self.column_major)?.contiguous()
    }

    /// The elements in row-major order, as [`Array::ids`] gives them.
    pub fn ids(&self, what: &str) -> Result<Vec<u32>> {
        match self.big_endian || self.column_major {
            true => super::array::tensor_ids(&self.to_tensor()?, what),
            false => self.stored.ids(what),
        }
    }

    /// Sources and destinations from an array of shape `[2, edges]` or `[edges, 2]`. `in_rows`
    /// says that `[2, 2]` is the latter.
    pub fn endpoints(&self, in_rows: bool) -> Result<(Vec<u32>, Vec<u32>)> {
        let (shape, what) = (self.shape(), "the endpoints");
        match shape[..] {
            [2, edges] if edges != 2 || !in_rows => {
                let mut src = self.ids(what)?;
                let dst = src.split_off(edges);
                src.shrink_to_fit();
                Ok((src, dst))
            }
            [_, 2] | [0] => {
                Ok(self.ids(what)?.as_chunks().0.iter().map(|&[src, dst]| (src, dst)).unzip())
            }
            _ => Err(Error::shape(
                "load",
                format!("the edges have shape {shape:?}, not [2, edges] or [edges, 2]"),
            )),
        }
    }
}
