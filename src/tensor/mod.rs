//! Tensors, their dense operations, and the tape that differentiates them.

mod dot;
mod elementwise;
mod functions;
mod host;
mod ids;
#[cfg(feature = "interop")]
pub mod interop;
mod loss;
mod matmul;
mod noise;
mod operators;
mod record;
mod reduce;
mod sparse;
mod tape;
mod top_k;
mod vectors;
mod view;

use std::fmt;
use std::sync::Arc;

pub use elementwise::Operand;
pub(crate) use elementwise::{Argument, Gate};
pub(crate) use ids::narrow_ids;
pub use ids::{Id, Ids};
pub(crate) use noise::Dropout;
pub(crate) use record::{
    Demand, Grads, accumulate, record, record_demands, record_one, record_result,
};
pub(crate) use tape::record_substitute;
pub use tape::{Gradients, Tape};
pub use top_k::Metric;

use crate::backend::{Buffer, Ends, Nonzeros, View, reach};
use crate::shape::{self, MAX_RANK, Shape};
use crate::{DType, Device, Error, Result};

/// An immutable array on a device. Cloning, reshaping and transposing share the memory.
///
/// ```
/// use fusegraph::{Device, Tensor, ndarray::array};
///
/// let x = Tensor::from_array(array![[1.0f32, 2.0], [3.0, 4.0]], &Device::cpu())?;
/// let y = x.matmul(&x.t()?)?.add(1.0)?;
/// assert_eq!(y.to_vec::<f32>()?, [6.0, 12.0, 12.0, 26.0]);
/// # Ok::<(), fusegraph::Error>(())
/// ```
///
/// # Types
///
/// A 16-bit tensor may stand beside an `f32` one. An element-wise result has the wider type, except
/// that an operand which is broadcast, such as a bias, does not widen it. A matrix product has the
/// narrower type, and a loss is `f32`.
///
/// # Operators
///
/// `+ - * /` and unary minus give a `Result`, which can be the next operand beside a tensor, so
/// one `?` serves a whole formula. A tensor on the left is always borrowed. A `Result` beside a
/// number or another `Result` needs its own `?`.
///
/// ```
/// use fusegraph::{Device, Tensor};
///
/// let x = &Tensor::from_vec(vec![1.0f32, 2.0], &[2], &Device::cpu())?;
/// let y = ((1.0 - x) * x + (x.square() / x)?)?;
/// assert_eq!((0.5 * (-&y)?)?.to_vec::<f32>()?, [-0.5, 0.0]);
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    buffer: Arc<Buffer>,
    /// In bytes.
    offset: usize,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    track: Option<record::Track>,
    /// Of the matrix that this is a view of.
    nonzeros: Option<Arc<Nonzeros>>,
}

impl Tensor {
    /// Uninitialised memory, which a kernel must fill before anything reads it.
    pub(crate) fn empty(
        op: &'static str,
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        Self::from_buffer(op, Buffer::new(device, op, shape, dtype.size())?, 0, shape, dtype)
    }

    /// A row-major tensor from byte `offset` of a buffer that is large enough.
    pub(crate) fn from_buffer(
        op: &'static str,
        buffer: Buffer,
        offset: usize,
        shape: &[usize],
        dtype: DType,
    ) -> Result<Self> {
        check_shape(op, shape)?;
        let (buffer, strides) = (buffer.into(), shape::row_major(shape));
        Ok(Self {
            buffer,
            offset,
            dtype,
            shape: shape.into(),
            strides,
            track: None,
            nonzeros: None,
        })
    }

    /// Like [`empty`](Self::empty), with this tensor's type and device.
    pub(crate) fn empty_like(&self, op: &'static str, shape: &[usize]) -> Result<Self> {
        Self::empty(op, shape, self.dtype, self.device())
    }

    pub(crate) fn zeros_for(
        op: &'static str,
        shape: &[usize],
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let out = Self::empty(op, shape, dtype, device)?;
        device.zero(out.view())?;
        Ok(out)
    }

