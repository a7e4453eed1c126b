//! Launches `cuda/sort.cu`, which groups edges by one end.

use super::launch::{BLOCK, kernels};
use crate::Result;
use crate::backend::shared::{In, Out, pointer};
use crate::backend::{Address, Device, IdList, Ptr};

kernels! {
    "sort.cu" with [];
    c"count_digits": struct CountDigits {
        keys: In<u32>, len: usize, shift: usize, chunk: usize, warps: usize, counts: Out<u32>,
    }
    c"place_keys": struct PlaceKeys {
        keys: In<u32>, edges: In<u32>, others: In<u32>, len: usize, shift: usize, chunk: usize,
        warps: usize, starts: In<u32>, sorted_keys: Out<u32>, sorted_edges: Out<u32>,
        neighbors: Out<u32>,
    }
    c"find_offsets": struct FindOffsets { keys: In<u32>, len: usize, rows: usize, offsets: Out<u32> }
}

/// Edges grouped by one end, on a device. Row `r` owns positions `offsets[r]..offsets[r + 1]`, and
/// within a row, edge ids ascend.
#[derive(Clone)]
pub(crate) struct Sorted {
    pub offsets: IdList,
    pub neighbors: IdList,
}

impl Device {
    /// Groups edges by their `keys`, which are below `rows`. Also returns the edge at each position.
    pub(crate) fn sort_edges(
        &self,
        rows: usize,
        keys: &IdList,
        others: &IdList,
    ) -> Result<(Sorted, IdList)> {
        let len = keys.len();
        let (sorted_keys, neighbors, edges) = self.sort(rows, keys, others)?;
        let offsets = self.new_list(rows + 1, len + 1, |offsets| {
            self.launch(FindOffsets { keys: pointer(&sorted_keys), len, rows, offsets }, rows + 1)
        })?;
        Ok((Sorted { offsets, neighbors }, edges))
    }

    /// The positions of `keys` in ascending order of the keys. Equal keys keep their order.
    pub(crate) fn sorting_order(&self, keys: &IdList) -> Result<IdList> {
        Ok(self.sort(keys.bound(), keys, keys)?.2)
    }

    /// The keys, the others and the positions, in the order of the keys.
    fn sort(
        &self,
        rows: usize,
        keys: &IdList,
        others: &IdList,
    ) -> Result<(IdList, IdList, IdList)> {
        const DIGITS: usize = 256;
        let (len, check) = (keys.len(), self.check_graph());
        check.ids(keys, 0, rows)?;
        check.ids(others, len, usize::MAX)?;
        let passes =
            (usize::BITS - rows.saturating_sub(1).leading_zeros()).div_ceil(8).max(1) as usize;
        let chunk = len.div_ceil(2048).next_multiple_of(128).max(256);
        let warps = len.div_ceil(chunk);

        // The passes alternate between two lists of keys and two of edges, and end in `edges`.
        let (edges, neighbors) = (self.words(len)?, self.words(len)?);
        let scratch = self.words(DIGITS * warps + len * if passes > 1 { 3 } else { 1 })?;
        let list = |index: usize| scratch.ptr().offset(4 * (DIGITS * warps + index * len));
        let mut from = (keys.ptr(), Ptr::NULL);
        for pass in 0..passes {
            let (shift, left) = (8 * pass, passes - 1 - pass);
            let to = if left % 2 == 0 { (list(0), edges.ptr()) } else { (list(1), list(2)) };
            let (keys, counts) = (pointer(from.0), pointer(&scratch));
            self.launch(CountDigits { keys, len, shift, chunk, warps, counts }, 32 * warps)?;
            self.scan(scratch.ptr(), DIGITS * warps)?;
            let place = PlaceKeys {
                keys,
                edges: pointer(from.1),
                others: pointer(others),
                len,
                shift,
                chunk,
                warps,
                starts: pointer(&scratch),
                sorted_keys: pointer(to.0),
                sorted_edges: pointer(to.1),
                neighbors: pointer((left == 0).then_some(&neighbors)),
            };
            self.launch_grid(place, [(32 * warps).div_ceil(BLOCK), 1], BLOCK)?;
            from = to;
        }
        Ok((
            IdList::assume_within(scratch.into(), DIGITS * warps, len, rows),
            IdList::assume(neighbors, len, others.bound()),
            IdList::assume(edges, len, len),
        ))
    }
}
