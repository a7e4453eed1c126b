//! Opens what a command is given as FILE.

use std::path::Path;

use fusegraph::io::{self, Dataset, Loader, Progress, Tables, TextFormat};
use fusegraph::{Error, Features};
use indicatif::{ProgressBar, ProgressStyle};

use crate::console::{say, warn};
use crate::tables::TableFlags;
use crate::wording::{data_name, lost_data};

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Text files, where the content leaves it in doubt")]
pub struct Reading {
    /// The form of the file
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// What stands between two cells: a sign, `tab` or `space`
    #[arg(long, value_parser = sign)]
    separator: Option<char>,
    /// Whether the first row names the columns
    #[arg(long, value_name = "yes|no", num_args = 0..=1, default_missing_value = "yes", hide_possible_values = true,
          value_parser = clap::builder::BoolishValueParser::new())]
    header: Option<bool>,
    /// The sign that starts a comment, or `none`
    #[arg(long)]
    comment: Option<String>,
    /// Such as shift_jis or windows-1251
    #[arg(long)]
    encoding: Option<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    EdgeList,
    CountedEdges,
    Triples,
    Matrix,
    AdjacencyList,
    Metis,
}

fn sign(word: &str) -> Result<char, String> {
    match word {
        "tab" | "\\t" => Ok('\t'),
        "space" => Ok(' '),
        _ => word.parse().map_err(|_| format!("`{word}` is not a single character")),
    }
}

impl Reading {
    pub fn loader(&self) -> crate::Result<Loader> {
        let mut loader = Loader::new();
        if let Some(format) = self.format {
            loader = loader.format(match format {
                Format::EdgeList => TextFormat::EdgeList,
                Format::CountedEdges => TextFormat::CountedEdges,
                Format::Triples => TextFormat::Triples,
                Format::Matrix => TextFormat::Matrix,
                Format::AdjacencyList => TextFormat::AdjacencyList,
                Format::Metis => TextFormat::Metis,
            });
        }
        loader = self.header.into_iter().fold(loader, Loader::header);
        loader = self.separator.into_iter().try_fold(loader, Loader::separator)?;
        if let Some(word) = &self.comment {
            loader = loader.comment((word != "none").then(|| sign(word)).transpose()?)?;
        }
        Ok(self.encoding.as_deref().into_iter().try_fold(loader, Loader::encoding)?)
    }

    /// Loads a file, a folder or a named data set, or with no `file` the built-in Cora, and prints
    /// the reader's warnings.
    pub fn open(&self, file: Option<&Path>) -> crate::Result<Dataset> {
        let loader = self.loader()?;
        let dataset = match file {
            None => io::cora()?,
            Some(path) => match path.to_str().filter(|_| is_name(path)) {
                Some(name) => named(name)?,
                None => loader.load(path)?,
            },
        };
        warn(&dataset.warnings);
        Ok(dataset)
    }

    /// Like [`open`](Self::open), unless the `flags` speak of tables. Those are added to `known`.
    pub fn open_with(
        &self,
        file: Option<&Path>,
        flags: &TableFlags,
        known: Tables,
    ) -> crate::Result<Dataset> {
        let needs_names = known.names_columns() && file.is_some_and(Path::is_dir);
        if !flags.has_files() && !flags.names_columns() && !needs_names {
            return self.open(file);
        }
        let tables = flags.add_to(file.into_iter().fold(known, Tables::folder))?;
        if file.is_none() && !flags.has_files() {
            return Err("a column is named, but no table; give --nodes, --edges or a folder".into());
        }
        let dataset = self.loader()?.load_tables(&tables)?;
        warn(&dataset.warnings);
        Ok(dataset)
    }

    /// The data that is given, or else that which a run has `stored`, with its [`data_name`].
    pub fn open_or_stored(
        &self,
        (file, flags): (Option<&Path>, &TableFlags),
        known: Tables,
        stored: impl FnOnce() -> fusegraph::Result<Option<Dataset>>,
    ) -> crate::Result<(Dataset, String)> {
        let is_given = file.is_some() || flags.has_files();
        match if is_given { None } else { stored().map_err(lost_data)? } {
            None => Ok((self.open_with(file, flags, known)?, data_name(file, !is_given))),
            Some(_) if flags.names_columns() || *self != Self::default() => {
                Err("the run reads its own data as it did in training; to set columns or the form \
                     of the text, name the files too"
                    .into())
            }
            Some(dataset) => Ok((dataset, String::new())),
        }
    }
}

/// Rows from another file carry no ids, so the user must know which node each one goes to.
pub fn warn_of_order(nodes: &Features, file: &str) {
    if let Some(names) = nodes.row_names() {
        let first = names[..names.len().min(5)].join(", ");
        warn(&[format!("the rows of {file} are taken in the order of the ids {first}...")]);
    }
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
            say(format!("downloading {file}"));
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
