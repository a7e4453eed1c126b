//! The Planetoid files of Cora, Citeseer and Pubmed, put together as DGL's data set classes do.

use std::collections::HashSet;

use super::array::tensor_ids;
use super::cursor::Cursor;
use super::flat::mask;
use super::folder::Folder;
use super::pickle::{NUMPY_CLASSES, Pickle, is_pickle};
use super::source::blame;
use super::text::{Kind, read_matrix};
use super::{Dataset, budget, identify};
use crate::graph::{EDGES, NODES};
use crate::{DType, Device, Error, HeteroGraph, Result, Tensor};

const PARTS: [&str; 8] = ["x", "y", "tx", "ty", "allx", "ally", "graph", "test.index"];
const VALIDATION: usize = 500;

/// The data set that a file such as `ind.cora.graph` belongs to.
pub(super) fn set_name(file: &str) -> Option<&str> {
    let (name, part) = file.trim_end_matches(".gz").strip_prefix("ind.")?.split_once('.')?;
    PARTS.contains(&part).then_some(name)
}

fn allowed(module: &str, name: &str) -> bool {
    let sparse = matches!(module, "scipy.sparse.csr" | "scipy.sparse._csr") && name == "csr_matrix";
    sparse || NUMPY_CLASSES.contains(&(module, name))
}

fn unpickle<T>(folder: &Folder, file: &str, read: impl FnOnce(&Pickle) -> Result<T>) -> Result<T> {
    let source = folder.open(file)?;
    if !is_pickle(source.bytes()) {
        let what = identify::describe(source.bytes()).unwrap_or("not a binary pickle".into());
        return Err(source.error(format!("this is {what}")));
    }
    let pickle = Pickle::read(&mut Cursor::new(source.bytes()), &allowed);
    pickle.and_then(|pickle| read(&pickle)).map_err(blame(&source.path))
}

/// The values of a matrix, and its number of rows and columns.
struct Matrix(Vec<f32>, [usize; 2]);

fn matrix(pickle: &Pickle) -> Result<Matrix> {
    let tensor = pickle.array(pickle.root)?;
    let &[rows, columns @ (1..)] = tensor.shape() else {
        return Err(Error::shape(
            "load",
            format!("shape {:?} is not that of a matrix", tensor.shape()),
        ));
    };
    Ok(Matrix(tensor.cast(DType::F32)?.to_vec()?, [rows, columns]))
}

/// Both directions of each listed edge, once, in the order that NetworkX gives them.
fn edges(pickle: &Pickle, nodes: usize) -> Result<(Vec<u32>, Vec<u32>)> {
    let node = |value| match pickle.size(value)? {
        id if id < nodes => Ok(id as u32),
        id => {
            Err(Error::invalid("load", format!("node {id} is named, but there are {nodes} nodes")))
        }
    };
    let (mut pairs, mut seen, mut lists) = (Vec::new(), HashSet::new(), HashSet::new());
    let mut rank = budget::repeat(usize::MAX, nodes)?;
    for (place, &[key, neighbours]) in pickle.dict(pickle.root)?.iter().enumerate() {
        let u = node(key)?;
        rank[u as usize] = place;
        if !lists.insert(neighbours) && !pickle.list(neighbours)?.is_empty() {
            return Err(Error::invalid("load", "two nodes share one list of neighbours"));
        }
        for &v in pickle.list(neighbours)? {
            let v = node(v)?;
            pairs.extend([(u, v), (v, u)].into_iter().filter(|pair| seen.insert(*pair)));
        }
    }
    pairs.sort_by_key(|&(u, _)| rank[u as usize]);
    Ok(pairs.into_iter().unzip())
}

pub(super) fn read(folder: &Folder, name: &str) -> Result<Dataset> {
    let mut dataset = Dataset::default();
    let file = |part| format!("ind.{name}.{part}");
    let [y, allx, tx, ally, ty] =
        ["y", "allx", "tx", "ally", "ty"].map(|part| unpickle(folder, &file(part), matrix));
    let (Matrix(_, [train, _]), allx, tx, ally, ty) = (y?, allx?, tx?, ally?, ty?);
    let index = folder.open(&file("test.index"))?;
    let test = read_matrix(&index, Kind::Integers, &mut dataset.warnings)?;
    let test = tensor_ids(&test, "the test nodes").map_err(blame(&index.path))?;
    let ([known, width], classes) = (allx.1, ally.1[1]);
    if [tx.1, ally.1, ty.1] != [[test.len(), width], [known, classes], [test.len(), classes]] {
        return Err(folder
            .error(format!("the files of `{name}` disagree on the number of nodes or columns")));
    }

    // Citeseer's test nodes have gaps, which get no words and class 0.
    let nodes = test.iter().map(|&id| id as usize + 1).fold(known, usize::max);
    let places = || (0..known).chain(test.iter().map(|&id| id as usize));
    let cpu = &Device::cpu();
    let feat = Tensor::filled("load", &[nodes, width], DType::F32, cpu, |bytes| {
        let out: &mut [f32] = bytemuck::cast_slice_mut(bytes);
        for (place, row) in places().zip(allx.0.chunks(width).chain(tx.0.chunks(width))) {
            let sum: f64 = row.iter().map(|&value| f64::from(value)).sum();
            let scale = if sum == 0.0 { 0.0 } else { 1.0 / sum };
            let scaled = row.iter().map(|&value| (f64::from(value) * scale) as f32);
            out[place * width..].iter_mut().zip(scaled).for_each(|(out, value)| *out = value);
        }
        Ok(())
    })?;
    let mut label = budget::repeat(0, nodes)?;
    for (place, row) in places().zip(ally.0.chunks(classes).chain(ty.0.chunks(classes))) {
        label[place] =
            (1..classes).fold(0, |best, at| if row[at] > row[best] { at } else { best }) as i64;
    }

    let ends = unpickle(folder, &file("graph"), |pickle| edges(pickle, nodes))?;
    let builder = HeteroGraph::builder().nodes(NODES, nodes);
    let mut graph = builder.owned_edges((NODES, EDGES, NODES), Ok(ends)).build()?;
    let mut table = graph.nodes_mut(NODES)?;
    table.insert("feat", feat)?;
    table.insert("label", Tensor::from_vec(label, &[nodes], cpu)?)?;
    table.insert("train_mask", mask(nodes, 0..train as u32)?)?;
    table.insert("val_mask", mask(nodes, train as u32..known.min(train + VALIDATION) as u32)?)?;
    table.insert("test_mask", mask(nodes, test)?)?;
    dataset.graphs.push(graph);
    Ok(dataset)
}
