//! Spreads numbered tasks over a device's threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::board::Board;

/// The calling thread works too, so a short job starts without waiting for a thread to wake.
pub(super) struct Threads {
    helpers: Option<rayon::ThreadPool>,
    board: Arc<Board>,
}

/// Hands out each task number once.
pub(super) struct Tasks {
    next: AtomicUsize,
    count: usize,
}

impl Tasks {
    #[inline]
    pub fn take(&self) -> Option<usize> {
        Some(self.next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < self.count)
    }
}

impl Threads {
    /// If the system refuses threads, the caller works alone, and the device's name shows it.
    pub fn new(count: usize) -> Self {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(count - 1);
        let builder = builder.thread_name(|index| format!("fusegraph-{index}"));
        Self { helpers: (count > 1).then(|| builder.build().ok()).flatten(), board: Arc::default() }
    }

    pub fn count(&self) -> usize {
        1 + self.helpers.as_ref().map_or(0, rayon::ThreadPool::current_num_threads)
    }

    /// Runs `worker` on as many threads as are useful. Each takes tasks until none is left.
    pub fn share(&self, count: usize, worker: &(dyn Fn(&Tasks) + Sync)) {
        let tasks = Tasks { next: AtomicUsize::new(0), count };
        match &self.helpers {
            Some(pool) if count > 2 => {
                let helpers = self.count().min(count - 1) - 1;
                self.board.run(pool, helpers, &|| worker(&tasks));
            }
            _ => worker(&tasks),
        }
    }

    /// Runs `work` on `0..len` in pieces of `piece`.
    pub fn ranges(&self, len: usize, piece: usize, work: impl Fn(Range<usize>) + Sync) {
        let piece = piece.max(1);
        self.share(len.div_ceil(piece), &|tasks| {
            while let Some(task) = tasks.take() {
                work(task * piece..len.min((task + 1) * piece));
            }
        });
    }
}
