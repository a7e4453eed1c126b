//! Reads and writes graph and tensor files.
//!
//! [`load`] and [`load_tensors`] tell a format from the content, unpack gzip wherever it occurs,
//! and put everything on [`Device::cpu`](crate::Device::cpu), within its memory budget. Writers
//! replace their target atomically. `docs/formats.md` describes each format.
//!
//! ```
//! use fusegraph::io;
//!
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("cora.bin");
//! let saved = io::save_dgl(&path, &io::cora()?)?;
//! assert!(saved.warnings.is_empty());
//! let graph = &io::load(&path)?.graphs[0];
//! assert_eq!(graph.nodes("_N")?.get("feat")?.shape(), [2708, 1433]);
//! # Ok::<(), fusegraph::Error>(())
//! ```

// What the formats share.
mod array;
pub(crate) mod atomic;
pub(crate) mod budget;
mod cursor;
mod dataset;
mod distinct;
mod flat;
mod folder;
pub(crate) mod heading;
mod naming;
mod numbering;
pub(crate) mod origin;
mod pickle;
mod source;
mod sparse;
mod stated;
pub(crate) mod text;
pub(crate) mod undirected;

// The formats.
mod csv_dataset;
mod dgl;
mod graphbolt;
pub(crate) mod npy;
mod npz;
mod ogb;
mod plain;
mod planetoid;
mod pyg;
mod safetensors;
pub(crate) mod tables;
mod torch;
mod tu;

// The choice among them.
mod detect;
#[cfg(feature = "download")]
mod download;
mod identify;
mod loader;
mod node_data;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::safetensors::save_safetensors;
pub use csv_dataset::save_csv;
pub use dataset::{Dataset, Saved};
pub use dgl::{save_dgl, save_dgl_tensors};
#[cfg(feature = "download")]
pub use download::{Progress, load_named};
pub use loader::Loader;
pub use npy::map_npy;
use source::Source;
pub(crate) use source::excerpt;
pub use stated::TextFormat;
pub use tables::Tables;
// For the `fusegraph` command. These are not part of the stable interface.
#[doc(hidden)]
pub use {
    atomic::{write_atomically, write_with},
    csv_dataset::is_formula,
    node_data::NodeData,
};

use crate::{Result, Tensor};

const _: () = assert!(cfg!(target_endian = "little"), "files are read in the machine's byte order");

/// Reads the graphs of a file, a folder or a zip archive.
///
/// It takes DGL's `save_graphs` files, edge lists as text or Parquet, triples, adjacency matrices,
/// GraphML, NumPy's and SciPy's arrays, PyG's `Data`, and the folders of `CSVDataset`, GraphBolt, OGB,
/// TU and Planetoid. A [`Loader`] settles what a text file leaves in doubt.
///
/// Large files are mapped while they are read, and must not change meanwhile. A GraphBolt feature
/// with `in_memory: false` stays mapped, as by [`map_npy`].
pub fn load(path: impl AsRef<Path>) -> Result<Dataset> {
    Loader::new().load(path)
}

/// Like [`load`], for the graphs at `indices`, in that order. Labels with a row for each graph keep
/// the rows of these. Of an uncompressed DGL file, no other graph is read.
pub fn load_subset(path: impl AsRef<Path>, indices: &[usize]) -> Result<Dataset> {
    Loader::new().load_subset(path, indices)
}

/// Reads named tensors from a file of safetensors, `torch.save`, NumPy or DGL's `save_tensors`.
///
/// No code in a PyTorch file is run. Its nested dictionaries give dotted names, such as
/// `model.fc.weight`. A file of one nameless tensor, such as `feat.npy`, gives it the name `feat`.
pub fn load_tensors(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    detect::tensors(&Source::open(path.as_ref())?)
}

/// The Cora citation graph, which is built into the crate: 2,708 papers in 7 classes, with the
/// node fields `feat`, `label`, `train_mask`, `val_mask` and `test_mask`. The masks are `u8`, and
/// the split is not Planetoid's.
pub fn cora() -> Result<Dataset> {
    let packed = include_bytes!("../../datasets/cora.bin.gz");
    let dataset = detect::file(&Source::new(Path::new("cora"), packed.into())?.gunzip()?, None, 0)?;
    Ok(Dataset { origin: Some(Default::default()), ..dataset })
}
