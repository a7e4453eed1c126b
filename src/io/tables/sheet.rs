//! One table, whether text or Parquet.

use std::fmt::Display;

use super::names;
use super::numbers::{Decimal, doubtful_point};
#[cfg(feature = "parquet")]
use super::parquet::Parquet;
use super::values::{Doubt, Values};
use crate::io::source::{Source, excerpt};
use crate::io::text::{Column, Keys, Kind, Row, Table, Text, exact_number, plain_name};
use crate::{Error, Result};

/// How many rows may stand above a header.
const TITLES: usize = 8;

pub(in crate::io) fn is_parquet(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PAR1\x15") || (bytes.starts_with(b"PAR1") && bytes.ends_with(b"PAR1"))
}

/// A file that is ready to be read.
pub(super) enum Opened<'a> {
    Text(Text<'a>),
    #[cfg(feature = "parquet")]
    Parquet(Parquet<'a>),
}

impl<'a> Opened<'a> {
    pub fn new(source: &'a Source, warnings: &mut Vec<String>) -> Result<Self> {
        #[cfg(feature = "parquet")]
        if is_parquet(source.bytes()) {
            return Parquet::open(source, warnings).map(Self::Parquet);
        }
        Text::decode(source, warnings).map(Self::Text)
    }
}

enum Body<'a> {
    Text(Table<'a>),
    #[cfg(feature = "parquet")]
    Parquet(&'a Parquet<'a>),
}

pub(super) struct Sheet<'a> {
    pub source: &'a Source,
    /// In lower case with underscores; empty for a column without one.
    pub names: Vec<String>,
    body: Body<'a>,
}

/// A column that is no id.
pub(super) struct Named<'a> {
    pub name: String,
    pub values: Values<'a>,
    pub doubt: Option<String>,
}

impl<'a> Sheet<'a> {
    pub fn of_text(table: Table<'a>) -> Self {
        let name = |name: &String| match name.starts_with("Unnamed") {
            true => String::new(),
            false => plain_name(name),
        };
        let names = table.names.iter().map(name).collect();
        Self { source: table.text.source, names, body: Body::Text(table) }
    }

    /// The table below its header, which is the first row with one of the names `wanted`, or else
    /// the first of full width.
    pub fn new(
        source: &'a Source,
        opened: &'a Opened<'a>,
        wanted: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let text = match opened {
            Opened::Text(text) => text,
            #[cfg(feature = "parquet")]
            Opened::Parquet(file) => {
                let names = file.columns.iter().map(|(name, _)| plain_name(name)).collect();
                return Ok(Self { source, names, body: Body::Parquet(file) });
            }
        };
        let dialect = text.dialect();
        let sample = dialect.sample(&text.content);
        let widest = sample.iter().map(Row::width).max().unwrap_or(0);
        let is_header =
            |row: &Row| 2 * row.width() > widest && names::find(&row.cells, wanted).is_some();
        let named = sample.iter().take(TITLES).position(is_header);
        let full = sample.iter().position(|row| 2 * row.width() > widest);
        let Some(at) = named.or(full) else {
            Table { text, dialect, start: 0, names: Vec::new() }.read(&[])?;
            return Err(source.error("the file is empty, or has only comments"));
        };
        warnings.extend(sample[..at].iter().map(|row| text.skipped(row)));
        let is_number = |cell: &&str| exact_number(cell).is_some_and(|own| !own.is_nan());
        let is_data = sample[at].cells.iter().map(|cell| &**cell).all(|cell| is_number(&cell));
        if source.stated.header.unwrap_or(!is_data) {
            return Ok(Self::of_text(Table::below(text, dialect, &sample[at])));
        }
        let name = |at| if at == 1 { "id".into() } else { format!("column_{at}") };
        let names = (1..=widest).map(name).collect();
        Ok(Self::of_text(Table { text, dialect, start: sample[at].start, names }))
    }

    /// The file's name without its endings.
    pub fn stem(&self) -> &str {
        let name = self.source.path.file_name().and_then(|name| name.to_str());
        name.and_then(|name| name.split('.').next()).unwrap_or_default()
    }

