//! Files with a row of neighbours for each node: adjacency lists, and METIS graphs.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::layout::Layout;
use crate::graph::NODES;
use crate::io::budget;
use crate::io::numbering::Numbering;
use crate::io::sparse::Sparse;
use crate::io::text::{Dialect, Keys, Row, SPACES, Text};
use crate::{Device, Error, HeteroGraph, Result, Tensor};

/// What to say if a table cannot be read, and its rows have all sorts of lengths.
pub(super) fn doubt(Layout { table, is_named, .. }: &Layout) -> Option<Error> {
    let sample = table.dialect.sample(&table.text.content);
    let widths = BTreeSet::from_iter(sample.iter().skip(1).map(Row::width));
    (!is_named && widths.len() >= 3).then(|| {
        table.text.source.error(
            "the rows differ in length, so this is no edge list; if each is a node and then its \
             neighbours, set `--format adjacency-list`, which adds no reverse edges",
        )
    })
}

/// A colon may follow each row's first node.
pub(super) fn read(text: &Text) -> Result<HeteroGraph> {
    budget::check("load", text.content.len() / 2, 3 * size_of::<Cow<str>>())?;
    let has_commas =
        Dialect::new(b',', true).sample(&text.content).iter().any(|row| row.width() > 1);
    let dialect = text.stating(Dialect::new(if has_commas { b',' } else { SPACES }, true));
    let (mut owners, mut neighbors, mut rows_of) = (Vec::new(), Vec::new(), Vec::new());
    for row in text.rows(dialect).skip(usize::from(text.source.stated.header == Some(true))) {
        let row = row?;
        let (owner, first) = row.cells[0]
            .split_once(':')
            .filter(|(_, rest)| rest.is_empty() || rest.starts_with(' '))
            .unwrap_or((&row.cells[0], ""));
        let cells = std::iter::once(first.trim()).chain(row.cells[1..].iter().map(|cell| &**cell));
        neighbors.extend(
            cells.filter(|cell| !matches!(*cell, "" | ":")).map(|cell| Cow::from(cell.to_owned())),
        );
        rows_of.resize(neighbors.len(), owners.len());
        if owner.is_empty() {
            return Err(text.error(row.start, "the row does not start with a node"));
        }
        owners.push(Cow::from(owner.trim().to_owned()));
    }
    let keys = [Keys::Text(owners), Keys::Text(neighbors)];
    let numbering = Numbering::new(&[&keys[0], &keys[1]])?;
    let [owners, dst] = keys.each_ref().map(|keys| numbering.apply(keys));
    let too_many = |_| text.source.error("there are too many nodes");
    let (owners, dst) = (owners.map_err(too_many)?, dst.map_err(too_many)?);
    let places = [rows_of.iter().map(|&row| owners[row]).collect(), dst];
    let mut graph = Sparse { shape: [numbering.len(); 2], places, values: None }.into_graph()?;
    graph.nodes_mut(NODES)?.set_row_names(numbering.names())?;
    Ok(graph)
}

/// The first line is `nodes edges [flags [weights of a node]]`, and the flags' three digits say
/// whether there are node sizes, node weights and edge weights. Each edge is in both of its nodes'
/// lines, which number from 1, and a node without edges has an empty one.
pub(super) fn read_metis(text: &Text) -> Result<HeteroGraph> {
    let offset = |line: &str| line.as_ptr().addr() - text.content.as_ptr().addr();
    let numbers = |line: &str| {
        let numbers = line.split_whitespace().map(|word| word.parse::<u32>().ok());
        let problem = "a METIS graph has only whole numbers";
        numbers.collect::<Option<Vec<_>>>().ok_or_else(|| text.error(offset(line), problem))
    };
    let line_end = if text.content.contains('\n') { '\n' } else { '\r' };
    let lines = text.content.split_terminator(line_end).filter(|line| !line.starts_with('%'));
    let mut lines = lines.skip_while(|line| line.trim().is_empty());
    let (nodes, edges, flags, each) = match lines.next().map(numbers).transpose()?.as_deref() {
        Some(&[nodes, edges]) => (nodes, edges, 0, 1),
        Some(&[nodes, edges, flags]) => (nodes, edges, flags, 1),
        Some(&[nodes, edges, flags, each]) => (nodes, edges, flags, each),
        _ => (0, 0, 0, 0),
    };
    if nodes == 0 || edges == 0 || ![0, 1, 10, 11, 100, 101, 110, 111].contains(&flags) {
        return Err(text.source.error("a METIS graph starts with its numbers of nodes and edges"));
    }
    let (sizes, step) = ((flags / 100) as usize, 1 + (flags % 10) as usize);
    let own = sizes + (flags / 10 % 10) as usize * each as usize;
    let (mut entries, mut node_values) = (Vec::new(), Vec::new());
    for node in 0..nodes {
        let line =
            lines.next().ok_or_else(|| text.source.error("some nodes' lines are missing"))?;
        let numbers = numbers(line)?;
        let fits = |rest: &[u32]| {
            let is_other = |pair: &[u32]| (1..=nodes).contains(&pair[0]) && pair[0] != node + 1;
            rest.len().is_multiple_of(step) && rest.chunks(step).all(is_other)
        };
        let Some((values, rest)) = numbers.split_at_checked(own).filter(|parts| fits(parts.1))
        else {
            return Err(
                text.error(offset(line), format!("these are not neighbours of node {}", node + 1))
            );
        };
        budget::reserve(&mut entries, rest.len(), 48)?;
        node_values.extend(values.iter().map(|&value| i64::from(value)));
        entries.extend(rest.chunks(step).map(|pair| (node, pair[0] - 1, pair[step - 1])));
    }
    let sorted = |pairs: &mut dyn Iterator<Item = (u32, u32)>| {
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_unstable();
        pairs
    };
    if entries.len() != 2 * edges as usize
        || lines.any(|line| !line.trim().is_empty())
        || sorted(&mut entries.iter().map(|it| (it.0, it.1)))
            != sorted(&mut entries.iter().map(|it| (it.1, it.0)))
    {
        let problem =
            format!("the lines do not hold {nodes} nodes, and {edges} edges at both their ends");
        return Err(text.source.error(problem));
    }
    let (nodes, cpu) = (nodes as usize, &Device::cpu());
    let weights = || {
        Tensor::from_vec(entries.iter().map(|it| i64::from(it.2)).collect(), &[entries.len()], cpu)
    };
    let (src, dst) = entries.iter().map(|it| (it.0, it.1)).unzip();
    let values = (step == 2).then(weights).transpose()?;
    let mut graph = Sparse { shape: [nodes; 2], places: [src, dst], values }.into_graph()?;
    let node_values = Tensor::from_vec(node_values, &[nodes, own], cpu)?;
    for (name, start, len) in [("size", 0, sizes), ("weight", sizes, own - sizes)] {
        if len > 0 {
            graph
                .nodes_mut(NODES)?
                .insert(name, node_values.narrow(1, start, len)?.contiguous()?)?;
        }
    }
    graph.nodes_mut(NODES)?.set_row_names(Numbering::Range { first: 1, len: nodes }.names())?;
    Ok(graph)
}
