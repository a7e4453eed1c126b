//! The `info` and `convert` commands.

use std::fs;
use std::path::Path;
use std::process::Command;

use fusegraph::io;
use serde_json::{Value, json};

use crate::support::*;

pub struct Outcome {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub fn json(&self) -> Value {
        assert_eq!(self.code, 0, "{}", self.err);
        serde_json::from_str(&self.out).unwrap()
    }

    #[track_caller]
    pub fn assert(&self, code: i32, about: &str) {
        assert!(self.code == code && self.err.contains(about), "exit {}: {}", self.code, self.err);
    }
}

/// Runs the binary in `folder`, which also holds its cache. Downloads can only reach `mirror`.
pub fn run_with_mirror(folder: &Path, mirror: &str, args: &str) -> Outcome {
    run_with(folder, &[("FUSEGRAPH_MIRROR", mirror)], args)
}

/// Likewise with these `variables`, among which must be a mirror.
pub fn run_with(folder: &Path, variables: &[(&str, &str)], args: &str) -> Outcome {
    let output = Command::new(env!("CARGO_BIN_EXE_fusegraph"))
        .args(args.split(' '))
        .current_dir(folder)
        .env_clear()
        .env("FUSEGRAPH_CACHE", "cache")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().unwrap(), out, err }
}

fn run(folder: &Path, args: &str) -> Outcome {
    run_with_mirror(folder, "no mirror", args)
}

#[test]
fn info_counts_degrees_and_features() {
    let folder = scratch();
    fs::write(folder.path().join("e.csv"), "src,dst,w\na,b,1\nc,b,2\nb,b,3\na,d,4\n").unwrap();
    assert_eq!(
        run(folder.path(), "info e.csv --json").json(),
        json!({
            "graphs": 1, "nodes": 4, "edges": 4, "labels": [],
            "node_types": [{"name": "_N", "nodes": 4, "original_ids": true, "features": []}],
            "relations": [{
                "src_type": "_N", "name": "_E", "dst_type": "_N", "edges": 4, "self_loops": 1,
                "in_degree": {"min": 0, "median": 0, "mean": 1.0, "max": 3, "zero": 2},
                "out_degree": {"min": 0, "median": 1, "mean": 1.0, "max": 2, "zero": 1},
                "features": [{"name": "w", "dtype": "i64", "shape": [4]}],
            }],
        })
    );
    assert!(run(folder.path(), "info").out.starts_with("1 graph, 2708 nodes, 10556 edges\n"));
    run(folder.path(), "info gone.bin").assert(1, "gone.bin");
    run(folder.path(), "info gone").assert(1, "gone: no such file or data set");
    run(folder.path(), "info --no-such-flag").assert(2, "--no-such-flag");
}

