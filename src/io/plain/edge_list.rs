//! Plain edge lists: a row for each edge, with any features after its two ends.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

use super::Dataset;
use super::numbering::Numbering;
use super::source::{Source, excerpt};
use super::text::{
    Column, Dialect, Keys, Kind, Row, SPACES, Table, Text, integer, is_value, plain_name,
};
use crate::graph::{EDGES, NODES};
use crate::{HeteroGraph, Result};

/// The names of the two ends, without case, underscores or a closing `id` or `node`.
const END_NAMES: [&[&str]; 2] = [
    &["src", "source", "from", "u", "head", "start", "origin", "node1", "id1"],
    &["dst", "dest", "destination", "target", "tgt", "to", "v", "tail", "end", "node2", "id2"],
];

/// Where a header has the sources and the destinations.
fn named_ends(row: &Row) -> Option<[usize; 2]> {
    let find = |names: &[&str]| {
        let stems = row.cells.iter().map(|cell| plain_name(cell).replace(['_', ':', '#'], ""));
        let stems: Vec<String> = stems.collect();
        let is = |stem: &str, name| stem.trim_end_matches("id").trim_end_matches("node") == name;
        names.iter().find_map(|&name| stems.iter().position(|stem| is(stem, name)))
    };
    Some([find(END_NAMES[0])?, find(END_NAMES[1])?])
}

