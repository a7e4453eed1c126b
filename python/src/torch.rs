//! The few objects of the `torch` module that this crate uses, each looked up once.

use fusegraph::DType;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

/// The commonest come first.
const DTYPES: [(&str, DType); 10] = [
    ("float32", DType::F32),
    ("float64", DType::F64),
    ("int64", DType::I64),
    ("bool", DType::Bool),
    ("int32", DType::I32),
    ("uint8", DType::U8),
    ("int8", DType::I8),
    ("int16", DType::I16),
    ("float16", DType::F16),
    ("bfloat16", DType::BF16),
];

pub struct Torch {
    pub empty: Py<PyAny>,
    pub strided: Py<PyAny>,
    pub cpu: Py<PyAny>,
    dtypes: Vec<(Py<PyAny>, DType)>,
}

impl Torch {
    pub fn get(py: Python) -> PyResult<&'static Self> {
        static TORCH: PyOnceLock<Torch> = PyOnceLock::new();
        TORCH.get_or_try_init(py, || {
            let module = py.import("torch")?;
            let find = |name| module.getattr(name).map(Bound::unbind);
            let dtypes = DTYPES.iter().map(|&(name, dtype)| Ok((find(name)?, dtype)));
            Ok(Self {
                empty: find("empty")?,
                strided: find("strided")?,
                cpu: module.call_method1("device", ("cpu",))?.unbind(),
                dtypes: dtypes.collect::<PyResult<_>>()?,
            })
        })
    }

    pub fn engine_dtype(&self, dtype: &Bound<PyAny>) -> Option<DType> {
        self.dtypes.iter().find(|known| dtype.is(&known.0)).map(|known| known.1)
    }

    pub fn dtype(&self, dtype: DType) -> Option<&Py<PyAny>> {
        self.dtypes.iter().find(|known| known.1 == dtype).map(|known| &known.0)
    }
}
