//! A graph's structure. Its features stay in Python, as PyTorch tensors.

use fusegraph::{DType, HeteroGraph, Relation, Tensor};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::{detached, exception};
use crate::input::borrow_host;
use crate::output::Output;

type Triple = (String, String, String);

#[pyclass(frozen, module = "fusegraph._native")]
pub struct Structure(pub HeteroGraph);

impl Structure {
    fn relation(&self, index: usize) -> PyResult<&Relation> {
        let found = self.0.relations().get(index);
        found.ok_or_else(|| PyIndexError::new_err(format!("there is no relation {index}")))
    }
}

fn ids(context: &Context, values: impl Iterator<Item = usize>) -> fusegraph::Result<Output> {
    let values: Vec<i64> = values.map(|value| value as i64).collect();
    let shape = [values.len()];
    Output::new(&Tensor::from_vec(values, &shape, &context.device)?)
}

#[pymethods]
impl Structure {
    /// From each node type's count, each relation's endpoints, and for a batch each type's count
    /// in each member.
    #[new]
    fn new(
        py: Python,
        nodes: Vec<(String, usize)>,
        edges: Vec<(Triple, Bound<PyAny>, Bound<PyAny>)>,
        members: Option<Vec<Vec<usize>>>,
    ) -> PyResult<Self> {
        let edges =
            edges.iter().map(|(name, src, dst)| Ok((name, borrow_host(src)?, borrow_host(dst)?)));
        let edges = edges.collect::<PyResult<Vec<_>>>()?;
        detached(py, || {
            let mut builder = HeteroGraph::builder();
            for (name, count) in &nodes {
                builder = builder.nodes(name, *count);
            }
            let read = |ids: &Tensor| ids.cast(DType::I64)?.to_vec::<i64>();
            for ((from, name, to), src, dst) in &edges {
                builder = builder.edges((from, name, to), &read(src)?, &read(dst)?);
            }
            let graph = builder.build()?;
            Ok(Self(if let Some(members) = members { graph.into_batch(members)? } else { graph }))
        })
    }

    #[staticmethod]
    fn batch(py: Python, parts: Vec<Py<Self>>) -> PyResult<Self> {
        detached(py, || HeteroGraph::batch(parts.iter().map(|part| &part.get().0)).map(Self))
    }

    /// Each node type and its count.
    fn nodes(&self) -> PyResult<Vec<(&str, usize)>> {
        let counted =
            self.0.node_types().iter().map(|name| Ok((&**name, self.0.nodes(name)?.rows())));
        counted.collect::<fusegraph::Result<_>>().map_err(exception)
    }

    /// Each relation and its number of edges.
    fn relations(&self) -> Vec<((&str, &str, &str), usize)> {
        let relations = self.0.relations().iter();
        relations
            .map(|own| ((own.src_type(), own.name(), own.dst_type()), own.num_edges()))
            .collect()
    }

    fn edges(&self, py: Python, context: &Context, relation: usize) -> PyResult<[Output; 2]> {
        let edges = self.relation(relation)?.edges();
        detached(py, || {
            Ok([
                ids(context, edges.clone().map(|edge| edge.0))?,
                ids(context, edges.map(|edge| edge.1))?,
            ])
        })
    }

    fn degrees(
        &self,
        py: Python,
        context: &Context,
        relation: usize,
        incoming: bool,
    ) -> PyResult<Output> {
        let relation = self.relation(relation)?;
        let degrees = if incoming { Relation::in_degrees } else { Relation::out_degrees };
        detached(py, || ids(context, degrees(relation).into_iter()))
    }

    fn batch_size(&self) -> usize {
        self.0.batch_size()
    }

    fn batch_num_nodes(&self, node_type: &str) -> PyResult<Vec<usize>> {
        self.0.batch_num_nodes(node_type).map_err(exception)
    }

    fn batch_num_edges(&self, py: Python, relation: usize) -> PyResult<Vec<usize>> {
        let relation = self.relation(relation)?;
        detached(py, || self.0.batch_num_edges(relation))
    }
}
