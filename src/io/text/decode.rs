//! From a file's bytes to text.

use std::borrow::Cow;
use std::fmt::Display;

use crate::io::source::Source;
use crate::io::{budget, identify};
use crate::{Error, Result};

/// What Windows-1252 has at 0x80 to 0x9f. Its other bytes are their own code points.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

pub(in crate::io) struct Text<'a> {
    pub source: &'a Source,
    pub content: Cow<'a, str>,
}

impl<'a> Text<'a> {
    /// Reads UTF-8, UTF-16 with a byte-order mark, and else Windows-1252, as spreadsheets write it.
    pub fn decode(source: &'a Source, warnings: &mut Vec<String>) -> Result<Self> {
        let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
            budget::check("load", bytes.len(), 2)?;
            let (units, odd) = bytes.as_chunks();
            let text =
                char::decode_utf16(units.iter().copied().map(unit)).collect::<Result<_, _>>();
            let text: Option<String> = text.ok().filter(|_| odd.is_empty());
            text.map(Cow::Owned).ok_or_else(|| source.error("the UTF-16 text is cut or damaged"))
        };
        let content = match source.bytes() {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
            [0xef, 0xbb, 0xbf, bytes @ ..] | bytes => {
                if let Some(what) = identify::describe(bytes) {
                    return Err(source.error(format!("this is {what}")));
                }
                str::from_utf8(bytes).map(Cow::Borrowed).or_else(|_| {
                    budget::check("load", bytes.len(), 3)?;
                    let path = source.path.display();
                    warnings.push(format!("{path} is not UTF-8, and was read as Windows-1252"));
                    let special =
                        |byte: u8| WINDOWS_1252.chars().nth(byte.checked_sub(0x80)?.into());
                    let letter = |&byte: &u8| match byte {
                        0x80..0xa0 => special(byte).unwrap_or(byte.into()),
                        _ => byte.into(),
                    };
                    Ok::<_, Error>(bytes.iter().map(letter).collect())
                })?
            }
        };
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
