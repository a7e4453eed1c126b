//! Graphs and tensors in NumPy's `.npz` archives.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::folder::Folder;
use super::npy::{self, Npy};
use super::source::{Source, blame, excerpt};
use super::sparse::Sparse;
use super::{Dataset, budget, naming};
use crate::graph::{EDGES, NODES};
use crate::{Error, HeteroGraph, Result, Tensor};

type Endpoints = (Vec<u32>, Vec<u32>);

/// The arrays of an archive that have not been used yet, in its order.
struct Arrays<'a> {
    folder: &'a Folder,
    names: Vec<String>,
}

impl<'a> Arrays<'a> {
    fn new(folder: &'a Folder) -> Result<Self> {
        let names = folder.names()?;
        let names = names.iter().filter_map(|name| name.strip_suffix(".npy")).map(Into::into);
        Ok(Self { folder, names: names.collect() })
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    fn source(&self, name: &str) -> Result<Source> {
        self.folder.read(&format!("{name}.npy"))
    }

    fn take<T>(&mut self, name: &str, read: impl FnOnce(Npy) -> Result<T>) -> Result<T> {
        if !self.has(name) {
            return Err(self.folder.error(format!("the array `{}` is missing", excerpt(name))));
        }
        self.names.retain(|known| known != name);
        let source = self.source(name)?;
        Npy::parse(source.bytes()).and_then(read).map_err(blame(&source.path))
    }

    fn ends(&mut self, src: &str, dst: &str) -> Result<Endpoints> {
        let mut ids = |name| self.take(name, |array| array.ids("the endpoints"));
        Ok((ids(src)?, ids(dst)?))
    }

    /// A sparse matrix of SciPy whose arrays have one of the `prefixes`.
    fn sparse(&mut self, prefixes: &[&str]) -> Result<Option<Sparse>> {
        let has = |prefix: &str, part: &str| self.has(&format!("{prefix}{part}"));
        let is_sparse = |prefix: &&&str| {
            has(prefix, "shape")
                && has(prefix, "data")
                && (has(prefix, "indptr") || has(prefix, "format"))
        };
        let Some(prefix) = prefixes.iter().find(is_sparse) else { return Ok(None) };
        let name = |part: &str| format!("{prefix}{part}");
        // Its three letters end the file, as bytes or as UTF-32.
        let mut format = b"csr".to_vec();
        if self.has(&name("format")) {
            let source = self.source(&name("format"))?;
            let letters = source.bytes().iter().rev().take(12).filter(|&&byte| byte != 0).take(3);
            format = letters.copied().collect();
            format.reverse();
        }
        self.names.retain(|own| *own != name("format") && own != "_is_array");
        let values = self.take(&name("data"), |array| array.to_tensor())?;
        let mut ids = |part| self.take(&name(part), |array| array.ids("the sparse indices"));
        let &[rows, columns] = &ids("shape")?[..] else {
            return Err(self.folder.error("a sparse matrix must have two axes"));
        };
        let (rows, columns) = (rows as usize, columns as usize);
        Ok(Some(match &format[..] {
            b"csr" => {
                Sparse::compressed([rows, columns], &ids("indptr")?, ids("indices")?, values)?
            }
            b"csc" => {
                Sparse::compressed([columns, rows], &ids("indptr")?, ids("indices")?, values)?
                    .transposed()
            }
            b"coo" => Sparse {
                shape: [rows, columns],
                places: [ids("row")?, ids("col")?],
                values: Some(values),
            },
            other => {
                let problem = format!(
                    "SciPy's format `{}` is not read; save `matrix.tocsr()`",
                    excerpt(other)
                );
                return Err(self.folder.error(problem));
            }
        }))
    }

    /// The arrays that are left, without those that hold no numbers.
    fn tensors(&self, warnings: &mut Vec<String>) -> Result<BTreeMap<String, Tensor>> {
        let mut tensors = BTreeMap::new();
        for name in &self.names {
            let source = self.source(name)?;
            match Npy::parse(source.bytes()).and_then(|array| array.to_tensor()) {
                Ok(tensor) => drop(tensors.insert(name.clone(), tensor)),
                Err(Error::DType { problem, .. }) => {
                    warnings.push(format!("`{}` is left out: {problem}", excerpt(name)));
                }
                Err(other) => return Err(blame(&source.path)(other)),
            }
        }
        use_dgl_names(&mut tensors)?;
        Ok(tensors)
    }

    fn relations(&mut self) -> Result<Vec<(String, Endpoints)>> {
        let mut relations = Vec::new();
        for name in self.names.clone() {
            let stem = name.strip_suffix(".src").or_else(|| name.strip_suffix(".dst"));
            if let Some(stem) = stem.filter(|_| self.has(&name)) {
                let ends = self.ends(&format!("{stem}.src"), &format!("{stem}.dst"))?;
                relations.push((stem.into(), ends));
            }
        }
        if !relations.is_empty() {
            return Ok(relations);
        }
        let ends = match ["edges", "edge_index"].into_iter().find(|name| self.has(name)) {
            Some(name) => self.take(name, |array| array.endpoints(name == "edges"))?,
            None if self.has("src") || self.has("dst") => self.ends("src", "dst")?,
            None => {
                let names: Vec<_> = self.names.iter().take(10).map(excerpt).collect();
                return Err(self.folder.error(format!(
                    "this is a NumPy archive of tensors ({}), not a graph: it has no `edges`, \
                     `edge_index`, `src` and `dst`, `R.src` and `R.dst`, or sparse matrix",
                    names.join(", ")
                )));
            }
        };
        Ok(vec![(EDGES.into(), ends)])
    }
}

pub(super) fn read_tensors(folder: &Folder) -> Result<BTreeMap<String, Tensor>> {
    let arrays = Arrays::new(folder)?;
    arrays.names.iter().map(|name| Ok((name.clone(), npy::read(&arrays.source(name)?)?))).collect()
}

pub(super) fn read_graph(folder: &Folder) -> Result<Dataset> {
    let mut arrays = Arrays::new(folder)?;
    let mut dataset = Dataset::new(Vec::new());
    let has_lists = ["edges", "edge_index", "src"].iter().any(|name| arrays.has(name));
    if !has_lists && let Some(matrix) = arrays.sparse(&["", "adj_", "adj_matrix."])? {
        let attributes = arrays.sparse(&["attr_", "attr_matrix."])?;
        let mut tensors = arrays.tensors(&mut dataset.warnings)?;
        let dense = attributes.map(|own| own.to_dense()).transpose()?;
        let feat = dense.or_else(|| tensors.remove("attr_matrix")).map(|own| ("feat".into(), own));
        let label = tensors.remove("labels").map(|own| ("label".into(), own));
        tensors.extend(feat.into_iter().chain(label));
        return furnish(matrix.into_graph()?, tensors, dataset);
    }
    let benchmark = ["edges", "node_features", "node_labels", "train_masks"];
    let is_benchmark = benchmark.iter().all(|name| arrays.has(name));
    let mut relations = arrays.relations()?;
    let stated = arrays.has("num_nodes").then(|| {
        arrays.take("num_nodes", |array| match array.ids("the node counts")?[..] {
            [count] => Ok(count as usize),
            _ => Err(Error::shape("load", "this must be a single number")),
        })
    });
    let stated = stated.transpose()?;

    let tensors = arrays.tensors(&mut dataset.warnings)?;
    if is_benchmark && add_reverses(&mut relations[0].1)? {
        dataset.warnings.push("each edge is stored once, so its reverse was added".into());
    }
    let rows = || ["feat", "label"].iter().find_map(|name| tensors.get(*name)?.shape().first());
    let reached = || {
        let ids = relations.iter().flat_map(|(_, (src, dst))| src.iter().chain(dst));
        ids.max().map_or(0, |&largest| largest as usize + 1)
    };
    let nodes = stated.or_else(|| rows().copied()).unwrap_or_else(reached);

    let mut builder = HeteroGraph::builder().nodes(NODES, nodes);
    for (name, ends) in relations {
        builder = builder.owned_edges((NODES, &name, NODES), Ok(ends));
    }
    furnish(builder.build()?, tensors, dataset)
}

/// Gives each tensor to the nodes or the edges that it has a row for, or else to the labels.
fn furnish(
    mut graph: HeteroGraph,
    tensors: BTreeMap<String, Tensor>,
    mut dataset: Dataset,
) -> Result<Dataset> {
    let nodes = graph.nodes(NODES).ok().map(|table| table.rows());
    for (name, tensor) in tensors {
        let rows = tensor.shape().first().copied();
        let owner = name.rsplit_once('.').filter(|(owner, _)| graph.relation(*owner).is_ok());
        let sole =
            graph.sole_relation().ok().filter(|sole| Some(sole.num_edges()) == rows).cloned();
        match (owner, sole) {
            (Some((owner, field)), _) => graph.edges_mut(owner)?.insert(field, tensor)?,
            (None, Some(sole)) if rows != nodes || naming::is_of_edges(&name)? => {
                graph.edges_mut(&sole)?.insert(&name, tensor)?;
            }
            _ if nodes.is_some() && (rows == nodes || name == "feat") => {
                graph.nodes_mut(NODES)?.insert(&name, tensor)?;
            }
            _ => drop(dataset.labels.insert(name, tensor)),
        }
    }
    dataset.graphs.push(graph);
    Ok(dataset)
}

fn use_dgl_names(tensors: &mut BTreeMap<String, Tensor>) -> Result<()> {
    naming::rename(tensors);
    for part in ["train", "val", "test"] {
        if let Some(splits) = tensors.get_mut(&format!("{part}_masks"))
            && let [(1..), nodes] = *splits.shape()
        {
            let first = splits.narrow(0, 0, 1)?.reshape(&[nodes])?;
            *splits = splits.t()?.contiguous()?;
            tensors.entry(format!("{part}_mask")).or_insert(first);
        }
    }
    Ok(())
}

/// Appends the reverse of each edge but the loops, unless some edge has its reverse already.
fn add_reverses((src, dst): &mut Endpoints) -> Result<bool> {
    let mut pairs = budget::vec(src.len())?;
    pairs.extend(src.iter().copied().zip(dst.iter().copied()).filter(|(u, v)| u != v));
    let mut sorted = pairs.clone();
    sorted.par_sort_unstable();
    if pairs.is_empty() || sorted.par_iter().any(|&(u, v)| sorted.binary_search(&(v, u)).is_ok()) {
        return Ok(false);
    }
    src.extend(pairs.iter().map(|pair| pair.1));
    dst.extend(pairs.iter().map(|pair| pair.0));
    Ok(true)
}
