//! Counts a device's bytes, holds them to the budget, and pools freed blocks.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use super::{Backend, MemoryLimit, Ptr};
use crate::Result;
use crate::error::format_bytes;

/// Requests from this size on ask the system what is free now.
const LARGE: usize = 16 << 20;

/// A snapshot of a device's memory, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Held by tensors, and by the forms of graphs that kernels have used.
    pub live: usize,
    /// Freed and kept for reuse.
    pub pooled: usize,
    /// The most that was live since [`Device::reset_peak`](crate::Device::reset_peak).
    pub peak: usize,
    /// The most that live and pooled memory may add up to.
    pub budget: usize,
    /// How many requests the pool could not serve (a count, not bytes).
    pub system_allocations: usize,
}

type Block = (Ptr, usize);

struct Capture {
    thread: ThreadId,
    touched: HashSet<Ptr>,
    born: HashSet<Ptr>,
}

#[derive(Default)]
struct State {
    stats: MemoryStats,
    limit: Option<MemoryLimit>,
    /// Like the peak, but never reset. It bounds the pool.
    high_water: usize,
    pool_disabled: bool,
    /// Oldest first.
    pool: VecDeque<Block>,
    capture: Option<Capture>,
    /// How many recorded steps use each block.
    pins: HashMap<Ptr, usize>,
    /// Blocks that only recorded steps still use. They count as live.
    orphans: Vec<Block>,
}

#[derive(Default)]
pub(super) struct Allocator {
    state: Mutex<State>,
    capturing: AtomicBool,
}

/// Rounds up to a size class, so that steps of slightly different sizes share blocks.
fn size_class(bytes: usize) -> Option<usize> {
    let steps_per_doubling = match bytes {
        0..0x10_0000 => 4,
        0x10_0000..0x100_0000 => 16,
        _ => 32,
    };
    bytes
        .max(1)
        .checked_next_multiple_of(((1 << bytes.max(1).ilog2()) / steps_per_doubling).max(256))
}

impl Allocator {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A block of at least `bytes`; `None` if that is past the budget.
    pub fn allocate(&self, backend: &dyn Backend, bytes: usize) -> Result<Option<Block>> {
        let mut state = self.lock();
        let capacity = if state.pool_disabled { Some(bytes.max(1)) } else { size_class(bytes) };
        let Some(capacity) = capacity.filter(|&size| size <= isize::MAX as usize / 2) else {
            return Ok(None);
        };
        if let Some(block) = state.reuse_within_capture(capacity) {
            return Ok(Some(block));
        }
        let block = match state.pooled_for(capacity).and_then(|index| state.pool.remove(index)) {
            Some(block) => {
                state.stats.pooled -= block.1;
                Some(block)
            }
            None => state.allocate_fresh(backend, capacity)?.map(|ptr| (ptr, capacity)),
        };
        let Some((ptr, capacity)) = block else { return Ok(None) };
        state.count(capacity);
        if let Some(capture) = state.own_capture() {
            capture.born.insert(ptr);
        }
        Ok(Some((ptr, capacity)))
    }

    pub fn free(&self, backend: &dyn Backend, ptr: Ptr, capacity: usize) {
        self.lock().free(backend, (ptr, capacity));
    }

    /// Counts memory that is allocated elsewhere; false if that is past an explicit limit.
    pub fn reserve(&self, backend: &dyn Backend, bytes: usize) -> bool {
        let mut state = self.lock();
        let fits = state.limit.is_none() || state.make_room(backend, bytes);
        if fits {
            state.count(bytes);
        }
        fits
    }

    pub fn unreserve(&self, bytes: usize) {
        self.lock().stats.live -= bytes;
    }

    pub fn stats(&self, backend: &dyn Backend) -> MemoryStats {
        let mut state = self.lock();
        state.refresh_budget(backend);
        state.stats
    }

    /// The budget in the words that it was given in, and the figures as they last were.
    pub fn describe(&self) -> (String, MemoryStats) {
        let state = self.lock();
        let budget = match &state.limit {
            Some(limit) if limit.bytes() <= state.stats.budget as u64 => limit.to_string(),
            _ => format!("{} (what is free)", format_bytes(state.stats.budget as u64)),
        };
        (budget, state.stats)
    }

    pub fn reset_peak(&self) {
        let mut state = self.lock();
        state.stats.peak = state.stats.live;
    }

    pub fn set_limit(&self, backend: &dyn Backend, limit: Option<MemoryLimit>) {
        let mut state = self.lock();
        state.limit = limit;
        state.refresh_budget(backend);
        state.shrink_pool(backend, 0);
    }

    pub fn set_pooling(&self, backend: &dyn Backend, enabled: bool) {
        let mut state = self.lock();
        state.pool_disabled = !enabled;
        state.shrink_pool(backend, 0);
    }

    pub fn release(&self, backend: &dyn Backend) {
        self.lock().shrink_pool(backend, 0);
    }

