//! Where the members of batches keep their prepared forms on a device.
//!
//! Forms are appended to pages, so that a thousand small graphs cost one allocation and one upload.
//! A page counts in the device's budget. It is freed with the last graph that has a form in it, or
//! when memory is short; its graphs then upload their forms again on their next use.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::launch::OP;
use crate::backend::{Address, Buffer, Device, Ptr};
use crate::{DType, Result};

/// The words of a full page, unless one upload is larger.
const PAGE_WORDS: usize = 1 << 22;
/// The low bits of a place are a word of its page, and the others the page's number.
const OFFSET_BITS: u32 = 26;
/// The shelf takes at most this part of the budget. Forms beyond it are uploaded for each batch.
const SHARE_OF_BUDGET: usize = 4;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Page {
    /// Unique among the pages of all devices, and never 0.
    number: u64,
    words: usize,
    used: Mutex<usize>,
    /// `None` once it has been given back.
    buffer: Mutex<Option<Arc<Buffer>>>,
}

/// Where one form of one graph is. A graph that two devices use in turn moves between them.
#[derive(Default)]
pub(crate) struct Place {
    /// Read without a lock, since a batch looks at thousands.
    at: AtomicU64,
    page: Mutex<Option<Arc<Page>>>,
}

/// A place as it once was. Pages are only appended to, so it holds for as long as its page lives.
#[derive(Clone, Copy)]
pub(crate) struct Spot(u64);

impl Place {
    #[inline]
    pub fn spot(&self) -> Spot {
        Spot(self.at.load(std::sync::atomic::Ordering::Acquire))
    }
}

impl Spot {
    /// Whether the form has been on a shelf.
    pub fn is_set(self) -> bool {
        self.0 != 0
    }
}

/// A device's pages, oldest first. The graphs own them, since a page holds its device.
#[derive(Default)]
pub(in crate::backend) struct Shelf(Mutex<Vec<Weak<Page>>>);

/// The number, the size in words and the memory of each page, by ascending number.
pub(super) struct Pages(Vec<(u64, usize, Arc<Buffer>)>);

impl Pages {
    /// The address of the `len` words at a spot, if they are on one of these pages.
    #[inline]
    pub fn find(&self, Spot(at): Spot, len: usize) -> Option<Ptr> {
        let (number, first) = (at >> OFFSET_BITS, (at % (1 << OFFSET_BITS)) as usize);
        let (_, words, buffer) =
            &self.0[self.0.binary_search_by_key(&number, |page| page.0).ok()?];
        (first + len <= *words).then(|| buffer.ptr().offset(4 * first))
    }
}

impl Shelf {
    fn live(&self) -> Vec<Arc<Page>> {
        let mut pages = lock(&self.0);
        pages.retain(|page| page.strong_count() > 0);
        pages.iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn pages(&self) -> Pages {
        let held = |page: Arc<Page>| Some((page.number, page.words, lock(&page.buffer).clone()?));
        let mut pages: Vec<_> = self.live().into_iter().filter_map(held).collect();
        pages.sort_unstable_by_key(|page| page.0);
        Pages(pages)
    }

    /// Frees every page; false if there was none. A batch in the making keeps those that it reads.
    pub fn give_back(&self) -> bool {
        let pages = std::mem::take(&mut *lock(&self.0));
        let buffers = pages.iter().filter_map(|page| lock(&page.upgrade()?.buffer).take());
        buffers.count() > 0
    }

    /// Uploads `words`, and returns their buffer and first word in it. If the shelf has room, each
    /// of `places` is set to its own first word among them.
    pub(super) fn store<'a>(
        &self,
        device: &Device,
        words: &[u32],
        places: impl Iterator<Item = (usize, &'a Place)>,
    ) -> Result<(Arc<Buffer>, usize)> {
        let (page, buffer, start) = self.make_room(device, words.len())?;
        device
            .upload(buffer.view(4 * start, DType::U32, words.len()), bytemuck::cast_slice(words))?;
        let Some(page) = page else { return Ok((buffer, start)) };
        for (first, place) in places.filter(|(first, _)| start + first < 1 << OFFSET_BITS) {
            let mut held = lock(&place.page);
            let at = page.number << OFFSET_BITS | (start + first) as u64;
            place.at.store(at, std::sync::atomic::Ordering::Release);
            *held = Some(page.clone());
        }
        Ok((buffer, start))
    }

    /// Room for `len` words: a page if they may stay, its buffer, and the first word.
    fn make_room(
        &self,
        device: &Device,
        len: usize,
    ) -> Result<(Option<Arc<Page>>, Arc<Buffer>, usize)> {
        static PAGES_MADE: AtomicU64 = AtomicU64::new(0);
        let live = self.live();
        if let Some(page) = live.last()
            && let (mut used, Some(buffer)) = (lock(&page.used), lock(&page.buffer).clone())
            && *used + len <= page.words
        {
            *used += len;
            return Ok((Some(page.clone()), buffer, *used - len));
        }
        // Pages grow with the shelf, so there are few, and a short-lived batch gets just its size.
        let total: usize = live.iter().map(|page| page.words).sum();
        let room = (device.memory_stats().budget / SHARE_OF_BUDGET / 4).saturating_sub(total);
        let words = len.max(total.min(PAGE_WORDS).min(room));
        let buffer = Arc::new(Buffer::new(device, OP, &[words], size_of::<u32>())?);
        let page = (words <= room).then(|| {
            let (number, buffer) =
                (PAGES_MADE.fetch_add(1, Relaxed) + 1, Some(buffer.clone()).into());
            Arc::new(Page { number, words, used: len.into(), buffer })
        });
        lock(&self.0).extend(page.as_ref().map(Arc::downgrade));
        Ok((page, buffer, 0))
    }
}
