//! Builds the CSV tables of a prediction in memory.

use std::fmt::Display;

use crate::{Error, Result, io};

pub struct Table(csv::Writer<Vec<u8>>);

fn failed(error: impl Display) -> Error {
    Error::invalid("csv", error)
}

impl Table {
    pub fn new(headings: &[&str]) -> Result<Self> {
        let mut table = Self(csv::Writer::from_writer(Vec::new()));
        table.row(headings).map(|()| table)
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        self.0.write_record(cells).map_err(failed)
    }

    pub fn finish(self) -> Result<String> {
        String::from_utf8(self.0.into_inner().map_err(failed)?).map_err(failed)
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
