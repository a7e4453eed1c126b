//! Launches `cuda/pinned.cu`, which gathers rows that the host keeps.

use std::any::Any;

use super::launch::kernels;
use crate::backend::shared::{In, Out, pointer};
use crate::backend::view::Check;
use crate::backend::{Address, Buffer, Device, IdList, Ptr, View};
use crate::{DType, Result};

kernels! {
    "pinned.cu" with [];
    c"gather_rows": struct GatherRows {
        ids: In<u32>, rows: usize,
        /// A row is `width` pieces of `size` bytes.
        width: usize,
        size: usize, host: In<()>, cache: In<()>, cached: usize, slots: In<u32>, out: Out<()>,
    }
}

const OP: &str = "features";

/// Rows in pinned host memory, of which a GPU has some in its own too. The pinned bytes count in
/// the budget of the shared CPU device.
pub(crate) struct PinnedRows {
    device: Device,
    host: Ptr,
    _owner: Box<dyn Any + Send + Sync>,
    rows: usize,
    row_bytes: usize,
    cache: Option<Cache>,
}

struct Cache {
    rows: Buffer,
    len: usize,
    /// Each row's place in the cache, or else `len`.
    slots: IdList,
}

impl PinnedRows {
    /// Copies `bytes`, which are whole rows of `row_bytes`, and caches the distinct rows `cached`.
    pub fn new(device: &Device, bytes: &[u8], row_bytes: usize, cached: &IdList) -> Result<Self> {
        let (check, cpu) = (Check { device, kernel: OP }, Device::cpu());
        check.that(!bytes.is_empty() && bytes.len().is_multiple_of(row_bytes), "a row is cut")?;
        let rows = bytes.len() / row_bytes;
        check.ids(cached, 0, rows)?;
        let refusal = || cpu.out_of_memory(OP, &[rows], bytes.len());
        let (host, _owner) = device.backend().allocate_pinned(bytes.len())?.ok_or_else(refusal)?;
        if !cpu.allocator().reserve(cpu.backend(), bytes.len()) {
            return Err(refusal());
        }
        // SAFETY: the block is new host memory of this size, which nothing reads yet.
        unsafe { host.host::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        let mut pinned =
            Self { device: device.clone(), host, _owner, rows, row_bytes, cache: None };
        if cached.len() > 0 {
            let (len, slots) = (cached.len(), device.invert(cached, rows)?);
            let rows = Buffer::new(device, OP, &[len], row_bytes)?;
            pinned.gather(cached, rows.view(0, DType::U8, len * row_bytes))?;
            pinned.cache = Some(Cache { rows, len, slots });
        }
        Ok(pinned)
    }

    /// How many rows the GPU has.
    pub fn cached(&self) -> usize {
        self.cache.as_ref().map_or(0, |cache| cache.len)
    }

    /// Writes the rows that `ids` name.
    pub fn gather(&self, ids: &IdList, out: View) -> Result<()> {
        let check = Check { device: &self.device, kernel: OP };
        // A replay could outlive the pinned memory.
        check.that(!self.device.is_recording(), "a replayed step cannot read pinned rows")?;
        check.ids(ids, 0, self.rows)?;
        check.writes(out, out.dtype, &[ids.len(), self.row_bytes.div_ceil(out.dtype.size())])?;
        let cache = self.cache.as_ref().map(|cache| &cache.rows).ptr();
        let size =
            1 << (16 | self.row_bytes | self.host.0 | cache.0 | out.ptr().0).trailing_zeros();
        let (rows, width) = (ids.len(), self.row_bytes / size);
        let kernel = GatherRows {
            ids: pointer(ids),
            rows,
            width,
            size,
            host: pointer(self.host),
            cache: pointer(cache),
            cached: self.cached(),
            slots: pointer(self.cache.as_ref().map(|cache| &cache.slots)),
            out: pointer(out),
        };
        self.device.launch(kernel, rows * width)
    }
}

impl Drop for PinnedRows {
    fn drop(&mut self) {
        Device::cpu().allocator().unreserve(self.rows * self.row_bytes);
    }
}
