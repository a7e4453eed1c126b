//! Pinned host memory through which uploads go. From pinned memory a copy only joins the stream, so
//! the host can prepare the next step while the GPU works on this one.

use cudarc::driver::sys::{self, CUevent, CUstream};

use super::driver::cu;
use crate::Result;
use crate::backend::Ptr;

const SEGMENT_BYTES: usize = 4 << 20;
const SEGMENTS: usize = 8;

struct Segment {
    host: *mut u8,
    /// Follows the last copy out of this segment.
    emptied: CUevent,
}

/// A ring of segments, which grows while the GPU has not yet read the oldest.
#[derive(Default)]
pub(super) struct Staging {
    /// Oldest first; the last is being filled.
    ring: std::collections::VecDeque<Segment>,
    used: usize,
}

impl Staging {
    /// Larger uploads gain nothing from the ring.
    pub const MOST_BYTES: usize = SEGMENTS * SEGMENT_BYTES;

    /// # Safety
    /// The stream's context is current, and `to` is device memory with room for `bytes`.
    pub unsafe fn upload(&mut self, stream: CUstream, mut to: Ptr, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(SEGMENT_BYTES) {
            // SAFETY: the caller's promise. No copy in flight reads the rest of the last segment.
            unsafe {
                let host = self.room(stream, piece.len())?;
                host.copy_from_nonoverlapping(piece.as_ptr(), piece.len());
                cu!(cuMemcpyHtoDAsync_v2(to.0 as u64, host.cast(), piece.len(), stream))?;
            }
            to = to.offset(piece.len());
        }
        Ok(())
    }

    /// The next `len` free bytes, which are at most a segment.
    unsafe fn room(&mut self, stream: CUstream, len: usize) -> Result<*mut u8> {
        let first = self.used.next_multiple_of(64);
        if let Some(last) = self.ring.back().filter(|_| first + len <= SEGMENT_BYTES) {
            self.used = first + len;
            return Ok(last.host.wrapping_add(first));
        }
        // SAFETY: the caller's promise; the events are ours, and the driver writes only `segment`.
        let segment = unsafe {
            self.ring.back().map_or(Ok(()), |last| cu!(cuEventRecord(last.emptied, stream)))?;
            let is_full = self.ring.len() == SEGMENTS;
            let is_next =
                |oldest: &mut Segment| is_full || cu!(cuEventQuery(oldest.emptied)).is_ok();
            if let Some(oldest) = self.ring.pop_front_if(is_next) {
                cu!(cuEventSynchronize(oldest.emptied))?;
                oldest
            } else {
                let mut segment =
                    Segment { host: std::ptr::null_mut(), emptied: std::ptr::null_mut() };
                cu!(cuMemHostAlloc((&raw mut segment.host).cast(), SEGMENT_BYTES, 0))?;
                let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
                cu!(cuEventCreate(&mut segment.emptied, flags))?;
                segment
            }
        };
        let host = segment.host;
        self.ring.push_back(segment);
        self.used = len;
        Ok(host)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: both are ours or null, and the device's stream was drained before it closed.
        unsafe {
            sys::cuEventDestroy_v2(self.emptied);
            sys::cuMemFreeHost(self.host.cast());
        }
    }
}