/// The table, the columns of its two ends, and whether its first row may be a header after all.
fn layout<'a>(
    text: &'a Text<'a>,
    warnings: &mut Vec<String>,
) -> Result<(Table<'a>, [usize; 2], bool)> {
    let dialect = Dialect::guess(&text.content);
    let sample = dialect.sample(&text.content);
    let numbered = |row: &Row| row.cells.iter().take(2).filter(|id| integer(id).is_some()).count();
    let Some(typical) = sample.get(sample.len() / 2) else {
        Table { text, dialect, start: 0, names: Vec::new() }.read(&[])?;
        return Err(text.source.error("the file is empty, or has only comments"));
    };
    // Below a row of the table, `u` and `v` are nodes.
    let fits = |row: &Row| row.width() >= typical.width().max(2);
    let rows_above = sample.iter().position(|row| numbered(row) == 2).unwrap_or(sample.len());
    let is_title = |row: &Row| !fits(row) || row.cells.iter().any(|cell| cell.is_empty());
    let first_full = sample.iter().position(|row| !is_title(row)).unwrap_or(0);
    let reach = if rows_above < sample.len() { rows_above } else { first_full + 2 };
    let named = sample.iter().take(reach).position(|row| named_ends(row).is_some());
    let named = named.filter(|&at| {
        let terse = sample[at].cells.iter().take(2).all(|cell| cell.len() == 1);
        !terse || rows_above < sample.len()
    });

    let (header, first) = match named {
        Some(at) => (Some(at), at + 1),
        None => {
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
    };
    warnings.extend(sample[..header.unwrap_or(first)].iter().map(|row| text.skipped(row)));
    if let Some(header) = header.map(|at| &sample[at]) {
        let mut titled = (0..header.width()).filter(|&at| !header.cells[at].is_empty());
        let ends = named_ends(header).or_else(|| Some([titled.next()?, titled.next()?]));
        let ends =
            ends.ok_or_else(|| text.error(header.start, "the header names only one column"))?;
        let [from, to] = ends.map(|end| plain_name(&header.cells[end]));
        if matches!(&*from, "node_id" | "id") && !to.contains("id") {
            let problem = format!(
                "`{from}` and `{}` are read as the ends of edges; if this is a table of nodes, give its folder",
                excerpt(&to)
            );
            warnings.push(text.error(header.start, problem).to_string());
        }
        return Ok((Table::below(text, dialect, header), ends, false));
    }

    let (start, rows) = (sample[first].start, &sample[first..]);
    let width = rows.iter().map(Row::width).max().unwrap_or(2).min(rows[0].cells.len());
    // NumPy and SNAP write the header as a comment.
    let comment = text.content[..start].lines().rfind(|line| !line.trim().is_empty());
    let comment = comment.and_then(|line| line.trim_start().strip_prefix('#')).unwrap_or_default();
    let headers = [dialect, Dialect::new(SPACES, true)].map(|dialect| dialect.sample(comment));
    for header in headers.iter().flatten().filter(|header| header.width() == width) {
        if let Some(ends) = named_ends(header) {
            return Ok((Table { start, ..Table::below(text, dialect, header) }, ends, false));
        }
    }
    let name = |position| match (position, width) {
        (0 | 1, _) => String::new(),
        (2, 3) => "weight".into(),
        _ => format!("column_{}", position + 1),
    };
    Ok((Table { text, dialect, start, names: (0..width).map(name).collect() }, [0, 1], true))
}

/// The columns that hold features, with their names.
fn feature_columns(
    table: &Table,
    ends: [usize; 2],
    warnings: &mut Vec<String>,
) -> Result<Vec<(usize, String)>> {
    let sample = table.dialect.sample(&table.text.content[table.start..]);
    let (mut features, mut used) = (Vec::new(), std::collections::HashSet::new());
    for (position, name) in table.names.iter().enumerate() {
        if ends.contains(&position) || name.is_empty() || name.contains("Unnamed") {
            continue;
        }
        let cells = sample.iter().filter_map(|row| row.cells.get(position));
        let mut cells = cells.filter(|cell| !cell.is_empty()).peekable();
        if cells.peek().is_some() && !cells.any(|cell| is_value(cell)) {
            let problem = format!("the column `{}` holds text, and is left out", excerpt(name));
            warnings.push(table.text.source.error(problem).to_string());
        } else if used.insert(plain_name(name)) {
            features.push((position, plain_name(name)));
        } else {
            return Err(table
                .text
                .source
                .error(format!("two columns are named `{}`", excerpt(name))));
        }
    }
    Ok(features)
}

/// Text among numbered nodes is more often a slip, a row of units or a total than a node.
fn check_ids(
    table: &Table,
    position: usize,
    ids: &[Cow<str>],
    warnings: &mut Vec<String>,
) -> Result<()> {
    let is_fraction = |id: &Cow<str>| id.contains('.') && id.parse::<f64>().is_ok();
    let is_proper = |id: &Cow<str>| is_fraction(id) && integer(id).is_none();
    // The first row may be a header that was not recognised.
    if let Some(row) = ids.iter().position(is_proper).filter(|_| ids[1..].iter().all(is_fraction)) {
        return Err(table.cell_error(row, position, "is a fraction, not the id of a node"));
    }
    let Some((row, count, error)) = table.stray_id(position, ids) else { return Ok(()) };
    let is_word = ids[row].chars().any(char::is_alphabetic) && !is_value(&ids[row]);
    let at_the_rim = count == 1 && (row == 0 || row + 1 == ids.len());
    if !is_word || at_the_rim {
        return Err(error);
    }
    warnings.push(format!("{error}; all ids were read as text"));
    Ok(())
}

/// Two ids that differ only in case, Unicode form or a closing period. No list of nodes says
/// whether they are one.
fn look_alikes(names: &[String]) -> Option<[&String; 2]> {
    let mut seen = std::collections::HashMap::new();
    names.iter().filter(|name| integer(name).is_none()).find_map(|name| {
        let folded: String =
            name.trim_end_matches('.').nfkc().flat_map(char::to_lowercase).collect();
        seen.insert(folded, name).map(|earlier| [earlier, name])
    })
}

pub(super) fn read(source: &Source) -> Result<Dataset> {
    let mut dataset = Dataset::default();
    let warnings = &mut dataset.warnings;
    let text = Text::decode(source, warnings)?;
    let (table, ends, headless) = layout(&text, warnings)?;
    let features = feature_columns(&table, ends, warnings)?;

    let mut wanted = ends.map(|position| (position, Kind::Integers)).to_vec();
    wanted.extend(features.iter().map(|(position, _)| (*position, Kind::Values)));
    let mut columns = table.read_ids(&mut wanted)?;
    if columns[..2].iter().any(Column::is_padded) {
        columns.splice(..2, table.read(&ends.map(|position| (position, Kind::Text)))?);
    }
    let values = columns.split_off(2);
    let keys: Vec<Keys> = columns.into_iter().map(Column::into_keys).collect();
    if let [Keys::Text(src), Keys::Text(dst)] = &keys[..] {
        check_ids(&table, ends[0], src, warnings)?;
        check_ids(&table, ends[1], dst, warnings)?;
        let first = [&src[0], &dst[0]];
        let recurs = src[1..].iter().chain(&dst[1..]).any(|id| first.contains(&id));
        if headless && !recurs && integer(first[0]).is_none() {
            let doubt = "was read as a node; if this row is a header, name its columns src and dst";
            warnings.push(table.cell_error(0, 0, doubt).to_string());
        }
    }

    let numbering = Numbering::new(&[&keys[0], &keys[1]])?;
    let number = |end: usize| {
        numbering
            .apply(&keys[end])
            .map_err(|row| table.cell_error(row, ends[end], "is one node too many"))
    };
    let builder = HeteroGraph::builder().nodes(NODES, numbering.len());
    let mut graph =
        builder.owned_edges((NODES, EDGES, NODES), Ok((number(0)?, number(1)?))).build()?;
    let names = numbering.names();
    if let Some([a, b]) = names.as_deref().and_then(look_alikes).map(|pair| pair.map(excerpt)) {
        warnings.push(
            source
                .error(format!("`{a}` and `{b}` look alike, but were read as two nodes"))
                .to_string(),
        );
    }
    graph.nodes_mut(NODES)?.set_row_names(names)?;
    for ((position, name), column) in features.iter().zip(values) {
        let tensor = table.feature((*position, name), column, false, warnings)?;
        graph.edges_mut(EDGES)?.insert(name, tensor)?;
    }
    if graph.num_edges() == 0 {
        warnings.push(source.error("there is a header, but no edge").to_string());
    }
    dataset.graphs.push(graph);
    Ok(dataset)
}
