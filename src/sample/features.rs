//! Features for sampled batches, which need not fit the device.

use std::cmp::Reverse;

use crate::backend::{HostIds, PinnedRows};
use crate::shape::{elements, with_rows};
use crate::{DType, Device, Error, Ids, Result, Tensor};

const OP: &str = "features";

/// A row for each node, from which a device gathers the rows of a batch.
///
/// Rows that fit a GPU's share of memory are all kept there. Otherwise they are copied to pinned
/// host memory, which the GPU reads by itself, and it keeps only the most used ones. The rows are
/// constants: no gradient reaches them.
///
/// ```
/// use fusegraph::sample::FeatureStore;
/// use fusegraph::{Device, HeteroGraph, Ids, Tensor};
///
/// let graph = HeteroGraph::homogeneous(4, &[1, 2, 2, 0], &[0, 0, 1, 3])?;
/// let store = FeatureStore::builder(&Tensor::randn(&[4, 100], 0, &Device::cpu())?)
///     .cache_bytes(1000)
///     .uses(&graph.sole_relation()?.out_degrees())
///     .build(&Device::auto()?)?;
/// assert_eq!(store.gather(&Ids::new(&[3, 2])?)?.shape(), [2, 100]);
/// # Ok::<(), fusegraph::Error>(())
/// ```
pub struct FeatureStore {
    rows: Rows,
    shape: Vec<usize>,
    dtype: DType,
    device: Device,
}

enum Rows {
    Resident(Tensor),
    Pinned(PinnedRows),
}

/// Settings for a [`FeatureStore`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FeatureStoreBuilder {
    rows: Tensor,
    cache_bytes: Option<usize>,
    uses: Option<Vec<usize>>,
}

impl FeatureStore {
    /// Starts a store of `rows`, which may be of any type and on any device.
    pub fn builder(rows: &Tensor) -> FeatureStoreBuilder {
        FeatureStoreBuilder { rows: rows.detach(), cache_bytes: None, uses: None }
    }

    /// The rows that `ids` name, on the store's device. Ids that are there already, as those of a
    /// block drawn on it are, do not visit the host.
    pub fn gather(&self, ids: &Ids) -> Result<Tensor> {
        let pinned = match &self.rows {
            Rows::Resident(rows) => return rows.gather(ids),
            Rows::Pinned(pinned) => pinned,
        };
        let (count, shape) = (self.shape[0], with_rows(ids.len(), &self.shape[1..]));
        ids.require_below("gather", "row", count)?;
        let out = Tensor::empty("gather", &shape, self.dtype, &self.device)?;
        pinned.gather(&*ids.below(count, &self.device)?, out.view()).map(|()| out)
    }

    /// How many rows are in the device's own memory.
    pub fn cached_rows(&self) -> usize {
        match &self.rows {
            Rows::Resident(_) => self.shape[0],
            Rows::Pinned(pinned) => pinned.cached(),
        }
    }
}

impl FeatureStoreBuilder {
    /// The most memory to take on a GPU. The default is half of what its budget has left. A cache
    /// of only some rows spends 4 bytes of this for each row of the store, to find them.
    pub fn cache_bytes(self, bytes: usize) -> Self {
        Self { cache_bytes: Some(bytes), ..self }
    }

    /// How often each row is expected to be read: the nodes' out-degrees, or counts from a few
    /// sampled batches. The highest are cached. Among equals, and by default, the first rows are.
    pub fn uses(self, uses: &[usize]) -> Self {
        Self { uses: Some(uses.into()), ..self }
    }

    /// Places the rows for `device`. A CPU reads them where they are.
    pub fn build(self, device: &Device) -> Result<FeatureStore> {
        let (count, row) = self.rows.rows(OP)?;
        crate::topology::check_count("rows", count)?;
        if let Some(uses) = self.uses.as_ref().filter(|uses| uses.len() != count) {
            return Err(Error::shape(OP, format!("{} uses for {count} rows", uses.len())));
        }
        let (dtype, shape) = (self.rows.dtype(), self.rows.shape().to_vec());
        let row_bytes = elements(row) * dtype.size();
        let room = self.cache_bytes.unwrap_or_else(|| {
            let stats = device.memory_stats();
            stats.budget.saturating_sub(stats.live) / 2
        });
        let is_there = self.rows.device() == device && self.cache_bytes.is_none();
        let rows = if is_there || device.capabilities().host_memory || count * row_bytes <= room {
            Rows::Resident(self.rows.to(device)?.contiguous()?)
        } else {
            crate::io::budget::check(OP, count, row_bytes)?;
            let cached = room.saturating_sub(count * size_of::<u32>()) / row_bytes;
            let cached = HostIds::new(self.most_used(cached)).on(device, OP)?;
            Rows::Pinned(PinnedRows::new(device, &self.rows.to_bytes()?, row_bytes, &cached)?)
        };
        Ok(FeatureStore { rows, shape, dtype, device: device.clone() })
    }

    /// The `wanted` most used rows, which are fewer than all, ascending.
    fn most_used(&self, wanted: usize) -> Vec<u32> {
        let Some(uses) = &self.uses else { return (0..wanted as u32).collect() };
        let mut rows: Vec<u32> = (0..uses.len() as u32).collect();
        rows.select_nth_unstable_by_key(wanted, |&row| (Reverse(uses[row as usize]), row));
        rows.truncate(wanted);
        rows.sort_unstable();
        rows
    }
}

impl std::fmt::Debug for FeatureStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { dtype, shape, device, .. } = self;
        write!(f, "FeatureStore({dtype} {shape:?}, {} rows on {device})", self.cached_rows())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_used_rows_are_cached_and_the_first_among_equals() {
        let builder = FeatureStore::builder(&Tensor::randn(&[5], 0, &Device::cpu()).unwrap());
        assert_eq!(builder.most_used(2), [0, 1]);
        assert_eq!(builder.uses(&[1, 4, 0, 9, 4]).most_used(2), [1, 3]);
    }
}
