//! The way to the dense kernels: each call is checked against its views, and then launched.

use smallvec::SmallVec;

use super::calls::{
    Convert, Dropout, Gather, Map, Mask, Matmul, Matrix, Noise, Reduction, RowKernel, RowOp,
    Scatter, Source, TopK, Update,
};
use super::device::Device;
use super::view::{Check, View, reach, walked};
use crate::{DType, Result};

impl Noise<'_> {
    pub(super) fn check(&self, check: Check) -> Result<()> {
        self.step.into_iter().try_for_each(|step| check.reads(step, DType::F64, &[1]))
    }
}

fn check_mask(check: Check, mask: Option<Mask>, width: usize) -> Result<()> {
    let Some(Mask { bytes, rows }) = mask else { return Ok(()) };
    check.that(rows > 0, "the mask is empty")?;
    check.reads_flags(bytes, &[rows, width])
}

/// Winners are there exactly if `expected`.
fn check_winners(
    check: Check,
    winners: Option<View>,
    expected: bool,
    shape: &[usize],
) -> Result<()> {
    check.that(winners.is_some() == expected, "only an extremum has winners, and needs them")?;
    winners.into_iter().try_for_each(|winners| check.writes(winners, DType::U32, shape))
}

impl Device {
    fn check(&self, kernel: &'static str) -> Check<'_> {
        Check { device: self, kernel }
    }

    /// Fills the front of `to` with `bytes`.
    pub(crate) fn upload(&self, to: View, bytes: &[u8]) -> Result<()> {
        self.check("upload").writes(to, to.dtype, &[bytes.len().div_ceil(to.dtype.size())])?;
        if bytes.is_empty() { Ok(()) } else { self.backend().upload(to.ptr, bytes) }
    }

    /// Fills `bytes` from the front of `from`.
    pub(crate) fn download(&self, from: View, bytes: &mut [u8]) -> Result<()> {
        self.check("download").reads(
            from,
            from.dtype,
            &[bytes.len().div_ceil(from.dtype.size())],
        )?;
        if bytes.is_empty() { Ok(()) } else { self.backend().download(from.ptr, bytes) }
    }

    pub(crate) fn zero(&self, view: View) -> Result<()> {
        self.check("zero").writes(view, view.dtype, &[0])?;
        if view.len == 0 { Ok(()) } else { self.backend().zero(view.ptr, view.bytes()) }
    }

    /// Copies whole views one after another.
    pub(crate) fn join(&self, parts: &[View], out: View) -> Result<()> {
        let (check, parts) = (self.check("join"), parts.iter().filter(|part| part.len > 0));
        parts.clone().try_for_each(|&part| check.reads(part, out.dtype, &[0]))?;
        let total = parts.clone().map(|part| part.len).fold(0, usize::saturating_add);
        check.writes(out, out.dtype, &[total])?;
        let ranges: SmallVec<[_; 4]> = parts.map(|part| (part.ptr, part.bytes())).collect();
        self.backend().join(&ranges, out.ptr)
    }

    pub(crate) fn map(&self, call: &Map) -> Result<()> {
        let check = self.check("map");
        for (index, input) in call.inputs.iter().enumerate() {
            let reach = walked(&call.walk, index);
            match *input {
                Source::Tensor(view) => check.reads(view, view.dtype, &[reach])?,
                Source::Constant(_) => check.that(reach < usize::MAX, "the walk is malformed")?,
            }
        }
        check.writes(call.out, call.out.dtype, &call.walk.shape)?;
        let views = call.inputs.iter().filter_map(|input| match *input {
            Source::Tensor(view) => Some(view),
            Source::Constant(_) => None,
        });
        self.backend().map(call, check.narrowest(call.out.dtype, views)?)
    }

    pub(crate) fn convert(&self, call: &Convert) -> Result<()> {
        let (check, Convert { walk, from, to }) = (self.check("convert"), call);
        check.reads(*from, from.dtype, &[walked(walk, 0)])?;
        check.writes(*to, to.dtype, &[walked(walk, 1)])?;
        self.backend().convert(call)
    }

    pub(crate) fn dropout(&self, call: &Dropout) -> Result<()> {
        let (check, Dropout { noise, rows, width, row_ids, input, out }) =
            (self.check("dropout"), *call);
        noise.check(check)?;
        row_ids.into_iter().try_for_each(|ids| check.ids(ids, rows, usize::MAX))?;
        check.reads(input, out.dtype, &[rows, width])?;
        check.writes(out, out.dtype, &[rows, width])?;
        self.backend().dropout(call)
    }

    pub(crate) fn reduce(&self, call: &Reduction) -> Result<()> {
        let Reduction { by, outer, len, inner, piece, input, mask, factors, out, winners } = *call;
        let check = self.check("reduce");
        check.that(by == by.in_kernel() && piece > 0, "a kernel sums or picks, in pieces")?;
        check.that(mask.is_none() || (inner, piece) == (1, len), "a mask is for whole rows")?;
        check_mask(check, mask, len)?;
        if let Some((factors, count)) = factors {
            check.that(
                count > 0 && inner.is_multiple_of(count),
                "the factors do not divide a row",
            )?;
            check.reads(factors, out.dtype, &[outer, len, count])?;
        }
        check.reads(input, input.dtype, &[outer, len, inner])?;
        let shape = [outer, len.div_ceil(piece), inner];
        check.writes(out, input.dtype.wide(), &shape)?;
        check_winners(check, winners, by.has_winner(), &shape)?;
        self.backend().reduce(call)
    }

    pub(crate) fn row_kernel(&self, call: &RowKernel) -> Result<()> {
        let (check, RowKernel { op, rows, width, input, out }) = (self.check("rows"), *call);
        let (dtype, mut written) = (input.dtype, (input.dtype, [rows, width]));
        check.reads(input, dtype, &[rows, width])?;
        match op {
            RowOp::Softmax(mask) => check_mask(check, mask, width)?,
            RowOp::SoftmaxGrad { grad } => check.reads(grad, dtype, &[rows, width])?,
            RowOp::CrossEntropy { labels, losses } => {
                check.ids(labels, rows, width)?;
                check.that(!dtype.is_half(), "a loss is computed in a wide type")?;
                check.writes(losses, dtype, &[rows])?;
            }
            RowOp::Dot { other, rows: own, stride } => {
                check.that(own > 0, "there is no row to multiply by")?;
                check.reads(other, dtype, &[own, width])?;
                written = (dtype.wide(), [reach(&[rows], &[stride]), 1]);
            }
        }
        check.writes(out, written.0, &written.1)?;
        self.backend().rows(call)
    }

    pub(crate) fn matmul(&self, call: &Matmul) -> Result<()> {
        let (check, Matmul { batch, m, n, k, left, right, out, .. }) =
            (self.check("matmul"), *call);
        let dtype = left.view.dtype;
        self.require_products("matmul", dtype)?;
        for (matrix, rows, columns) in [(left, m, k), (right, k, n)] {
            let Matrix { view, batch_stride, row_stride, column_stride } = matrix;
            let dense = |(inner, step), (outer, stride)| {
                (step == 1 || inner == 1) && (stride >= inner || outer == 1)
            };
            let (down, across) = ((rows, row_stride), (columns, column_stride));
            check.that(dense(across, down) || dense(down, across), "a matrix is not dense")?;
            let strides = [batch_stride, row_stride, column_stride];
            check.reads(view, dtype, &[reach(&[batch, rows, columns], &strides)])?;
        }
        check.writes(out, if out.dtype == dtype { dtype } else { dtype.wide() }, &[batch, m, n])?;
        self.backend().matmul(self, call)
    }

    pub(crate) fn gather(&self, call: &Gather) -> Result<()> {
        let (check, Gather { rows, width, ids, repeat, winners, input, out }) =
            (self.check("gather"), *call);
        check
            .that(repeat > 0 && (winners.is_none() || out.dtype.is_float()), "nothing to gather")?;
        let sources = [ids.map_or(rows.div_ceil(repeat), |ids| ids.bound()), width];
        ids.into_iter().try_for_each(|ids| check.ids(ids, rows, usize::MAX))?;
        winners.into_iter().try_for_each(|winners| check.reads(winners, DType::U32, &sources))?;
        check.reads(input, out.dtype, &sources)?;
        check.writes(out, out.dtype, &[rows, width])?;
        self.backend().gather(call)
    }

    pub(crate) fn scatter(&self, call: &Scatter) -> Result<()> {
        let (check, Scatter { by, width, ids, offsets, positions, input, out, winners }) =
            (self.check("scatter"), *call);
        check.that(by == by.in_kernel(), "a kernel sums or picks")?;
        check.ids(ids, 1, usize::MAX)?;
        check.ids(offsets, ids.len() + 1, positions.len() + 1)?;
        check.ids(positions, 1, usize::MAX)?;
        check.reads(input, out.dtype, &[positions.bound(), width])?;
        check.writes(out, out.dtype, &[ids.bound(), width])?;
        check_winners(check, winners, by.has_winner(), &[ids.bound(), width])?;
        self.backend().scatter(call)
    }

    pub(crate) fn update(&self, call: &Update) -> Result<()> {
        let (check, dtype, shape) =
            (self.check("update"), call.param.dtype.wide(), [call.param.len]);
        call.proceed.into_iter().try_for_each(|flag| check.reads(flag, DType::F64, &[1]))?;
        check.reads(call.clock, DType::F64, &[2])?;
        check.reads(call.grad, dtype, &shape)?;
        let mut state = [call.param, call.first].into_iter().chain(call.second);
        state.try_for_each(|view| check.writes(view, dtype, &shape))?;
        self.backend().update(call)
    }

    pub(crate) fn top_k(&self, call: &TopK) -> Result<()> {
        let TopK { k, width, num_queries, num_keys, queries, keys, scores, ids, .. } = *call;
        let (check, dtype) = (self.check("top_k"), scores.dtype.wide());
        check.that((1..=num_keys).contains(&k), "there are too few keys")?;
        check.reads(queries, dtype, &[num_queries, width])?;
        check.reads(keys, dtype, &[width, num_keys])?;
        check.writes(scores, dtype, &[num_queries, k])?;
        check.writes(ids, DType::U32, &[num_queries, k])?;
        self.backend().top_k(call)
    }
}

#[cfg(test)]
mod tests {
    use super::super::calls::Gather;
    use super::super::{Buffer, HostIds};
    use crate::{DType, Device, Result};

