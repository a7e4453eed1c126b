//! Derived forms that live and die with their owner.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::Result;

type Shared = Arc<dyn Any + Send + Sync>;

#[derive(Debug)]
struct Entry {
    key: Vec<u64>,
    /// The other owners that the value was derived from. It is dropped once any of them is.
    others: Vec<Weak<dyn Any + Send + Sync>>,
    value: Shared,
}

/// Values found by their type and a key. Higher modules keep device copies and plans here.
#[derive(Debug, Default)]
pub(crate) struct Cache(Mutex<Vec<Entry>>);

impl Cache {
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
        let value = Arc::new(build()?);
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
