//! A table of nodes beside an edge list.

use super::edge_list::{EdgeList, feature_columns};
use super::layout::Layout;
use crate::graph::NODES;
use crate::io::numbering::Numbering;
use crate::io::source::Source;
use crate::io::text::{Kind, Row, Table, Text, plain_name};
use crate::{HeteroGraph, Ids, Result};

const ID_NAMES: [&str; 7] = ["id", "node_id", "nodeid", "node", "vertex", "key", "name"];

fn id_column(header: &Row) -> Option<usize> {
    let position = |name: &&str| header.cells.iter().position(|cell| plain_name(cell) == **name);
    ID_NAMES.iter().find_map(position)
}

/// The table, and the column of its ids.
fn table<'a>(text: &'a Text<'a>, warnings: &mut Vec<String>) -> Result<(Table<'a>, usize)> {
    let dialect = text.dialect();
    let sample = dialect.sample(&text.content);
    let header =
        sample.iter().take(8).enumerate().find_map(|(at, row)| Some((at, id_column(row)?)));
    let Some((at, column)) = header else {
        return Err(text.source.error("a table of nodes needs a header with the column `id`"));
    };
    warnings.extend(sample[..at].iter().map(|row| text.skipped(row)));
    Ok((Table::below(text, dialect, &sample[at]), column))
}

pub(super) fn read(
    nodes: &Source,
    edges: &Source,
    warnings: &mut Vec<String>,
) -> Result<HeteroGraph> {
    let (nodes, edges) = (Text::decode(nodes, warnings)?, Text::decode(edges, warnings)?);
    let (table, id) = table(&nodes, warnings)?;
    let features = feature_columns(&table, &[id], warnings)?;
    let wanted: Vec<_> = features.iter().map(|(position, _)| (*position, Kind::Values)).collect();
    let ([ids], columns) = table.read_keyed([id], &wanted)?;
    warnings.extend(table.doubtful_comment());

    let numbering = Numbering::new(&[&ids])?;
    let repeated = |row| table.cell_error(row, id, "is the id of an earlier row too");
    let rows = numbering.rows(&ids).map_err(repeated)?;
    let list = EdgeList::read(Layout::new(&edges, warnings)?, warnings)?;
    let (mut graph, rows) = (list.into_graph(Some(&numbering), warnings)?, Ids::new(&rows)?);
    for ((position, name), column) in features.iter().zip(columns) {
        let tensor = table.feature((*position, name), column, false, warnings)?;
        graph.nodes_mut(NODES)?.insert(name, tensor.gather(&rows)?)?;
    }
    Ok(graph)
}
