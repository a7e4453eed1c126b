//! Where the values of a batch's edges lie.

use super::batch::{IndexList, MAX_BATCH};
use crate::backend::cpu::lanes::prefetch;

const LINE: usize = 64;
/// How far ahead to ask for rows that are read at random. Further, and they leave the first-level
/// cache again before their turn.
pub(super) const EDGES_AHEAD: u8 = 12;
/// How far ahead to ask for rows that are used in order. A processor's own prefetching falls
/// behind on them, with so many random reads in between.
pub(super) const ROWS_AHEAD: usize = 4;

/// A [`Location`](super::code::Location) resolved for one thread.
#[derive(Clone, Copy)]
pub(super) struct BatchRows<'a, T> {
    pub base: *const T,
    pub index: &'a IndexList,
    pub stride: usize,
    pub head_stride: usize,
    /// [`EDGES_AHEAD`], or 0 if the rows need no request.
    pub ahead: u8,
    /// How many elements ahead they are requested, if they are read in order.
    pub skip: usize,
}

impl<T> BatchRows<'_, T> {
    #[inline(always)]
    pub fn at(&self, edge: usize, head: usize) -> *const T {
        let row = self.index[edge % (2 * MAX_BATCH)] as usize;
        self.base.wrapping_add(row * self.stride + head * self.head_stride)
    }

    /// The row that the same loop reads a little later.
    #[inline(always)]
    pub fn later(&self, edge: usize, head: usize) -> *const T {
        self.at(edge + usize::from(self.ahead), head).wrapping_add(self.skip)
    }

    /// Whether [`later`](Self::later) is another row.
    #[inline(always)]
    pub fn moves(&self) -> bool {
        self.ahead > 0 || self.skip > 0
    }

    /// Asks for the start of [`later`](Self::later)'s row.
    #[inline(always)]
    pub fn request(&self, edge: usize) {
        if self.ahead > 0 {
            request(self.later(edge, 0), self.stride.min(2048 / size_of::<T>()));
        }
    }
}

/// Asks for the cache lines of `len` elements, but for a last one that they only reach into.
#[inline(always)]
pub(super) fn request<T>(first: *const T, len: usize) {
    for line in 0..(len * size_of::<T>()).div_ceil(LINE) {
        prefetch(first.cast::<u8>().wrapping_add(line * LINE));
    }
}

/// The sizes of a value.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub heads: usize,
    pub width: usize,
}

impl Extent {
    /// As one long head, if the heads of all `rows` lie back to back.
    #[inline(always)]
    pub fn flattened<T>(self, rows: &[BatchRows<T>]) -> Self {
        let adjacent = rows.iter().all(|rows| rows.head_stride == self.width);
        if adjacent { Self { heads: 1, width: self.heads * self.width } } else { self }
    }
}
