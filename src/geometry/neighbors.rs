//! The result of a neighbour search.

use crate::graph::{EDGES, NODES};
use crate::{Error, Expr, HeteroGraph, Relation, Result, Tensor, e, shared, u, v};

/// The edges that a [`NeighborSearch`](super::NeighborSearch) found, with their periodic shifts.
#[derive(Clone, Debug)]
pub struct Neighbors {
    graph: HeteroGraph,
    cutoff: Option<f64>,
    /// The shifts and the cells.
    periodic: Option<(Tensor, Tensor)>,
}

impl Neighbors {
    pub(super) fn new(
        sizes: Vec<usize>,
        [src, dst]: [Tensor; 2],
        cutoff: Option<f64>,
        periodic: Option<(Tensor, Tensor)>,
    ) -> Result<Self> {
        let builder = HeteroGraph::builder().nodes(NODES, sizes.iter().sum());
        let graph = builder.edge_tensors((NODES, EDGES, NODES), &src, &dst).build()?;
        Ok(Self { graph: graph.into_batch(vec![sizes])?, cutoff, periodic })
    }

    /// The [`vectors`](Self::vectors) for a model that expects all pairs up to `reach`.
    pub(crate) fn vectors_within(&self, reach: f64, positions: &Tensor) -> Result<Expr> {
        if let Some(cutoff) = self.cutoff.filter(|&own| own < reach) {
            let problem = format!("the model reaches {reach}, but the search stopped at {cutoff}");
            return Err(Error::invalid("forward", problem));
        }
        self.vectors(positions)
    }

    /// The edges, from each neighbour to the point that it is near.
    pub fn relation(&self) -> &Relation {
        &self.graph.relations()[0]
    }

    /// The same edges as a batch, for readouts. It has one node type and no features.
    pub fn graph(&self) -> &HeteroGraph {
        &self.graph
    }

    /// `[edges, 3]`: by how many of each cell vector an edge's source is moved to the image that is
    /// near its destination. `None` without cells.
    pub fn shifts(&self) -> Option<&Tensor> {
        self.periodic.as_ref().map(|own| &own.0)
    }

    /// The vector from each edge's destination to its source, or to the source's image. Gradients
    /// reach `positions`, and also the cells if those were on the tape.
    pub fn vectors(&self, positions: &Tensor) -> Result<Expr> {
        let gap = u(positions) - v(positions);
        let Some((shifts, cells)) = &self.periodic else { return Ok(gap) };
        let cells = cells.cast(shifts.dtype())?;
        let cell = match cells.len() {
            9 => shared(&cells.reshape(&[3, 3])?),
            _ => v(&self.graph.broadcast_nodes(NODES, &cells)?),
        };
        Ok(gap + e(shifts).matmul_each(cell))
    }
}
