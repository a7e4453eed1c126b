//! Derived forms that live and die with their owner.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use crate::Result;

type Shared = Arc<dyn Any + Send + Sync>;

#[derive(Debug)]
struct Entry {
    key: Vec<u64>,
    /// The other owners that the value was derived from. It is dropped once any of them is.
    others: Vec<Weak<dyn Any + Send + Sync>>,
    value: Shared,
}

/// Adds up the time of the outermost builds. It is one for all threads, because a build may hand
/// the builds within it to others.
struct Clock {
    is_running: AtomicBool,
    nanoseconds: AtomicU64,
}

static BUILDS: Clock = Clock::new();

impl Clock {
    const fn new() -> Self {
        Self { is_running: AtomicBool::new(false), nanoseconds: AtomicU64::new(0) }
    }

    /// Runs the clock until the result is dropped; `None` if it is running already.
    fn start(&self) -> Option<Lap<'_>> {
        let was_running = self.is_running.swap(true, Ordering::Relaxed);
        (!was_running).then(|| Lap { clock: self, start: Instant::now() })
    }
}

struct Lap<'a> {
    clock: &'a Clock,
    start: Instant,
}

impl Drop for Lap<'_> {
    fn drop(&mut self) {
        self.clock.nanoseconds.fetch_add(self.start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        self.clock.is_running.store(false, Ordering::Relaxed);
    }
}

/// Values found by their type and a key. Higher modules keep device copies and plans here.
#[derive(Debug, Default)]
pub(crate) struct Cache(Mutex<Vec<Entry>>);

impl Cache {
    /// How long all caches have spent building. A build that starts during another is not added.
    pub fn build_time() -> Duration {
        Duration::from_nanos(BUILDS.nanoseconds.load(Ordering::Relaxed))
    }

    /// Runs `build`, and adds its time to [`build_time`](Self::build_time).
    pub fn timed<T>(build: impl FnOnce() -> T) -> T {
        let _lap = BUILDS.start();
        build()
    }

    pub fn get<T: Any + Send + Sync>(
        &self,
        key: &[u64],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        self.get_joint::<T, ()>(key, &[], build)
    }

    /// A value that also depends on `others`.
    pub fn get_joint<T: Any + Send + Sync, O: Any + Send + Sync>(
        &self,
        key: &[u64],
        others: &[&Arc<O>],
        build: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        let find = |entries: &[Entry]| {
            let found = entries.iter().find(|entry| {
                let addresses = entry.others.iter().map(|other| other.as_ptr().cast::<O>());
                entry.value.is::<T>()
                    && entry.key == key
                    && addresses.eq(others.iter().map(|other| Arc::as_ptr(other)))
            });
            found.and_then(|entry| entry.value.clone().downcast().ok())
        };
        if let Some(value) = find(&self.lock()) {
            return Ok(value);
        }
        // Built outside the lock, because one form may need another.
        let value = Arc::new(Self::timed(build)?);
        let mut entries = self.lock();
        if let Some(earlier) = find(&entries) {
            return Ok(earlier);
        }
        entries.retain(|entry| entry.others.iter().all(|other| other.strong_count() > 0));
        let others = others.iter().map(|other| Arc::<O>::downgrade(other) as Weak<_>).collect();
        entries.push(Entry { key: key.into(), others, value: value.clone() });
        Ok(value)
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::Clock;

    #[test]
    fn only_the_outermost_build_runs_the_clock() {
        let clock = Clock::new();
        let outer = clock.start();
        assert!(outer.is_some() && clock.start().is_none());
        assert!(std::thread::scope(|scope| scope
            .spawn(|| clock.start().is_none())
            .join()
            .unwrap()));
        drop(outer);
        assert!(clock.start().is_some());
    }
}
