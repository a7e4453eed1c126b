//! Launches `cuda/lists.cu`: prefix sums, and small operations on lists of ids.

use super::launch::{BLOCK, OP, check_len, kernels};
use crate::backend::shared::{In, Out, pointer};
use crate::backend::view::Check;
use crate::backend::{Address, Buffer, Device, IdList, Ptr, View};
use crate::dtype::Precision;
use crate::{DType, Result};

kernels! {
    "lists.cu" with [];
    c"sum_chunks": struct SumChunks { values: In<u32>, len: usize, chunk: usize, sums: Out<u32> }
    c"scan_chunks": struct ScanChunks { values: Out<u32>, len: usize, chunk: usize, sums: In<u32> }
    c"take": struct Take { table: In<u32>, ids: In<u32>, len: usize, last: usize, out: Out<u32> }
    c"invert": struct Invert { ids: In<u32>, len: usize, out: Out<u32> }
    c"count_differences": struct CountDifferences {
        left: In<u32>, right: In<u32>, value: usize, len: usize, counts: Out<u32>,
    }
    c"count_edges": struct CountEdges { offsets: In<u32>, rows: In<u32>, len: usize, counts: Out<u32> }
    c"expand": struct Expand {
        sums: In<u32>, entries: usize, offsets: In<u32>, rows: In<u32>, total: usize, last: usize,
        out: Out<u32>,
    }
    c"degree_powers": struct DegreePowers {
        offsets: In<u32>, rows: usize, least: f64, power: f64, wide: usize, out: Out<()>,
    }
}

/// What each id of a list is compared with.
#[derive(Clone, Copy)]
pub(crate) enum Other<'a> {
    List(&'a IdList),
    Value(u32),
}

