//! A graph's structure. Its features stay in Python, as PyTorch tensors.

use fusegraph::{End, HeteroGraph, Relation};
use pyo3::exceptions::PyIndexError;
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::{detached, exception};
use crate::input::{Input, borrow_host};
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

#[pymethods]
impl Structure {
    /// From each node type's count, each relation's endpoints, and for a batch each type's count
    /// in each member. With a `context`, the endpoints are on its GPU, and stay there.
    #[new]
    fn new(
        py: Python,
        nodes: Vec<(String, usize)>,
        edges: Vec<(Triple, Bound<PyAny>, Bound<PyAny>)>,
        members: Option<Vec<Vec<usize>>>,
        context: Option<&Context>,
    ) -> PyResult<Self> {
        let borrow = |ids: &Bound<PyAny>| match context {
            // SAFETY: the input is on the context's device, and the graph makes its own copy at once.
            Some(context) => unsafe { Input::new(ids, &context.place)?.borrow(&context.device) },
            None => borrow_host(ids),
        };
        let edges = edges.iter().map(|(name, src, dst)| Ok((name, borrow(src)?, borrow(dst)?)));
        let edges = edges.collect::<PyResult<Vec<_>>>()?;
        detached(py, || {
            let mut builder = HeteroGraph::builder();
            for (name, count) in &nodes {
                builder = builder.nodes(name, *count);
            }
            for ((from, name, to), src, dst) in &edges {
                builder = builder.edge_tensors((from, name, to), src, dst);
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
        let relation = self.relation(relation)?;
        detached(py, || {
            let (src, dst) = relation.to_tensors(&context.device)?;
            Ok([Output::new(&src)?, Output::new(&dst)?])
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
        let end = if incoming { End::Dst } else { End::Src };
        detached(py, || Output::new(&relation.degrees(end, &context.device)?))
    }

    /// Whether a destination has no edge.
    fn has_unreached(&self, py: Python, relation: usize) -> PyResult<bool> {
        let relation = self.relation(relation)?;
        detached(py, || Ok(relation.first_unreached(End::Dst)?.is_some()))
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
