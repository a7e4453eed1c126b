//! Finds the columns of ids by their usual names.

use crate::io::plain::{ROW_NAMES, named_ends};
use crate::io::text::plain_name;

const IDS: [&str; 6] = ["id", "nodeid", "node", "vertexid", "vertex", "key"];
/// Words that start or end the names of an edge's two ends, as in `from_account`.
const ENDS: [[&str; 2]; 8] = [
    ["source", "target"],
    ["src", "dst"],
    ["from", "to"],
    ["source", "destination"],
    ["sender", "receiver"],
    ["sender", "recipient"],
    ["payer", "payee"],
    ["origin", "destination"],
];

/// A name with only its letters and digits, so that `node_id`, `nodeId` and `:ID` meet their like.
pub(super) fn bare(name: &str) -> String {
    plain_name(name).chars().filter(|letter| letter.is_alphanumeric()).collect()
}

/// The first of `wanted` that is among `names`.
pub(super) fn find(names: &[impl AsRef<str>], wanted: &[impl AsRef<str>]) -> Option<usize> {
    let by = |fold: fn(&str) -> String| {
        let names: Vec<String> = names.iter().map(|name| fold(name.as_ref())).collect();
        let wanted = wanted.iter().map(|name| fold(name.as_ref())).filter(|name| !name.is_empty());
        wanted.filter_map(|wanted| names.iter().position(|name| *name == wanted)).next()
    };
    by(plain_name).or_else(|| by(bare))
}

/// What a table's own id may be called, from words about it: `account_id` for `new_accounts`.
pub(super) fn own_ids(about: &[&str]) -> Vec<String> {
    let words = about.iter().flat_map(|text| text.split(|letter: char| !letter.is_alphabetic()));
    let singulars = words.filter(|word| !word.is_empty()).flat_map(|word| {
        let word = word.to_lowercase();
        let cut = |ending, new| word.strip_suffix(ending).map(|stem| format!("{stem}{new}"));
        [cut("s", ""), cut("es", ""), cut("ies", "y"), Some(word.clone())].into_iter().flatten()
    });
    let singulars: Vec<String> = singulars.collect();
    singulars.iter().map(|word| format!("{word}id")).chain(singulars.clone()).collect()
}

/// The usual names of the column of a node's id, the likeliest first.
pub(super) fn node_ids(about: &[&str]) -> Vec<String> {
    let mut names: Vec<String> = IDS.map(Into::into).into();
    names.splice(2..2, own_ids(about));
    names
}

/// The columns of the sources and the destinations, if their names say so.
pub(super) fn ends(names: &[impl AsRef<str>]) -> Option<[usize; 2]> {
    let with = |word: &str| {
        let has = |name: &str| {
            let name = plain_name(name);
            name.split('_').any(|part| part == word || part.strip_suffix("id") == Some(word))
        };
        names.iter().position(|name| has(name.as_ref()))
    };
    let by_word = || ENDS.iter().find_map(|[src, dst]| Some([with(src)?, with(dst)?]));
    named_ends(names).or_else(by_word).filter(|[src, dst]| src != dst)
}

/// Whether a column of a table of edges only tells its rows apart.
pub(super) fn is_row_id(name: &str, about: &[&str]) -> bool {
    let name = bare(name);
    let is_own = name.ends_with("id") && own_ids(about).contains(&name);
    is_own || name == "id" || ROW_NAMES.iter().any(|known| bare(known) == name)
}
