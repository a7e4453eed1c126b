//! The crate's one error type.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of every fallible call in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The device and all arguments stay usable after any of these but `Cuda`.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages document the fields")]
pub enum Error {
    /// Shapes or row counts that do not fit together.
    #[error("{op}: {problem}")]
    #[non_exhaustive]
    Shape { op: &'static str, problem: String },

    /// An element type that the operation does not take.
    #[error("{op}: {problem}")]
    #[non_exhaustive]
    DType { op: &'static str, problem: String },

    /// Tensors on two devices in one operation.
    #[error("{op}: one tensor is on {left} and another on {right}; move one with `Tensor::to`")]
    #[non_exhaustive]
    DeviceMismatch { op: &'static str, left: String, right: String },

    /// A value out of range, such as an endpoint, a label or a probability.
    #[error("{op}: {problem}")]
    #[non_exhaustive]
    Invalid { op: &'static str, problem: String },

    /// A node type, relation, feature or parameter that does not exist.
    #[error("no {kind} named `{name}`; {}", list(.known))]
    #[non_exhaustive]
    NotFound { kind: &'static str, name: String, known: Vec<String> },

    /// A request past the device's memory budget.
    #[error(
        "{op}: a tensor of shape {shape:?} needs {} ({needed} bytes), but the budget of {device} \
         is {budget_text} and {} are in use; keep messages fused (`attend`, `update_all`), stream all \
         pairs with `Relation::complete` or `top_k`, train on sampled batches, or raise the \
         memory limit",
        format_bytes(*.needed), format_bytes(*.in_use)
    )]
    #[non_exhaustive]
    OutOfMemory {
        op: &'static str,
        shape: Vec<usize>,
        needed: u64,
        in_use: u64,
        budget: u64,
        /// The budget in the units that it was given in.
        budget_text: String,
        device: String,
    },

    /// CUDA was asked for, and a library or the GPU is missing.
    #[error("CUDA is not available: {missing}")]
    #[non_exhaustive]
    CudaUnavailable { missing: String },

    /// The driver, the kernel compiler or cuBLAS reported a failure.
    #[error("CUDA: {call} failed: {problem}")]
    #[non_exhaustive]
    Cuda { call: &'static str, problem: String },

    /// The operating system refused to read or write a file.
    #[error("{}: {cause}", .path.display())]
    #[non_exhaustive]
    Io { path: PathBuf, cause: std::io::Error },

    /// A file whose content is not what its format requires.
    #[error("{}: {problem}", .path.display())]
    #[non_exhaustive]
    Format { path: PathBuf, problem: String },
}

/// The message, since this is what `unwrap` and a `main` that returns an error print.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Display::fmt(self, f)
    }
}

impl Error {
    /// An [`Error::Shape`], for layers and loaders written outside this crate.
    pub fn shape(op: &'static str, problem: impl Display) -> Self {
        Self::Shape { op, problem: problem.to_string() }
    }

    /// An [`Error::DType`].
    pub fn dtype(op: &'static str, problem: impl Display) -> Self {
        Self::DType { op, problem: problem.to_string() }
    }

    /// An [`Error::Invalid`].
    pub fn invalid(op: &'static str, problem: impl Display) -> Self {
        Self::Invalid { op, problem: problem.to_string() }
    }

    /// The same kind of error, with the place where it arose.
    pub(crate) fn within(mut self, place: impl Display) -> Self {
        if let Self::Shape { problem, .. }
        | Self::DType { problem, .. }
        | Self::Invalid { problem, .. } = &mut self
        {
            *problem = format!("in {place}, {problem}");
        }
        self
    }

    pub(crate) fn not_found(
        kind: &'static str,
        name: &str,
        known: impl IntoIterator<Item = impl Display>,
    ) -> Self {
        let known = known.into_iter().map(|name| name.to_string()).collect();
        Self::NotFound { kind, name: name.into(), known }
    }

    /// An [`Error::Io`] that names `path`.
    pub fn io(path: &Path, cause: std::io::Error) -> Self {
        Self::Io { path: path.into(), cause }
    }

    /// An [`Error::Format`] that names `path`.
    pub fn format(path: &Path, problem: impl Display) -> Self {
        Self::Format { path: path.into(), problem: problem.to_string() }
    }
}

fn list(names: &[String]) -> String {
    const SHOWN: usize = 20;
    match names.len() {
        0 => "there are none".into(),
        1..=SHOWN => format!("there are: {}", names.join(", ")),
        count => format!("there are: {} and {} more", names[..SHOWN].join(", "), count - SHOWN),
    }
}

/// A byte count in binary units, such as `95.5 GiB`.
pub(crate) fn format_bytes(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
