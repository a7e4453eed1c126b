//! Graph files. A graph crosses as its structure and a table of tensors for each node type and
//! then each relation.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fusegraph::io::{self, Dataset};
use fusegraph::{DType, FeaturesMut, HeteroGraph, Result, Tensor};
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::{detached, exception};
use crate::graph::Structure;
use crate::input::borrow_host;
use crate::output::Output;

type Table<T> = BTreeMap<String, T>;
type Given<'py> = Table<Bound<'py, PyAny>>;
/// The graphs, the labels and the reader's warnings.
type Loaded = (Vec<(Structure, Vec<Table<Output>>)>, Table<Output>, Vec<String>);

fn for_each_table(
    graph: &mut HeteroGraph,
    mut visit: impl FnMut(FeaturesMut) -> Result<()>,
) -> Result<()> {
    for name in graph.node_types().to_vec() {
        visit(graph.nodes_mut(&name)?)?;
    }
    for relation in graph.relations().to_vec() {
        visit(graph.edges_mut(&relation)?)?;
    }
    Ok(())
}

fn export<'a>(
    context: &Context,
    tensors: impl Iterator<Item = (&'a str, &'a Tensor)>,
) -> Result<Table<Output>> {
    let export = |(name, tensor): (&str, &Tensor)| {
        // PyTorch computes with no unsigned type but the byte.
        let unsigned = matches!(tensor.dtype(), DType::U16 | DType::U32 | DType::U64);
        let tensor = tensor.cast(if unsigned { DType::I64 } else { tensor.dtype() })?;
        Ok((name.into(), Output::new(&tensor.to(&context.device)?)?))
    };
    tensors.map(export).collect()
}

#[pyfunction]
pub fn load(
    py: Python,
    context: &Context,
    path: PathBuf,
    indices: Option<Vec<usize>>,
) -> PyResult<Loaded> {
    detached(py, || {
        let dataset = match indices {
            Some(indices) => io::load_subset(&path, &indices)?,
            None => io::load(&path)?,
        };
        let split = |mut graph| {
            let mut tables = Vec::new();
            for_each_table(&mut graph, |mut features| {
                let table = export(context, features.iter())?;
                table.keys().for_each(|name| drop(features.remove(name)));
                tables.push(table);
                Ok(())
            })?;
            Ok((Structure(graph), tables))
        };
        let graphs = dataset.graphs.into_iter().map(split).collect::<Result<_>>()?;
        let labels = export(context, dataset.labels.iter().map(|(name, label)| (&**name, label)))?;
        Ok((graphs, labels, dataset.warnings))
    })
}

#[pyfunction]
pub fn load_tensors(py: Python, context: &Context, path: PathBuf) -> PyResult<Table<Output>> {
    detached(py, || {
        export(context, io::load_tensors(&path)?.iter().map(|(name, own)| (&**name, own)))
    })
}

fn borrow(table: Given) -> PyResult<Table<Tensor>> {
    table.into_iter().map(|(name, tensor)| Ok((name, borrow_host(&tensor)?))).collect()
}

/// Returns the writer's warnings.
#[pyfunction]
pub fn save_tensors(py: Python, path: PathBuf, tensors: Given) -> PyResult<Vec<String>> {
    let tensors = borrow(tensors)?;
    detached(py, || Ok(io::save_dgl_tensors(&path, &tensors)?.warnings))
}

/// Returns the writer's warnings.
#[pyfunction]
pub fn save<'py>(
    py: Python<'py>,
    path: PathBuf,
    graphs: Vec<(Py<Structure>, Vec<Given<'py>>)>,
    labels: Given<'py>,
) -> PyResult<Vec<String>> {
    let mut dataset = Dataset::default();
    dataset.labels = borrow(labels)?;
    for (structure, tables) in graphs {
        let mut tables = tables.into_iter().map(borrow).collect::<PyResult<Vec<_>>>()?.into_iter();
        let mut graph = structure.get().0.clone();
        let fill = |mut features: FeaturesMut| {
            let mut table = tables.next().into_iter().flatten();
            table.try_for_each(|(name, tensor)| features.insert(&name, tensor))
        };
        for_each_table(&mut graph, fill).map_err(exception)?;
        dataset.graphs.push(graph);
    }
    detached(py, || Ok(io::save_dgl(&path, &dataset)?.warnings))
}
