//! Reads and writes graph and tensor files.

mod array;
mod atomic;
mod budget;
mod cursor;
mod dataset;
mod dgl;
mod folder;
mod npy;
mod npz;
mod safetensors;
mod source;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::safetensors::save_safetensors;
pub use atomic::write_atomically;
pub use dataset::Dataset;
use dataset::check_indices;
pub use dgl::{save_dgl, save_dgl_tensors};
use folder::Folder;
pub use npy::map_npy;
use source::{Source, blame};

use crate::{Result, Tensor};

/// Reads the graphs of a file, whose format is told from its content.
pub fn load(path: impl AsRef<Path>) -> Result<Dataset> {
    graphs(&Source::open(path.as_ref())?)
}

fn graphs(source: &Source) -> Result<Dataset> {
    match source.bytes().starts_with(b"PK") {
        true => npz::read_graph(&Folder::zip(source)?),
        false => dgl::read_graphs(source.bytes(), None),
    }
    .map_err(blame(&source.path))
}

/// Reads named tensors from a file, whose format is told from its content.
pub fn load_tensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let source = Source::open(path.as_ref())?;
    match source.bytes() {
        [b'P', b'K', 3, 4, ..] => npz::read_tensors(&Folder::zip(&source)?),
        bytes if bytes.starts_with(&dgl::TENSOR_FILE.to_le_bytes()) => dgl::read_tensors(bytes),
        _ => safetensors::read(&source),
    }
    .map_err(blame(&source.path))
}

/// The Cora citation graph, which is built into the crate: 2,708 papers in 7 classes, with the
/// node fields `feat`, `label`, `train_mask`, `val_mask` and `test_mask`. The masks are `u8`, and
/// the split is not Planetoid's.
pub fn cora() -> Result<Dataset> {
    let packed = include_bytes!("../../datasets/cora.bin.gz");
    graphs(&Source::new(Path::new("cora"), packed.into())?.gunzip()?)
}
