//! The content of one file, unpacked, and the name that errors give it.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::budget;
use super::stated::Stated;
use crate::backend::Buffer;
use crate::{Device, Error, Result};

const GZIP: [u8; 3] = [0x1f, 0x8b, 8];
/// Browsers compress a `.gz` file again at times. A file can also unpack to itself, for ever.
const GZIP_LAYERS: usize = 2;
/// Smaller files are read, which is quicker than mapping them.
const MAP_FROM: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Source {
    pub path: PathBuf,
    pub stated: Stated,
    buffer: Arc<Buffer>,
    range: Range<usize>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io(path, cause);
        let file = File::open(path).map_err(failed)?;
        let about = file.metadata().map_err(failed)?;
        let large = about.is_file() && about.len() >= MAP_FROM;
        let source = match large.then(|| Buffer::map_file(&file)) {
            Some(Ok(map)) => Self::whole(path, map),
            _ => Self::drain(path, file, failed)?,
        };
        source.gunzip()
    }

    pub fn new(path: &Path, bytes: Vec<u8>) -> Result<Self> {
        Ok(Self::whole(path, Buffer::share(&Device::cpu(), "load", bytes.into())?))
    }

    fn whole(path: &Path, buffer: Buffer) -> Self {
        let range = 0..buffer.host_bytes().map_or(0, <[u8]>::len);
        Self { path: path.into(), stated: Stated::default(), buffer: buffer.into(), range }
    }

    pub fn stating(self, stated: Stated) -> Self {
        Self { stated, ..self }
    }

    /// Reads to the end, as far as the memory budget goes. No stated size is trusted.
    pub fn drain(
        path: &Path,
        mut reader: impl Read,
        failed: impl Fn(io::Error) -> Error,
    ) -> Result<Self> {
        const STEP: usize = 1 << 16;
        let mut bytes = Vec::new();
        loop {
            let mut more = bytes.len().max(STEP);
            if bytes.len() >= 8 * STEP {
                more = more.min(budget::room().saturating_sub(bytes.len()));
            }
            if more < STEP || bytes.try_reserve_exact(more).is_err() {
                let needed = bytes.len() + STEP;
                return Err(Device::cpu().out_of_memory("decompress", &[needed], needed));
            }
            if reader.by_ref().take(more as u64).read_to_end(&mut bytes).map_err(&failed)? < more {
                bytes.shrink_to_fit();
                return Self::new(path, bytes);
            }
        }
    }

    /// The content without its gzip wrapping, if it has one.
    pub fn gunzip(mut self) -> Result<Self> {
        for _ in 0..GZIP_LAYERS {
            if self.bytes().starts_with(&GZIP) {
                let decoder = flate2::bufread::MultiGzDecoder::new(self.bytes());
                let damaged =
                    |cause| self.error(format!("the gzip data is cut or damaged: {cause}"));
                self = Self::drain(&self.path, decoder, damaged)?.stating(self.stated);
            }
        }
        Ok(self)
    }

    /// A part under another name; `None` if it reaches past the end.
    pub fn part(&self, path: &Path, start: usize, len: usize) -> Option<Self> {
        let end = start.checked_add(len).filter(|&end| end <= self.range.len())?;
        let range = self.range.start + start..self.range.start + end;
        Some(Self { path: path.into(), range, ..self.clone() })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer.host_bytes().unwrap_or_default()[self.range.clone()]
    }

    pub fn error(&self, problem: impl Display) -> Error {
        Error::format(&self.path, problem)
    }
}

impl AsRef<[u8]> for Source {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Makes a complaint of the graph store or of a tensor one about the file at `path`.
pub(super) fn blame(path: &Path) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Shape { problem, .. }
        | Error::DType { problem, .. }
        | Error::Invalid { problem, .. } => Error::format(path, problem),
        Error::NotFound { .. } => Error::format(path, error),
        other => other,
    }
}

/// Text from a file, short and harmless enough for a message on a terminal.
pub(crate) fn excerpt(text: impl AsRef<[u8]>) -> String {
    const SHOWN: usize = 60;
    let bytes = text.as_ref();
    let mut shown = String::new();
    for letter in String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]).chars() {
        match letter.is_control() {
            true => shown.extend(letter.escape_default()),
            false => shown.push(letter),
        }
    }
    shown + if bytes.len() > SHOWN { "..." } else { "" }
}
