//! Two processes under `mpirun`, on this machine.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::*;

fn two_ranks(folder: &Path, line: &str) -> Command {
    let mut mpirun = Command::new("mpirun");
    mpirun.current_dir(folder).args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "-n",
        "2",
        BINARY,
    ]);
    mpirun.args(line.split(' ')).args(["--device", "cpu", "--threads", "1", "--json"]);
    mpirun
}

fn checkpoint(folder: &Path, run: &str) -> std::collections::BTreeMap<String, Tensor> {
    io::load_tensors(folder.join(run).join("checkpoint.safetensors")).unwrap()
}

#[test]
fn two_ranks_give_the_gradients_of_the_joined_batch() {
    let folder = workspace();
    // With a learning rate of 0, Adam's first moments are running means of the gradients. Of the
    // 90 training nodes, batches of 89 give shards of 45 and 44, and then of 1 and none.
    for task in ["nodes.bin", "hetero.bin --fanout 3,2 --batch-size 89"] {
        let line =
            format!("train {task} --epochs 1 --dropout 0 --lr 0 --weight-decay 0 --force --out");
        succeed(folder.path(), &format!("{line} one --device cpu"));
        let output = two_ranks(folder.path(), &format!("{line} two")).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout).lines().count(),
            2,
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let (one, two) = (checkpoint(folder.path(), "one"), checkpoint(folder.path(), "two"));
        for (name, want) in
            one.iter().filter(|(name, _)| name.ends_with("moment1") || *name == "history")
        {
            common::assert_close(
                &two[name].mul(10.0).unwrap(),
                &want.mul(10.0).unwrap(),
                1e-5,
                name,
            );
        }
    }
}

#[test]
fn a_killed_rank_ends_the_job_and_the_run_resumes() {
    let (folder, line) = (workspace(), "train nodes.bin --fanout 3,3 --batch-size 30");
    let mut job = two_ranks(folder.path(), &format!("{line} --epochs 99999 --out broken"))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(job.stdout.take().unwrap()).lines();
    assert!(lines.nth(2).is_some());
    assert!(
        Command::new("pkill")
            .args(["-KILL", "--newest", "--parent", &job.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    lines.for_each(drop);
    assert!(!job.wait().unwrap().success());

    let epochs = checkpoint(folder.path(), "broken")["history"].shape()[0] + 3;
    for run in ["broken --resume", "whole"] {
        assert!(
            two_ranks(folder.path(), &format!("{line} --epochs {epochs} --out {run}"))
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let [broken, whole] = ["broken", "whole"]
        .map(|run| std::fs::read(folder.path().join(run).join("checkpoint.safetensors")).unwrap());
    assert!(broken == whole);
}
