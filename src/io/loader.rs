//! Loading with settings for text files.

use std::path::Path;

use encoding_rs::Encoding;

use super::origin::Origin;
use super::stated::{Stated, TextFormat};
use super::{Dataset, Tables, detect, tables};
use crate::{Error, Result};

/// Loads as [`load`](super::load) does, but is told what a text file leaves in doubt. Whatever is
/// not set is told from the content, and a binary file needs none of it. Errors and warnings name
/// a setting as the command does: `--header yes` is [`header(true)`](Self::header) here.
///
/// ```
/// use fusegraph::io::Loader;
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("edges.csv");
/// # std::fs::write(&path, "0;1\n5;6\n6;7\n").unwrap();
/// // The first row, `0;1`, is the header that pandas gives columns without names.
/// let dataset = Loader::new().separator(';')?.header(true).load(&path)?;
/// assert_eq!(dataset.graphs[0].num_edges(), 2);
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Loader(pub(super) Stated);

fn sign(what: &str, letter: char) -> Result<u8> {
    let is_sign = (letter.is_ascii_punctuation() && letter != '"') || matches!(letter, ' ' | '\t');
    let problem = || format!("the {what} must be an ASCII sign other than a quote, not {letter:?}");
    is_sign.then_some(letter as u8).ok_or_else(|| Error::invalid("load", problem()))
}

impl Loader {
    /// With nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The form of the file.
    pub fn format(self, format: TextFormat) -> Self {
        Self(Stated { format: Some(format), ..self.0 })
    }

    /// What stands between two cells. A space stands for any run of spaces and tabs.
    pub fn separator(self, separator: char) -> Result<Self> {
        Ok(Self(Stated { separator: Some(sign("separator", separator)?), ..self.0 }))
    }

    /// Whether the first row names the columns.
    pub fn header(self, header: bool) -> Self {
        Self(Stated { header: Some(header), ..self.0 })
    }

    /// What starts a comment, outside quotes. With `None`, nothing does.
    pub fn comment(self, marker: Option<char>) -> Result<Self> {
        if marker.is_some_and(char::is_whitespace) {
            return Err(Error::invalid("load", "a space cannot start a comment"));
        }
        let marker = marker.map(|marker| sign("start of a comment", marker)).transpose()?;
        Ok(Self(Stated { comment: Some(marker), ..self.0 }))
    }

    /// The encoding, by a name that web pages use, such as `shift_jis` or `windows-1251`.
    pub fn encoding(self, name: &str) -> Result<Self> {
        let unknown = || Error::invalid("load", format!("`{name}` is not the name of an encoding"));
        let encoding = Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(unknown)?;
        Ok(Self(Stated { encoding: Some(encoding), ..self.0 }))
    }

    /// See [`load`](super::load).
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Dataset> {
        Origin { file: Some(path.as_ref().into()), text: self.0, ..Origin::default() }.load()
    }

    /// See [`Tables::load`].
    pub fn load_tables(&self, tables: &Tables) -> Result<Dataset> {
        let origin = Origin { text: self.0, ..tables.0.clone() };
        if origin.clone().paths().next().is_none() {
            return Err(Error::invalid("load", "no table is given"));
        }
        origin.load()
    }

    /// See [`load_subset`](super::load_subset).
    pub fn load_subset(&self, path: impl AsRef<Path>, indices: &[usize]) -> Result<Dataset> {
        detect::graphs(path.as_ref(), Some(indices), self.0)
    }
}

impl Origin {
    pub(crate) fn load(self) -> Result<Dataset> {
        let is_plain = self.nodes.is_empty() && self.edges.is_empty() && self.graphs.is_none();
        let mut dataset = match &self.file {
            None if is_plain => return super::cora(),
            Some(path) if is_plain && self.columns == Default::default() => {
                detect::graphs(path, None, self.text)?
            }
            _ => tables::read(&self)?,
        };
        dataset.origin = self.lasting();
        Ok(dataset)
    }
}
