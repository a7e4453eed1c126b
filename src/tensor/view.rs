//! Operations that rearrange elements. Most are views and copy nothing.

use super::{Tensor, check_shape, record, record_demands, record_one, record_result};
use crate::backend::calls::Convert;
use crate::shape::{self, Shape, Walk, elements};
use crate::{Error, Result};

impl Tensor {
    /// Writes the elements into a view of the same shape that nothing else reads yet.
    pub(crate) fn copy_into(&self, out: &Self) -> Result<()> {
        let device = self.device();
        if self.is_empty() {
            Ok(())
        } else if self.dtype == out.dtype && self.is_contiguous() && out.is_contiguous() {
            device.join(&[self.view()], out.view())
        } else {
            let walk = Walk::new(&self.shape, [&self.strides, &out.strides]);
            device.convert(&Convert { walk, from: self.view(), to: out.view() })
        }
    }

    /// A row-major copy in memory of its own, without history.
    pub(crate) fn copy(&self) -> Result<Self> {
        let out = self.empty_like("copy", &self.shape)?;
        self.copy_into(&out)?;
        Ok(out)
    }

    /// Makes this tensor safe to overwrite, by copying it if anything else can see its elements.
    pub(crate) fn make_exclusive(&mut self) -> Result<()> {
        if self.is_exclusive() {
            return Ok(());
        }
        // A recording would go on using the old memory.
        if self.device().is_recording() || self.buffer.is_replayed() {
            let problem = "a parameter of a replayed step cannot change while a pass or a view of \
                           it is alive";
            return Err(Error::invalid("replay", problem));
        }
        self.copy().map(|copy| *self = copy)
    }

    /// Replaces the elements. The memory stays the same if it can, for replayed steps to see them.
    pub(crate) fn assign(&mut self, values: &Self) -> Result<()> {
        let values = values.detach().cast(self.dtype)?.to(self.device())?;
        self.make_exclusive()?;
        values.reshape(&self.shape)?.copy_into(self)
    }

    pub(crate) fn contiguous(&self) -> Result<Self> {
        if self.is_contiguous() {
            Ok(self.clone())
        } else {
            Ok(Self { track: self.track.clone(), ..self.copy()? })
        }
    }

