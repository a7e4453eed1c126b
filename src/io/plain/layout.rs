//! Finds the header of an edge list, and the columns of its two ends.

use std::borrow::Cow;

use crate::Result;
use crate::io::source::excerpt;
use crate::io::text::{Dialect, Row, SPACES, Table, Text, integer, is_value, plain_name};

/// The names of the two ends, without case, underscores or a closing `id` or `node`.
const END_NAMES: [&[&str]; 2] = [
    &["src", "source", "from", "u", "head", "start", "origin", "node1", "id1"],
    &["dst", "dest", "destination", "target", "tgt", "to", "v", "tail", "end", "node2", "id2"],
];

/// Columns that count a table's rows.
pub(in crate::io) const ROW_NAMES: [&str; 9] =
    ["edge_id", "edgeid", "eid", "index", "idx", "row_id", "rowid", "row_number", "link_id"];
/// Columns that hold a value of the edge, even if it is a whole number.
const VALUE_NAMES: [&str; 14] = [
    "weight",
    "w",
    "value",
    "score",
    "count",
    "time",
    "timestamp",
    "label",
    "rating",
    "distance",
    "length",
    "cost",
    "type",
    "depth",
];

pub(in crate::io) struct Layout<'a> {
    pub table: Table<'a>,
    /// The columns of the sources and of the destinations.
    pub ends: [usize; 2],
    /// Whether a header names those two.
    pub is_named: bool,
    /// Whether the first row may be a header after all.
    pub is_doubtful: bool,
}

/// Where a header has the sources and the destinations.
pub(in crate::io) fn named_ends(header: &[impl AsRef<str>]) -> Option<[usize; 2]> {
    let stem = |cell: &str| plain_name(cell).replace(['_', ':', '#'], "");
    let stems: Vec<String> = header.iter().map(|cell| stem(cell.as_ref())).collect();
    let find = |names: &[&str]| {
        let is = |stem: &str, name| stem.trim_end_matches("id").trim_end_matches("node") == name;
        names.iter().find_map(|&name| stems.iter().position(|stem| is(stem, name)))
    };
    Some([find(END_NAMES[0])?, find(END_NAMES[1])?])
}

/// The header that pandas writes for columns without names, where it cannot be an edge: after the
/// empty cell of an index, or above ids that are text.
fn is_numbered_header(row: &Row, typical: &Row) -> bool {
    let has_index = row.cells[0].is_empty();
    let cells = &row.cells[usize::from(has_index)..row.width()];
    let counts_up = cells.iter().enumerate().all(|(at, cell)| *cell == at.to_string());
    let is_text = || typical.cells.iter().take(2).all(|cell| !is_value(cell));
    cells.len() >= 2 && counts_up && (has_index || is_text())
}

/// Whether the first of three columns only counts the rows. The children of a tree may count up as
/// well, so the other two must look like the ends of an edge.
fn counts_rows(header: &Row, rows: &[Row], columns: [usize; 3]) -> bool {
    let [first, _, last] = columns.map(|at| plain_name(&header.cells[at]));
    let cells = |column: usize| rows.iter().filter_map(move |row| row.cells.get(column));
    let [counts, second, third] =
        columns.map(|column| cells(column).map(|cell| integer(cell)).collect::<Option<Vec<_>>>());
    let are_ids = third.is_some() || cells(columns[2]).all(|cell| !is_value(cell));
    let counts_up = counts.is_some_and(|own| {
        own.len() >= 3 && own.windows(2).all(|pair| pair[0].checked_add(1) == Some(pair[1]))
    });
    let names_a_parent = second.is_some() && third.is_none();
    ROW_NAMES.contains(&&*first)
        || (counts_up && are_ids && !names_a_parent && !VALUE_NAMES.contains(&&*last))
}

/// The sample's header, if it has one, and its first row of data.
fn top(text: &Text, sample: &[Row]) -> Result<(Option<usize>, usize)> {
    let typical = &sample[sample.len() / 2];
    let numbered = |row: &Row| row.cells.iter().take(2).filter(|id| integer(id).is_some()).count();
    // Below a row of the table, `u` and `v` are nodes.
    let fits = |row: &Row| row.width() >= typical.width().max(2);
    let rows_above = sample.iter().position(|row| numbered(row) == 2).unwrap_or(sample.len());
    let is_title = |row: &Row| !fits(row) || row.cells.iter().any(|cell| cell.is_empty());
    let first_full = sample.iter().position(|row| !is_title(row)).unwrap_or(0);
    let reach = if rows_above < sample.len() { rows_above } else { first_full + 2 };
    let named = sample.iter().take(reach).position(|row| named_ends(&row.cells).is_some());
    let named = named.filter(|&at| {
        let terse = sample[at].cells.iter().take(2).all(|cell| cell.len() == 1);
        !terse || rows_above < sample.len()
    });

    let numbered_header = is_numbered_header(&sample[0], typical).then_some(0);
    Ok(match (text.source.stated.header, named.or(numbered_header)) {
        (Some(false), _) => (None, 0),
        (_, Some(at)) => (Some(at), at + 1),
        (Some(true), None) => (Some(0), 1),
        (None, None) => {
            let first = match numbered(typical) {
                0 => sample.iter().position(fits),
                _ => sample.iter().position(|row| numbered(row) > 0 && row.width() > 1),
            };
            let Some(first) = first else {
                let problem = "this is no graph file of a known format; an edge list needs a \
                               source and a destination in each row";
                return Err(text.error(sample[0].start, problem));
            };
            let is_label = |(name, cell): (&Cow<str>, &Cow<str>)| {
                !is_value(name) && !cell.is_empty() && is_value(cell)
            };
            if sample[first].cells.iter().zip(&typical.cells).skip(2).any(is_label)
                && numbered(&sample[first]) == 0
            {
                (Some(first), first + 1)
            } else {
                (first.checked_sub(1).filter(|&at| fits(&sample[at])), first)
            }
        }
    })
}

