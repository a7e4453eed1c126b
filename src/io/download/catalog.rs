//! The named data sets and where their files are published.

const PLANETOID: &str = "https://github.com/kimiyoung/planetoid/raw/master/data";
const TU: &str = "https://www.chrsmrrs.com/graphkerneldatasets";
const OGB: &str = "https://snap.stanford.edu/ogb/data";

/// TU sets that need no `tu:` before their name.
const TU_SETS: [&str; 10] = [
    "MUTAG",
    "PROTEINS",
    "ENZYMES",
    "DD",
    "NCI1",
    "PTC_MR",
    "COLLAB",
    "IMDB-BINARY",
    "IMDB-MULTI",
    "REDDIT-BINARY",
];

/// Each set's name, its folder on the host, and its archive.
const OGB_SETS: [(&str, &str, &str); 6] = [
    ("ogbn-arxiv", "nodeproppred", "arxiv"),
    ("ogbn-products", "nodeproppred", "products"),
    ("ogbn-proteins", "nodeproppred", "proteins"),
    ("ogbn-mag", "nodeproppred", "mag"),
    ("ogbg-molhiv", "graphproppred/csv_mol_download", "hiv"),
    ("ogbg-molpcba", "graphproppred/csv_mol_download", "pcba"),
];

pub(super) struct Entry {
    /// The URL of the folder that holds the files.
    pub base: String,
    /// The first is the one to load.
    pub files: Vec<String>,
}

pub(super) fn find(name: &str) -> Option<Entry> {
    let lower = name.to_ascii_lowercase();
    if let set @ ("cora" | "citeseer" | "pubmed") = lower.trim_start_matches("planetoid-")
        && lower != "cora"
    {
        let parts = ["graph", "y", "tx", "ty", "allx", "ally", "test.index"];
        let files = parts.iter().map(|part| format!("ind.{set}.{part}")).collect();
        return Some(Entry { base: PLANETOID.into(), files });
    }
    if let Some((_, folder, archive)) = OGB_SETS.iter().find(|(known, ..)| *known == lower) {
        return Some(Entry {
            base: format!("{OGB}/{folder}"),
            files: vec![format!("{archive}.zip")],
        });
    }
    let is_safe = |set: &&str| {
        !set.is_empty() && set.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    let known = TU_SETS
        .into_iter()
        .find(|known| known.eq_ignore_ascii_case(lower.trim_start_matches("tu:")));
    let set = known.or(name.strip_prefix("tu:").filter(is_safe))?;
    Some(Entry { base: TU.into(), files: vec![format!("{set}.zip")] })
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    let planetoid = ["cora", "planetoid-cora", "citeseer", "pubmed"];
    planetoid.into_iter().chain(OGB_SETS.map(|set| set.0)).chain(TU_SETS).chain(["tu:NAME"])
}

/// The SHA-256 of a published file, where it is known.
pub(super) fn checksum(file: &str) -> Option<&'static str> {
    let mut lines = include_str!("sha256.txt").lines().filter_map(|line| line.split_once("  "));
    lines.find(|(_, name)| *name == file).map(|(sum, _)| sum)
}
