//! One CSV file of a folder: its id columns and its features.

use std::collections::BTreeMap;

use super::meta::{Entry, Meta};
use crate::io::source::excerpt;
use crate::io::text::{Column, Dialect, Keys, Kind, Row, Table, Text, plain_name};
use crate::{Result, Tensor};

pub(super) struct Sheet<'a> {
    pub table: Table<'a>,
    pub rows: usize,
    /// The positions and content of the entry's id columns.
    pub ids: Vec<(usize, Keys<'a>)>,
    /// The same for the graph column, if there is one.
    pub graphs: Option<(usize, Keys<'a>)>,
    /// Whether the first id column is integers with leading zeros.
    pub padded: bool,
    pub features: BTreeMap<String, Tensor>,
}

/// The column called `field`: exactly, or else but for case and spacing.
fn position(row: &Row, field: &str) -> Option<usize> {
    let loose = |name: &str| plain_name(name).replace('_', "");
    let (cells, wanted) = (&row.cells[..row.width()], loose(field));
    let exact = cells.iter().position(|cell| cell == field);
    exact.or_else(|| cells.iter().position(|cell| loose(cell) == wanted))
}

/// The first row that names all `fields`, under the stated separator or else another.
fn header<'a>(
    text: &'a Text<'a>,
    separator: u8,
    fields: &[&String],
    warnings: &mut Vec<String>,
) -> Result<(Dialect, Row<'a>)> {
    let stated = text.stating(Dialect::new(separator, false));
    for dialect in std::iter::once(stated).chain(Dialect::all(false).map(|own| text.stating(own))) {
        let mut sample = dialect.sample(&text.content);
        let names_all = |row: &Row| fields.iter().all(|field| position(row, field).is_some());
        if let Some(at) = sample.iter().position(names_all) {
            warnings.extend(sample[..at].iter().map(|row| text.skipped(row)));
            return Ok((dialect, sample.swap_remove(at)));
        }
    }
    let sample = stated.sample(&text.content);
    let Some(first) = sample.first() else {
        Table { text, dialect: stated, start: 0, names: Vec::new() }.read(&[])?;
        return Err(text.source.error("the file is empty"));
    };
    let missing = fields.iter().find(|field| position(first, field).is_none());
    let found: Vec<_> = first.cells.iter().take(12).map(|cell| excerpt(&**cell)).collect();
    let (missing, found) = (missing.map_or(String::new(), excerpt), found.join(", "));
    Err(text.error(first.start, format!("no column is named `{missing}`; the header has: {found}")))
}

impl<'a> Sheet<'a> {
    /// `kinds` says how the id columns are best read; text is tried if integers fail.
    pub fn read(
        text: &'a Text<'a>,
        meta: &Meta,
        entry: &Entry,
        kinds: &[Kind],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let mut fields: Vec<&String> = entry.id_fields.iter().collect();
        if fields.is_empty() {
            fields.push(&entry.graph_field);
        }
        let (dialect, header) = header(text, meta.separator, &fields, warnings)?;
        let table = Table::below(text, dialect, &header);
        let id_places = entry.id_fields.iter().filter_map(|field| position(&header, field));
        let mut wanted: Vec<(usize, Kind)> = id_places.zip(kinds.iter().copied()).collect();
        wanted.extend(position(&header, &entry.graph_field).map(|at| (at, Kind::Integers)));
        let key_count = wanted.len();

        // If the id columns are spelled another way than in meta.yaml, so are the features.
        let respelled = fields.iter().any(|field| !table.names.contains(field));
        let mut names = BTreeMap::new();
        for (at, name) in table.names.iter().enumerate() {
            if name.is_empty() || name.contains("Unnamed") {
                let problem = format!("column {} has no name, and is left out", at + 1);
                warnings.push(text.source.error(problem).to_string());
                continue;
            }
            let name = name.strip_prefix('\'').filter(|_| meta.escapes).unwrap_or(name);
            let name = if respelled { plain_name(name) } else { name.into() };
            if names.insert(name, at).is_some() {
                let problem = format!("two columns are named `{}`", excerpt(&table.names[at]));
                return Err(text.error(header.start, problem));
            }
        }
        names.retain(|_, at| wanted.iter().all(|(key, _)| key != at));
        wanted.extend(names.values().map(|&at| (at, Kind::Values)));

        let preferred = wanted.clone();
        let mut columns = table.read_ids(&mut wanted)?;
        // One column of text must not make text of another that holds numbers.
        for ((column, first), used) in columns.iter_mut().zip(preferred).zip(&wanted) {
            if first != *used
                && let Ok(mut again) = table.read(&[first])
            {
                *column = again.remove(0);
            }
        }
        let mut features = BTreeMap::new();
        for ((name, at), column) in names.into_iter().zip(columns.split_off(key_count)) {
            let as_dgl = dialect.separator == meta.separator;
            let tensor = table.feature((at, &name), column, as_dgl, warnings)?;
            features.insert(name, tensor);
        }
        let (rows, padded) = columns.first().map_or((0, false), |it| (it.rows(), it.is_padded()));
        let places = wanted.iter().map(|(at, _)| *at);
        let mut ids: Vec<_> = places.zip(columns.into_iter().map(Column::into_keys)).collect();
        if let (0 | 1, Some((at, Keys::Text(cells)))) = (kinds.len(), ids.first())
            && let Some((.., stray)) = table.stray_id(*at, cells)
        {
            warnings.push(format!("{stray}; all ids were read as text"));
        }
        let graphs = ids.split_off(kinds.len()).pop();
        Ok(Self { table, rows, ids, graphs, padded, features })
    }
}