    /// All zeros.
    pub fn zeros(shape: &[usize], dtype: DType, device: &Device) -> Result<Self> {
        Self::zeros_for("zeros", shape, dtype, device)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// Where the elements are.
    pub fn device(&self) -> &Device {
        self.buffer.device()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        shape::elements(&self.shape)
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The same values, which no gradient flows through.
    pub fn detach(&self) -> Self {
        Self { track: None, ..self.clone() }
    }

    /// The memory from the first element to the last, for a kernel.
    pub(crate) fn view(&self) -> View<'_> {
        self.memory().view(self.offset, self.dtype, reach(&self.shape, &self.strides))
    }

    /// A vector, as one end of some edges.
    pub(crate) fn as_ends(&self) -> Ends<'_> {
        Ends { view: self.view(), len: self.len(), step: self.strides.last().copied().unwrap_or(1) }
    }

    /// The size of the first axis, and the shape of one row.
    pub(crate) fn rows(&self, op: &'static str) -> Result<(usize, &[usize])> {
        let split = self.shape.split_first().map(|(&rows, row)| (rows, row));
        split.ok_or_else(|| Error::shape(op, "needs a tensor with rows, not a single number"))
    }

    pub(crate) fn is_contiguous(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1);
        self.is_empty()
            || axes
                .try_fold(1, |dense, (size, &stride)| (stride == dense).then(|| dense * size))
                .is_some()
    }

    /// Whether a kernel may overwrite the elements, because nothing else can see them.
    pub(crate) fn is_exclusive(&self) -> bool {
        let is_alone = Arc::strong_count(&self.buffer) == 1 && self.nonzeros.is_none();
        is_alone && self.buffer.is_writable() && self.is_contiguous()
    }

    /// Whether both are the same view with the same history.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.buffer, &other.buffer)
            && (self.offset, &self.track) == (other.offset, &other.track)
            && (&self.shape, &self.strides) == (&other.shape, &other.strides)
    }

    pub(crate) fn require_like(&self, op: &'static str, other: &Self) -> Result<()> {
        if self.dtype != other.dtype {
            return Err(unlike(op, self.dtype, other.dtype));
        }
        self.device().require_same(op, other.device())
    }

    /// The narrower type of two tensors that one kernel can take: they are on one device, and are
    /// of one type, or of a 16-bit type and `f32`.
    pub(crate) fn narrower(&self, op: &'static str, other: &Self) -> Result<DType> {
        let dtype = narrower(op, self.dtype, other.dtype)?;
        self.device().require_same(op, other.device()).map(|()| dtype)
    }

    /// The values in the type that they are computed in.
    pub(crate) fn widened(&self) -> Result<Self> {
        self.cast(self.dtype.wide())
    }

    fn check_axis(&self, op: &'static str, axis: usize) -> Result<usize> {
        let size = self.shape.get(axis).copied();
        size.ok_or_else(|| Error::shape(op, format!("shape {:?} has no axis {axis}", self.shape)))
    }
}

pub(crate) fn narrower(op: &'static str, a: DType, b: DType) -> Result<DType> {
    a.beside(b).ok_or_else(|| unlike(op, a, b))
}

fn unlike(op: &'static str, a: DType, b: DType) -> Error {
    Error::dtype(op, format!("one tensor is {a} and another {b}; convert one with `cast`"))
}

/// Sizes must multiply without overflow even when one of them is zero.
fn check_shape(op: &'static str, shape: &[usize]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(Error::shape(
            op,
            format!("a tensor has at most {MAX_RANK} axes, not {}", shape.len()),
        ));
    }
    let count = shape.iter().try_fold(16usize, |count, &size| count.checked_mul(size.max(1)));
    count.map(drop).ok_or_else(|| Error::shape(op, format!("shape {shape:?} is too large")))
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?} on {})", self.dtype, self.shape, self.device())
    }
}
