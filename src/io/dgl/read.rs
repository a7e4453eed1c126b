//! Reads graph files of versions 1 and 2, and tensor files.
//!
//! The first pass checks every length and copies no data. Only the second allocates.

use std::collections::BTreeMap;

use super::fields::{Dict, Matrix, dict, list, magic, name, size};
use super::{GRAPH, GRAPH_FILE, HEADER, RELATION, TENSOR_FILE};
use crate::io::cursor::Cursor;
use crate::io::dataset::{Dataset, check_indices};
use crate::io::flat::in_graph;
use crate::io::source::excerpt;
use crate::{Error, HeteroGraph, Result, Tensor};

struct StoredRelation<'a> {
    name: &'a str,
    /// The node types of sources and destinations.
    types: [usize; 2],
    matrix: Matrix<'a>,
    /// Whether the matrix's rows are destinations.
    transposed: bool,
    features: Dict<'a>,
}

struct StoredGraph<'a> {
    nodes: Vec<(&'a str, usize, Dict<'a>)>,
    relations: Vec<StoredRelation<'a>>,
}

/// What a file says before any graph is read.
struct Index<'a> {
    offsets: Vec<u64>,
    labels: Dict<'a>,
    /// In version 1, each graph's number of nodes.
    node_counts: Option<Vec<usize>>,
}

/// The graphs at `wanted`, or all, with the file's labels.
pub(in crate::io) fn read_graphs(bytes: &[u8], wanted: Option<&[usize]>) -> Result<Dataset> {
    let file = Cursor::new(bytes);
    let index = index(file.clone())?;
    let count = index.offsets.len();
    let all: Vec<usize> = (0..count).collect();
    check_indices(wanted.unwrap_or_default(), count)?;
    let stored = |&number: &usize| {
        let mut cursor = file.at(index.offsets[number], "the way to a graph")?;
        let graph = match &index.node_counts {
            Some(counts) => old_graph(&mut cursor, counts[number])?,
            None => graph(&mut cursor)?,
        };
        // Graphs that overlap could make a small file fill the memory.
        if index.offsets.get(number + 1).is_some_and(|&next| next < cursor.position() as u64) {
            return Err(cursor.error(format!("graph {number} runs into the next one")));
        }
        Ok((number, graph))
    };
    let stored = wanted.unwrap_or(&all).iter().map(stored).collect::<Result<Vec<_>>>()?;
    let graphs = stored
        .into_iter()
        .map(|(number, graph)| build(graph).map_err(|error| in_graph(error, number, count)));
    let mut dataset = Dataset::new(graphs.collect::<Result<_>>()?);
    dataset.labels = tensors(index.labels)?;
    wanted.map_or(Ok(()), |wanted| dataset.select_labels(wanted, count))?;
    Ok(dataset)
}

pub(in crate::io) fn read_tensors(bytes: &[u8]) -> Result<BTreeMap<String, Tensor>> {
    let mut cursor = Cursor::new(bytes);
    magic(&mut cursor, TENSOR_FILE, "a tensor file")?;
    let count = cursor.u64("the number of tensors")?;
    let dict = dict(&mut cursor)?;
    if dict.len() as u64 != count {
        return Err(cursor.error(format!("{count} tensors are announced, {} stored", dict.len())));
    }
    tensors(dict)
}

fn tensors(dict: Dict) -> Result<BTreeMap<String, Tensor>> {
    dict.into_iter().map(|(name, array)| Ok((name.into(), array.to_tensor()?))).collect()
}

fn index(mut cursor: Cursor<'_>) -> Result<Index<'_>> {
    let len = cursor.rest().len() as u64;
    magic(&mut cursor, GRAPH_FILE, "a graph file")?;
    let (version, _kind) = (cursor.u64("the header")?, cursor.u64("the header")?);
    let mut count = cursor.u64("the header")?;
    if !matches!(version, 1 | 2) {
        let problem = format!("this DGL file has version {version}; versions 1 and 2 are known");
        return Err(Error::invalid("load", problem));
    }
    let mut cursor = cursor.at(HEADER, "the header")?;
    let offsets = |cursor: &mut Cursor| list(cursor, "the index", |item| item.u64("an offset"));
    let index = if version == 1 {
        count = cursor.u64("the number of graphs")?;
        let counts = |cursor: &mut Cursor| list(cursor, "the index", |item| size(item, "a count"));
        let (offsets, nodes, _edges) =
            (offsets(&mut cursor)?, counts(&mut cursor)?, counts(&mut cursor)?);
        Index { offsets, labels: dict(&mut cursor)?, node_counts: Some(nodes) }
    } else {
        cursor.u64("the offset of the first graph")?;
        let labels = dict(&mut cursor)?;
        let index_len = count.saturating_add(1).saturating_mul(8);
        let frames = |at| cursor.at(at, "").and_then(|mut at| at.u64("")).ok() == Some(index_len);
        let start = (len - 8).checked_sub(index_len).filter(|&start| start >= HEADER);
        let Some(start) = start.filter(|&start| frames(start - 8) && frames(len - 8)) else {
            let problem =
                format!("the file ends at byte {len} without its index; it is cut or damaged");
            return Err(Error::invalid("load", problem));
        };
        Index { offsets: offsets(&mut cursor.at(start, "the index")?)?, labels, node_counts: None }
    };
    let listed = [index.offsets.len(), index.node_counts.as_ref().map_or(count as usize, Vec::len)];
    if listed.iter().any(|&listed| listed as u64 != count) {
        return Err(Error::invalid("load", format!("the index does not list {count} graphs")));
    }
    Ok(index)
}

fn old_graph<'a>(cursor: &mut Cursor<'a>, nodes: usize) -> Result<StoredGraph<'a>> {
    let matrix = Matrix::arrays(cursor, [nodes; 2], true)?;
    let (node_features, features) = (dict(cursor)?, dict(cursor)?);
    let relation = StoredRelation { name: "_E", types: [0; 2], matrix, transposed: true, features };
    Ok(StoredGraph { nodes: vec![("_U", nodes, node_features)], relations: vec![relation] })
}

