//! The `train` command.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::*;

#[test]
fn the_built_in_cora_reaches_77_percent() {
    assert!(test_accuracy(Path::new("."), "train --device cpu") >= 0.77);
}

#[test]
#[ignore = "needs ../shared"]
fn shared_cora_averages_81_percent_over_five_seeds() {
    let folder = common::shared_path("datasets/dgl-bin");
    let total: f64 = (0..5)
        .map(|seed| {
            test_accuracy(&folder, &format!("train cora.bin.gz --device cpu --seed {seed}"))
        })
        .sum();
    assert!(total / 5.0 >= 0.81);
}

#[test]
fn every_model_learns_every_task() {
    let folder = workspace();
    for model in ["gat", "gatv2", "transformer", "gcn", "sage", "gin"] {
        for task in [
            "nodes.bin",
            "hetero.bin",
            "graphs.bin",
            "nodes.bin --fanout 3,3 --batch-size 32",
            "hetero.bin --fanout -1,3",
        ] {
            let line = format!("train {task} --model {model} --epochs 40 --lr 0.02 --dropout 0.1");
            assert!(test_accuracy(folder.path(), &line) > 0.85, "{line}");
        }
    }
}

#[test]
fn a_drawn_split_is_announced_and_threads_change_no_bit() {
    let folder = workspace();
    let [one, seven] = [1, 7].map(|threads| {
        let output = succeed(
            folder.path(),
            &format!("train hetero.bin --epochs 3 --threads {threads} --out run{threads}"),
        );
        assert!(String::from_utf8_lossy(&output.stderr).contains("no split"));
        std::fs::read(folder.path().join(format!("run{threads}/model.safetensors"))).unwrap()
    });
    assert_eq!(one, seven);
}

#[test]
fn a_fanout_of_all_edges_is_stored_as_it_was_typed() {
    let folder = workspace();
    succeed(folder.path(), "train nodes.bin --fanout -1,3 --epochs 1 --out run");
    let text = std::fs::read(folder.path().join("run/model.json")).unwrap();
    let description: serde_json::Value = serde_json::from_slice(&text).unwrap();
    assert_eq!(description["settings"]["fanout"], serde_json::json!([-1, 3]));
    succeed(folder.path(), "train nodes.bin --fanout -1,3 --epochs 2 --out run --resume");
}

#[test]
fn a_killed_run_resumes_to_the_same_bits() {
    let folder = workspace();
    for task in [
        "nodes.bin",
        "hetero.bin --fanout 2,2 --batch-size 40",
        "graphs.bin --batch-size 10 --halve-every 7",
    ] {
        succeed(folder.path(), &format!("train {task} --epochs 20 --out whole --force"));
        // Without an end in sight, each of these is killed at some moment after its third epoch.
        for flag in ["--force", "--resume"] {
            let mut child = command(
                folder.path(),
                &format!("train {task} --epochs 99999 --out broken --json {flag}"),
            )
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            assert!(lines.nth(2).is_some());
            child.kill().unwrap();
            child.wait().unwrap();
        }
        let done = io::load_tensors(folder.path().join("broken/checkpoint.safetensors")).unwrap()["history"].shape()[0];
        let file = task.split(' ').next().unwrap();
        for run in ["whole", "broken"] {
            succeed(
                folder.path(),
                &format!("train {file} --epochs {} --out {run} --resume", done + 20),
            );
        }
        for name in [
            "model.safetensors",
            "checkpoint.safetensors",
            "metrics.jsonl",
            "curves.svg",
            "model.json",
        ] {
            let [whole, broken] = ["whole", "broken"]
                .map(|run| std::fs::read(folder.path().join(run).join(name)).unwrap());
            assert!(whole == broken, "{task}: {name}");
        }
    }
}

#[test]
fn a_stored_run_is_not_overwritten_or_continued_differently() {
    let folder = workspace();
    succeed(folder.path(), "train nodes.bin --epochs 1 --out run");
    fail(folder.path(), "train nodes.bin --out run", 1, "already holds a run");
    fail(folder.path(), "train nodes.bin --out run --resume --lr 0.5", 1, "--lr 0.005");
    fail(folder.path(), "train hetero.bin --out run --resume", 1, "other data");
    fail(folder.path(), "train nodes.bin --resume", 2, "--out");
    succeed(folder.path(), "train nodes.bin --epochs 2 --out run --resume");
    fail(folder.path(), "train nodes.bin --epochs 1 --out run --resume", 1, "done 2 already");
    let mut graph = communities(150, false);
    let doubled = graph.nodes("paper").unwrap().get("feat").unwrap().mul(2.0).unwrap();
    graph.nodes_mut("paper").unwrap().insert("feat", doubled).unwrap();
    _ = io::save_dgl(folder.path().join("other.bin"), &Dataset::new(vec![graph])).unwrap();
    fail(folder.path(), "train other.bin --epochs 3 --out run --resume", 1, "other data");
}

