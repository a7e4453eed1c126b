//! What the fuzz targets share.

use std::path::Path;

use fusegraph::{Device, Error};

/// Runs `test` in an empty folder, under a budget far below the fuzzer's own memory limit.
pub fn in_scratch(test: impl FnOnce(&Path)) {
    static LIMIT: std::sync::Once = std::sync::Once::new();
    LIMIT.call_once(|| Device::cpu().set_memory_limit(Some("64MiB".parse().unwrap())));
    test(tempfile::tempdir().unwrap().path());
}

/// A reader may accept its input, blame a file, or run out of budget.
pub fn check<T>(result: fusegraph::Result<T>) {
    match result {
        Ok(_) | Err(Error::Format { .. } | Error::Io { .. } | Error::OutOfMemory { .. }) => {}
        Err(other) => panic!("an error that names no file: {other}"),
    }
}
