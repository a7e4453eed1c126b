//! Runs the `bench`, `train` and `predict` commands as a user would.

mod bench;
#[path = "../common/mod.rs"]
mod common;
mod docs;
#[cfg(feature = "mpi")]
mod mpi;
mod predict;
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
