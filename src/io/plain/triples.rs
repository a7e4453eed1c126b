//! Knowledge graphs: a head, a relation and a tail in each row.

use super::edge_list::look_alikes;
use super::layout::Layout;
use crate::graph::NODES;
use crate::io::numbering::Numbering;
use crate::io::text::{Column, Keys, Kind, Row, Table, Text, is_value, plain_name};
use crate::io::{budget, flat};
use crate::{HeteroGraph, Result};

/// More names than this are rather ids in the wrong column.
pub(in crate::io) const MAX_RELATIONS: usize = 1 << 16;

const COLUMN_NAMES: [&[&str]; 3] = [
    &["head", "subject", "h", "s", "source", "src", "from"],
    &["relation", "predicate", "rel", "r", "p", "relationship"],
    &["tail", "object", "t", "o", "target", "dst", "to"],
];

/// The columns of the heads, the relations and the tails, if these are their names.
pub(in crate::io) fn named<'a>(names: impl Iterator<Item = &'a str>) -> Option<[usize; 3]> {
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

/// Whether a header with these `columns` of heads, relations and tails is that of triples.
/// `src,dst,relation` is an edge list with a feature.
pub(in crate::io) fn are_named_so(names: &[String], columns: [usize; 3]) -> bool {
    let is_head = matches!(&*plain_name(&names[columns[0]]), "head" | "subject");
    names.len() == 3 && (columns[1] == 1 || is_head)
}

/// The rows of one file.
pub(in crate::io) struct Triples<'a> {
    pub table: Table<'a>,
    /// Of the heads, the relations and the tails.
    pub columns: [usize; 3],
    pub keys: Vec<Keys<'a>>,
}

impl<'a> Triples<'a> {
    pub fn read(text: &'a Text<'a>, warnings: &mut Vec<String>) -> Result<Self> {
        let (table, columns) = table(text, warnings)?;
        let keys = table.read(&columns.map(|at| (at, Kind::Text)))?;
        warnings.extend(table.doubtful_comment());
        Ok(Self { table, columns, keys: keys.into_iter().map(Column::into_keys).collect() })
    }

    /// The triples, if a header says that they are, or else the second column holds a few words
    /// that are no nodes, and the third holds nodes.
    pub fn guess(layout: &Layout<'a>, warnings: &mut Vec<String>) -> Result<Option<Self>> {
        let (text, mut notes) = (layout.table.text, Vec::new());
        let Ok((table, _)) = table(text, &mut Vec::new()) else { return Ok(None) };
        let names = &table.names;
        if let Some(columns) = named(names.iter().map(|name| &**name)).filter(|_| names.len() == 3)
        {
            return are_named_so(names, columns).then(|| Self::read(text, warnings)).transpose();
        }
        let sample = table.dialect.sample(&text.content[table.start..]);
        let is_number = |row: &Row| row.cells.get(1).is_none_or(|cell| is_value(cell));
        if layout.is_named || sample.iter().any(is_number) {
            return Ok(None);
        }
        let Ok(triples) = Self::read(text, &mut notes) else { return Ok(None) };

        // For each word, a bit for each of the columns that it is in.
        let (words, numbers) = Numbering::with_numbers(&Vec::from_iter(&triples.keys))?;
        let mut roles = vec![0u8; words.len()];
        for (column, numbers) in numbers.iter().enumerate() {
            numbers.iter().for_each(|&word| roles[word as usize] |= 1 << column);
        }
        let [head, relation, tail] = [1, 2, 4];
        let count = |bits: u8| roles.iter().filter(|&&own| own & bits == bits).count();
        let is_node = count(relation | head) + count(relation | tail) > 0;
        if is_node || count(relation) > count(tail) {
            return Ok(None);
        }
        if count(head | tail) == 0 {
            let is_number = |word: usize| roles[word] & tail != 0 && is_value(&words.name(word));
            if names.len() != 3 || (0..roles.len()).any(is_number) {
                return Ok(None);
            }
            let doubt = "this was read as triples; if it is an edge list, set `--format edge-list`";
            warnings.push(text.source.error(doubt).to_string());
        }
        warnings.append(&mut notes);
        Ok(Some(triples))
    }
}

/// One graph from all `files`. Each may name the mask that its edges get.
pub(super) fn graph(
    files: Vec<(Triples, Option<&str>)>,
    warnings: &mut Vec<String>,
) -> Result<HeteroGraph> {
    let (source, mut spans, mut start) = (files[0].0.table.text.source, Vec::new(), 0);
    for (triples, mask) in &files {
        let end = start + triples.keys[0].len();
        spans.extend(mask.map(|mask| (mask, start..end)));
        start = end;
    }
    let column = |at: usize| files.iter().map(move |(triples, _)| &triples.keys[at]);
    let (nodes, ends) = Numbering::with_numbers(&Vec::from_iter(column(0).chain(column(2))))?;
    let (relations, kinds) = Numbering::with_numbers(&Vec::from_iter(column(1)))?;
    if relations.len() > MAX_RELATIONS {
        let problem =
            format!("there are {} relations; the most is {MAX_RELATIONS}", relations.len());
        return Err(source.error(problem));
    }
    budget::check("load", relations.len(), 4096)?;
    let (heads, tails) = (ends[..files.len()].concat(), ends[files.len()..].concat());
    let mut rows = vec![vec![]; relations.len()];
    kinds.iter().flatten().enumerate().for_each(|(row, &kind)| rows[kind as usize].push(row));

    let names = relations.into_names();
    let mut builder = HeteroGraph::builder().nodes(NODES, nodes.len());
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