impl<'a> Layout<'a> {
    pub fn new(text: &'a Text<'a>, warnings: &mut Vec<String>) -> Result<Self> {
        let dialect = text.dialect();
        let sample = dialect.sample(&text.content);
        if sample.is_empty() {
            Table { text, dialect, start: 0, names: Vec::new() }.read(&[])?;
            return Err(text.source.error("the file is empty, or has only comments"));
        }
        let (header, first) = top(text, &sample)?;
        warnings.extend(sample[..header.unwrap_or(first)].iter().map(|row| text.skipped(row)));
        let rows = &sample[first..];
        if let Some(header) = header.map(|at| &sample[at]) {
            return Self::below(Table::below(text, dialect, header), header, rows, warnings);
        }
        let layout = Self::headless(text, dialect, rows[0].start);
        let could_be_id =
            |row: &Row| row.cells.get(2).is_some_and(|cell| cell.parse::<i64>().is_ok());
        if !layout.is_named && text.source.stated.format.is_none() && rows.iter().all(could_be_id) {
            let note = "there is no header, so the first two columns were taken as the source and \
                        the destination; `--format` reads triples and adjacency lists";
            warnings.push(text.source.error(note).to_string());
        }
        Ok(layout)
    }

    fn below(
        table: Table<'a>,
        header: &Row,
        rows: &[Row],
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let text = table.text;
        if let Some(ends) = named_ends(&header.cells) {
            return Ok(Self { table, ends, is_named: true, is_doubtful: false });
        }
        let is_titled =
            |&at: &usize| !header.cells[at].is_empty() && !header.cells[at].starts_with("Unnamed");
        let titled: Vec<_> = (0..header.width()).filter(is_titled).collect();
        let ends = match titled[..] {
            [a, b, c, ..] if counts_rows(header, rows, [a, b, c]) => [b, c],
            [a, b, ..] => [a, b],
            _ => return Err(text.error(header.start, "the header names only one column")),
        };
        let [from, to] = ends.map(|end| excerpt(plain_name(&header.cells[end])));
        let advice = match matches!(&*from, "node_id" | "id") && !to.contains("id") {
            true => Some("if this is a table of nodes, give its folder"),
            false => (titled.len() > 2).then_some("to take others, name them src and dst"),
        };
        warnings.extend(advice.map(|advice| {
            let note = format!("`{from}` and `{to}` are read as the ends of edges; {advice}");
            text.error(header.start, note).to_string()
        }));
        Ok(Self { table, ends, is_named: false, is_doubtful: false })
    }

    /// The rows from `start`, which have no header unless the comment above them is one.
    pub fn headless(text: &'a Text<'a>, dialect: Dialect, start: usize) -> Self {
        let rows = dialect.sample(&text.content[start..]);
        let widest = rows.iter().map(Row::width).max().unwrap_or(2);
        let width = rows.first().map_or(2, |row| widest.min(row.cells.len())).max(2);
        // NumPy and SNAP write the header as a comment.
        let comment = text.content[..start].lines().rfind(|line| !line.trim().is_empty());
        let comment =
            comment.and_then(|line| line.trim_start().strip_prefix('#')).unwrap_or_default();
        let headers = [dialect, Dialect::new(SPACES, true)].map(|dialect| dialect.sample(comment));
        for header in headers.iter().flatten().filter(|header| header.width() == width) {
            if let Some(ends) = named_ends(&header.cells) {
                let table = Table { start, ..Table::below(text, dialect, header) };
                return Self { table, ends, is_named: true, is_doubtful: false };
            }
        }
        let name = |position| match (position, width) {
            (0 | 1, _) => String::new(),
            (2, 3) => "weight".into(),
            _ => format!("column_{}", position + 1),
        };
        let table = Table { text, dialect, start, names: (0..width).map(name).collect() };
        Self {
            table,
            ends: [0, 1],
            is_named: false,
            is_doubtful: text.source.stated.header.is_none(),
        }
    }
}
