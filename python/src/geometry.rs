//! Neighbour lists from positions.

use fusegraph::geometry::{knn_graph, radius_graph};
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::detached;
use crate::graph::Structure;
use crate::input::Input;
use crate::output::Output;

/// The cutoff, the most neighbours, and whether a point is its own. One of the first two is given.
type Limits = (Option<f64>, Option<usize>, bool);

/// The graph, and with `cells` each edge's shift.
#[pyfunction]
pub fn neighbors(
    context: &Context,
    positions: &Bound<PyAny>,
    limits: Limits,
    sizes: Option<Vec<usize>>,
    cells: Option<Bound<PyAny>>,
    periodic: Vec<[bool; 3]>,
) -> PyResult<(Structure, Option<Output>)> {
    // SAFETY: the place is the context's, and the tensors end with this call.
    let borrow = |tensor| unsafe { Input::new(tensor, &context.place)?.borrow(&context.device) };
    let (py, (cutoff, most, loops)) = (positions.py(), limits);
    let (positions, cells) = (borrow(positions)?, cells.as_ref().map(borrow).transpose()?);
    detached(py, || {
        let search = match cutoff {
            Some(cutoff) => radius_graph(&positions, cutoff),
            None => knn_graph(&positions, most.unwrap_or(0)),
        };
        let search = most.into_iter().fold(search, |own, most| own.max_neighbors(most));
        let search = sizes.iter().fold(search, |own, sizes| own.batch(sizes));
        let search = cells.iter().fold(search, |own, cells| own.cells(cells));
        let found = search.periodic(&periodic).self_loops(loops).build()?;
        Ok((Structure(found.graph().clone()), found.shifts().map(Output::new).transpose()?))
    })
}
