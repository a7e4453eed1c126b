//! Text files as people save them.

mod cell;
mod column;
mod decode;
mod rows;
mod table;
mod yaml;

pub(crate) use cell::number;
pub(super) use cell::{
    Scalar, exact_number, has_thousands, integer, is_value, may_be_one_number, scalar, vector,
};
pub(super) use column::{Column, Keys, Kind};
pub(super) use decode::Text;
pub(super) use rows::{Dialect, Row, SPACES};
pub(super) use table::{Table, read_matrix, read_pairs};
pub(super) use yaml::Yaml;

/// A name without its letter case and spacing: `Node ID` becomes `node_id`.
pub(crate) fn plain_name(name: &str) -> String {
    let words = name.split(|letter: char| letter.is_whitespace() || letter == '-');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_").to_lowercase()
}
