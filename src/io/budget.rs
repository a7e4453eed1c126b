//! Holds what readers allocate outside tensors to the CPU's memory budget.

use crate::{Device, Result};

/// The bytes that the budget has left.
pub(super) fn room() -> usize {
    let stats = Device::cpu().memory_stats();
    stats.budget.saturating_sub(stats.live)
}

/// Refuses `count` items of `size` bytes if they do not fit.
pub(crate) fn check(op: &'static str, count: usize, size: usize) -> Result<()> {
    Device::check_host(op, count, size)
}

/// An empty vector with room for `count` items.
pub(super) fn vec<T>(count: usize) -> Result<Vec<T>> {
    check("load", count, size_of::<T>())?;
    Ok(Vec::with_capacity(count))
}

/// Makes room for `more` items, each of which costs the reader `size` bytes in the end. The budget
/// is asked only when the vector grows, so this may be called for each row.
pub(super) fn reserve<T>(items: &mut Vec<T>, more: usize, size: usize) -> Result<()> {
    if more > items.capacity() - items.len() {
        let count = (items.len() + more).max(2 * items.capacity());
        check("load", count, size)?;
        items.reserve_exact(count - items.len());
    }
    Ok(())
}

/// `count` copies of `value`.
pub(super) fn repeat<T: Clone>(value: T, count: usize) -> Result<Vec<T>> {
    check("load", count, size_of::<T>())?;
    Ok(vec![value; count])
}