    /// The same row-major elements in another shape.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        if shape == self.shape() {
            return Ok(self.clone());
        }
        check_shape("reshape", shape)?;
        if elements(shape) != self.len() {
            return Err(Error::shape(
                "reshape",
                format!("shape {:?} cannot become {shape:?}", self.shape),
            ));
        }
        let sizes = |shape| <[usize]>::iter(shape).copied().filter(|&size| size != 1);
        let out = if !self.is_contiguous() && sizes(shape).eq(sizes(self.shape())) {
            // Only axes of one element come or go, so a view stays a view.
            let mut kept = self.shape.iter().zip(&self.strides).filter(|(size, _)| **size != 1);
            let strides = shape
                .iter()
                .map(|&size| if size == 1 { 1 } else { kept.next().map_or(1, |axis| *axis.1) });
            Self { shape: shape.into(), strides: strides.collect(), ..self.detach() }
        } else {
            Self {
                shape: shape.into(),
                strides: shape::row_major(shape),
                ..self.detach().contiguous()?
            }
        };
        let before = self.shape.clone();
        record_one(self, out, move |grad| grad.reshape(&before))
    }

    /// `[rows, everything else]`, such as the heads of an attention layer side by side.
    pub fn flatten(&self) -> Result<Self> {
        let (rows, row) = self.rows("flatten")?;
        self.reshape(&[rows, elements(row)])
    }

    /// A view with two axes exchanged.
    pub fn transpose(&self, a: usize, b: usize) -> Result<Self> {
        self.check_axis("transpose", a.max(b))?;
        let mut out = self.detach();
        out.shape.swap(a, b);
        out.strides.swap(a, b);
        record_one(self, out, move |grad| grad.transpose(a, b))
    }

    /// A view with the last two axes exchanged.
    pub fn t(&self) -> Result<Self> {
        let last = self.shape.len().max(2) - 1;
        self.transpose(last - 1, last)
    }

    /// A view of `len` positions of `axis` from `start`.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let size = self.check_axis("narrow", axis)?;
        if start > size || len > size - start {
            let problem = format!(
                "{len} positions from {start} are outside axis {axis} of shape {:?}",
                self.shape
            );
            return Err(Error::shape("narrow", problem));
        }
        if len == size {
            return Ok(self.clone());
        }
        let mut out = self.detach();
        out.shape[axis] = len;
        out.offset += start * self.strides[axis] * self.dtype.size();
        let mut outputs = [out];
        record_demands(&[self], &mut outputs, move |grads, demands| {
            let Some(grad) = &grads[0] else { return Ok(vec![]) };
            // A block's destinations are few of its sources' rows, so only those are touched.
            if let Some(sum) = demands[0].so_far.filter(|_| axis == 0 && grad.dtype.is_float()) {
                return sum.narrow(0, start, len)?.add_in_place(grad).map(|()| vec![]);
            }
            Ok(vec![Some(grad.padded(axis, start, size)?)])
        })?;
        let [out] = outputs;
        Ok(out)
    }

    /// The reverse of [`narrow`](Self::narrow): zeros around the values, until `axis` has `size`.
    pub(crate) fn padded(&self, axis: usize, start: usize, size: usize) -> Result<Self> {
        let (mut shape, len) = (self.shape.clone(), self.check_axis("narrow", axis)?);
        shape[axis] = size;
        let whole = Self::zeros_for("narrow", &shape, self.dtype, self.device())?;
        self.copy_into(&whole.narrow(axis, start, len)?)?;
        record_one(self, whole, move |grad| grad.narrow(axis, start, len))
    }

    /// A view that repeats the elements to fill `shape`, under NumPy's rules.
    pub fn broadcast_to(&self, shape: &[usize]) -> Result<Self> {
        check_shape("broadcast_to", shape)?;
        if shape::broadcast("broadcast_to", &self.shape, shape)?[..] != *shape {
            return Err(Error::shape(
                "broadcast_to",
                format!("shape {:?} does not fit into {shape:?}", self.shape),
            ));
        }
        let strides = shape::broadcast_strides(&self.shape, &self.strides, shape.len());
        let before = self.shape.clone();
        record_one(self, Self { shape: shape.into(), strides, ..self.detach() }, move |grad| {
            grad.sum_to(&before)
        })
    }

    /// Joins tensors along an axis that they have.
    pub fn concat(parts: &[&Self], axis: usize) -> Result<Self> {
        let first =
            parts.first().ok_or_else(|| Error::shape("concat", "there are no tensors to join"))?;
        first.check_axis("concat", axis)?;
        let (mut sizes, mut dtype) = (Vec::with_capacity(parts.len()), first.dtype);
        for part in parts {
            first.narrower("concat", part)?;
            dtype = if part.dtype == dtype { dtype } else { dtype.wide() };
            let same = |(index, (a, b))| index == axis || a == b;
            if part.shape.len() != first.shape.len()
                || !first.shape.iter().zip(&part.shape).enumerate().all(same)
            {
                let problem = format!(
                    "shapes {:?} and {:?} differ outside axis {axis}",
                    first.shape, part.shape
                );
                return Err(Error::shape("concat", problem));
            }
            sizes.push(part.shape[axis]);
        }
        let mut shape = first.shape.clone();
        shape[axis] = sizes.iter().fold(0, |total: usize, &size| total.saturating_add(size));
        let out = Self::empty("concat", &shape, dtype, first.device())?;
        if elements(&shape[..axis]) == 1
            && parts.iter().all(|part| part.is_contiguous() && part.dtype == dtype)
        {
            let ranges: Vec<_> = parts.iter().map(|part| part.view()).collect();
            first.device().join(&ranges, out.view())?;
        } else {
            parts
                .iter()
                .zip(out.split(axis, &sizes)?)
                .try_for_each(|(part, room)| part.copy_into(&room))?;
        }
        record_result(parts, out, move |grad, _| {
            Ok(grad.split(axis, &sizes)?.into_iter().map(Some).collect())
        })
    }

    /// Joins tensors of one shape along a new axis.
    pub fn stack(parts: &[&Self], axis: usize) -> Result<Self> {
        let widen = |part: &&Self| {
            let mut shape = part.shape.clone();
            if axis > shape.len() {
                return Err(Error::shape(
                    "stack",
                    format!("shape {shape:?} has no place for axis {axis}"),
                ));
            }
            shape.insert(axis, 1);
            part.reshape(&shape)
        };
        let parts = parts.iter().map(widen).collect::<Result<Vec<_>>>()?;
        Self::concat(&parts.iter().collect::<Vec<_>>(), axis)
    }

    /// Views of consecutive spans of `axis`, whose `sizes` add up to it.
    pub fn split(&self, axis: usize, sizes: &[usize]) -> Result<Vec<Self>> {
        let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
        if total != Some(self.check_axis("split", axis)?) {
            return Err(Error::shape(
                "split",
                format!("sizes {sizes:?} do not add up to axis {axis} of shape {:?}", self.shape),
            ));
        }
        let (whole, mut start) = (self.detach(), 0);
        let part = |&size: &usize| {
            start += size;
            whole.narrow(axis, start - size, size)
        };
        let mut parts = sizes.iter().map(part).collect::<Result<Vec<_>>>()?;
        if self.is_tracked() {
            let shapes: Vec<Shape> = parts.iter().map(|part| part.shape.clone()).collect();
            let (dtype, device) = (self.dtype, self.device().clone());
            record(&[self], &mut parts, move |grads, _| {
                let filled = grads.iter().zip(&shapes).map(|(grad, shape)| {
                    grad.clone().map_or_else(|| Self::zeros(shape, dtype, &device), Ok)
                });
                let filled = filled.collect::<Result<Vec<_>>>()?;
                Ok(vec![Some(Self::concat(&filled.iter().collect::<Vec<_>>(), axis)?)])
            })?;
        }
        Ok(parts)
    }

    /// `[rows, ...]` with ones inserted after the rows until a row has `rank` axes, so that rows
    /// broadcast against each other.
    pub(crate) fn with_row_rank(&self, rank: usize) -> Result<Self> {
        let (rows, row) = self.rows("broadcast")?;
        self.reshape(&shape::with_rows(rows, &shape::padded(row, rank)))
    }
}
