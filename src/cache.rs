//! Where compiled kernels and downloaded data sets are kept.

use std::path::PathBuf;

pub(crate) fn folder() -> Option<PathBuf> {
    let named = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let user_cache =
        || named("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    named("FUSEGRAPH_CACHE").or_else(|| Some(user_cache()?.join("fusegraph")))
}
