//! The arguments of the dense kernels. Outputs are row-major unless they carry strides.

use super::Ptr;
use crate::DType;
use crate::plan::Op;
use crate::shape::Walk;

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Tensor(Ptr),
    Constant(f64),
}

/// `out` may be a densely read input.
pub(crate) struct Map {
    pub op: Op,
    pub dtype: DType,
    pub walk: Walk<3>,
    pub inputs: [Source; 3],
    pub out: Ptr,
}

/// A strided copy with a cast. Floats saturate when they become integers.
pub(crate) struct Convert {
    pub walk: Walk<2>,
    pub from: (Ptr, DType),
    pub to: (Ptr, DType),
}

/// One dropout mask.
#[derive(Clone, Copy, Default)]
pub(crate) struct Noise {
    /// The step, an `f64` in device memory so that a replayed step sees it advance.
    pub step: Ptr,
    pub salt: u64,
    /// A cell is kept if its bits are at least this.
    pub threshold: u32,
    pub scale: f64,
}

pub(crate) struct Dropout {
    pub dtype: DType,
    pub noise: Noise,
    pub rows: usize,
    pub width: usize,
    /// The `u32` under which each row is hashed; null for its position.
    pub row_ids: Ptr,
    pub input: Ptr,
    pub out: Ptr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    Max,
    Min,
}

/// A byte for each element of `rows` rows, repeated over further rows. Null keeps everything.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mask {
    pub bytes: Ptr,
    pub rows: usize,
}

/// Folds `[outer, len, inner]` to `[outer, len.div_ceil(piece), inner]`. An extremum is the first
/// best element, NaN if there is one, and 0 with winner `u32::MAX` if all are masked.
pub(crate) struct Reduction {
    pub fold: Fold,
    pub dtype: DType,
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    pub piece: usize,
    pub input: Ptr,
    /// Only for an extremum with `inner == 1`.
    pub mask: Mask,
    pub out: Ptr,
    pub winners: Ptr,
}

#[derive(Clone, Copy)]
pub(crate) enum RowOp {
    Softmax(Mask),
    /// The input is the softmax's result.
    SoftmaxGrad {
        grad: Ptr,
    },
    /// Writes each row's loss to `losses`, and its gradient to `out`.
    CrossEntropy {
        labels: Ptr,
        losses: Ptr,
    },
    /// Writes each row's product with a row of `other`, whose `rows` repeat, `stride` apart.
    Dot {
        other: Ptr,
        rows: usize,
        stride: usize,
    },
}

pub(crate) struct Rows {
    pub op: RowOp,
    pub dtype: DType,
    pub rows: usize,
    pub width: usize,
    pub input: Ptr,
    pub out: Ptr,
}

/// A stack of matrices. One of the two inner strides is 1.
#[derive(Clone, Copy)]
pub(crate) struct Matrix {
    pub ptr: Ptr,
    pub batch_stride: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

/// `[batch, m, k] x [batch, k, n]`.
pub(crate) struct Matmul {
    pub dtype: DType,
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub left: Matrix,
    pub right: Matrix,
    pub out: Ptr,
}

/// `out[i] = input[ids[i]]`, or `input[i / repeat]` if `ids` is null. With `winners`, an element
/// is zero unless the winner beside it is `i` (or `i % repeat`).
pub(crate) struct Gather {
    pub dtype: DType,
    pub rows: usize,
    pub width: usize,
    pub ids: Ptr,
    pub repeat: usize,
    pub winners: Ptr,
    pub input: Ptr,
    pub out: Ptr,
}

/// Folds the input rows of each [`Groups`](crate::topology::Groups) entry into its row of `out`.
/// A sum adds to what is there. Other rows are left alone.
pub(crate) struct Scatter {
    pub fold: Fold,
    pub dtype: DType,
    pub groups: usize,
    pub width: usize,
    pub ids: Ptr,
    pub offsets: Ptr,
    pub positions: Ptr,
    pub input: Ptr,
    pub out: Ptr,
    pub winners: Ptr,
}

/// One optimizer step on one parameter, in place: Adam if `second` is not null, else SGD with
/// momentum `beta1`.
#[derive(Clone, Copy)]
pub(crate) struct Update {
    pub dtype: DType,
    pub len: usize,
    pub beta1: f64,
    pub beta2: f64,
    pub epsilon: f64,
    /// Added to the gradient, times the parameter.
    pub coupled_decay: f64,
    /// Shrinks the parameter itself, times the learning rate.
    pub decoupled_decay: f64,
    /// Two `f64`s in device memory: the learning rate, and the step counted from 1.
    pub clock: Ptr,
    pub param: Ptr,
    pub grad: Ptr,
    pub first: Ptr,
    pub second: Ptr,
}

/// For each query, the `k` keys of largest dot product or smallest squared distance, best first.
/// Ties go to the lower id, and NaN ranks last.
pub(crate) struct TopK {
    pub dtype: DType,
    pub by_distance: bool,
    pub k: usize,
    pub width: usize,
    pub num_queries: usize,
    pub num_keys: usize,
    pub queries: Ptr,
    /// Transposed: `[width, num_keys]`.
    pub keys: Ptr,
    pub scores: Ptr,
    pub ids: Ptr,
}
