//! Where a call runs: a device, its stream, and the allocator that its results come from.

use fusegraph::{Device, interop};
use pyo3::prelude::*;

use crate::error::detached;
use crate::output::Storages;
use crate::torch::Torch;

#[pyclass(frozen, module = "fusegraph._native")]
pub struct Context {
    pub device: Device,
    /// The same device as a `torch.device`.
    pub place: Py<PyAny>,
}

#[pymethods]
impl Context {
    #[staticmethod]
    fn cpu(py: Python, threads: usize, allocate: Py<PyAny>) -> PyResult<Self> {
        let place = Torch::get(py)?.cpu.clone_ref(py);
        Ok(Self { device: interop::cpu(threads, Storages(allocate)), place })
    }

    /// As in PyTorch, a GPU without TF32 ignores the setting.
    fn allow_tf32(&self, allowed: bool) {
        let _ = self.device.set_tf32(allowed);
    }

    #[staticmethod]
    fn cuda(py: Python, index: usize, stream: usize, allocate: Py<PyAny>) -> PyResult<Self> {
        let place = py.import("torch")?.call_method1("device", ("cuda", index))?.unbind();
        // SAFETY: the package passes PyTorch's current stream on that GPU, and uses the context
        // only while that stream is current.
        let open = || unsafe { interop::cuda(index, stream, Storages(allocate)) };
        Ok(Self { device: detached(py, open)?, place })
    }
}