    /// The first of the columns that the user has named with `flag`; `None` if none was named.
    pub fn stated(&self, wanted: &[String], flag: &str) -> Result<Option<usize>> {
        match names::find(&self.names, wanted) {
            None if !wanted.is_empty() => {
                Err(self.lacks(format!("`{}` ({flag})", excerpt(&wanted[0]))))
            }
            found => Ok(found),
        }
    }

    /// The error for a column that is not there.
    pub fn lacks(&self, column: impl Display) -> Error {
        let known = self.names.iter().filter(|name| !name.is_empty()).take(20).map(excerpt);
        let problem =
            format!("there is no column {column}; there are: {}", Vec::from_iter(known).join(", "));
        match &self.body {
            Body::Text(table) => table.text.error(table.start.saturating_sub(1), problem),
            #[cfg(feature = "parquet")]
            Body::Parquet(_) => self.source.error(problem),
        }
    }

    /// An error about the cell at `position` of data row number `row`, counted from 0.
    pub fn cell_error(&self, row: usize, position: usize, problem: impl Display) -> Error {
        match &self.body {
            Body::Text(table) => table.cell_error(row, position, problem),
            #[cfg(feature = "parquet")]
            Body::Parquet(file) => {
                let cells =
                    file.read(position).ok().and_then(Values::into_text).unwrap_or_default();
                let cell = cells.get(row).filter(|cell| !cell.is_empty());
                let cell = cell.map_or("the cell".into(), |cell| format!("`{}`", excerpt(&**cell)));
                let column = excerpt(&file.columns[position].0);
                self.source.error(format!("row {}, column `{column}`: {cell} {problem}", row + 1))
            }
        }
    }

    /// Reads the columns `ids`, and as values all others that have a name and are not `skipped`.
    pub fn read(
        &self,
        ids: &[usize],
        skipped: Option<usize>,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<Keys<'a>>, Vec<Named<'a>>)> {
        let is_other =
            |at: &usize| !ids.contains(at) && Some(*at) != skipped && !self.names[*at].is_empty();
        let (others, mut seen) =
            (Vec::from_iter((0..self.names.len()).filter(is_other)), foldhash::HashSet::default());
        if let Some(&at) = others.iter().find(|&&at| !seen.insert(&self.names[at])) {
            return Err(self
                .source
                .error(format!("two columns are named `{}`", excerpt(&self.names[at]))));
        }
        let (keys, values) = match &self.body {
            Body::Text(table) => read_text(table, ids, &others, warnings)?,
            #[cfg(feature = "parquet")]
            Body::Parquet(file) => {
                use rayon::prelude::*;
                let key = |&at: &usize| {
                    file.read(at)?
                        .into_keys()
                        .map_err(|row| self.cell_error(row, at, "is not an id"))
                };
                let value = |&at: &usize| {
                    Ok(match file.read(at)? {
                        Values::Text(cells) => Values::of_strings(cells),
                        typed => (typed, None),
                    })
                };
                let keys: Vec<Result<_>> = ids.par_iter().map(key).collect();
                let values: Vec<Result<_>> = others.par_iter().map(value).collect();
                (
                    keys.into_iter().collect::<Result<_>>()?,
                    values.into_iter().collect::<Result<_>>()?,
                )
            }
        };
        // Finding a row takes a pass over the file, so only the first doubts get theirs.
        let mut doubts = 0;
        let named = others.iter().zip(values).map(|(&at, (values, doubt))| {
            doubts += usize::from(doubt.is_some());
            let doubt = doubt.map(|(row, problem)| match doubts {
                ..=20 => self.cell_error(row, at, problem).to_string(),
                _ => self
                    .source
                    .error(format!("a cell of `{}` {problem}", excerpt(&self.names[at])))
                    .to_string(),
            });
            Named { name: self.names[at].clone(), values, doubt }
        });
        Ok((keys, named.collect()))
    }
}