#[test]
fn bad_fields_labels_and_losses_are_named() {
    let folder = workspace();
    fail(
        folder.path(),
        "train nodes.bin --feature x",
        1,
        "nodes.bin: --feature: no feature named `x`; there are: feat, label",
    );
    fail(folder.path(), "train nodes.bin --label y", 1, "--label: no feature named `y`");
    fail(folder.path(), "train hetero.bin --label y", 1, "--node-type");
    fail(folder.path(), "train nodes.bin --classes 2", 1, "`label` is 2 in row 2");
    fail(folder.path(), "train nodes.bin --fanout 5 --layers 2", 1, "--fanout has 1 values");
    fail(folder.path(), "train graphs.bin --fanout 5", 1, "several graphs");

    let mut graph = communities(9, false);
    for (name, tensor) in [
        ("nan", host(vec![f32::NAN; 18], &[9, 2])),
        ("huge", host(vec![1i64 << 40; 9], &[9])),
        ("none", host(vec![-1i64; 9], &[9])),
        ("train_mask", host(vec![1u8; 9], &[9])),
    ] {
        graph.nodes_mut("paper").unwrap().insert(name, tensor).unwrap();
    }
    _ = io::save_dgl(folder.path().join("bad.bin"), &Dataset::new(vec![graph])).unwrap();
    fail(folder.path(), "train bad.bin --feature nan", 1, "the loss is NaN in epoch 1");
    fail(folder.path(), "train bad.bin --label huge", 1, "out of range");
    fail(folder.path(), "train bad.bin --label none", 1, "row 0 is in `train_mask`");
    fail(folder.path(), "train nodes.bin --feature label", 1, "names the label");
    fail(folder.path(), "train nodes.bin --fold 0 --masks a,b,c", 2, "--masks");
}

#[test]
fn the_label_is_never_chosen_as_the_input() {
    let (folder, mut graph) = (workspace(), communities(9, false));
    let mut nodes = graph.nodes_mut("paper").unwrap();
    let features = nodes.remove("feat").unwrap();
    nodes.insert("node_attr", nodes.get("label").unwrap().clone()).unwrap();
    nodes.insert("attr", features).unwrap();
    _ = io::save_dgl(folder.path().join("tu.bin"), &Dataset::new(vec![graph])).unwrap();
    let output = succeed(folder.path(), "train tu.bin --label node_attr --epochs 1");
    assert!(String::from_utf8_lossy(&output.stderr).contains("the input is `attr`"));
}

#[test]
fn a_batch_of_one_node_trains_under_batch_normalisation() {
    let folder = workspace();
    // Each graph's class is the sign of its features, and every other graph is a single node.
    let graph = |index: usize| {
        let (nodes, sign) = (1 + index % 2 * 3, if index % 4 < 2 { -1.0f32 } else { 1.0 });
        let mut graph = HeteroGraph::homogeneous(nodes, &[0], &[nodes - 1]).unwrap();
        let features = (0..nodes).map(|node| sign * (1.0 + node as f32)).collect();
        graph.nodes_mut("_N").unwrap().insert("feat", host(features, &[nodes, 1])).unwrap();
        graph
    };
    let mut dataset = Dataset::new((0..20).map(graph).collect());
    let labels = (0..20i64).map(|index| index % 4 / 2).collect();
    dataset.labels.insert("labels".into(), host(labels, &[20]));
    _ = io::save_dgl(folder.path().join("atoms.bin"), &dataset).unwrap();
    for model in ["gin", "gcn"] {
        let line = format!("train atoms.bin --model {model} --batch-size 1 --layers 1 --dropout 0");
        let lines = json_lines(folder.path(), &format!("{line} --epochs 20"));
        let loss = |epoch: usize| lines[epoch]["loss"].as_f64().unwrap();
        assert!(loss(19) < 0.5 * loss(0), "{model}: {} to {}", loss(0), loss(19));
    }
}

#[test]
fn one_class_is_an_error_that_names_the_way_out() {
    let (folder, mut graph) = (workspace(), communities(30, false));
    let column = |value: fn(i64) -> i64| host((0..30).map(value).collect(), &[30]);
    for (name, tensor) in [
        ("signs", column(|node| node % 2 * 2 - 1)),
        ("same", column(|_| 0)),
        ("first", column(|node| (node % 3 == 0).into())),
        ("others", column(|node| (node % 3 != 0).into())),
    ] {
        graph.nodes_mut("paper").unwrap().insert(name, tensor).unwrap();
    }
    _ = io::save_dgl(folder.path().join("one.bin"), &Dataset::new(vec![graph])).unwrap();
    let mut graphs = io::load(folder.path().join("graphs.bin")).unwrap();
    let signs = (0..40i64).map(|index| index % 2 * 2 - 1).collect();
    graphs.labels.insert("labels".into(), host(signs, &[40]));
    _ = io::save_dgl(folder.path().join("signs.bin"), &graphs).unwrap();
    for (arguments, cause) in [
        ("one.bin --label signs", "one.bin: the labels have only one class, 1; 15 rows have a neg"),
        ("one.bin --label signs --classes 2", "-1 and +1 become 0 and 1"),
        ("signs.bin", "-1 and +1 become 0 and 1"),
        ("one.bin --label same", "two classes or more with --label"),
        ("one.bin --masks first,others,others", "every training example has class 0"),
    ] {
        fail(folder.path(), &format!("train {arguments}"), 1, cause);
    }
}

#[test]
fn every_model_has_the_same_loss_on_batches_that_the_device_drew() {
    let folder = workspace();
    for model in ["gat", "gatv2", "transformer", "gcn", "sage", "gin"] {
        let line =
            format!("train hetero.bin --fanout 2,3 --batch-size 64 --model {model} --epochs 1");
        let [want, got] = [format!("{line} --device cpu"), line]
            .map(|line| json_lines(folder.path(), &line)[0]["loss"].as_f64().unwrap());
        assert!((got - want).abs() < 1e-3 * want, "{model}: {got} is not {want}");
    }
}
