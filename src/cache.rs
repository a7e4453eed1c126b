//! Where compiled kernels and downloaded data sets are kept.

use std::path::PathBuf;

pub(crate) fn folder() -> Option<PathBuf> {
    let named = std::env::var_os("FUSEGRAPH_CACHE").filter(|path| !path.is_empty());
    named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("fusegraph")))
}
