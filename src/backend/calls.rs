//! The arguments of the dense kernels. An output is row-major unless it carries strides, and has the
//! inputs' type unless its call says otherwise. 16-bit values are computed with in `f32`, their wide
//! type. No call is empty.

use super::ids::IdList;
use super::view::View;
use crate::ir::{Op, Reduce};
use crate::shape::Walk;

#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Tensor(View<'a>),
    Constant(f64),
}

/// `out` may be a densely read input. Each view is in one 16-bit type or in its wide type.
pub(crate) struct Map<'a> {
    pub op: Op,
    pub walk: Walk<3>,
    pub inputs: [Source<'a>; 3],
    pub out: View<'a>,
}

/// A strided copy with a cast. Floats saturate when they become integers.
pub(crate) struct Convert<'a> {
    pub walk: Walk<2>,
    pub from: View<'a>,
    pub to: View<'a>,
}

/// One dropout mask.
#[derive(Clone, Copy, Default)]
pub(crate) struct Noise<'a> {
    /// The step, an `f64` in device memory so that a replayed step sees it advance.
    pub step: Option<View<'a>>,
    pub salt: u64,
    /// A cell is kept if its bits are at least this.
    pub threshold: u32,
    pub scale: f64,
}

#[derive(Clone, Copy)]
pub(crate) struct Dropout<'a> {
    pub noise: Noise<'a>,
    pub rows: usize,
    pub width: usize,
    /// The `u32` under which each row is hashed; `None` for its position.
    pub row_ids: Option<&'a IdList>,
    pub input: View<'a>,
    pub out: View<'a>,
}

/// A byte for each element of `rows` rows, repeated over further rows.
#[derive(Clone, Copy)]
pub(crate) struct Mask<'a> {
    pub bytes: View<'a>,
    pub rows: usize,
}

/// Folds `[outer, len, inner]` to `[outer, len.div_ceil(piece), inner]`. An extremum is the first
/// best element, NaN if there is one, and 0 with winner `u32::MAX` if all are masked. The factors and
/// the output are in the wide type.
#[derive(Clone, Copy)]
pub(crate) struct Reduction<'a> {
    pub by: Reduce,
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    pub piece: usize,
    pub input: View<'a>,
    /// Only for an extremum with `inner == 1`.
    pub mask: Option<Mask<'a>>,
    /// Only for a sum: `[outer, len, count]` factors, each for an equal part of `inner`, and that
    /// count. A factor of zero leaves its part out.
    pub factors: Option<(View<'a>, usize)>,
    pub out: View<'a>,
    pub winners: Option<View<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) enum RowOp<'a> {
    Softmax(Option<Mask<'a>>),
    /// The input is the softmax's result.
    SoftmaxGrad {
        grad: View<'a>,
    },
    /// Writes each row's loss to `losses`, and its gradient to `out`. It takes only wide types.
    CrossEntropy {
        labels: &'a IdList,
        losses: View<'a>,
    },
    /// Writes each row's product with a row of `other`, whose `rows` repeat, `stride` apart and
    /// in the wide type.
    Dot {
        other: View<'a>,
        rows: usize,
        stride: usize,
    },
}

#[derive(Clone, Copy)]
pub(crate) struct RowKernel<'a> {
    pub op: RowOp<'a>,
    pub rows: usize,
    pub width: usize,
    pub input: View<'a>,
    pub out: View<'a>,
}

/// A stack of matrices. One of the two inner strides is 1.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a> {
    pub view: View<'a>,
    pub batch_stride: usize,
    pub row_stride: usize,
    pub column_stride: usize,
}

/// `[batch, m, k] x [batch, k, n]`, into the factors' type or their wide type.
#[derive(Clone, Copy)]
pub(crate) struct Matmul<'a> {
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    pub left: Matrix<'a>,
    pub right: Matrix<'a>,
    /// Whether the product is added to what `out` holds.
    pub accumulate: bool,
    pub out: View<'a>,
}

/// `out[i] = input[ids[i]]`, or `input[i / repeat]` without `ids`. With `winners`, an element
/// is zero unless the winner beside it is `i` (or `i % repeat`).
#[derive(Clone, Copy)]
pub(crate) struct Gather<'a> {
    pub rows: usize,
    pub width: usize,
    pub ids: Option<&'a IdList>,
    pub repeat: usize,
    pub winners: Option<View<'a>>,
    pub input: View<'a>,
    pub out: View<'a>,
}

/// Folds the input rows `positions[offsets[g]..offsets[g + 1]]` into row `ids[g]` of `out`.
/// A sum adds to what is there. Other rows are left alone.
#[derive(Clone, Copy)]
pub(crate) struct Scatter<'a> {
    pub by: Reduce,
    pub width: usize,
    pub ids: &'a IdList,
    pub offsets: &'a IdList,
    pub positions: &'a IdList,
    pub input: View<'a>,
    pub out: View<'a>,
    pub winners: Option<View<'a>>,
}

/// One optimizer step on one parameter, in place: Adam if there is a `second`, else SGD with
/// momentum `beta1`.
#[derive(Clone, Copy)]
pub(crate) struct Update<'a> {
    pub beta1: f64,
    pub beta2: f64,
    pub epsilon: f64,
    /// Added to the gradient, times the parameter.
    pub coupled_decay: f64,
    /// Shrinks the parameter itself, times the learning rate.
    pub decoupled_decay: f64,
    /// Two `f64`s in device memory: the learning rate, and the step counted from 1.
    pub clock: View<'a>,
    /// An `f64` in device memory. Nothing changes if it is zero.
    pub proceed: Option<View<'a>>,
    pub param: View<'a>,
    pub grad: View<'a>,
    pub first: View<'a>,
    pub second: Option<View<'a>>,
}

/// For each query, the `k` keys of largest dot product or smallest squared distance, best first.
/// Ties go to the lower id, and NaN ranks last.
#[derive(Clone, Copy)]
pub(crate) struct TopK<'a> {
    pub by_distance: bool,
    pub k: usize,
    pub width: usize,
    pub num_queries: usize,
    pub num_keys: usize,
    pub queries: View<'a>,
    /// Transposed: `[width, num_keys]`.
    pub keys: View<'a>,
    pub scores: View<'a>,
    pub ids: View<'a>,
}
