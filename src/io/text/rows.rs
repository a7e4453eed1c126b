//! Splits text into rows and cells.
//!
//! CSV libraries take neither runs of spaces as a separator nor a space before a quote, and edge
//! lists and typed files have both.

use std::borrow::Cow;
use std::cmp::Reverse;

use super::cell::is_value;

/// The separator that stands for any run of spaces and tabs.
pub(in crate::io) const SPACES: u8 = b' ';
/// In order of preference: a file with tabs or semicolons may well have commas in its cells.
const SEPARATORS: [u8; 5] = [b'\t', b';', b',', b'|', SPACES];
/// How many rows are looked at to tell a file's form.
const SAMPLE: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(in crate::io) enum Comments {
    None,
    /// `#` starts a comment and `%` a comment line, where they cannot be part of an id.
    Usual,
    /// This starts one anywhere outside quotes.
    After(u8),
}

#[derive(Clone, Copy)]
pub(in crate::io) struct Dialect {
    pub separator: u8,
    pub comments: Comments,
    /// Whether a row of bare separators holds missing values, and is not simply blank.
    pub keep_bare_rows: bool,
}

/// A row from the start of a file.
pub(in crate::io) struct Row<'a> {
    pub start: usize,
    pub end: usize,
    pub cells: Vec<Cow<'a, str>>,
}

impl Row<'_> {
    /// The number of cells, less the empty ones at the end.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// The cells, if all are counts.
    pub fn whole_numbers(&self) -> Option<Vec<usize>> {
        self.cells[..self.width()].iter().map(|cell| cell.parse().ok()).collect()
    }
}

impl Dialect {
    pub fn new(separator: u8, comments: bool) -> Self {
        let comments = if comments { Comments::Usual } else { Comments::None };
        Self { separator, comments, keep_bare_rows: false }
    }

    pub fn all(comments: bool) -> [Self; 5] {
        SEPARATORS.map(|separator| Self::new(separator, comments))
    }

    /// The dialect that splits the first rows most evenly, in a file that may have comments.
    /// `adjust` has the last word on each one that is tried.
    pub(super) fn guess(text: &str, adjust: impl Fn(Self) -> Self) -> Self {
        let score = |dialect: &Self| {
            let sample = dialect.sample(text);
            // Titles and headers are at the top.
            let data = &sample[sample.len() / 2..];
            let cells = || data.iter().flat_map(|row| &row.cells);
            if dialect.separator == SPACES && cells().any(|cell| cell.ends_with([',', ';'])) {
                return (0, false, 0);
            }
            let like =
                |row: &Row| data.iter().filter(|it| it.cells.len() == row.cells.len()).count();
            let even = data.iter().filter(|row| row.cells.len() > 1).map(like).max().unwrap_or(0);
            let numbers =
                |row: &Row| row.cells.len() > 1 && row.cells.iter().all(|it| is_value(it));
            let numeric_rows = sample.iter().filter(|row| numbers(row)).count();
            (100 * even / data.len().max(1), data.iter().all(numbers), numeric_rows)
        };
        let all = Self::all(true).map(&adjust);
        let best = all.iter().map(|it| (score(it), *it)).min_by_key(|(score, _)| Reverse(*score));
        best.filter(|((even, ..), _)| *even > 0)
            .map_or(adjust(Self::new(b',', true)), |(_, best)| best)
    }

    /// The first rows, up to any that is malformed.
    pub fn sample(self, text: &str) -> Vec<Row<'_>> {
        self.rows(text, 0).take(SAMPLE).collect()
    }

    /// The rows from `start`, up to any that is malformed.
    pub fn rows(self, text: &str, start: usize) -> impl Iterator<Item = Row<'_>> {
        let mut rows = Rows::new(text, start, self);
        std::iter::from_fn(move || rows.row().ok()?)
    }
}

pub(super) struct Rows<'a> {
    text: &'a str,
    at: usize,
    dialect: Dialect,
    /// The bytes that end an unquoted cell.
    stops: [bool; 256],
}

