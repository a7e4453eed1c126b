//! Products in `f32` with one long axis, such as a layer's with its weight and that weight's
//! gradient. cuBLAS uses no tensor cores at this accuracy, and `cuda/tensor_cores.cuh` does.

use super::files::File;
use super::{Cuda, arguments as args, dense, fold};
use crate::backend::calls::{Convert, Matmul, Matrix, Reduction};
use crate::backend::shared::pointer;
use crate::backend::{Backend, Buffer, Device, Outer};
use crate::shape::Walk;
use crate::{DType, Reduce, Result};

const OP: &str = "matmul";
const LONG: usize = 8192;
/// A short side. The error of a tensor core's sum grows with its length.
const SHORT: std::ops::RangeInclusive<usize> = 32..=1024;

fn is_packed(matrix: &Matrix, strides: [usize; 2]) -> bool {
    [matrix.row_stride, matrix.column_stride] == strides && matrix.view.ptr.0.is_multiple_of(16)
}

/// `None` if the product is left to cuBLAS.
pub(super) fn multiply(cuda: &Cuda, device: &Device, call: &Matmul) -> Option<Result<()>> {
    let Matmul { batch, m, n, k, left, right, accumulate, out } = *call;
    // On other GPUs, TF32 products are not much faster than plain ones.
    let pays = [80, 90, 100].contains(&cuda.context.compute_capability) && !device.tf32();
    let is_short = |len: usize| SHORT.contains(&len) && len.is_multiple_of(4);
    if !(pays && batch == 1 && left.view.dtype == DType::F32 && is_short(n)) || out.ptr.0 % 16 != 0
    {
        None
    } else if m >= LONG && is_short(k) && is_packed(&left, [k, 1]) {
        Some(rows(cuda, device, call))
    } else {
        let fits = is_packed(&left, [1, m]) && is_packed(&right, [n, 1]) && !accumulate;
        (k >= LONG && is_short(m) && fits).then(|| sum_of_rows(cuda, device, call))
    }
}

fn rows(cuda: &Cuda, device: &Device, call: &Matmul) -> Result<()> {
    let Matmul { m, n, k, left, right, accumulate, out, .. } = *call;
    let copy =
        (!is_packed(&right, [n, 1])).then(|| Buffer::new(device, OP, &[k, n], 4)).transpose()?;
    let weight = copy.as_ref().map_or(right.view, |copy| copy.view(0, DType::F32, k * n));
    if copy.is_some() {
        let walk = Walk::new(&[k, n], [&[right.row_stride, right.column_stride], &[n, 1]]);
        dense::convert(cuda, &Convert { walk, from: right.view, to: weight })?;
    }
    let tall = args::Tall {
        rows: m,
        depth: k,
        width: n,
        accumulate: accumulate.into(),
        left: pointer(left.view),
        right: pointer(weight),
        out: pointer(out),
    };
    cuda.launch_grid(File::Tall, c"tall", [fold::blocks([m, n]), 1], 256, &tall)
}

fn sum_of_rows(cuda: &Cuda, device: &Device, call: &Matmul) -> Result<()> {
    let Matmul { m, n, k, left, right, out, .. } = *call;
    let parts = fold::outer_parts(&cuda.context, &[[m, n]]).clamp(1, k / 256);
    let partial = Buffer::new(device, OP, &[parts, m, n], 4)?;
    let sums = partial.view(0, DType::F32, parts * m * n);
    cuda.zero(sums.ptr, 4 * sums.len)?;
    let (left, right) = (left.view, right.view);
    fold::outer(cuda, &[Outer { rows: k, depth: m, width: n, parts, left, right, sums }])?;
    let sum = Reduction {
        by: Reduce::Sum,
        outer: 1,
        len: parts,
        inner: m * n,
        piece: parts,
        input: sums,
        mask: None,
        factors: None,
        out,
        winners: None,
    };
    dense::reduce(cuda, &sum)
}
