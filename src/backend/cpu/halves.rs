//! The 16-bit float types, which the CPU widens to `f32` and computes in that.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use half::{bf16, f16};

use super::elementwise::PIECE;
use super::real::Real;
use super::{Cpu, slice, slice_mut};
use crate::backend::{Buffer, View};
use crate::{DType, Result};

/// `from` holds the bits of `dtype` numbers, and is as long as `to`, whose type is `f32`.
pub(super) fn widen<T: Real>(dtype: DType, from: &[u16], to: &mut [T]) {
    let to: &mut [f32] = bytemuck::cast_slice_mut(to);
    if dtype == DType::F16 {
        return from.reinterpret_cast::<f16>().convert_to_f32_slice(to);
    }
    // The crate's own conversion branches on NaN, and so takes one number at a time.
    to.iter_mut().zip(from).for_each(|(to, &bits)| *to = f32::from_bits(u32::from(bits) << 16));
}

/// The reverse of [`widen`], to the nearest.
pub(super) fn round<T: Real>(dtype: DType, from: &[T], to: &mut [u16]) {
    let from: &[f32] = bytemuck::cast_slice(from);
    if dtype == DType::F16 {
        to.reinterpret_cast_mut::<f16>().convert_from_f32_slice(from);
    } else {
        to.reinterpret_cast_mut::<bf16>().convert_from_f32_slice(from);
    }
}

/// Stands in for a view in a dense kernel that knows no 16-bit types. Other views stay as they are.
pub(super) struct Wide<'a> {
    own: View<'a>,
    copy: Option<Buffer>,
}

impl<'a> Wide<'a> {
    /// For a view that the kernel overwrites.
    pub fn room(own: View<'a>) -> Result<Self> {
        let copy = || Buffer::new(own.device, "widen", &[own.len], size_of::<f32>());
        Ok(Self { own, copy: own.dtype.is_half().then(copy).transpose()? })
    }

    /// For a view that the kernel reads.
    pub fn of(cpu: &Cpu, own: View<'a>) -> Result<Self> {
        let wide = Self::room(own)?;
        wide.each_piece(cpu, |halves, floats| {
            // SAFETY: both are as long as the view, and tasks take disjoint ranges.
            unsafe { widen::<f32>(own.dtype, slice(own, halves.start, halves.len()), floats) }
        });
        Ok(wide)
    }

    pub fn view(&self) -> View<'_> {
        self.copy.as_ref().map_or(self.own, |copy| copy.view(0, DType::F32, self.own.len))
    }

    /// Rounds what the kernel wrote into the view, which was checked to be writable.
    pub fn store(&self, cpu: &Cpu) {
        let own = self.own;
        self.each_piece(cpu, |halves, floats| {
            // SAFETY: as in `of`.
            unsafe { round(own.dtype, floats, slice_mut(own, halves.start, halves.len())) }
        });
    }

    fn each_piece(&self, cpu: &Cpu, work: impl Fn(std::ops::Range<usize>, &mut [f32]) + Sync) {
        let Some(copy) = &self.copy else { return };
        cpu.threads.ranges(self.own.len, PIECE, |range| {
            // SAFETY: the copy is ours and as long as the view, and tasks take disjoint ranges.
            let floats = unsafe { slice_mut(copy, range.start, range.len()) };
            work(range, floats);
        });
    }
}
