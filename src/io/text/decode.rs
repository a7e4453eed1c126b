//! From a file's bytes to text.

use std::borrow::Cow;
use std::fmt::Display;

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};

use crate::io::source::Source;
use crate::io::{budget, identify};
use crate::{Error, Result};

pub(in crate::io) struct Text<'a> {
    pub source: &'a Source,
    pub content: Cow<'a, str>,
}

impl<'a> Text<'a> {
    /// Reads the encoding that the caller or a byte-order mark states. Otherwise it is UTF-8 or,
    /// with a warning, Windows-1252, as spreadsheets write it.
    pub fn decode(source: &'a Source, warnings: &mut Vec<String>) -> Result<Self> {
        let mark = Encoding::for_bom(source.bytes());
        let bytes = &source.bytes()[mark.map_or(0, |mark| mark.1)..];
        let stated = source.stated.encoding.or(mark.map(|mark| mark.0).filter(|&own| own != UTF_8));
        let encoding = stated.unwrap_or(UTF_8);
        if let Some(what) = identify::describe(bytes).filter(|_| encoding.is_ascii_compatible()) {
            return Err(source.error(format!("this is {what}")));
        }
        let decode = |encoding: &'static Encoding| {
            budget::check("load", bytes.len(), if encoding == UTF_8 { 0 } else { 3 })?;
            Ok::<_, Error>(encoding.decode_without_bom_handling_and_without_replacement(bytes))
        };
        let mut content = decode(encoding)?;
        if content.is_none() && stated.is_none() {
            let path = source.path.display();
            warnings.push(format!("{path} is not UTF-8, and was read as Windows-1252"));
            content = decode(WINDOWS_1252)?;
        }
        let damaged = || source.error(format!("the {} text is cut or damaged", encoding.name()));
        let content = content.ok_or_else(damaged)?;
        let text = Self { source, content };
        match memchr::memchr(0, text.content.as_bytes()) {
            Some(at) => Err(text.error(at, "a zero byte: the file is damaged, or is not text")),
            None => Ok(text),
        }
    }

    /// The number of the line that holds byte `offset`, from 1.
    pub fn line(&self, offset: usize) -> usize {
        let bytes = self.content.as_bytes();
        let ends = memchr::memchr2_iter(b'\n', b'\r', &bytes[..offset]);
        1 + ends.filter(|&at| !bytes[at..].starts_with(b"\r\n")).count()
    }

    pub fn error(&self, offset: usize, problem: impl Display) -> Error {
        self.source.error(format!("row {}: {problem}", self.line(offset)))
    }
}