#[test]
fn info_takes_billions_of_nodes_and_odd_names() {
    let (folder, name) = (scratch(), "a\"\u{1b}[2J\n");
    let builder = fusegraph::HeteroGraph::builder().nodes(name, 4_000_000_000);
    let graph = builder.edges((name, "r", name), &[0], &[1]).build().unwrap();
    _ = io::save_dgl(folder.path().join("g.bin"), &io::Dataset::new(vec![graph])).unwrap();
    let summary = run(folder.path(), "info g.bin --json").json();
    assert_eq!(summary["node_types"][0]["name"], name);
    assert_eq!(summary["relations"][0]["in_degree"]["zero"], 3_999_999_999u64);
    assert!(run(folder.path(), "info g.bin").out.contains(r#"node type a"\u{1b}[2J\n: "#));
}

#[test]
fn convert_warns_of_losses_and_replaces_only_when_forced() {
    let folder = scratch();
    let at = |name| folder.path().join(name);
    write_into(&at("in"), &seed_folder("csv"));
    run(folder.path(), "convert in out.bin.gz")
        .assert(0, "warning: the original node ids are dropped");
    let written = fs::read(at("out.bin.gz")).unwrap();
    assert_eq!(written[..2], [0x1f, 0x8b]);
    assert_eq!(io::load(at("out.bin.gz")).unwrap().graphs.len(), 2);

    run(folder.path(), "convert in out.bin.gz --graphs 1").assert(1, "--force");
    assert_eq!(fs::read(at("out.bin.gz")).unwrap(), written);
    run(folder.path(), "convert in out.bin.gz --graphs 1 --force").assert(0, "");
    assert_eq!(edges(&io::load(at("out.bin.gz")).unwrap().graphs[0]), [(0, 0)]);

    run(folder.path(), "convert in copy").assert(1, "--to csv");
    run(folder.path(), "convert in copy --to csv").assert(0, "");
    run(folder.path(), "convert in copy --to csv").assert(1, "--force");
    run(folder.path(), "convert copy copy --to csv --force").assert(0, "");
    assert_eq!(show(&io::load(at("copy")).unwrap()), show(&io::load(at("in")).unwrap()));
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn convert_joins_an_edge_list_with_its_features() {
    let folder = scratch();
    let files = vec![
        ("e.txt".into(), b"0 3\n3 1\n".into()),
        ("x.npy".into(), npy("|u1", "(5,)", &[5, 6, 7, 8, 9])),
    ];
    write_into(folder.path(), &files);
    run(folder.path(), "convert e.txt g.bin --node-data feat=x.npy").assert(0, "adds 2 nodes");
    assert_shows(
        io::load(folder.path().join("g.bin")),
        &["_N 5 feat=u8[5][5.0, 6.0, 7.0, 8.0, 9.0]", "(_N, _E, _N) [(0, 3), (3, 1)]"],
    );
    run(folder.path(), "convert cora c.bin --node-data x.npy").assert(1, "needs 2708 rows");
    run(folder.path(), "convert x.npy x.safetensors").assert(0, "");
    assert_eq!(io::load_tensors(folder.path().join("x.safetensors")).unwrap()["x"].shape(), [5]);
}

#[test]
fn the_commands_in_the_docs_work() {
    let folder = scratch();
    let case = |name| fs::read(case_file(name)).unwrap();
    let files = vec![
        ("edges.txt".into(), b"0 2\n2 1\n".into()),
        ("x.npy".into(), npy("|u1", "(3, 2)", &[1, 2, 3, 4, 5, 6])),
        ("label.npy".into(), npy("|u1", "(3,)", &[0, 1, 0])),
        ("graphs.bin".into(), case("several_with_labels.bin")),
        ("model.pt".into(), case("gat_state_dict.pt")),
    ];
    write_into(folder.path(), &files);
    let page = include_str!("../../docs/formats.md");
    for line in page.lines().filter_map(|line| line.strip_prefix("fusegraph ")) {
        run(folder.path(), line).assert(0, "");
    }
    assert_eq!(run(folder.path(), "info graph.bin.gz --json").json()["edges"], 2);
    assert_eq!(run(folder.path(), "info some.bin --json").json()["graphs"], 2);
}

#[test]
fn flags_say_how_a_text_file_is_read() {
    let folder = scratch();
    fs::write(folder.path().join("e.txt"), b"; lists\nnode:near\n\xe0:\xe1:#c\n\xe1\n").unwrap();
    let flags = "--format adjacency-list --separator : --header yes --comment ; --encoding cp1251";
    let info = run(folder.path(), &format!("info e.txt --json {flags}")).json();
    assert_eq!([&info["nodes"], &info["edges"]], [3, 2]);
    run(folder.path(), &format!("convert e.txt out --to csv {flags}")).assert(0, "");
    let graph = &io::load(folder.path().join("out")).unwrap().graphs[0];
    assert_eq!(graph.nodes("_N").unwrap().row_names().unwrap(), ["#c", "а", "б"]);
    run(folder.path(), "info e.txt --encoding klingon").assert(1, "`klingon` is not the name");
}

#[test]
fn info_and_convert_take_tables() {
    let folder = scratch();
    fs::write(folder.path().join("n.csv"), "iban,kind\nx,shop\ny,bank\nz,shop\n").unwrap();
    fs::write(folder.path().join("e.csv"), "sum,got,gave\n5,x,y\n").unwrap();
    let tables = "--nodes account=n.csv --edges pays=e.csv --id-column iban --source-column gave --target-column got";
    let info = run(folder.path(), &format!("info {tables} --undirected --json")).json();
    assert_eq!((&info["edges"], &info["relations"][0]["name"]), (&json!(2), &json!("pays")));
    assert_eq!(info["node_types"][0]["features"][0]["categories"], 2);
    run(folder.path(), &format!("convert {tables} g.bin")).assert(0, "the text of `kind`");
    assert_eq!(edges(&io::load(folder.path().join("g.bin")).unwrap().graphs[0]), [(1, 0)]);
    run(folder.path(), "convert e.csv h.bin --source-column got --target-column gave")
        .assert(0, "");
    assert_eq!(edges(&io::load(folder.path().join("h.bin")).unwrap().graphs[0]), [(0, 1)]);
    run(folder.path(), "info --edges a:b=e.csv").assert(1, "SRC:NAME:DST=FILE");
    run(folder.path(), "info --id-column iban").assert(1, "no table");
    run(folder.path(), "convert g.bin").assert(2, "<IN>");
}

#[test]
fn node_data_may_be_a_table_with_ids_or_bare_numbers() {
    let folder = scratch();
    for (name, text) in [
        ("e.txt", "b a\n"),
        ("t.csv", "id,age\nc,1\nb,30\na,20\n"),
        ("x.csv", "1,2\n3,4.5\n"),
        ("few.csv", "id,age\na,1\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    run(folder.path(), "convert e.txt g.bin --node-data t.csv --node-data feat=x.csv")
        .assert(0, "1 rows have ids that are no nodes");
    let lines =
        ["_N 2 age=i64[2][20.0, 30.0] feat=f32[2, 2][1.0, 2.0, 3.0, 4.5]", "(_N, _E, _N) [(1, 0)]"];
    assert_shows(io::load(folder.path().join("g.bin")), &lines);
    run(folder.path(), "convert e.txt h.bin --node-data few.csv")
        .assert(1, "no row has the id `b`");
}

#[test]
fn what_is_past_a_limit_is_refused_at_once() {
    let folder = scratch();
    let ends = [0i64, 1, 2, 1, 2, 4_000_000_000].map(i64::to_le_bytes).concat();
    fs::write(folder.path().join("far.npy"), npy("<i8", "(2, 3)", &ends)).unwrap();
    run(folder.path(), "train far.npy --device cpu").assert(1, "budget");
    write_into(
        &folder.path().join("deep"),
        &changed("csv", "meta.yaml", format!("a: {}", "[".repeat(100_000))),
    );
    run(folder.path(), "info deep")
        .assert(1, "meta.yaml: row 1: brackets are nested more than 128 deep");
}

#[test]
fn other_kinds_of_file_are_named_and_text_is_never_one() {
    let folder = scratch();
    for (start, name) in [
        (&b"\xfd7zXZ\0\0\x04"[..], "an xz file; unpack it"),
        (b"SQLite format 3\0", "an SQLite database"),
        (b"\x89PNG\r\n\x1a\n\0\0", "a .png file"),
        (b"%PDF-1.7\n", "a PDF document"),
    ] {
        fs::write(folder.path().join("f.dat"), start).unwrap();
        run(folder.path(), "info f.dat").assert(1, name);
    }
    fs::write(folder.path().join("f.dat"), "BMW MZ\nMZ Audi\n").unwrap();
    assert_eq!(run(folder.path(), "info f.dat --json").json()["edges"], 2);
}

#[test]
fn the_doctor_runs_a_kernel() {
    let outcome = run(scratch().path(), "doctor");
    assert!(
        outcome
            .out
            .lines()
            .any(|line| line.starts_with("cpu") && line.ends_with("the test kernel ran")),
        "{}",
        outcome.out
    );
    assert!(outcome.out.contains("CUDA"));
}
