//! Launches `cuda/splice.cu`, which joins lists on the device. The host pays for a table entry a
//! part, however long the parts are.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::launch::{OP, kernels};
use super::shelf::{Pages, Place, Spot};
use crate::Result;
use crate::backend::shared::{In, Out, pointer, shared};
use crate::backend::{Address, Buffer, Device, IdList, Ptr};

shared! {
    /// `out[to + i] = from[i] * scale + shift`, where a null `from` is `0, 1, 2, ...`.
    #[derive(Pod, Zeroable)]
    struct Part {
        from: In<u32>,
        to: u32,
        len: u32,
        scale: u32,
        shift: u32,
    }
}

kernels! {
    "splice.cu" with [Part];
    c"splice": struct Parts { parts: In<Part>, last: usize, out: Out<u32> }
}

/// A list in the making.
pub(crate) struct Splice<'a> {
    device: &'a Device,
    parts: Vec<Part>,
    len: usize,
    /// Whether all lists were of this device and long enough.
    sound: bool,
    /// The shelf as it was at the first look, which keeps those pages alive.
    pages: Option<Pages>,
    /// The words that the shelf did not have; and for each such part its index, its first word
    /// among these, and its place.
    fresh: Vec<u32>,
    arrivals: Vec<(usize, usize, &'a Place)>,
}

impl Device {
    /// Starts a list of about so many parts.
    pub(crate) fn splice(&self, parts: usize) -> Splice<'_> {
        let (parts, fresh, arrivals) = (Vec::with_capacity(parts), Vec::new(), Vec::new());
        Splice { device: self, parts, len: 0, sound: true, pages: None, fresh, arrivals }
    }
}

impl<'a> Splice<'a> {
    #[inline]
    fn push(&mut self, from: Ptr, len: usize, [scale, shift]: [u32; 2]) {
        // A total past `u32` is refused before the table is used.
        let (from, to) = (pointer(from), self.len as u32);
        self.parts.push(Part { from, to, len: len as u32, scale, shift });
        self.len = self.len.saturating_add(len);
    }

    /// Appends `len` copies of `value`.
    pub fn repeat(&mut self, value: u32, len: usize) {
        self.push(Ptr::NULL, len, [0, value]);
    }

    /// Appends `0..len`.
    pub fn count_up(&mut self, len: usize) {
        self.push(Ptr::NULL, len, [1, 0]);
    }

    /// Appends `id * scale + shift` for each id of `list`.
    pub fn list(&mut self, list: &'a IdList, scale_and_shift: [u32; 2]) {
        self.range(list, 0..list.len(), scale_and_shift);
    }

    /// Like [`list`](Self::list), for some of its positions.
    pub fn range(&mut self, list: &'a IdList, range: std::ops::Range<usize>, affine: [u32; 2]) {
        self.sound &= list.device() == self.device && range.end <= list.len();
        self.push(list.ptr().offset(4 * range.start.min(list.len())), range.len(), affine);
    }

    /// Appends the `len` words at `spot`, plus `shift`; false if the device no longer has them.
    #[inline]
    pub fn shelved(&mut self, spot: Spot, len: usize, shift: u32) -> bool {
        let pages = self.pages.get_or_insert_with(|| self.device.shelf().pages());
        pages.find(spot, len).inspect(|&from| self.push(from, len, [1, shift])).is_some()
    }

    /// Appends the `len` words of a host list, plus `shift`. They stay on the device for the next
    /// time, at `place`, and `fetch` is called for them only if they are not there.
    #[inline]
    pub fn kept<'w>(
        &mut self,
        place: &'a Place,
        len: usize,
        shift: u32,
        fetch: impl FnOnce() -> Result<&'w [u32]>,
    ) -> Result<()> {
        if len == 0 || self.shelved(place.spot(), len, shift) {
            return Ok(());
        }
        let words = fetch()?;
        self.sound &= words.len() == len;
        self.arrivals.push((self.parts.len(), self.fresh.len(), place));
        self.fresh.extend_from_slice(words);
        self.push(Ptr::NULL, len, [1, shift]);
        Ok(())
    }

    /// The list, whose ids the caller knows to be below `bound`.
    pub fn finish(mut self, bound: usize) -> Result<IdList> {
        let device = self.device;
        device.check_graph().that(self.sound, "a part is not within its list")?;
        let _page = (!self.fresh.is_empty()).then(|| self.upload()).transpose()?;
        let longest = self.parts.iter().map(|part| part.len as usize).max().unwrap_or(0);
        let count = self.parts.len();
        device.new_list(self.len, bound, |out| {
            let table = Buffer::share(device, OP, self.parts.into())?;
            let grid = [count, longest.div_ceil(1024).clamp(1, (8192 / count).max(1))];
            device.launch_grid(Parts { parts: pointer(&table), last: bound - 1, out }, grid, 128)
        })
    }

    /// Sends the fresh words to the device, and points their parts at them.
    fn upload(&mut self) -> Result<Arc<Buffer>> {
        let places = self.arrivals.iter().map(|&(_, first, place)| (first, place));
        let (page, start) = self.device.shelf().store(self.device, &self.fresh, places)?;
        for &(part, first, _) in &self.arrivals {
            self.parts[part].from = pointer(page.ptr().offset(4 * (start + first)));
        }
        Ok(page)
    }
}
