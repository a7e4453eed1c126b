//! Reads the columns of a table on all threads, and names the cell that an error is about.

use std::borrow::Cow;
use std::fmt::Display;

use rayon::prelude::*;

use super::cell::{has_thousands, integer, is_value};
use super::rows::{Comments, Dialect, Row, Rows};
use super::{Column, Keys, Kind, Text};
use crate::io::budget;
use crate::io::numbering::Numbering;
use crate::io::source::{Source, excerpt};
use crate::{Error, Result, Tensor};

/// About this many bytes go to a thread at a time.
const CHUNK: usize = 1 << 20;

pub(in crate::io) struct Table<'a> {
    pub text: &'a Text<'a>,
    pub dialect: Dialect,
    /// Where the data rows start.
    pub start: usize,
    /// A name for each column, which is empty if it has none.
    pub names: Vec<String>,
}

/// A malformed row or cell. It becomes an error only if a serial pass confirms it.
struct Fault {
    offset: usize,
    column: Option<usize>,
    problem: String,
}

impl<'a> Table<'a> {
    pub fn below(text: &'a Text<'a>, dialect: Dialect, header: &Row) -> Self {
        let names = header.cells[..header.width()].iter().map(|name| name.to_string()).collect();
        Self { text, dialect, start: header.end, names }
    }

    /// Reads each (position, kind) of `wanted`.
    pub fn read(&self, wanted: &[(usize, Kind)]) -> Result<Vec<Column<'a>>> {
        let content: &'a str = &self.text.content;
        let bytes = content.as_bytes();
        let count = |byte| memchr::memchr_iter(byte, &bytes[self.start..]).count();
        let cells = count(b'\n').saturating_mul(wanted.len()).max(count(b',')).min(bytes.len());
        let has_text = wanted.iter().any(|(_, kind)| matches!(kind, Kind::Text | Kind::Cells));
        budget::check("load", cells, if has_text { size_of::<Cow<str>>() } else { 8 })?;