type Read<'a> = (Vec<Keys<'a>>, Vec<(Values<'a>, Option<Doubt>)>);

/// Columns that start with numbers are read as such, in one pass with the rest. Only if that fails
/// are all kept as cells first.
fn read_text<'a>(
    table: &Table<'a>,
    ids: &[usize],
    others: &[usize],
    warnings: &mut Vec<String>,
) -> Result<Read<'a>> {
    let sample = table.dialect.sample(&table.text.content[table.start..]);
    let guess = |at: usize, fits: fn(&str) -> bool, likely: Kind, otherwise: Kind| {
        let mut cells = sample.iter().filter_map(|row| row.cells.get(at));
        (at, if cells.all(|cell| fits(cell)) { likely } else { otherwise })
    };
    let is_integer = |cell: &str| crate::io::text::integer(cell).is_some();
    let mut wanted: Vec<_> =
        ids.iter().map(|&at| guess(at, is_integer, Kind::Integers, Kind::Text)).collect();
    wanted.extend(
        others
            .iter()
            .map(|&at| guess(at, |cell| exact_number(cell).is_some(), Kind::Numbers, Kind::Cells)),
    );
    let mut columns = match table.read(&wanted) {
        Err(Error::Format { .. }) => {
            wanted[ids.len()..].iter_mut().for_each(|(_, kind)| *kind = Kind::Cells);
            table.read_ids(&mut wanted)?
        }
        read => read?,
    };
    for (column, &at) in columns.iter_mut().zip(ids).filter(|(column, _)| column.is_padded()) {
        *column = table.read(&[(at, Kind::Text)])?.remove(0);
    }
    let values = columns.split_off(ids.len());
    let values = read_values(table, &sample, values, &wanted[ids.len()..], warnings)?;
    let keys: Vec<Keys> = columns.into_iter().map(|column| column.into_keys()).collect();
    if keys.iter().any(|keys| matches!(keys, Keys::Text(_))) {
        warnings.extend(table.doubtful_comment());
    }
    Ok((keys, values))
}

/// What the `columns` that were read as `wanted` hold. A decimal sign that one of them shows holds
/// for all.
fn read_values<'a>(
    table: &Table<'a>,
    sample: &[Row],
    columns: Vec<Column<'a>>,
    wanted: &[(usize, Kind)],
    warnings: &mut Vec<String>,
) -> Result<Vec<(Values<'a>, Option<Doubt>)>> {
    let as_read = |(column, &(_, kind)): (Column<'a>, &(usize, Kind))| match kind {
        Kind::Numbers => Values::Numbers(column.into_numbers()),
        _ => Values::Text(column.into_text()),
    };
    let mut values = Vec::from_iter(columns.into_iter().zip(wanted).map(as_read));
    let separator = table.dialect.separator;
    let shows = |sign: Decimal| {
        let is_shown = |own: &Values| matches!(own, Values::Text(cells) if sign.is_shown_by(cells));
        values.iter().any(is_shown).then_some(sign)
    };
    let shown = (separator != b',').then(|| shows(Decimal::Comma)).flatten();
    let shown = shown.or_else(|| shows(Decimal::Point));
    let is_european = shown == Some(Decimal::Comma);
    if is_european && wanted.iter().any(|own| own.1 == Kind::Numbers) {
        let cells = table.read(&Vec::from_iter(wanted.iter().map(|own| (own.0, Kind::Cells))))?;
        values = cells.into_iter().map(|column| Values::Text(column.into_text())).collect();
    }
    if separator == b';' || is_european {
        let doubt = match is_european {
            true => "was read with a point between thousands, as the file has decimal commas",
            false => "was read with a decimal point; if that marks thousands, write 1234",
        };
        let point = |&(at, _): &(usize, Kind)| {
            let firsts = sample.iter().map(|row| row.cells.get(at).cloned().unwrap_or_default());
            doubtful_point(&Vec::from_iter(firsts))
                .map(|row| table.cell_error(row, at, doubt).to_string())
        };
        warnings.extend(wanted.iter().find_map(point));
    }
    let settle = |values| match values {
        Values::Text(cells) => Values::of_cells(cells, shown),
        numbers => (numbers, None),
    };
    Ok(values.into_iter().map(settle).collect())
}
