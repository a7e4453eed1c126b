//! Opens what a command is given as FILE.

use std::path::Path;

use fusegraph::io::{self, Dataset, Progress};
use fusegraph::{Error, Features};
use indicatif::{ProgressBar, ProgressStyle};

/// Loads a file, a folder or a named data set, or with no `file` the built-in Cora, and prints the
/// reader's warnings.
pub fn open(file: Option<&Path>) -> crate::Result<Dataset> {
    let dataset = match file {
        None => io::cora()?,
        Some(path) => match path.to_str().filter(|_| is_name(path)) {
            Some(name) => named(name)?,
            None => io::load(path)?,
        },
    };
    warn(&dataset.warnings);
    Ok(dataset)
}

/// Prints what training or predicting has to say about the data.
pub fn tell(warnings: &[String], notes: &[String]) {
    warn(warnings);
    notes.iter().for_each(|note| eprintln!("{note}"));
}

/// Rows from another file carry no ids, so the user must know which node each one goes to.
pub fn warn_of_order(nodes: &Features, file: &str) {
    if let Some(names) = nodes.row_names() {
        let first = names[..names.len().min(5)].join(", ");
        warn(&[format!("the rows of {file} are taken in the order of the ids {first}...")]);
    }
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
}

/// Text from a file, without the control characters that a terminal would obey.
pub fn printable(text: &str) -> String {
    let shown = |letter: char| match letter.is_control() {
        true => letter.escape_default().to_string(),
        false => letter.into(),
    };
    text.chars().map(shown).collect()
}

/// A bare word that no file is called.
pub fn is_name(path: &Path) -> bool {
    let is_word = !path.to_string_lossy().contains(['.', '/', '\\']);
    is_word && path.symlink_metadata().is_err()
}

fn named(name: &str) -> crate::Result<Dataset> {
    let style = ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes} {bytes_per_sec}")?;
    let mut bar = ProgressBar::hidden();
    let mut current = String::new();
    let loaded = io::load_named(name, |Progress { file, done, total, .. }| {
        if file != current {
            bar.finish_and_clear();
            eprintln!("downloading {file}");
            bar = total
                .map_or_else(ProgressBar::no_length, ProgressBar::new)
                .with_style(style.clone());
            current = file.into();
        }
        bar.set_position(done);
    });
    bar.finish_and_clear();
    loaded.map_err(|error| match error {
        Error::NotFound { known, .. } => {
            format!("{name}: no such file or data set; the data sets are {}", known.join(", "))
                .into()
        }
        other => other.into(),
    })
}
