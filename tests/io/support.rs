//! Sample files, and graphs in a form that compares.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use fusegraph::io::{self, Dataset};
use fusegraph::{Features, HeteroGraph, Result, Tensor};
use tempfile::TempDir;

use crate::common::values;

pub type Files = Vec<(String, Vec<u8>)>;

pub fn in_tests(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(relative)
}

pub fn case_file(name: &str) -> PathBuf {
    in_tests("conformance/cases/files").join(name)
}

/// The files of a folder that `fuzz/make_seeds.py` packed into one.
pub fn seed_folder(name: &str) -> Files {
    let bytes = std::fs::read(in_tests("fuzz/seeds/folder").join(name)).unwrap();
    let (mut files, mut rest) = (Files::new(), &bytes[..]);
    while !rest.is_empty() {
        let end = memchr::memmem::find(rest, b"\n====").unwrap_or(rest.len());
        let line = memchr::memchr(b'\n', rest).unwrap();
        files.push((String::from_utf8(rest[..line].into()).unwrap(), rest[line + 1..end].into()));
        rest = rest.get(end + 5..).unwrap_or_default();
    }
    files
}

/// A seed folder in which `file` has this content.
pub fn changed(seed: &str, file: &str, content: impl AsRef<[u8]>) -> Files {
    let mut files = seed_folder(seed);
    files.retain(|(name, _)| name != file);
    files.push((file.into(), content.as_ref().into()));
    files
}

pub fn write_into(folder: &Path, files: &Files) {
    for (name, content) in files {
        let path = folder.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
}

/// In memory where the system offers it, since the tests write thousands of small files.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

pub fn load_folder(files: &Files) -> Result<Dataset> {
    let folder = scratch();
    write_into(folder.path(), files);
    io::load(folder.path())
}

pub fn with_file<T>(content: impl AsRef<[u8]>, read: impl FnOnce(PathBuf) -> T) -> T {
    let folder = scratch();
    std::fs::write(folder.path().join("input"), content).unwrap();
    read(folder.path().join("input"))
}

pub fn load_bytes(content: impl AsRef<[u8]>) -> Result<Dataset> {
    with_file(content, io::load)
}

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packed, content.as_ref()).unwrap();
    packed.finish().unwrap()
}

pub fn zip(prefix: &str, files: &Files) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, content) in files {
        archive
            .start_file(format!("{prefix}{name}"), zip::write::SimpleFileOptions::default())
            .unwrap();
        std::io::Write::write_all(&mut archive, content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

pub fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

pub fn show_tensor(tensor: &Tensor) -> String {
    format!("{}{:?}{:?}", tensor.dtype(), tensor.shape(), values(tensor))
}

fn show_table(out: &mut String, table: &Features) {
    table.row_names().inspect(|names| write!(out, " {names:?}").unwrap());
    table.iter().for_each(|(name, it)| write!(out, " {name}={}", show_tensor(it)).unwrap());
    out.push('\n');
}

/// Everything in a data set: a line for each node type, relation and label.
pub fn show(dataset: &Dataset) -> String {
    let mut out = String::new();
    for graph in &dataset.graphs {
        for name in graph.node_types() {
            write!(out, "{name} {}", graph.nodes(name).unwrap().rows()).unwrap();
            show_table(&mut out, graph.nodes(name).unwrap());
        }
        for relation in graph.relations() {
            write!(out, "{relation} {:?}", relation.edges().collect::<Vec<_>>()).unwrap();
            show_table(&mut out, graph.edges(relation).unwrap());
        }
    }
    dataset.graph_names.iter().for_each(|names| writeln!(out, "graphs {names:?}").unwrap());
    dataset
        .labels
        .iter()
        .for_each(|(name, it)| writeln!(out, "{name}={}", show_tensor(it)).unwrap());
    out
}

#[track_caller]
pub fn assert_shows(dataset: Result<Dataset>, lines: &[&str]) {
    assert_eq!(show(&dataset.unwrap()).lines().collect::<Vec<_>>(), lines);
}

#[track_caller]
pub fn assert_warns(warnings: &[String], about: &str) {
    assert!(warnings.iter().any(|warning| warning.contains(about)), "{warnings:?} lack `{about}`");
}

pub fn edges(graph: &HeteroGraph) -> Vec<(usize, usize)> {
    graph.sole_relation().unwrap().edges().collect()
}

/// The ways in which people and their tools save the comma-separated `table`, whose cells hold no
/// comma.
pub fn variants(table: &str) -> Vec<(&'static str, Vec<u8>)> {
    let (header, body) = table.split_once('\n').unwrap();
    let each_line = |change: fn(&str) -> String| table.lines().map(change).collect::<String>();
    let texts = [
        ("byte-order mark", format!("\u{feff}{table}")),
        ("CRLF", table.replace('\n', "\r\n")),
        ("CR", table.replace('\n', "\r")),
        ("no last line end", table.trim_end().into()),
        ("semicolons", table.replace(',', ";")),
        ("tabs", table.replace(',', "\t")),
        ("bars", table.replace(',', "|")),
        ("runs of spaces", table.replace(',', "   ")),
        ("spaces around cells", table.replace(',', " , ")),
        ("quotes", each_line(|line| format!("\"{}\"\n", line.replace(',', "\", \"")))),
        ("an empty last column", each_line(|line| format!("{line},\n"))),
        ("blank rows", format!("\n{header}\n  \n{body},,\n\n")),
        ("a title", format!("Export of 1 May\n\n{table}")),
        ("Excel's hint", format!("sep=,\n{table}")),
        ("a code fence", format!("```csv\n{table}```\n")),
        ("capitals", format!("{}\n{body}", header.to_uppercase().replace('_', " "))),
        ("TRUE", table.replace("True", "TRUE").replace("False", "FALSE")),
        ("true", table.replace("True", "true").replace("False", "false")),
        ("ones", table.replace("True", "1").replace("False", "0")),
        ("a typographic minus", table.replace('-', "\u{2212}")),
    ];
    let utf16 = "\u{feff}".encode_utf16().chain(table.encode_utf16()).flat_map(u16::to_le_bytes);
    let binary = [("gzip", gzip(table)), ("UTF-16", utf16.collect())];
    texts.into_iter().map(|(name, text)| (name, text.into_bytes())).chain(binary).collect()
}
