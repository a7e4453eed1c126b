//! The engine's transforms of a structure. Features stay in Python, so each result comes with the
//! former number of every node and edge that was selected.

use fusegraph::{DType, Device, HeteroGraph, Ids, Relation, Result, Tensor};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::{detached, exception};
use crate::graph::Structure;
use crate::input::borrow_host;
use crate::output::Output;

const FORMER: &str = "_ID";

/// A structure, and a vector of integers, or none, for each node type and then each relation.
type Derived = (Structure, Vec<Option<Output>>);

fn export(context: &Context, ids: &Tensor) -> Result<Output> {
    Output::new(&ids.cast(DType::I64)?.to(&context.device)?)
}

/// Takes the former numbers out of the graph, and leaves it without features.
fn split(context: &Context, mut graph: HeteroGraph) -> Result<Derived> {
    let mut former = Vec::new();
    for name in graph.node_types().to_vec() {
        former.push(graph.nodes_mut(&name)?.remove(FORMER));
    }
    for relation in graph.relations().to_vec() {
        former.push(graph.edges_mut(&relation)?.remove(FORMER));
    }
    let former = former.iter().map(|ids| ids.as_ref().map(|ids| export(context, ids)).transpose());
    Ok((Structure(graph), former.collect::<Result<_>>()?))
}

/// The graph with each edge's number as a feature, which a transform then carries along.
fn numbered(graph: &HeteroGraph) -> Result<HeteroGraph> {
    let mut numbered = graph.clone();
    for relation in graph.relations() {
        let count = relation.num_edges();
        let ids = Tensor::from_vec((0..count as i64).collect(), &[count], &Device::cpu())?;
        numbered.edges_mut(relation)?.insert(FORMER, ids)?;
    }
    Ok(numbered)
}

/// The ids that are given, each with its node type or relation.
fn keyed<K>(keys: impl IntoIterator<Item = K>, ids: &[Option<Ids>]) -> Vec<(K, &Ids)> {
    keys.into_iter().zip(ids).filter_map(|(key, ids)| Some((key, ids.as_ref()?))).collect()
}

fn by_type<'a>(graph: &'a HeteroGraph, ids: &'a [Option<Ids>]) -> Vec<(&'a str, &'a Ids)> {
    keyed(graph.node_types().iter().map(String::as_str), ids)
}

fn host_ids(given: &[Option<Bound<PyAny>>]) -> PyResult<Vec<Option<Ids>>> {
    let read = |ids| Ids::from_tensor(&borrow_host(ids)?).map_err(exception);
    given.iter().map(|ids| ids.as_ref().map(read).transpose()).collect()
}

/// `ids` are on the host, by node type or by relation, for the transforms that select.
#[pyfunction]
pub fn transform(
    py: Python,
    context: &Context,
    structure: &Structure,
    name: &str,
    ids: Vec<Option<Bound<PyAny>>>,
) -> PyResult<Derived> {
    let apply: fn(&HeteroGraph, &[Option<Ids>]) -> Result<HeteroGraph> = match name {
        "add_self_loop" => |graph, _| graph.add_self_loop(),
        "remove_self_loop" => |graph, _| numbered(graph)?.remove_self_loop(),
        "reverse" => |graph, _| graph.reverse(),
        "to_bidirected" => |graph, _| graph.to_bidirected(),
        "compact" => |graph, _| graph.compact(),
        "node_subgraph" => |graph, ids| graph.node_subgraph(&by_type(graph, ids)),
        "in_subgraph" => |graph, ids| graph.in_subgraph(&by_type(graph, ids)),
        "edge_subgraph" => |graph, ids| graph.edge_subgraph(&keyed(graph.relations(), ids)),
        _ => return Err(PyValueError::new_err(format!("there is no transform `{name}`"))),
    };
    let ids = host_ids(&ids)?;
    detached(py, || split(context, apply(&structure.0, &ids)?))
}

/// The graph without repeated edges, and for each relation the new number of each old edge.
#[pyfunction]
pub fn to_simple(
    py: Python,
    context: &Context,
    structure: &Structure,
) -> PyResult<(Structure, Vec<Output>)> {
    detached(py, || {
        let (mut simple, maps) = structure.0.to_simple()?;
        for relation in simple.relations().to_vec() {
            simple.edges_mut(&relation)?.remove("count");
        }
        let maps = maps.iter().map(|ids| Output::new(&ids.to_tensor(&context.device)?));
        Ok((Structure(simple), maps.collect::<Result<_>>()?))
    })
}

/// The block of the edges into `destinations`, which are by node type.
#[pyfunction]
pub fn to_block(
    py: Python,
    context: &Context,
    structure: &Structure,
    destinations: Option<Vec<Option<Bound<PyAny>>>>,
) -> PyResult<Derived> {
    let (graph, ids) = (&structure.0, destinations.as_deref().map(host_ids).transpose()?);
    detached(py, || {
        let block = graph.to_block(ids.as_deref().map(|ids| by_type(graph, ids)).as_deref())?;
        let names = graph.node_types().iter();
        let edges = |relation: &Relation| block.edge_ids(relation);
        let former = (names.clone().map(|name| block.src_nodes(name)))
            .chain(names.map(|name| block.dst_nodes(name)))
            .chain(block.relations().iter().map(edges))
            .map(|ids| Output::new(&ids?.to_tensor(&context.device)?).map(Some));
        Ok((Structure(block.to_graph()), former.collect::<Result<_>>()?))
    })
}

/// The members of a batch. Only their edges have former numbers, since their nodes are in order.
#[pyfunction]
pub fn unbatch(py: Python, context: &Context, structure: &Structure) -> PyResult<Vec<Derived>> {
    detached(py, || {
        let members = numbered(&structure.0)?.unbatch()?;
        members.into_iter().map(|member| split(context, member)).collect()
    })
}
