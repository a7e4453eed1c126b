//! The `predict` command.

use std::collections::BTreeMap;

use crate::*;

#[test]
fn predictions_and_attention_come_under_the_users_ids() {
    let (folder, mut graph) = (workspace(), communities(30, false));
    let names: Vec<String> =
        (0..30).map(|row| format!("={row:02}{}", ["a,\"b\"", "<x>&", "+1"][row % 3])).collect();
    graph.nodes_mut("paper").unwrap().set_row_names(Some(names.clone())).unwrap();
    _ = io::save_csv(folder.path().join("named"), &Dataset::new(vec![graph])).unwrap();
    succeed(folder.path(), "train nodes.bin --epochs 60 --dropout 0.1 --out run");
    succeed(
        folder.path(),
        "predict run named --out p.csv --attention a.csv --picture a.svg --node =01<x>&",
    );

    // A name that a spreadsheet would run is written after an apostrophe.
    let class = |id: &str| names.iter().position(|name| id == name.replace('=', "'=")).unwrap() % 3;
    let rows = table(&folder.path().join("p.csv"));
    assert!(
        rows.len() == 30
            && rows.iter().filter(|row| row[1] == class(&row[0]).to_string()).count() >= 27
    );
    let mut sums = BTreeMap::<_, f64>::new();
    for row in table(&folder.path().join("a.csv")) {
        *sums.entry([0, 5, 6].map(|column| row[column].clone())).or_default() +=
            row[7].parse::<f64>().unwrap();
    }
    assert!(sums.len() == 30 * (8 + 1) && sums.values().all(|sum| (sum - 1.0).abs() < 1e-5));
    let picture = std::fs::read_to_string(folder.path().join("a.svg")).unwrap();
    assert!(picture.contains("=01&#60;x&#62;&#38;") && !picture.contains("<x>"));
    fail(folder.path(), "predict run named --picture a.svg --node nobody", 1, "`nobody`");
    fail(folder.path(), "predict run hetero.bin", 1, "3 relations");
    for flags in ["--separator ;", "--id-column x"] {
        fail(folder.path(), &format!("predict run {flags}"), 1, "name the files too");
    }
    fail(folder.path(), "predict run nodes.bin --out nodes.bin", 1, "this is the input");
    fail(folder.path(), "predict run nodes.bin --out run/model.json", 1, "this is the input");
    fail(folder.path(), "predict run named --out named/meta.yaml", 1, "this is the input");
    fail(folder.path(), "predict run nodes.bin --out b.csv --attention ./b.csv", 1, "two outputs");
    (0..2).for_each(|_| drop(succeed(folder.path(), "predict run nodes.bin --out run/p.csv")));
}

#[test]
fn a_graph_that_does_not_fit_is_predicted_layer_by_layer_with_the_same_result() {
    let folder = workspace();
    for (hetero, model, extra) in [
        (false, "gcn --hidden 64", ""),
        (true, "gcn --hidden 64", ""),
        (false, "gat", " --attention a"),
        (true, "gat", " --attention a"),
    ] {
        _ = io::save_dgl(
            folder.path().join("large.bin"),
            &Dataset::new(vec![communities(3000, hetero)]),
        )
        .unwrap();
        succeed(
            folder.path(),
            &format!("train large.bin --model {model} --epochs 2 --out run --force"),
        );
        let line = format!("predict run large.bin{extra}");
        succeed(folder.path(), &format!("{line} --out whole.csv"));
        let _ = std::fs::rename(folder.path().join("a"), folder.path().join("whole"));
        let output =
            succeed(folder.path(), &format!("{line} --out parts.csv --memory-limit 1500kB"));
        assert!(String::from_utf8_lossy(&output.stderr).contains("layer by layer"), "{model}");
        assert_same_table(&folder.path().join("whole.csv"), &folder.path().join("parts.csv"));
        if !extra.is_empty() {
            assert_same_table(&folder.path().join("whole"), &folder.path().join("a"));
        }
    }
}

#[test]
fn graphs_are_classified_one_a_row() {
    let folder = workspace();
    succeed(folder.path(), "train graphs.bin --epochs 60 --fold 0 --out run");
    succeed(folder.path(), "predict run graphs.bin --out p.csv");
    assert!(
        table(&folder.path().join("p.csv"))
            .iter()
            .map(|row| row[1].parse::<usize>().unwrap())
            .eq((0..40).map(|index| index % 2))
    );
    fail(folder.path(), "predict run graphs.bin --attention a.csv", 1, "need a gat");
}

/// `tests/fixtures/run-v1` is a run folder of format version 1. It must open in every release.
#[test]
fn a_version_1_run_predicts_and_resumes() {
    let folder = fixture("run-v1");
    succeed(folder.path(), "predict . graph.bin --out now.csv");
    assert_same_table(&folder.path().join("predictions.csv"), &folder.path().join("now.csv"));
    assert_eq!(
        json_lines(folder.path(), "train graph.bin --out . --resume --epochs 6")[0]["epoch"],
        6
    );

    let description = folder.path().join("model.json");
    std::fs::write(
        &description,
        std::fs::read_to_string(&description)
            .unwrap()
            .replace("\"format_version\": 1", "\"format_version\": 2"),
    )
    .unwrap();
    fail(folder.path(), "predict . graph.bin", 1, "model.json: it has format version 2");
}

#[test]
fn several_graphs_keep_their_split_and_their_ids() {
    let folder = workspace();
    let mut dataset = io::load(folder.path().join("graphs.bin")).unwrap();
    let names: Vec<String> = (0..40).map(|index| format!("g{index:02}")).collect();
    dataset.graph_names = Some(names.clone());
    for (name, rows) in [("train_mask", 0..39), ("test_mask", 39..40)] {
        let mask = (0..40).map(|row| rows.contains(&row)).collect();
        dataset.labels.insert(name.into(), host(mask, &[40]));
    }
    _ = io::save_csv(folder.path().join("named"), &dataset).unwrap();
    let result = json_lines(folder.path(), "train named --epochs 2 --out run").pop().unwrap();
    assert!(result["val_accuracy"].is_null());
    assert_eq!(result["test_accuracy"].as_f64().unwrap().fract(), 0.0);
    succeed(folder.path(), "predict run named --out p.csv");
    assert!(table(&folder.path().join("p.csv")).iter().map(|row| &row[0]).eq(&names));
}