    #[test]
    fn a_call_that_leaves_its_views_is_refused() -> Result<()> {
        let (device, other) = (Device::cpu(), Device::cpu_builder().build()?);
        let buffer = |device| Buffer::new(device, "test", &[8], 4);
        let (input, out, foreign) = (buffer(&device)?, buffer(&device)?, buffer(&other)?);
        let constant = Buffer::share(&device, "test", vec![0f32; 8].into())?;
        device.zero(input.view(0, DType::F32, 8))?;
        let gather = |ids: &[u32], (out, offset, dtype): (&Buffer, usize, DType)| {
            let ids = HostIds::new(ids.to_vec()).on(&device, "test")?;
            let (input, out) = (input.view(0, DType::F32, 8), out.view(offset, dtype, usize::MAX));
            let (rows, ids, winners) = (ids.len(), Some(&ids), None);
            device.gather(&Gather { rows, width: 2, ids, repeat: 1, winners, input, out })
        };
        gather(&[3, 0, 1, 2], (&out, 0, DType::F32))?;
        for (refused, cause) in [
            (gather(&[4], (&out, 0, DType::F32)), "takes [5, 2]"),
            (gather(&[0; 5], (&out, 0, DType::F32)), "takes [5, 2]"),
            (gather(&[0; 4], (&out, 4, DType::F32)), "has 7"),
            (gather(&[0], (&out, 2, DType::F32)), "has 0"),
            (gather(&[0], (&out, 0, DType::F16)), "of f32"),
            (gather(&[0], (&constant, 0, DType::F32)), "read-only"),
            (gather(&[0], (&foreign, 0, DType::F32)), "separately opened"),
        ] {
            let message = refused.err().map(|error| error.to_string()).unwrap_or_default();
            assert!(message.contains(cause), "`{message}` does not mention `{cause}`");
        }
        Ok(())
    }
}
