//! A run folder under kills, closed pipes and other runs, and in each precision.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::tables::{bank, frauds};
use crate::*;

/// A run that has done its first epoch, and whose output is no longer read.
fn started(folder: &Path, line: &str) -> Child {
    let mut child = command(folder, &format!("{line} --json"))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stderr.take());
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some());
    child
}

fn names(folder: &Path) -> Vec<String> {
    let mut names = Vec::from_iter(
        folder.read_dir().unwrap().map(|own| own.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}

const FILES: [&str; 7] = [
    ".lock",
    "checkpoint.safetensors",
    "curves.svg",
    "metrics.jsonl",
    "model.json",
    "model.safetensors",
    "report.html",
];

#[test]
fn a_reader_that_leaves_does_not_stop_the_run() {
    let folder = workspace();
    assert!(
        started(folder.path(), "train nodes.bin --epochs 30 --out run").wait().unwrap().success()
    );
    assert_eq!(
        std::fs::read_to_string(folder.path().join("run/metrics.jsonl")).unwrap().lines().count(),
        30
    );
    assert_eq!(names(&folder.path().join("run")), FILES);
}

#[test]
fn an_old_run_stays_until_the_new_one_is_finished() {
    let (folder, predict) = (workspace(), |folder: &Path| succeed(folder, "predict run").stdout);
    succeed(folder.path(), "train nodes.bin --epochs 2 --out run");
    let old = predict(folder.path());
    fail(folder.path(), "train nodes.bin --label none --out run --force", 1, "--label");
    let mut child =
        started(folder.path(), "train hetero.bin --model sage --epochs 999999 --out run --force");
    let others = ["--force", "--resume"].map(|flag| {
        command(folder.path(), &format!("train nodes.bin --out run {flag}")).output().unwrap()
    });
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(others.iter().all(|own| own.status.code() == Some(1)
        && String::from_utf8_lossy(&own.stderr).contains("another run is writing")));
    assert_eq!(predict(folder.path()), old);

    for litter in ["run/.fusegraph-abc", "run/.next/.fusegraph-def"] {
        std::fs::write(folder.path().join(litter), "half a file").unwrap();
    }
    succeed(folder.path(), "train --out run --resume --patience 1");
    assert_ne!(predict(folder.path()), old);
    assert_eq!(names(&folder.path().join("run")), FILES);
}

#[test]
fn a_kill_while_the_files_move_leaves_the_new_run_whole() {
    let (folder, at) =
        (workspace(), |folder: &tempfile::TempDir, name: &str| folder.path().join(name));
    succeed(folder.path(), "train nodes.bin --epochs 1 --out run");
    succeed(folder.path(), "train hetero.bin --epochs 1 --out new");
    let want = succeed(folder.path(), "predict new").stdout;
    std::fs::rename(at(&folder, "new"), at(&folder, "run/.ready")).unwrap();
    std::fs::remove_file(at(&folder, "run/.ready/.lock")).unwrap();
    std::fs::rename(at(&folder, "run/.ready/model.json"), at(&folder, "run/model.json")).unwrap();
    assert_eq!(succeed(folder.path(), "predict run").stdout, want);
    succeed(folder.path(), "train --out run --resume --epochs 2");
    assert_eq!(names(&at(&folder, "run")), FILES);
}

#[test]
fn every_task_resumes_to_the_same_bits_without_being_told_its_data() {
    let folder = bank();
    let tables = "--nodes accounts.csv --edges payments.csv --hidden 8";
    for flags in [
        format!("{} --precision f16", frauds()),
        format!("{tables} --label risk --fanout 2,2 --batch-size 100"),
        format!("{tables} --task links"),
    ] {
        succeed(folder.path(), &format!("train {flags} --epochs 4 --out whole --force"));
        succeed(folder.path(), &format!("train {flags} --epochs 2 --out parts --force"));
        succeed(&folder.path().join("parts"), "train --epochs 4 --out . --resume");
        for name in FILES {
            let [whole, parts] = ["whole", "parts"]
                .map(|run| std::fs::read(folder.path().join(run).join(name)).unwrap());
            assert!(whole == parts, "{flags}: {name}");
        }
    }
    std::fs::rename(folder.path().join("accounts.csv"), folder.path().join("moved.csv")).unwrap();
    fail(folder.path(), "predict whole", 1, "say where its data is now");
}

/// `tests/fixtures/run-v2` is a run folder of format version 2. It must open in every release.
#[test]
fn a_version_2_run_predicts_and_resumes() {
    let folder = fixture("run-v2");
    succeed(folder.path(), "predict . --out now.csv");
    assert_same_table(&folder.path().join("predictions.csv"), &folder.path().join("now.csv"));
    assert_eq!(json_lines(folder.path(), "train --out . --resume --epochs 6")[0]["epoch"], 6);
    let description = folder.path().join("model.json");
    let later = std::fs::read_to_string(&description)
        .unwrap()
        .replace("\"format_version\": 2", "\"format_version\": 3");
    std::fs::write(&description, later).unwrap();
    fail(folder.path(), "predict .", 1, "model.json: it has format version 3");
}

#[test]
fn every_model_trains_and_predicts_in_16_bits() {
    let (tables, files) = (bank(), workspace());
    let direct =
        ["nodes.bin --model gcn", "hetero.bin --model transformer --fanout 3,3", "graphs.bin"]
            .map(|own| (&files, own.to_owned()));
    let residual = ["gine", "pna", "rgcn", "gat", "sage"]
        .map(|model| (&tables, format!("{} --model {model}", frauds())));
    let links = [(&tables, "--edges payments.csv --task links --hidden 8".to_owned())];
    for (folder, flags) in direct.into_iter().chain(residual).chain(links) {
        let [full, rough @ ..] = ["f32", "tf32", "f16", "bf16"].map(|precision| {
            let line =
                format!("train {flags} --epochs 1 --precision {precision} --out run --force");
            json_lines(folder.path(), &line)[0]["loss"].as_f64().unwrap()
        });
        assert!(
            rough.iter().all(|own| (own - full).abs() < 0.05 * full) && rough[2] != full,
            "{flags}: {full} and {rough:?}"
        );
        let [full, half] = ["f32", "bf16"].map(|precision| {
            succeed(folder.path(), &format!("predict run --precision {precision}")).stdout
        });
        assert_ne!(full, half, "{flags}");
    }
}

#[test]
fn features_that_are_stored_in_16_bits_stay_so() {
    let folder = tempfile::tempdir().unwrap();
    let [wide, narrow] = [fusegraph::DType::F32, fusegraph::DType::BF16].map(|dtype| {
        let mut graph = communities(600, false);
        let features = Tensor::randn(&[600, 1000], 0, &Device::cpu()).unwrap().cast(dtype).unwrap();
        graph.nodes_mut("paper").unwrap().insert("feat", features).unwrap();
        let device = common::fresh_device();
        let precision = if dtype == fusegraph::DType::F32 {
            fusegraph::task::Precision::F32
        } else {
            fusegraph::task::Precision::Bf16
        };
        let settings = fusegraph::task::Training::builder()
            .precision(precision)
            .out(folder.path())
            .force(true);
        let _training = settings.start(Dataset::new(vec![graph]), &device).unwrap();
        device.memory_stats().live
    });
    assert!(wide - narrow > 1_000_000, "{wide} and {narrow}");
}

#[test]
fn the_tasks_of_a_slurm_step_are_runs_of_their_own() {
    let folder = workspace();
    let output = command(folder.path(), "train nodes.bin --epochs 1")
        .env("SLURM_STEP_NUM_TASKS", "4")
        .output()
        .unwrap();
    assert!(output.status.success() && output.stdout.starts_with(b"best epoch 1"));
}