/// Where a row starts that cannot be split, and why.
pub(super) type Malformed = (usize, &'static str);

/// More cells than any table has columns.
const MAX_CELLS: usize = 1 << 20;

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, at: usize, dialect: Dialect) -> Self {
        let mut stops = [false; 256];
        for byte in [b'\n', b'\r', dialect.separator] {
            stops[usize::from(byte)] = true;
        }
        stops[usize::from(b'\t')] |= dialect.separator == SPACES;
        if let Comments::After(marker) = dialect.comments {
            stops[usize::from(marker)] = true;
        }
        Self { text, at, dialect, stops }
    }

    pub fn row(&mut self) -> Result<Option<Row<'a>>, Malformed> {
        let mut cells = Vec::new();
        Ok(self.next(&mut cells)?.map(|start| Row { start, end: self.at, cells }))
    }

    fn peek(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    fn skip_spaces(&mut self) {
        let tab_separates = self.dialect.separator == b'\t';
        while self.peek().is_some_and(|byte| byte == b' ' || (byte == b'\t' && !tab_separates)) {
            self.at += 1;
        }
    }

    fn skip_line(&mut self) {
        let rest = &self.text.as_bytes()[self.at..];
        self.at += memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
    }

    /// Whether the line that starts here with `#` or `%` is a comment. A row may start with a
    /// hashtag, a spreadsheet's `#REF!` or a URL's `%20`. Numbers after the sign are a row that was
    /// put out of use.
    fn is_comment(&self) -> bool {
        let (separator, rest) = (self.dialect.separator, &self.text[self.at + 1..]);
        if self.dialect.comments != Comments::Usual || separator == SPACES {
            return self.dialect.comments == Comments::Usual;
        }
        let mut cells =
            rest.split(['\n', '\r']).next().unwrap_or_default().split(char::from(separator));
        match (cells.next(), cells.next()) {
            (Some(first), Some(second)) if !first.is_empty() && !first.contains(' ') => {
                !first.starts_with(char::is_alphabetic)
                    && is_value(first)
                    && is_value(second.trim())
            }
            _ => true,
        }
    }

    /// Fills `cells` with the next row that is not blank, and returns where it starts.
    pub fn next(&mut self, cells: &mut Vec<Cow<'a, str>>) -> Result<Option<usize>, Malformed> {
        loop {
            let start = self.at;
            self.skip_spaces();
            match self.peek() {
                None => return Ok(None),
                Some(b'\n' | b'\r') => self.at += 1,
                Some(byte) if self.dialect.comments == Comments::After(byte) => self.skip_line(),
                Some(b'#' | b'%') if self.is_comment() => self.skip_line(),
                // The fence of a table that was copied from Markdown.
                Some(b'`') if self.text[self.at..].starts_with("```") => self.skip_line(),
                Some(_) => {
                    self.split(cells).map_err(|why| (start, why))?;
                    if self.dialect.keep_bare_rows || cells.iter().any(|cell| !cell.is_empty()) {
                        return Ok(Some(start));
                    }
                }
            }
        }
    }

    fn split(&mut self, cells: &mut Vec<Cow<'a, str>>) -> Result<(), &'static str> {
        let Dialect { separator, comments, .. } = self.dialect;
        cells.clear();
        while cells.len() < MAX_CELLS {
            cells.push(if self.peek() == Some(b'"') { self.quoted()? } else { self.bare().into() });
            if separator == SPACES {
                self.skip_spaces();
                if comments == Comments::Usual && self.peek() == Some(b'#') {
                    self.skip_line();
                }
            }
            if self.peek().is_some_and(|byte| comments == Comments::After(byte)) {
                self.skip_line();
            }
            match self.peek() {
                None => return Ok(()),
                Some(b'\n' | b'\r') => {
                    self.at += 1;
                    return Ok(());
                }
                Some(_) if separator == SPACES => {}
                Some(byte) if byte == separator => {
                    self.at += 1;
                    self.skip_spaces();
                }
                Some(_) => return Err("text follows a closing quote"),
            }
        }
        Err("the row has more than a million cells")
    }

    #[inline]
    fn bare(&mut self) -> &'a str {
        let rest = &self.text[self.at..];
        let len = rest.bytes().position(|byte| self.stops[usize::from(byte)]).unwrap_or(rest.len());
        let mut cell = &rest[..len];
        self.at += len;
        // After text, as in `Room # 1`, the sign belongs to the cell.
        if self.dialect.comments == Comments::Usual
            && cell.bytes().any(|byte| byte == b'#')
            && let Some((before, _)) = cell.split_once(" # ")
            && is_value(before.trim())
        {
            cell = before;
            self.skip_line();
        }
        match cell.as_bytes() {
            [b'!'..=b'~', .., b'!'..=b'~'] | [b'!'..=b'~'] => cell,
            _ => cell.trim(),
        }
    }

    fn quoted(&mut self) -> Result<Cow<'a, str>, &'static str> {
        let (start, mut doubled) = (self.at + 1, false);
        loop {
            let rest = &self.text.as_bytes()[self.at + 1..];
            self.at += 2 + memchr::memchr(b'"', rest).ok_or("a quote is never closed")?;
            if self.peek() != Some(b'"') {
                break;
            }
            doubled = true;
        }
        let cell = &self.text[start..self.at - 1];
        self.skip_spaces();
        Ok(if doubled { cell.replace("\"\"", "\"").into() } else { cell.into() })
    }
}
