//! Many graphs in tables that hold them one after another, as text formats store them.

use std::collections::BTreeMap;

use super::budget;
use super::source::excerpt;
use crate::{Error, Features, HeteroGraph, Ids, Result, Tensor};

/// The nodes of one type or the edges of one relation, in all graphs.
#[derive(Default)]
pub(super) struct Part {
    /// The number of rows in each graph.
    pub counts: Vec<usize>,
    pub features: BTreeMap<String, Tensor>,
    /// For each graph, if any has them, the ids of its rows.
    pub row_names: Vec<Option<Vec<String>>>,
}

pub(super) struct FlatRelation {
    pub names: [String; 3],
    /// Sources and destinations, numbered within each graph.
    pub ends: [Vec<u32>; 2],
    pub edges: Part,
}

impl Part {
    pub fn new(counts: Vec<usize>) -> Self {
        Self { counts, ..Self::default() }
    }

    pub fn rows(&self) -> usize {
        self.counts.iter().sum()
    }

    pub fn insert(&mut self, name: &str, tensor: Tensor) -> Result<()> {
        if tensor.shape().first() != Some(&self.rows()) {
            let (name, shape, rows) = (excerpt(name), tensor.shape(), self.rows());
            let problem = format!("`{name}` has shape {shape:?}, but needs {rows} rows");
            return Err(Error::shape("load", problem));
        }
        self.features.insert(name.into(), tensor);
        Ok(())
    }

    /// Makes row `i` of each feature what row `order[i]` was.
    pub fn reorder(&mut self, order: &[u32]) -> Result<()> {
        let rows = self.features.values().next().map_or(0, |tensor| tensor.shape()[0]);
        if self.features.is_empty() || order.iter().copied().eq(0..rows as u32) {
            return Ok(());
        }
        let ids = Ids::new(order)?;
        self.features
            .values_mut()
            .try_for_each(|tensor| tensor.gather(&ids).map(|new| *tensor = new))
    }

    fn fill(&mut self, table: &mut Features, graph: usize, start: &mut usize) -> Result<()> {
        for (name, tensor) in &self.features {
            table.insert(name, tensor.narrow(0, *start, table.rows())?)?;
        }
        *start += table.rows();
        table.set_row_names(self.row_names.get_mut(graph).and_then(Option::take))
    }
}

/// How many of `owners` name each of `graphs` graphs.
pub(super) fn count_rows(owners: &[u32], graphs: usize) -> Result<Vec<usize>> {
    let mut counts = budget::repeat(0, graphs)?;
    owners.iter().for_each(|&owner| counts[owner as usize] += 1);
    Ok(counts)
}

/// A bool tensor of `rows` elements that is true at `ids`.
pub(super) fn mask(rows: usize, ids: impl IntoIterator<Item = u32>) -> Result<Tensor> {
    Tensor::filled("load", &[rows], crate::DType::Bool, &crate::Device::cpu(), |bits| {
        ids.into_iter().try_for_each(|id| {
            let beyond = || Error::invalid("load", format!("the split names row {id} of {rows}"));
            bits.get_mut(id as usize).map(|bit| *bit = 1).ok_or_else(beyond)
        })
    })
}

/// Cuts the tables into `count` graphs, whose features share the tables' memory.
pub(super) fn split(
    count: usize,
    mut nodes: Vec<(String, Part)>,
    mut relations: Vec<FlatRelation>,
) -> Result<Vec<HeteroGraph>> {
    let parts = || nodes.iter().map(|it| &it.1).chain(relations.iter().map(|it| &it.edges));
    if let Some(part) = parts().find(|part| part.counts.len() != count) {
        let problem = format!("one file counts {count} graphs and another {}", part.counts.len());
        return Err(Error::invalid("load", problem));
    }
    if let Some(bad) = relations.iter().find(|it| it.edges.rows() != it.ends[0].len()) {
        let (stated, stored) = (bad.edges.rows(), bad.ends[0].len());
        return Err(Error::invalid(
            "load",
            format!("{stated} edges are announced, {stored} stored"),
        ));
    }
    let bookkeeping = parts().map(|part| 2048 + 256 * part.features.len()).sum();
    budget::check("load", count, bookkeeping)?;

    let (mut node_starts, mut edge_starts) = (vec![0; nodes.len()], vec![0; relations.len()]);
    let mut member = |index: usize| {
        let mut builder = HeteroGraph::builder();
        for (name, part) in &nodes {
            builder = builder.nodes(name, part.counts[index]);
        }
        for (FlatRelation { names: [a, b, c], ends, edges }, &start) in
            relations.iter_mut().zip(&edge_starts)
        {
            let [src, dst] = ends.each_mut().map(|ids| match count {
                1 => std::mem::take(ids),
                _ => ids[start..][..edges.counts[index]].to_vec(),
            });
            builder = builder.owned_edges((a, b, c), Ok((src, dst)));
        }
        let mut graph = builder.build()?;
        for ((name, part), start) in nodes.iter_mut().zip(&mut node_starts) {
            part.fill(graph.nodes_mut(name)?.0, index, start)?;
        }
        for (FlatRelation { names: [a, b, c], edges, .. }, start) in
            relations.iter_mut().zip(&mut edge_starts)
        {
            edges.fill(graph.edges_mut((&**a, &**b, &**c))?.0, index, start)?;
        }
        Ok(graph)
    };
    (0..count).map(|index| member(index).map_err(|error| in_graph(error, index, count))).collect()
}

/// Adds which of several graphs an error is about.
pub(super) fn in_graph(error: Error, index: usize, count: usize) -> Error {
    match error {
        Error::Invalid { op, problem } | Error::Shape { op, problem } if count > 1 => {
            Error::invalid(op, format!("graph {index}: {problem}"))
        }
        other => other,
    }
}
