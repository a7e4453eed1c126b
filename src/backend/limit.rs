//! A memory limit that remembers how it was written.

use std::fmt;
use std::str::FromStr;

use bytesize::ByteSize;

use crate::Error;
use crate::error::format_bytes;

/// A number of bytes, from a `u64` or from text such as `500MiB` or `1.5 GB`.
///
/// ```
/// let limit: fusegraph::MemoryLimit = "500MiB".parse()?;
/// assert_eq!((limit.bytes(), limit.to_string()), (500 << 20, "500MiB".into()));
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MemoryLimit {
    bytes: u64,
    text: String,
}

impl MemoryLimit {
    /// The limit in bytes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl From<u64> for MemoryLimit {
    fn from(bytes: u64) -> Self {
        let exact = format!("{bytes} bytes");
        Self {
            bytes,
            text: if bytes < 1024 { exact } else { format!("{exact} ({})", format_bytes(bytes)) },
        }
    }
}

impl FromStr for MemoryLimit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        match text.parse() {
            Ok(ByteSize(bytes @ 1..)) => Ok(Self { bytes, text: text.into() }),
            _ => Err(Error::invalid(
                "memory limit",
                format!("`{text}` is not a size above zero, such as 500MiB or 2GB"),
            )),
        }
    }
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}
