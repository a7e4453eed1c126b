//! Writes the CSV tables of a prediction.

use std::fmt::Display;
use std::io::Write;
use std::path::Path;

use crate::{Error, Result, io};

pub struct Table<W: Write>(csv::Writer<W>);

fn failed(error: impl Display) -> Error {
    Error::invalid("csv", error)
}

fn unwritten(error: csv::Error) -> Error {
    match error.into_kind() {
        csv::ErrorKind::Io(cause) => Error::io(Path::new("the table"), cause),
        other => failed(format!("{other:?}")),
    }
}

impl<W: Write> Table<W> {
    pub fn new(out: W, headings: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<Self> {
        let mut table = Self(csv::Writer::from_writer(out));
        table.row(headings).map(|()| table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.0.write_record(cells).map_err(unwritten)
    }

    pub fn finish(mut self) -> Result<()> {
        self.0.flush().map_err(|cause| unwritten(cause.into()))
    }
}

/// Text as a cell. What a spreadsheet would run as a formula goes after an apostrophe, as in the
/// CSV folders that `io` writes.
pub fn cell(text: &str) -> String {
    if io::is_formula(text) && text.parse::<f64>().is_err() {
        format!("'{text}")
    } else {
        text.into()
    }
}
