//! Reads little-endian fields, checking each length against the bytes left.

use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::invalid("load", format!("at byte {}: {problem}", self.at))
    }

    /// A cursor at `offset` from the start.
    pub fn at(&self, offset: u64, what: &str) -> Result<Self> {
        let mut moved = Self::new(self.bytes);
        moved.take(offset, what)?;
        Ok(moved)
    }

    pub fn take(&mut self, len: u64, what: &str) -> Result<&'a [u8]> {
        let rest = self.rest();
        let Some(taken) = usize::try_from(len).ok().and_then(|len| rest.get(..len)) else {
            return Err(self.error(format!(
                "{what} needs {len} bytes, but {} are left; the file is cut or damaged",
                rest.len()
            )));
        };
        self.at += taken.len();
        Ok(taken)
    }

    pub fn fixed<const N: usize>(&mut self, what: &str) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N as u64, what)?);
        Ok(bytes)
    }

    pub fn u8(&mut self, what: &str) -> Result<u8> {
        self.fixed(what).map(u8::from_le_bytes)
    }

    pub fn u16(&mut self, what: &str) -> Result<u16> {
        self.fixed(what).map(u16::from_le_bytes)
    }

    pub fn u32(&mut self, what: &str) -> Result<u32> {
        self.fixed(what).map(u32::from_le_bytes)
    }

    pub fn u64(&mut self, what: &str) -> Result<u64> {
        self.fixed(what).map(u64::from_le_bytes)
    }
}
