//! The folders of DGL's `CSVDataset`.

mod format;
mod meta;
mod read;
mod sheet;
mod write;

pub use format::is_formula;
pub(super) use read::read;
pub use write::save_csv;

/// The key of `meta.yaml` which says that a leading apostrophe only marks an id or a column name as
/// text. DGL ignores it.
const ESCAPES: &str = "apostrophe_escapes";
