//! The engine's plan as a Python object.

use pyo3::prelude::*;

/// How an operation would run, from `fusegraph.ops.explain`. Print it to read the plan.
#[pyclass(frozen, module = "fusegraph.ops")]
pub struct Plan(pub fusegraph::Plan);

#[pymethods]
impl Plan {
    /// About how much a forward pass allocates: the result, hoisted values and scratch. The inputs
    /// and the graph are not counted.
    #[getter]
    fn fused_bytes(&self) -> u64 {
        self.0.fused_bytes()
    }

    /// The same if every value were a tensor with a row for each edge, and kept for backward.
    #[getter]
    fn materialized_bytes(&self) -> u64 {
        self.0.materialized_bytes()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}