        let next = |&at: &usize| {
            let rest = bytes.get(at + CHUNK..)?;
            Some(at + CHUNK + memchr::memchr(b'\n', rest)? + 1)
        };
        let mut cuts: Vec<usize> = std::iter::successors(Some(self.start), next).collect();
        cuts.push(bytes.len());
        // A cut inside a quoted cell leaves an open quote before it, so it cannot go unnoticed.
        if cuts.len() > 2
            && let Some(columns) = self.read_chunks(&cuts, wanted)
        {
            return Ok(columns);
        }
        self.scan(content, self.start, wanted)
            .map_err(|fault| self.error_at(fault.offset, fault.column, fault.problem))
    }

    fn read_chunks(&self, cuts: &[usize], wanted: &[(usize, Kind)]) -> Option<Vec<Column<'a>>> {
        let content: &'a str = &self.text.content;
        let scan = |cut: &[usize]| self.scan(&content[..cut[1]], cut[0], wanted).ok();
        let mut parts: Vec<Vec<Column>> = wanted.iter().map(|_| Vec::new()).collect();
        for chunk in cuts.par_windows(2).map(scan).collect::<Option<Vec<_>>>()? {
            parts.iter_mut().zip(chunk).for_each(|(parts, part)| parts.push(part));
        }
        parts.into_par_iter().zip(wanted).map(|(parts, it)| Column::join(it.1, parts)).collect()
    }

    fn scan(
        &self,
        content: &'a str,
        start: usize,
        wanted: &[(usize, Kind)],
    ) -> Result<Vec<Column<'a>>, Fault> {
        let mut columns: Vec<Column> = wanted.iter().map(|&(_, kind)| Column::new(kind)).collect();
        let (mut rows, mut cells) = (Rows::new(content, start, self.dialect), Vec::new());
        let malformed =
            |(offset, why): (usize, &str)| Fault { offset, column: None, problem: why.into() };
        let width = self.names.len();
        while let Some(offset) = rows.next(&mut cells).map_err(malformed)? {
            if cells.get(width..).is_none_or(|extra| extra.iter().any(|cell| !cell.is_empty())) {
                let problem =
                    format!("the table has {width} columns, but this row has {}", cells.len());
                return Err(malformed((offset, &problem)));
            }
            for (column, &(position, _)) in columns.iter_mut().zip(wanted) {
                let cell = &cells[position];
                column.push(cell).map_err(|why| {
                    let problem = match cell.is_empty() {
                        true => format!("an empty cell {why}"),
                        false => format!("`{}` {why}", excerpt(&**cell)),
                    };
                    Fault { offset, column: Some(position), problem }
                })?;
            }
        }
        Ok(columns)
    }

    /// Reads `wanted`, with all its integer columns as text if one of them needs it.
    pub fn read_ids(&self, wanted: &mut [(usize, Kind)]) -> Result<Vec<Column<'a>>> {
        match self.read(wanted) {
            Err(Error::Format { .. }) if wanted.iter().any(|(_, kind)| *kind == Kind::Integers) => {
                let integers = wanted.iter_mut().filter(|(_, kind)| *kind == Kind::Integers);
                integers.for_each(|(_, kind)| *kind = Kind::Text);
                self.read(wanted)
            }
            result => result,
        }
    }

    /// Reads the columns `ids`, as text if one of them needs it, and then `others`.
    pub fn read_keyed<const N: usize>(
        &self,
        ids: [usize; N],
        others: &[(usize, Kind)],
    ) -> Result<([Keys<'a>; N], Vec<Column<'a>>)> {
        let mut columns =
            self.read_ids(&mut [&ids.map(|at| (at, Kind::Integers)), others].concat())?;
        if columns[..N].iter().any(Column::is_padded) {
            columns.splice(..N, self.read(&ids.map(|at| (at, Kind::Text)))?);
        }
        Ok((ids.map(|_| columns.remove(0).into_keys()), columns))
    }

    /// The warning for a line among the rows that was taken for a comment, but may start with an id.
    pub fn doubtful_comment(&self) -> Option<String> {
        let rest = &self.text.content[self.start..];
        let marks = memchr::memchr2_iter(b'#', b'%', rest.as_bytes());
        let is_doubtful = |&at: &usize| {
            let line = rest[at..].split(['\n', '\r']).next().unwrap_or_default();
            let as_row = Dialect::new(self.dialect.separator, false).sample(line);
            self.dialect.sample(line).is_empty()
                && as_row.iter().any(|row| row.width() == self.names.len())
        };
        let mut starts = marks.filter(|&at| at == 0 || rest[..at].ends_with(['\n', '\r']));
        let at = starts.find(is_doubtful).filter(|_| self.text.source.stated.comment.is_none())?;
        let doubt = "this was skipped as a comment; if it is data, set `--comment none`";
        Some(self.text.error(self.start + at, doubt).to_string())
    }

    /// The column at `position` as the feature `name`. If `pairs_are_vectors`, cells such as `1,5`
    /// are read as DGL reads them, and otherwise refused.
    pub fn feature(
        &self,
        (position, name): (usize, &str),
        mut column: Column,
        pairs_are_vectors: bool,
        warnings: &mut Vec<String>,
    ) -> Result<Tensor> {
        if column.is_ambiguous() && self.dialect.separator != b',' {
            let doubt = "may be a number with a decimal comma or a vector; write 1.5 or [1, 5]";
            let error = self.cell_error(0, position, doubt);
            if !pairs_are_vectors {
                return Err(error);
            }
            warnings.push(format!("{error}. It was read as a vector"));
        }
        if !column.is_flat() {
            let mut first = self.dialect.rows(&self.text.content, self.start).take(64);
            if first.all(|row| row.cells.get(position).is_some_and(|cell| has_thousands(cell))) {
                let doubt = "was read as a vector; if it is one number, write 1234.5";
                warnings.push(self.cell_error(0, position, doubt).to_string());
            }
        }
        let merged =
            column.merged().map(|problem| format!("the column `{}` {problem}", excerpt(name)));
        warnings.extend(merged.map(|problem| self.text.source.error(problem).to_string()));
        column.into_tensor(name == "mask" || name.ends_with("_mask"))
    }

    /// An error that quotes the cell at `position` of data row number `row`, counted from 0.
    pub fn cell_error(&self, row: usize, position: usize, problem: impl Display) -> Error {
        let (mut rows, mut cells) =
            (Rows::new(&self.text.content, self.start, self.dialect), Vec::new());
        let offset = std::iter::from_fn(|| rows.next(&mut cells).ok()?).nth(row);
        let cell = cells.get(position).map_or(String::new(), |cell| excerpt(&**cell));
        self.error_at(offset.unwrap_or(self.start), Some(position), format!("`{cell}` {problem}"))
    }

    /// In a column of ids that are mostly whole numbers: the first row with another, how many of
    /// those there are, and the complaint.
    pub fn stray_id(&self, position: usize, ids: &[Cow<str>]) -> Option<(usize, usize, Error)> {
        let is_stray =
            |id: &Cow<str>| integer(id).is_none() && !id.bytes().all(|it| it.is_ascii_digit());
        let (row, count) =
            (ids.iter().position(is_stray)?, ids.iter().filter(|id| is_stray(id)).count());
        let problem = "is not a whole number, as most ids of its column are";
        (2 * count <= ids.len()).then(|| (row, count, self.cell_error(row, position, problem)))
    }

    fn error_at(&self, offset: usize, column: Option<usize>, problem: String) -> Error {
        let column = match column.map(|position| (position, &self.names[position])) {
            None => String::new(),
            Some((position, name)) if name.is_empty() => format!(", column {}", position + 1),
            Some((_, name)) => format!(", column `{}`", excerpt(name)),
        };
        self.text.source.error(format!("row {}{column}: {problem}", self.text.line(offset)))
    }

    /// A table of numbers, below any title or header. `keep_bare_rows` is for files in which a
    /// whole row may be missing.
    pub fn of_numbers(
        text: &'a Text<'a>,
        keep_bare_rows: bool,
        warnings: &mut Vec<String>,
    ) -> Self {
        let dialect = Dialect { keep_bare_rows, ..text.dialect() };
        let sample = dialect.sample(&text.content);
        // A row of full width with a number in it is data with a fault, not a title.
        let full = |row: &Row| sample.last().is_some_and(|last| last.width() == row.width());
        let has_number = |row: &Row| row.cells.iter().any(|cell| cell.parse::<f64>().is_ok());
        let is_data = |row: &Row| is_value(&row.cells[0]) || (full(row) && has_number(row));
        let first = sample.iter().position(is_data).unwrap_or(0);
        warnings.extend(sample[..first].iter().map(|row| text.skipped(row)));
        let widths = sample[first..].iter().map(Row::width);
        let width = match sample.get(first) {
            Some(row) if keep_bare_rows => row.cells.len(),
            Some(row) => widths.max().unwrap_or(1).min(row.cells.len()),
            None => 1,
        };
        let start = sample.get(first).map_or(0, |row| row.start);
        Self { text, dialect, start, names: vec![String::new(); width] }
    }

    /// All columns as one `i64` or `f32` tensor of shape `[rows, columns]`.
    pub fn matrix(&self, kind: Kind) -> Result<Tensor> {
        let wanted: Vec<_> = (0..self.names.len()).map(|position| (position, kind)).collect();
        let columns = self.read(&wanted)?;
        if let Some(position) = columns.iter().position(|column| !column.is_flat()) {
            return Err(self.cell_error(0, position, "is not one number; write 1234.5"));
        }
        let shape = [columns.len(), columns.first().map_or(0, Column::rows)];
        let mixed = || self.text.source.error("the file mixes true and false with numbers");
        let all = Column::join(kind, columns).ok_or_else(mixed)?;
        all.into_tensor(false)?.reshape(&shape)?.t()?.contiguous()
    }
}

