//! Knowledge graphs: a head, a relation and a tail in each row.

use std::borrow::Cow;
use std::collections::HashSet;

use super::edge_list::look_alikes;
use super::layout::Layout;
use crate::graph::NODES;
use crate::io::numbering::Numbering;
use crate::io::text::{Column, Keys, Kind, Table, Text, is_value, plain_name};
use crate::io::{budget, flat};
use crate::{HeteroGraph, Result};

/// More names than this are rather ids in the wrong column.
const MAX_RELATIONS: usize = 1 << 16;

const COLUMN_NAMES: [&[&str]; 3] = [
    &["head", "subject", "h", "s", "source", "src", "from"],
    &["relation", "predicate", "rel", "r", "p", "relationship"],
    &["tail", "object", "t", "o", "target", "dst", "to"],
];

/// The columns of the heads, the relations and the tails, if these are their names.
fn named<'a>(names: impl Iterator<Item = &'a str>) -> Option<[usize; 3]> {
    let names: Vec<String> = names.map(plain_name).collect();
    let find = |known: &[&str]| names.iter().position(|name| known.contains(&&**name));
    Some([find(COLUMN_NAMES[0])?, find(COLUMN_NAMES[1])?, find(COLUMN_NAMES[2])?])
}

/// The table and its three columns.
fn table<'a>(text: &'a Text<'a>, warnings: &mut Vec<String>) -> Result<(Table<'a>, [usize; 3])> {
    let (dialect, stated) = (text.dialect(), text.source.stated.header);
    let sample = dialect.sample(&text.content);
    let width = sample.last().map_or(0, |row| row.width());
    let Some(at) = sample.iter().position(|row| row.width() == width).filter(|_| width >= 3) else {
        return Err(text.source.error("each row of triples has a head, a relation and a tail"));
    };
    warnings.extend(sample[..at].iter().map(|row| text.skipped(row)));
    let (first, columns) = (&sample[at], named(sample[at].cells.iter().map(|cell| &**cell)));
    let table = match stated.unwrap_or(columns.is_some()) {
        true => Table::below(text, dialect, first),
        false => Table { text, dialect, start: first.start, names: vec![String::new(); width] },
    };
    if width > 3 {
        warnings.push(text.source.error("only three columns of triples are read").to_string());
    }
    Ok((table, columns.filter(|_| stated != Some(false)).unwrap_or([0, 1, 2])))
}

fn texts<'a>(table: &Table<'a>, columns: [usize; 3]) -> Result<Vec<Vec<Cow<'a, str>>>> {
    Ok(table
        .read(&columns.map(|at| (at, Kind::Text)))?
        .into_iter()
        .map(Column::into_text)
        .collect())
}

/// Whether a header says so, or else the second column holds a few words that are no nodes, and the
/// third holds nodes.
pub(super) fn are_triples(layout: &Layout, warnings: &mut Vec<String>) -> bool {
    let Ok((table, columns)) = table(layout.table.text, &mut Vec::new()) else { return false };
    if table.names.len() == 3 && named(table.names.iter().map(|name| &**name)).is_some() {
        // `src,dst,relation` is an edge list with a feature.
        return columns[1] == 1
            || matches!(&*plain_name(&table.names[columns[0]]), "head" | "subject");
    }
    let sample = table.dialect.sample(&table.text.content[table.start..]);
    if layout.is_named
        || sample.iter().any(|row| row.cells.get(1).is_none_or(|cell| is_value(cell)))
    {
        return false;
    }
    let Ok(columns) = texts(&table, columns) else { return false };
    let [heads, relations, tails] =
        [0, 1, 2].map(|at| HashSet::<&Cow<str>>::from_iter(&columns[at]));
    let are_kinds = relations.len() <= tails.len()
        && relations.is_disjoint(&heads)
        && relations.is_disjoint(&tails);
    if !are_kinds || !heads.is_disjoint(&tails) {
        return are_kinds;
    }
    let are_names = table.names.len() == 3 && !tails.iter().any(|tail| is_value(tail));
    let doubt = "this was read as triples; if it is an edge list, set `--format edge-list`";
    warnings.extend(are_names.then(|| table.text.source.error(doubt).to_string()));
    are_names
}

/// One graph from all `files`. Each may name the mask that its edges get.
pub(super) fn read(
    files: &[(&Text, Option<&str>)],
    warnings: &mut Vec<String>,
) -> Result<HeteroGraph> {
    let (mut all, mut spans) = ([const { Vec::new() }; 3], Vec::new());
    for &(text, mask) in files {
        let ((table, columns), start) = (table(text, warnings)?, all[0].len());
        all.iter_mut().zip(texts(&table, columns)?).for_each(|(all, own)| all.extend(own));
        spans.extend(mask.map(|mask| (mask, start..all[0].len())));
        warnings.extend(table.doubtful_comment());
    }
    let (keys, source) = (all.map(Keys::Text), files[0].0.source);
    let (nodes, relations) = (Numbering::new(&[&keys[0], &keys[2]])?, Numbering::new(&[&keys[1]])?);
    if relations.len() > MAX_RELATIONS {
        let problem =
            format!("there are {} relations; the most is {MAX_RELATIONS}", relations.len());
        return Err(source.error(problem));
    }
    budget::check("load", relations.len(), 4096)?;
    let number = |numbering: &Numbering, at: usize| {
        numbering.apply(&keys[at]).map_err(|_| source.error("there are too many nodes"))
    };
    let (heads, tails, mut rows) =
        (number(&nodes, 0)?, number(&nodes, 2)?, vec![vec![]; relations.len()]);
    (0..).zip(number(&relations, 1)?).for_each(|(row, kind)| rows[kind as usize].push(row));

    let numbered = || (0..relations.len()).map(|number| number.to_string()).collect();
    let (names, mut builder) = (
        relations.names().unwrap_or_else(numbered),
        HeteroGraph::builder().nodes(NODES, nodes.len()),
    );
    for (name, rows) in names.iter().zip(&rows) {
        let ends = rows.iter().map(|&row: &usize| (heads[row], tails[row])).unzip();
        builder = builder.owned_edges((NODES, name, NODES), Ok(ends));
    }
    let mut graph = builder.build()?;
    let ids = nodes.names();
    warnings.extend(look_alikes(source, ids.as_deref().unwrap_or_default(), "nodes"));
    warnings.extend(look_alikes(source, &names, "relations"));
    graph.nodes_mut(NODES)?.set_row_names(ids)?;
    for (name, rows) in names.iter().zip(&rows) {
        for (mask, span) in &spans {
            let edges = (0..).zip(rows).filter(|(_, row)| span.contains(row)).map(|(edge, _)| edge);
            graph.edges_mut(&**name)?.insert(mask, flat::mask(rows.len(), edges)?)?;
        }
    }
    Ok(graph)
}