    /// Starts to note the blocks that this thread uses; false if a capture is under way.
    pub fn begin_capture(&self) -> bool {
        let mut state = self.lock();
        if self.capturing.swap(true, Ordering::SeqCst) {
            return false;
        }
        let thread = thread::current().id();
        state.capture = Some(Capture { thread, touched: HashSet::new(), born: HashSet::new() });
        true
    }

    pub fn is_capturing(&self) -> bool {
        self.lock().own_capture().is_some()
    }

    pub fn touch(&self, ptr: Ptr) {
        if self.capturing.load(Ordering::Relaxed) {
            let mut state = self.lock();
            if state.own_capture().is_some_and(|capture| capture.touched.insert(ptr)) {
                *state.pins.entry(ptr).or_default() += 1;
            }
        }
    }

    /// Whether a recorded step uses the block.
    pub fn is_pinned(&self, ptr: Ptr) -> bool {
        self.lock().pins.contains_key(&ptr)
    }

    /// The blocks that stay reserved until they are passed to `unpin`.
    pub fn end_capture(&self) -> HashSet<Ptr> {
        let mut state = self.lock();
        self.capturing.store(false, Ordering::SeqCst);
        state.capture.take().map(|capture| capture.touched).unwrap_or_default()
    }

    pub fn unpin(&self, backend: &dyn Backend, blocks: &HashSet<Ptr>) {
        let mut state = self.lock();
        state.pins.retain(|ptr, count| {
            *count -= usize::from(blocks.contains(ptr));
            *count > 0
        });
        for block in std::mem::take(&mut state.orphans) {
            state.free(backend, block);
        }
    }
}

impl State {
    fn own_capture(&mut self) -> Option<&mut Capture> {
        self.capture.as_mut().filter(|capture| capture.thread == thread::current().id())
    }

    /// The newest pooled block of this size. While memory is plentiful, one that is up to a quarter
    /// larger serves too, so that batches of changing sizes stop asking the system.
    fn pooled_for(&self, capacity: usize) -> Option<usize> {
        let MemoryStats { live, pooled, budget, .. } = self.stats;
        self.pool.iter().rposition(|block| block.1 == capacity).or_else(|| {
            let sizes =
                capacity..=if live + pooled < budget / 4 { capacity + capacity / 4 } else { 0 };
            let near = (0..self.pool.len()).filter(|&index| sizes.contains(&self.pool[index].1));
            near.min_by_key(|&index| self.pool[index].1)
        })
    }

    fn reuse_within_capture(&mut self, capacity: usize) -> Option<Block> {
        self.own_capture()?;
        let born = &self.capture.as_ref()?.born;
        let fits = |&(ptr, size): &Block| size == capacity && born.contains(&ptr);
        Some(self.orphans.swap_remove(self.orphans.iter().position(fits)?))
    }

    fn count(&mut self, bytes: usize) {
        self.stats.live += bytes;
        self.stats.peak = self.stats.peak.max(self.stats.live);
        self.high_water = self.high_water.max(self.stats.live);
    }

    fn free(&mut self, backend: &dyn Backend, block: Block) {
        if !self.pins.is_empty() && self.pins.contains_key(&block.0) {
            return self.orphans.push(block);
        }
        self.stats.live -= block.1;
        self.stats.pooled += block.1;
        self.pool.push_back(block);
        if self.pool_disabled {
            self.shrink_pool(backend, 0);
        }
    }

    fn refresh_budget(&mut self, backend: &dyn Backend) {
        let free = backend.available().saturating_add(self.stats.live + self.stats.pooled);
        let limit = self.limit.as_ref().map_or(u64::MAX, MemoryLimit::bytes);
        self.stats.budget = free.min(usize::try_from(limit).unwrap_or(usize::MAX));
    }

    /// Shrinks the pool until `bytes` more are within the budget, if they can be.
    fn make_room(&mut self, backend: &dyn Backend, bytes: usize) -> bool {
        let needed = self.stats.live.saturating_add(bytes);
        if bytes >= LARGE || needed > self.stats.budget {
            self.refresh_budget(backend);
        }
        let Some(room) = self.stats.budget.checked_sub(needed) else { return false };
        self.shrink_pool(backend, room);
        true
    }

    fn allocate_fresh(&mut self, backend: &dyn Backend, capacity: usize) -> Result<Option<Ptr>> {
        if !self.make_room(backend, capacity) {
            return Ok(None);
        }
        // Room for the different sizes within one step, but not for every size ever seen.
        self.shrink_pool(backend, 2 * self.high_water + (1 << 20));
        self.stats.system_allocations += 1;
        if let Some(ptr) = backend.allocate(capacity)? {
            return Ok(Some(ptr));
        }
        self.shrink_pool(backend, 0);
        backend.allocate(capacity)
    }

    fn shrink_pool(&mut self, backend: &dyn Backend, most: usize) {
        // Freeing waits for the device, which would break a capture.
        while self.stats.pooled > most && self.capture.is_none() {
            let Some((ptr, capacity)) = self.pool.pop_front() else { break };
            self.stats.pooled -= capacity;
            backend.free(ptr, capacity);
        }
    }
}
