//! Opens what a command is given as FILE.

use std::path::Path;

use fusegraph::io::{self, Dataset};

/// Loads `file`, or the built-in Cora, and prints the reader's warnings.
pub fn open(file: Option<&Path>) -> crate::Result<Dataset> {
    let dataset = file.map_or_else(io::cora, io::load)?;
    dataset.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(dataset)
}
