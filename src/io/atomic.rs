//! Writes that either complete or leave the target as it was.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::folder::directory_of;
use crate::{Error, Result};

/// What the names of temporary files start with.
pub(crate) const TEMPORARY: &str = ".fusegraph-";

/// Writes `bytes` to a temporary file beside `path`, flushes it to disk and renames it, so that
/// `path` never holds half a file. A file that is replaced keeps its permissions.
pub fn write_atomically(path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
    let path = path.as_ref();
    write_with(path, |out| out.write_all(bytes).map_err(|cause| Error::io(path, cause)))
}

/// Like [`write_atomically`], for content that is made piece by piece.
pub fn write_with(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    stage(path, write)?.commit()
}

/// A complete file that is not yet under its name. Dropping it removes it.
pub(super) struct Staged {
    path: PathBuf,
    /// The temporary file and what it replaces; `None` if the content went to a pipe or device.
    rename: Option<(tempfile::TempPath, PathBuf)>,
}

pub(super) fn stage(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<Staged> {
    let failed = |cause| Error::io(path, cause);
    let fill = |file: &File| {
        let mut out = BufWriter::with_capacity(1 << 18, file);
        write(&mut out)?;
        out.flush().map_err(failed)
    };
    let before = path.metadata().ok();
    if before.as_ref().is_some_and(|about| !about.is_file()) {
        // A rename would put a plain file in the place of the pipe or device.
        fill(&File::options().write(true).open(path).map_err(failed)?)?;
        return Ok(Staged { path: path.into(), rename: None });
    }
    // A symbolic link stays one, and its target changes.
    let target = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let temporary = tempfile::Builder::new()
        .prefix(TEMPORARY)
        .make_in(directory_of(&target), |path| File::create_new(path))
        .map_err(failed)?;
    if let Some(about) = before {
        temporary.as_file().set_permissions(about.permissions()).map_err(failed)?;
    }
    fill(temporary.as_file())?;
    temporary.as_file().sync_all().map_err(failed)?;
    Ok(Staged { path: path.into(), rename: Some((temporary.into_temp_path(), target)) })
}

impl Staged {
    /// Where the content is for now.
    #[cfg(feature = "download")]
    pub fn draft(&self) -> &Path {
        self.rename.as_ref().map_or(&self.path, |(temporary, _)| temporary)
    }

    pub fn commit(self) -> Result<()> {
        let Some((temporary, target)) = self.rename else { return Ok(()) };
        temporary
            .persist(&target)
            .map_err(|cause| Error::io(&self.path, io::Error::from(cause)))?;
        // This makes the rename durable where the system lets a directory be flushed.
        let _ = File::open(directory_of(&target)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}
