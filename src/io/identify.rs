//! Says what a file is that a reader cannot take.

use super::{dgl, npy, pickle, safetensors, torch};

const TO_CSV: &str = "export it as CSV";
const UNPACK: &str = "unpack it first; gzip and zip are read directly";

/// For what `infer` does not know: the first bytes of a kind of file, its name, and what to do with it.
const SIGNATURES: [(&[u8], &str, &str); 5] = [
    (
        b"version https://git-lfs",
        "a Git LFS pointer, not the file itself",
        "fetch the file with `git lfs pull`",
    ),
    (
        b"/annex/objects/",
        "a git-annex pointer, not the file itself",
        "fetch the file with `git annex get`",
    ),
    (b"\x89HDF", "an HDF5 file", "save its arrays with numpy.savez"),
    (
        b"MATLAB 5",
        "a MATLAB file",
        "load it with scipy.io.loadmat, and save its adjacency matrix with scipy.sparse.save_npz",
    ),
    (b"PAR1\x15", "a Parquet file", TO_CSV),
];

/// The names of the common kinds of file that hold data, by their endings, and what to do with them.
const KINDS: [(&[&str], &str, &str); 8] = [
    (&["sqlite"], "an SQLite database", TO_CSV),
    (&["xls", "doc", "ppt", "msi"], "an old Excel or Office file", TO_CSV),
    (&["bz2"], "a bzip2 file", UNPACK),
    (&["xz"], "an xz file", UNPACK),
    (&["zst"], "a Zstandard file", UNPACK),
    (&["7z"], "a 7z archive", UNPACK),
    (&["rar"], "a RAR archive", UNPACK),
    (&["tar"], "a tar archive", UNPACK),
];

/// Only for what is no text, since a table may start with `BM` as a picture does.
fn binary_kind(bytes: &[u8]) -> String {
    let Some(ending) = infer::get(bytes).map(|kind| kind.extension()) else {
        return "binary data of no known format".into();
    };
    match KINDS.iter().find(|own| own.0.contains(&ending)) {
        Some((_, what, advice)) => format!("{what}; {advice}"),
        None => format!("a .{ending} file; give the data file"),
    }
}

/// For a pickle that holds a known library's graph, the words for it and how to convert it.
pub(super) fn pickled_graph(bytes: &[u8]) -> Option<String> {
    let libraries = [
        ("dgl.", "DGL", "dgl.save_graphs('graph.bin', [g])"),
        ("torch_geometric.data", "PyG", "numpy.savez('graph.npz', **data.to_dict())"),
        ("networkx.classes", "NetworkX", "networkx.write_graphml(g, 'graph.graphml')"),
    ];
    let start = &bytes[..bytes.len().min(1 << 16)];
    let mentioned =
        |(module, ..): &(&str, _, _)| memchr::memmem::find(start, module.as_bytes()).is_some();
    let (_, library, call) = libraries.into_iter().find(mentioned)?;
    Some(format!(
        "a pickled {library} graph, which only Python can open; load it there and save it with {call}"
    ))
}

pub(super) fn is_graphml(bytes: &[u8]) -> bool {
    let start = bytes[..bytes.len().min(4096)].trim_ascii_start();
    start.starts_with(b"<") && memchr::memmem::find(start, b"<graphml").is_some()
}

/// The name of a text format that NetworkX reads, and its function for that.
fn networkx_format(lower: &str) -> Option<[&'static str; 2]> {
    let is_preamble = |line: &&str| {
        line.is_empty()
            || ["#", "%", "//", "creator ", "version "].iter().any(|it| line.starts_with(it))
    };
    let lines = lower.lines().map(str::trim).skip_while(is_preamble);
    let words: Vec<&str> = lines.take(2).flat_map(str::split_whitespace).take(4).collect();
    let opens = |bracket: char| words.iter().take(3).any(|word| word.contains(bracket));
    match words.first()?.trim_end_matches(['[', '{']) {
        "graph" | "digraph" | "strict" if opens('{') => Some(["Graphviz", "nx_pydot.read_dot"]),
        "graph" if opens('[') => Some(["GML", "read_gml"]),
        "*vertices" | "*network" => Some(["Pajek", "read_pajek"]),
        _ => None,
    }
}

/// What `bytes` are, in words that follow "this is"; `None` for text that may be a table.
pub(super) fn describe(bytes: &[u8]) -> Option<String> {
    if let Some((_, what, advice)) = SIGNATURES.iter().find(|(start, ..)| bytes.starts_with(start))
    {
        return Some(format!("{what}; {advice}"));
    }
    let start = &bytes[..bytes.len().min(1024)];
    let lower = String::from_utf8_lossy(start).trim_start().to_lowercase();
    let begins = |starts: &[&str]| starts.iter().any(|start| lower.starts_with(start));
    let packed: String = lower.chars().filter(|letter| !letter.is_whitespace()).take(3).collect();
    if let Some([format, read]) = networkx_format(&lower) {
        return Some(format!(
            "a {format} file; load it with networkx.{read}, and save it with networkx.write_graphml"
        ));
    }
    let what = match bytes {
        _ if cfg!(feature = "graphml") && is_graphml(bytes) => return None,
        _ if bytes.starts_with(&dgl::GRAPH_FILE.to_le_bytes()) => "a DGL graph file",
        _ if bytes.starts_with(&dgl::TENSOR_FILE.to_le_bytes()) => {
            "a tensor file of DGL's save_tensors"
        }
        _ if bytes.starts_with(npy::MAGIC) => "a NumPy tensor file",
        _ if safetensors::is_safetensors(bytes) => "a safetensors tensor file",
        _ if pickle::is_pickle(bytes) => match pickled_graph(bytes) {
            Some(what) => return Some(what),
            None if torch::is_old_format(bytes) => "a PyTorch tensor file",
            None => {
                "a Python pickle, which only Python can open; load it there and save it with \
                 dgl.save_graphs, numpy.savez or torch.save"
            }
        },
        [b'P', b'K', 3, 4, ..] => "a zip archive",
        _ if infer::archive::is_pdf(bytes) => "a PDF document; give the data file",
        _ if begins(&["<"])
            && ["<!doctype html", "<html", "<head>", "<body"]
                .iter()
                .any(|tag| lower.contains(tag)) =>
        {
            "an HTML page, perhaps saved in place of a download; fetch the raw file"
        }
        _ if begins(&["<?xml", "<graphml", "<gexf"]) => {
            "an XML file; export the graph as an edge list"
        }
        _ if ["{\"", "[{", "[["].iter().any(|start| packed.starts_with(start)) => {
            "a JSON file; export the graph as an edge list"
        }
        _ if start.iter().any(|byte| matches!(byte, 0..=8 | 14..=25)) => {
            return Some(binary_kind(bytes));
        }
        _ => return None,
    };
    Some(what.into())
}