fn graph<'a>(cursor: &mut Cursor<'a>) -> Result<StoredGraph<'a>> {
    magic(cursor, GRAPH, "a graph")?;
    let metagraph = Matrix::metagraph(cursor)?;
    let matrices = list(cursor, "the list of relations", relation)?;
    let counts = list(cursor, "the list of node counts", |item| size(item, "a node count"))?;
    let node_features = list(cursor, "the list of node features", dict)?;
    let edge_features = list(cursor, "the list of edge features", dict)?;
    let node_names = list(cursor, "the list of node types", name)?;
    let edge_names = list(cursor, "the list of edge types", name)?;

    let agree = [node_features.len(), node_names.len()] == [counts.len(); 2]
        && [edge_features.len(), edge_names.len(), metagraph.entries()] == [matrices.len(); 3];
    if !agree {
        return Err(cursor.error("a graph's lists disagree on its number of types"));
    }
    let (sources, destinations) = metagraph.edges()?;
    let types =
        sources.into_iter().zip(destinations).map(|ends| [ends.0 as usize, ends.1 as usize]);
    let mut relations = Vec::new();
    for (((matrix, transposed), features), (name, types)) in
        matrices.into_iter().zip(edge_features).zip(edge_names.into_iter().zip(types))
    {
        let [rows, columns] = matrix.size.map(Some);
        let size = if transposed { [columns, rows] } else { [rows, columns] };
        if types.map(|index| counts.get(index).copied()) != size {
            return Err(cursor.error(format!(
                "relation `{}` is a matrix of size {:?}, which does not fit its node types",
                excerpt(name),
                matrix.size
            )));
        }
        relations.push(StoredRelation { name, types, matrix, transposed, features });
    }
    let nodes = node_names.into_iter().zip(counts).zip(node_features);
    let nodes = nodes.map(|((name, count), features)| (name, count, features)).collect();
    Ok(StoredGraph { nodes, relations })
}

/// The first of a relation's stored layouts, and whether its rows are destinations.
fn relation<'a>(cursor: &mut Cursor<'a>) -> Result<(Matrix<'a>, bool)> {
    magic(cursor, RELATION, "a relation")?;
    let (code, _allowed) = (cursor.u64("a relation")?, cursor.u64("a relation")?);
    // Early files give one layout by number, and later ones a mask.
    let mask = match code {
        1 | 2 => code,
        3 => 4,
        _ if code >> 32 != 0 => code & 7,
        _ => 0,
    };
    let mut first = None;
    for layout in [1, 2, 4].into_iter().filter(|layout| mask & layout != 0) {
        Matrix::metagraph(cursor)?;
        first.get_or_insert((Matrix::read(cursor, layout != 1)?, layout == 4));
    }
    first.ok_or_else(|| cursor.error(format!("a relation has the unknown layout {code:#x}")))
}

fn build(StoredGraph { nodes, relations }: StoredGraph) -> Result<HeteroGraph> {
    let key = |relation: &StoredRelation<'_>| relation.types.map(|index| nodes[index].0);
    let mut builder = HeteroGraph::builder();
    for (name, count, _) in &nodes {
        builder = builder.nodes(name, *count);
    }
    for relation in &relations {
        let ([src, dst], turn) = (key(relation), relation.transposed);
        let ends = relation.matrix.edges().map(|(a, b)| if turn { (b, a) } else { (a, b) });
        builder = builder.owned_edges((src, relation.name, dst), ends);
    }
    let mut graph = builder.build()?;
    for (node_type, _, features) in &nodes {
        for (name, array) in features {
            graph.nodes_mut(node_type)?.insert(name, array.to_tensor()?)?;
        }
    }
    for relation in &relations {
        let [src, dst] = key(relation);
        for (name, array) in &relation.features {
            graph.edges_mut((src, relation.name, dst))?.insert(name, array.to_tensor()?)?;
        }
    }
    Ok(graph)
}
