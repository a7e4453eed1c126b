//! The type of each edge, checked and kept by the engine.

use fusegraph::Ids;
use pyo3::prelude::*;

use crate::error::detached;
use crate::input::borrow_host;

#[pyclass(frozen, module = "fusegraph._native")]
pub struct Types(pub Ids);

#[pymethods]
impl Types {
    /// Copies a tensor of integers in host memory.
    #[new]
    fn new(py: Python, types: &Bound<PyAny>) -> PyResult<Self> {
        let types = borrow_host(types)?;
        detached(py, || Ids::from_tensor(&types).map(Self))
    }
}
