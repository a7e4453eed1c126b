//! Borrowed spans of device memory, and the checks that stand between them and a kernel.

use super::buffer::{Address, Ptr};
use super::device::Device;
use super::ids::IdList;
use crate::shape::{Walk, elements};
use crate::{DType, Error, Result};

/// `len` elements of `dtype` that lie within one live buffer. Only a buffer makes one.
#[derive(Clone, Copy)]
pub(crate) struct View<'a> {
    pub(super) device: &'a Device,
    pub(super) ptr: Ptr,
    pub(super) dtype: DType,
    pub(super) len: usize,
    pub(super) writable: bool,
}

impl Address for View<'_> {
    #[inline(always)]
    fn ptr(&self) -> Ptr {
        self.ptr
    }
}

impl View<'_> {
    pub(super) fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }
}

/// Compares the arguments of one kernel with the sizes that it will use. A failure is a fault of
/// the layers above, and is an error instead of an overrun.
#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub device: &'a Device,
    pub kernel: &'static str,
}

impl Check<'_> {
    pub fn that(self, holds: bool, problem: &str) -> Result<()> {
        if holds { Ok(()) } else { Err(Error::invalid(self.kernel, problem)) }
    }

    pub fn reads(self, view: View, dtype: DType, shape: &[usize]) -> Result<()> {
        self.device.require_same(self.kernel, view.device)?;
        if view.dtype == dtype && view.len >= elements(shape) {
            return Ok(());
        }
        let View { len, dtype: own, .. } = view;
        let problem = format!("the kernel takes {shape:?} of {dtype}, and has {len} of {own}");
        Err(Error::shape(self.kernel, problem))
    }

    pub fn writes(self, view: View, dtype: DType, shape: &[usize]) -> Result<()> {
        self.that(view.writable, "an output is read-only")?;
        self.reads(view, dtype, shape)
    }

    /// The type that a kernel on these views is compiled for: the narrowest, which all must be or be
    /// computed in.
    pub fn narrowest<'v>(
        self,
        wide: DType,
        views: impl IntoIterator<Item = View<'v>>,
    ) -> Result<DType> {
        let found = views.into_iter().try_fold(wide, |found, view| found.beside(view.dtype));
        found.ok_or_else(|| Error::dtype(self.kernel, "no kernel takes these types together"))
    }

    /// Flags are a byte each, of either byte type.
    pub fn reads_flags(self, view: View, shape: &[usize]) -> Result<()> {
        self.reads(view, if view.dtype == DType::Bool { DType::Bool } else { DType::U8 }, shape)
    }

    /// At least `len` ids, all below `bound`.
    pub fn ids(self, ids: &IdList, len: usize, bound: usize) -> Result<()> {
        self.that(ids.bound() <= bound, "an id is out of range")?;
        self.reads(ids.view(), DType::U32, &[len])
    }
}

/// The elements from the first that `strides` reach over `shape` to the last.
pub(crate) fn reach(shape: &[usize], strides: &[usize]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    let steps = shape.iter().zip(strides).map(|(size, &stride)| (size - 1).saturating_mul(stride));
    steps.fold(1, usize::saturating_add)
}

/// [`reach`] of one tensor of a walk; too far if the walk is malformed.
pub(super) fn walked<const N: usize>(walk: &Walk<N>, which: usize) -> usize {
    let (shape, strides) = (&walk.shape, &walk.strides[which]);
    let is_sound =
        (1..=crate::shape::MAX_RANK).contains(&shape.len()) && shape.len() == strides.len();
    if is_sound { reach(shape, strides) } else { usize::MAX }
}
