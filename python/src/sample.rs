//! The neighbour sampler, its batches, and the features that they gather.

use fusegraph::sample::{FeatureStore, NeighborSampler};
use fusegraph::{Block, HeteroGraph, Ids, Relation};
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::{detached, exception};
use crate::graph::Structure;
use crate::input::{Input, borrow_host};
use crate::output::Output;

fn item<'a, T>(items: &'a [T], what: &str, index: usize) -> PyResult<&'a T> {
    items.get(index).ok_or_else(|| PyIndexError::new_err(format!("there is no {what} {index}")))
}

fn host_ids(ids: &Bound<PyAny>) -> PyResult<Ids> {
    Ids::from_tensor(&borrow_host(ids)?).map_err(exception)
}

/// A sampler for one context.
#[pyclass(frozen, module = "fusegraph._native")]
pub struct Sampler {
    sampler: NeighborSampler,
    relations: Vec<Relation>,
}

/// The blocks of one batch, the input's first.
#[pyclass(frozen, module = "fusegraph._native")]
pub struct Sample(Vec<Block>);

#[pymethods]
impl Sampler {
    /// `fanouts` and `weights` are by relation. A negative fan-out takes all edges.
    #[new]
    fn new(
        py: Python,
        context: &Context,
        structure: &Structure,
        fanouts: Vec<Vec<i64>>,
        weights: Vec<Option<Bound<PyAny>>>,
        replace: bool,
    ) -> PyResult<Self> {
        // SAFETY: the input is on the context's device. The sampler sums it in this call, and would
        // read it again only if it were moved to another device, which nothing here does.
        let borrow = |own| unsafe { Input::new(own, &context.place)?.borrow(&context.device) };
        let weights = weights.iter().map(|own| own.as_ref().map(borrow).transpose());
        let (weights, graph) = (weights.collect::<PyResult<Vec<_>>>()?, &structure.0);
        detached(py, || {
            let layers = vec![0; fanouts.first().map_or(0, Vec::len)];
            let mut sampler =
                NeighborSampler::new(graph, &layers).device(&context.device)?.replace(replace);
            for ((relation, fanouts), weights) in
                graph.relations().iter().zip(&fanouts).zip(&weights)
            {
                let most = |&fanout| usize::try_from(fanout).unwrap_or(usize::MAX);
                sampler = sampler
                    .relation_fanouts(relation, &fanouts.iter().map(most).collect::<Vec<_>>())?;
                if let Some(weights) = weights {
                    sampler = sampler.weights(relation, weights)?;
                }
            }
            Ok(Self { sampler, relations: graph.relations().into() })
        })
    }

    /// The seeds of each named node type are on the host.
    fn sample(
        &self,
        py: Python,
        seeds: Vec<(String, Bound<PyAny>)>,
        seed: u64,
    ) -> PyResult<Sample> {
        let ids = seeds.iter().map(|(_, ids)| host_ids(ids)).collect::<PyResult<Vec<_>>>()?;
        let seeds: Vec<_> = seeds.iter().map(|(name, _)| name.as_str()).zip(&ids).collect();
        detached(py, || self.sampler.sample(&seeds, seed).map(Sample))
    }

    /// Also gives the target edges and their negatives.
    fn sample_edges(
        &self,
        py: Python,
        relation: usize,
        edges: Bound<PyAny>,
        negatives: usize,
        seed: u64,
    ) -> PyResult<(Sample, Structure, Structure)> {
        let (relation, edges) = (item(&self.relations, "relation", relation)?, host_ids(&edges)?);
        detached(py, || {
            let batch = self.sampler.sample_edges(relation, &edges, negatives, seed)?;
            Ok((Sample(batch.blocks), pairs(&batch.positive)?, pairs(&batch.negative)?))
        })
    }
}

/// A graph of one relation and the nodes at its ends.
fn pairs(relation: &Relation) -> fusegraph::Result<Structure> {
    let (from, to) = (relation.src_type(), relation.dst_type());
    let mut builder = HeteroGraph::builder().nodes(from, relation.num_src());
    if from != to {
        builder = builder.nodes(to, relation.num_dst());
    }
    let (src, dst): (Vec<_>, Vec<_>) = relation.edges().unzip();
    builder.edges((from, relation.name(), to), &src, &dst).build().map(Structure)
}

impl Sample {
    fn inputs(&self, node_type: &str) -> PyResult<&Ids> {
        item(&self.0, "block", 0)?.src_nodes(node_type).map_err(exception)
    }
}

#[pymethods]
impl Sample {
    fn blocks(&self) -> Vec<Structure> {
        self.0.iter().map(|block| Structure(block.to_graph())).collect()
    }

    /// The graph's ids of a block's sources or destinations.
    fn nodes(
        &self,
        py: Python,
        context: &Context,
        block: usize,
        node_type: &str,
        sources: bool,
    ) -> PyResult<Output> {
        let block = item(&self.0, "block", block)?;
        detached(py, || {
            let ids = if sources { block.src_nodes(node_type) } else { block.dst_nodes(node_type) };
            Output::new(&ids?.to_tensor(&context.device)?)
        })
    }

    fn edge_ids(
        &self,
        py: Python,
        context: &Context,
        block: usize,
        relation: usize,
    ) -> PyResult<Output> {
        let block = item(&self.0, "block", block)?;
        let relation = item(block.relations(), "relation", relation)?;
        detached(py, || Output::new(&block.edge_ids(relation)?.to_tensor(&context.device)?))
    }

    /// The rows of the first block's sources.
    fn gather(
        &self,
        py: Python,
        context: &Context,
        node_type: &str,
        rows: Bound<PyAny>,
    ) -> PyResult<Output> {
        // SAFETY: the input is on the context's device, and is read only in this call.
        let rows = unsafe { Input::new(&rows, &context.place)?.borrow(&context.device)? };
        let ids = self.inputs(node_type)?;
        detached(py, || Output::new(&rows.gather(ids)?))
    }
}

/// A copy of host rows for one GPU context, which keeps at most so many bytes of them.
#[pyclass(frozen, module = "fusegraph._native")]
pub struct Store(FeatureStore);

#[pymethods]
impl Store {
    #[new]
    fn new(
        py: Python,
        context: &Context,
        rows: Bound<PyAny>,
        cache_bytes: usize,
        uses: Option<Vec<usize>>,
    ) -> PyResult<Self> {
        if !context.device.is_cuda() {
            // A store for the CPU would keep the borrowed rows instead of a copy.
            return Err(PyValueError::new_err("rows are pinned only for a GPU"));
        }
        let mut builder = FeatureStore::builder(&borrow_host(&rows)?).cache_bytes(cache_bytes);
        if let Some(uses) = uses {
            builder = builder.uses(&uses);
        }
        detached(py, || builder.build(&context.device).map(Self))
    }

    fn cached_rows(&self) -> usize {
        self.0.cached_rows()
    }

    /// The rows of the sources of a sample's first block.
    fn inputs(&self, py: Python, sample: &Sample, node_type: &str) -> PyResult<Output> {
        let ids = sample.inputs(node_type)?;
        detached(py, || Output::new(&self.0.gather(ids)?))
    }
}
