//! Runs the `bench`, `train` and `predict` commands as a user would.

mod bench;
#[path = "../common/mod.rs"]
mod common;
mod completions;
mod docs;
mod links;
#[cfg(feature = "mpi")]
mod mpi;
mod predict;
mod run_folder;
mod tables;
mod train;

use std::path::Path;
use std::process::{Command, Output};

use fusegraph::io::{self, Dataset};
use fusegraph::{Device, HeteroGraph, Rng, Tensor};
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_fusegraph");

/// `line` is split at spaces, and runs in `folder` on the device under test.
fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(folder).args(line.split(' '));
    if !line.contains("--device") {
        command.args(["--device", if common::on_cuda() { "cuda" } else { "cpu" }]);
    }
    command
}

#[track_caller]
fn succeed(folder: &Path, line: &str) -> Output {
    let output = command(folder, line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

#[track_caller]
fn fail(folder: &Path, line: &str, code: i32, cause: &str) {
    let output = command(folder, line).output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(code) && message.contains(cause),
        "{line}: {}: {message}",
        output.status
    );
}

#[track_caller]
fn json_lines(folder: &Path, line: &str) -> Vec<Value> {
    let output = succeed(folder, &format!("{line} --json"));
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[track_caller]
fn test_accuracy(folder: &Path, line: &str) -> f64 {
    json_lines(folder, line).pop().unwrap()["test_accuracy"].as_f64().unwrap()
}

/// The last line of JSON.
#[track_caller]
fn result(folder: &Path, line: &str) -> Value {
    json_lines(folder, line).pop().unwrap()
}

#[track_caller]
fn test_score(folder: &Path, line: &str) -> f64 {
    result(folder, line)["test_score"].as_f64().unwrap()
}

/// What a command that succeeds says on standard error.
#[track_caller]
fn said(folder: &Path, line: &str) -> String {
    String::from_utf8(succeed(folder, line).stderr).unwrap()
}

/// The rows below a table's header.
fn table(path: &Path) -> Vec<Vec<String>> {
    let mut reader = csv::Reader::from_path(path).unwrap();
    reader.records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

/// Equal but for rounding in the cells that hold fractions.
#[track_caller]
fn assert_same_table(a: &Path, b: &Path) {
    let (a, b) = (table(a), table(b));
    assert!(a.len() == b.len() && !a.is_empty());
    let is_near = |(a, b): (&String, &String)| {
        a.parse::<f64>()
            .and_then(|a| Ok((a - b.parse::<f64>()?).abs() < 1e-5 * a.abs().max(1.0)))
            .unwrap_or(a == b)
    };
    for (a, b) in a.iter().zip(&b) {
        assert!(a.len() == b.len() && a.iter().zip(b).all(is_near), "{a:?} is not {b:?}");
    }
}

fn write_table(path: &Path, header: &str, rows: impl Iterator<Item = String>) {
    std::fs::write(path, rows.fold(format!("{header}\n"), |text, row| text + &row + "\n")).unwrap();
}

/// A copy of a folder of `tests/fixtures`.
fn fixture(name: &str) -> tempfile::TempDir {
    let (folder, source) = (
        tempfile::tempdir().unwrap(),
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name),
    );
    for file in std::fs::read_dir(source).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), folder.path().join(file.file_name())).unwrap();
    }
    folder
}

fn host<T: fusegraph::Element>(values: Vec<T>, shape: &[usize]) -> Tensor {
    Tensor::from_vec(values, shape, &Device::cpu()).unwrap()
}

/// Nodes of three classes, with noisy features and edges within their class. It has no masks.
fn communities(nodes: usize, hetero: bool) -> HeteroGraph {
    let mut rng = Rng::new(nodes as u64);
    let (src, dst): (Vec<_>, Vec<_>) =
        (0..6 * nodes).map(|edge| (rng.below(nodes / 3) * 3 + edge % 3, edge % nodes)).unzip();
    let mut builder =
        HeteroGraph::builder().nodes("paper", nodes).edges(("paper", "cites", "paper"), &src, &dst);
    if hetero {
        let (papers, venues): (Vec<_>, Vec<_>) = (0..nodes).map(|paper| (paper, paper % 6)).unzip();
        builder = builder
            .nodes("venue", 6)
            .edges(("paper", "in", "venue"), &papers, &venues)
            .edges(("venue", "has", "paper"), &venues, &papers);
    }
    let mut graph = builder.build().unwrap();
    let features = (0..nodes * 4)
        .map(|cell| f32::from(cell % 4 == cell / 4 % 3) + 0.4 * rng.normal() as f32)
        .collect();
    graph.nodes_mut("paper").unwrap().insert("feat", host(features, &[nodes, 4])).unwrap();
    graph
        .nodes_mut("paper")
        .unwrap()
        .insert("label", host((0..nodes as i64).map(|node| node % 3).collect(), &[nodes]))
        .unwrap();
    graph
}

/// A folder with `nodes.bin`, `hetero.bin`, and `graphs.bin`, whose class is whether a graph is large.
fn workspace() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut graphs =
        Dataset::new((0..40).map(|index| communities(3 + index % 2 * 12, false)).collect());
    graphs
        .labels
        .insert("labels".into(), host((0..40i64).map(|index| index % 2).collect(), &[40, 1]));
    for (name, dataset) in [
        ("nodes", Dataset::new(vec![communities(150, false)])),
        ("hetero", Dataset::new(vec![communities(150, true)])),
        ("graphs", graphs),
    ] {
        _ = io::save_dgl(folder.path().join(format!("{name}.bin")), &dataset).unwrap();
    }
    folder
}