impl Device {
    pub(super) fn check_graph(&self) -> Check<'_> {
        Check { device: self, kernel: OP }
    }

    /// Uninitialised room for `len` ids.
    pub(super) fn words(&self, len: usize) -> Result<Buffer> {
        Buffer::new(self, OP, &[len], size_of::<u32>())
    }

    /// A list that `fill` writes whole, with ids below `bound`. It is not called if there are none.
    pub(super) fn new_list(
        &self,
        len: usize,
        bound: usize,
        fill: impl FnOnce(Out<u32>) -> Result<()>,
    ) -> Result<IdList> {
        check_len(len)?;
        self.check_graph().that(len == 0 || bound > 0, "there is no node for an id to name")?;
        let buffer = self.words(len)?;
        if len > 0 {
            fill(pointer(&buffer))?;
        }
        Ok(IdList::assume(buffer, len, bound))
    }

    /// Replaces the `len` words at `values` by the sum of those before each, wrapping.
    pub(super) fn scan(&self, values: Ptr, len: usize) -> Result<()> {
        const ROUND: usize = 8 * BLOCK;
        let chunk = len.div_ceil(512).next_multiple_of(ROUND).max(4 * ROUND);
        let grid = [len.div_ceil(chunk), 1];
        let sums = (grid[0] > 1).then(|| self.words(grid[0])).transpose()?;
        if sums.is_some() {
            let sum = SumChunks { values: pointer(values), len, chunk, sums: pointer(&sums) };
            self.launch_grid(sum, grid, BLOCK)?;
        }
        let scan = ScanChunks { values: pointer(values), len, chunk, sums: pointer(&sums) };
        self.launch_grid(scan, grid, BLOCK)
    }

    /// Waits for word `index` of `buffer`.
    pub(super) fn read_word(&self, buffer: &Buffer, index: usize) -> Result<usize> {
        let mut bytes = [0; 4];
        self.download(buffer.view(4 * index, DType::U32, 1), &mut bytes)?;
        Ok(u32::from_ne_bytes(bytes) as usize)
    }

    /// `table[id]` for each of `ids`. The caller knows those entries to be below `bound`.
    pub(crate) fn take(&self, table: &IdList, ids: &IdList, bound: usize) -> Result<IdList> {
        self.check_graph().ids(table, 0, usize::MAX)?;
        self.check_graph().ids(ids, 0, table.len())?;
        let (table, len, ids) = (pointer(table), ids.len(), pointer(ids));
        self.new_list(len, bound, |out| {
            self.launch(Take { table, ids, len, last: bound - 1, out }, len)
        })
    }

    /// For each of `0..count`, its position among the distinct `ids`, or else `ids.len()`.
    pub(crate) fn invert(&self, ids: &IdList, count: usize) -> Result<IdList> {
        self.check_graph().ids(ids, 0, count)?;
        let (len, mut absent) = (ids.len(), self.splice(1));
        absent.repeat(len as u32, count);
        let table = absent.finish(len + 1)?;
        self.launch(Invert { ids: pointer(ids), len, out: pointer(&table) }, len)?;
        Ok(table)
    }

    /// The positions at which `ids` differ from `other`, ascending. Unless their `count` is known,
    /// it is read back.
    pub(crate) fn differences(
        &self,
        ids: &IdList,
        other: Other,
        count: Option<usize>,
    ) -> Result<IdList> {
        let (len, check) = (ids.len(), self.check_graph());
        check.ids(ids, 0, usize::MAX)?;
        let (right, value) = match other {
            Other::List(list) => check.ids(list, len, usize::MAX).map(|()| (list.ptr(), 0))?,
            Other::Value(value) => (Ptr::NULL, value as usize),
        };
        let (left, right, sums) = (pointer(ids), pointer(right), self.words(len + 1)?);
        self.launch(CountDifferences { left, right, value, len, counts: pointer(&sums) }, len + 1)?;
        self.expand(&sums, len, count, len, None)
    }

    /// The positions that `offsets` give each of `rows`, row after row. Their count is read back.
    pub(crate) fn positions_of_rows(&self, offsets: &IdList, rows: &IdList) -> Result<IdList> {
        let (len, check) = (rows.len(), self.check_graph());
        check.ids(offsets, 1, usize::MAX)?;
        check.ids(rows, 0, offsets.len() - 1)?;
        let sums = self.words(len + 1)?;
        let count = CountEdges {
            offsets: pointer(offsets),
            rows: pointer(rows),
            len,
            counts: pointer(&sums),
        };
        self.launch(count, len + 1)?;
        self.expand(&sums, len, None, offsets.bound() - 1, Some([offsets, rows]))
    }

    /// Scans the counts of `entries` in `sums`, and makes so many ids for each.
    fn expand(
        &self,
        sums: &Buffer,
        entries: usize,
        total: Option<usize>,
        bound: usize,
        rows: Option<[&IdList; 2]>,
    ) -> Result<IdList> {
        self.scan(sums.ptr(), entries + 1)?;
        let total = total.map_or_else(|| self.read_word(sums, entries), Ok)?;
        let [offsets, rows] = [0, 1].map(|index| pointer(rows.map(|lists| lists[index])));
        self.new_list(total, bound, |out| {
            let (sums, last) = (pointer(sums), bound - 1);
            self.launch(Expand { sums, entries, offsets, rows, total, last, out }, total)
        })
    }

    /// Writes `max(degree, least) ^ power` for each row of `offsets`.
    pub(crate) fn degree_powers(
        &self,
        offsets: &IdList,
        [least, power]: [f64; 2],
        out: View,
    ) -> Result<()> {
        let (rows, check) = (out.len, self.check_graph());
        check.ids(offsets, rows + 1, usize::MAX)?;
        check.writes(out, out.dtype.wide(), &[rows])?;
        let wide = match out.dtype.precision(OP)? {
            Precision::F32 => 0,
            Precision::F64 => 1,
        };
        let (offsets, out) = (pointer(offsets), pointer(out));
        self.launch(DegreePowers { offsets, rows, least, power, wide, out }, rows)
    }
}
