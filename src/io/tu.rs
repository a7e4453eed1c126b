//! The graph classification sets of TU Dortmund, with the fields of DGL's `TUDataset`.

use super::Dataset;
use super::flat::{self, FlatRelation, Part, count_rows};
use super::folder::Folder;
use super::numbering::Numbering;
use super::source::blame;
use super::text::{Keys, Kind, Table, Text, read_matrix};
use crate::graph::{EDGES, NODES};
use crate::{DType, Device, Result, Tensor};

/// The data set that a file such as `MUTAG_graph_indicator.txt` belongs to.
pub(super) fn set_name(file: &str) -> Option<&str> {
    let end = file
        .to_ascii_lowercase()
        .trim_end_matches(".gz")
        .strip_suffix("_graph_indicator.txt")?
        .len();
    Some(&file[..end])
}

fn integers(values: Vec<i64>, shape: &[usize]) -> Result<Tensor> {
    Tensor::from_vec(values, shape, &Device::cpu())
}

/// Adds the labels, which then start at 0, and the attributes of nodes or edges.
fn add_features(
    part: &mut Part,
    folder: &Folder,
    name: &str,
    kind: &str,
    warnings: &mut Vec<String>,
) -> Result<()> {
    if let Some(source) = folder.find(&format!("{name}_{kind}_labels.txt"))? {
        let labels = read_matrix(&source, Kind::Integers, warnings)?;
        let values = labels.to_vec::<i64>()?;
        let least = values.iter().copied().min().unwrap_or(0);
        let shifted = values.iter().map(|value| value.saturating_sub(least)).collect();
        part.insert(&format!("{kind}_labels"), integers(shifted, labels.shape())?)
            .map_err(blame(&source.path))?;
    }
    if let Some(source) = folder.find(&format!("{name}_{kind}_attributes.txt"))? {
        let values = read_matrix(&source, Kind::Values, warnings)?.cast(DType::F32)?;
        part.insert(&format!("{kind}_attr"), values).map_err(blame(&source.path))?;
    }
    part.insert("_ID", integers((0..part.rows() as i64).collect(), &[part.rows()])?)
}

/// Each value's place among the distinct ones, and how many of those there are.
fn ranks(folder: &Folder, file: &str, warnings: &mut Vec<String>) -> Result<(Vec<u32>, usize)> {
    let source = folder.open(file)?;
    let values = read_matrix(&source, Kind::Integers, warnings)?;
    if values.shape()[1] != 1 {
        return Err(source.error("each row must hold one number"));
    }
    let keys = Keys::Integers(values.to_vec()?);
    let numbering = Numbering::new(&[&keys])?;
    Ok((
        numbering.apply(&keys).map_err(|_| source.error("there are too many rows"))?,
        numbering.len(),
    ))
}

/// The two ends of each edge, numbered from 0 over all graphs.
fn edges(
    folder: &Folder,
    name: &str,
    owners: &[u32],
    warnings: &mut Vec<String>,
) -> Result<Vec<[usize; 2]>> {
    let source = folder.open(&format!("{name}_A.txt"))?;
    let text = Text::decode(&source, warnings)?;
    let table = Table::of_numbers(&text, false, warnings);
    let matrix = table.matrix(Kind::Integers)?;
    if matrix.shape()[1] != 2 && !matrix.is_empty() {
        return Err(text.error(table.start, "each row must hold a source and a destination"));
    }
    let ids = matrix.to_vec::<i64>()?;
    let first = if ids.contains(&0) { 0 } else { 1 };
    let edge = |(row, pair): (usize, &[i64; 2])| {
        let node = |end: usize| {
            let index = usize::try_from(pair[end].saturating_sub(first)).ok();
            let beyond =
                || table.cell_error(row, end, format!("is not among the {} nodes", owners.len()));
            index.filter(|&index| index < owners.len()).ok_or_else(beyond)
        };
        match [node(0)?, node(1)?] {
            [u, v] if owners[u] == owners[v] => Ok([u, v]),
            _ => Err(table.cell_error(row, 1, "is in another graph than the edge's source")),
        }
    };
    ids.as_chunks().0.iter().enumerate().map(edge).collect()
}

pub(super) fn read(folder: &Folder, name: &str) -> Result<Dataset> {
    let mut dataset = Dataset::default();
    let warnings = &mut dataset.warnings;
    let (owners, count) = ranks(folder, &format!("{name}_graph_indicator.txt"), warnings)?;
    let pairs = edges(folder, name, &owners, warnings)?;

    let mut nodes = Part::new(vec![0; count]);
    let mut local = Vec::new();
    for &owner in &owners {
        local.push(nodes.counts[owner as usize] as u32);
        nodes.counts[owner as usize] += 1;
    }
    add_features(&mut nodes, folder, name, "node", warnings)?;
    let mut order: Vec<u32> = (0..owners.len() as u32).collect();
    order.sort_by_key(|&node| owners[node as usize]);
    nodes.reorder(&order)?;

    let edge_owners: Vec<u32> = pairs.iter().map(|&[u, _]| owners[u]).collect();
    let mut edges = Part::new(count_rows(&edge_owners, count)?);
    add_features(&mut edges, folder, name, "edge", warnings)?;
    // DGL cuts each graph out as a subgraph, which orders its edges by source.
    let mut order: Vec<u32> = (0..pairs.len() as u32).collect();
    order.sort_by_key(|&edge| (edge_owners[edge as usize], pairs[edge as usize][0]));
    edges.reorder(&order)?;
    let ends =
        [0, 1].map(|end| order.iter().map(|&edge| local[pairs[edge as usize][end]]).collect());

    let mut labels = Part::new(vec![count]);
    let file = format!("{name}_graph_labels.txt");
    if let Some(source) = folder.find(&file)? {
        let classes: Vec<i64> =
            ranks(folder, &file, warnings)?.0.into_iter().map(Into::into).collect();
        let shape = [classes.len(), 1];
        labels.insert("labels", integers(classes, &shape)?).map_err(blame(&source.path))?;
    }
    if let Some(source) = folder.find(&format!("{name}_graph_attributes.txt"))? {
        let field = if labels.features.is_empty() { "labels" } else { "graph_attr" };
        let values = read_matrix(&source, Kind::Values, warnings)?.cast(DType::F32)?;
        labels.insert(field, values).map_err(blame(&source.path))?;
    }
    let relation = FlatRelation { names: [NODES, EDGES, NODES].map(Into::into), ends, edges };
    dataset.graphs = flat::split(count, vec![(NODES.into(), nodes)], vec![relation])?;
    dataset.labels = labels.features;
    Ok(dataset)
}