impl Text<'_> {
    /// The dialect that the caller has stated, and where it has not, the one that fits best.
    pub fn dialect(&self) -> Dialect {
        Dialect::guess(&self.content, |dialect| self.stating(dialect))
    }

    /// `dialect`, but for what the caller has stated.
    pub fn stating(&self, dialect: Dialect) -> Dialect {
        let stated = self.source.stated;
        let comments = stated.comment.map(|marker| marker.map_or(Comments::None, Comments::After));
        Dialect {
            separator: stated.separator.unwrap_or(dialect.separator),
            comments: comments.unwrap_or(dialect.comments),
            ..dialect
        }
    }

    /// All rows, with an error in place of one that is malformed.
    pub fn rows(&self, dialect: Dialect) -> impl Iterator<Item = Result<Row<'_>>> {
        let mut rows = Rows::new(&self.content, 0, dialect);
        std::iter::from_fn(move || rows.row().map_err(|(at, why)| self.error(at, why)).transpose())
    }

    /// The warning for a row above the data.
    pub fn skipped(&self, row: &Row) -> String {
        let shown = excerpt(self.content[row.start..row.end].trim());
        self.error(row.start, format!("`{shown}` was skipped as a title")).to_string()
    }
}

/// A file of numbers without a header, as [`Table::matrix`] gives it.
pub(in crate::io) fn read_matrix(
    source: &Source,
    kind: Kind,
    warnings: &mut Vec<String>,
) -> Result<Tensor> {
    let text = Text::decode(source, warnings)?;
    Table::of_numbers(&text, false, warnings).matrix(kind)
}

/// A file with a source and a destination in each row, both numbered from 0.
pub(in crate::io) fn read_pairs(
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<[Vec<u32>; 2]> {
    let text = Text::decode(source, warnings)?;
    let table =
        Table { names: vec![String::new(); 2], ..Table::of_numbers(&text, false, warnings) };
    let mut ends = [Vec::new(), Vec::new()];
    for (end, column) in table.read(&[0, 1].map(|at| (at, Kind::Integers)))?.into_iter().enumerate()
    {
        let any = Numbering::Range { first: 0, len: crate::topology::MAX_COUNT };
        let wrong = |row| table.cell_error(row, end, "is not the number of a node");
        ends[end] = any.apply(&column.into_keys()).map_err(wrong)?;
    }
    Ok(ends)
}
