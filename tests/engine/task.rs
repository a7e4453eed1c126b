//! Training and predicting from Rust, without the command.

use std::path::{Path, PathBuf};

use fusegraph::io::{self, Dataset};
use fusegraph::task::{Architecture, Model, Precision, Training, TrainingBuilder};
use fusegraph::{Device, Error, HeteroGraph, Result, Tensor};

use crate::common::*;

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/run-v1")
}

fn dataset() -> Dataset {
    io::load(fixture().join("graph.bin")).unwrap()
}

#[test]
fn a_run_that_the_command_wrote_predicts_from_several_threads() -> Result<()> {
    let model = Model::load(fixture(), &device())?;
    let table = std::fs::read_to_string(fixture().join("predictions.csv")).unwrap();
    let column = |index: usize| -> Vec<f32> {
        let cells = table.lines().skip(1).map(|line| line.split(',').nth(index).unwrap());
        cells.map(|cell| cell.parse().unwrap()).collect()
    };
    in_parallel(2, |_| {
        let prediction = model.predict(dataset()).unwrap();
        assert!(prediction.classes().iter().map(|class| class as f32).eq(column(1)));
        let probabilities = prediction.logits().softmax().unwrap().max(1).unwrap();
        assert_close(&probabilities, &tensor(&column(2), &[20]), 1e-5, "probabilities");
        assert_fails(prediction.write_attention(Vec::new()), "with_attention");
    });
    assert!(matches!(model.predict(io::cora()?), Err(Error::NotFound { kind: "relation", .. })));
    assert_fails(model.with_feature("x")?.predict(dataset()), "no feature named `x`");
    assert!(matches!(Model::load(fixture().join("none"), &device()), Err(Error::Io { .. })));
    Ok(())
}

#[test]
fn a_run_that_is_finished_early_holds_a_model_and_resumes() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let start = |name: &str| {
        let settings = Training::builder().model(Architecture::Sage).hidden(4).epochs(4);
        settings.out(folder.path().join(name)).resume(true).start(dataset(), &device())
    };
    let mut early = start("parts")?;
    early.next_epoch()?;
    assert_eq!(early.finish()?.number(), 1);
    assert_fails(Model::load(folder.path().join("parts"), &device())?.with_attention(), "gat");

    let run = |name| -> Result<_> {
        let mut training = start(name)?;
        while training.next_epoch()?.is_some() {}
        let losses: Vec<f64> = training.history().iter().map(|metrics| metrics.loss()).collect();
        let model = Model::load(folder.path().join(name), &device())?;
        Ok((losses, values(model.predict(dataset())?.logits())))
    };
    let whole = run("whole")?;
    assert_eq!(whole.0.len(), 4);
    assert_eq!(run("parts")?, whole);
    Ok(())
}

#[test]
fn settings_out_of_range_are_errors_that_name_them() {
    let new = Training::builder;
    let cases: [(TrainingBuilder, &str); 10] = [
        (new().epochs(0), "`.epochs()`"),
        (new().layers(0), "`.layers()`"),
        (new().hidden(usize::MAX), "`.hidden()`"),
        (new().lr(f64::NAN), "`.lr()`"),
        (new().classes(0), "`.classes()`"),
        (new().fold(10), "`.fold()`"),
        (new().fold(0).masks(["a", "b", "c"]), "both choose the split"),
        (new().fanout(&[0]), "`.fanout()`"),
        (new().fanout(&[2]).batch_size(0), "`.batch_size()`"),
        (new().resume(true), "`.out()`"),
    ];
    for (settings, cause) in cases {
        let result = settings.start(dataset(), &device());
        assert!(matches!(result, Err(Error::Invalid { op: "settings", .. })), "{cause}");
        assert_fails(result, cause);
    }
    assert_fails(new().start(Dataset::new(Vec::new()), &device()), "no graph");
}

#[test]
fn sampled_training_learns_the_same_wherever_its_data_fit() -> Result<()> {
    const NODES: usize = 2000;
    let (src, dst): (Vec<_>, Vec<_>) = random_relation(NODES, NODES, 100_000, 0).edges().unzip();
    let (mut graph, cpu) = (HeteroGraph::homogeneous(NODES, &src, &dst)?, Device::cpu());
    // Only the first nodes have a label.
    let labels = (0..NODES as i64).map(|node| if node < 40 { node % 3 } else { -1 }).collect();
    graph.nodes_mut("_N")?.insert("label", Tensor::from_vec(labels, &[NODES], &cpu)?)?;
    graph.nodes_mut("_N")?.insert("feat", Tensor::randn(&[NODES, 100], 0, &cpu)?)?;
    let train = |device: Device, limit: Option<u64>| {
        device.set_memory_limit(limit.map(Into::into));
        let settings = Training::builder().model(Architecture::Sage).hidden(4).dropout(0.0);
        let settings = settings.fanout(&[2, 2]).batch_size(8).epochs(1);
        let mut training = settings.start(Dataset::new(vec![graph.clone()]), &device)?;
        let on_host = training.notes().iter().any(|note| note.contains("the host draws"));
        Ok::<_, Error>((training.next_epoch()?.unwrap().loss(), on_host))
    };
    let want = train(Device::cpu_builder().build()?, None)?.0;
    // The edges take 408 kB, and the features 800 kB.
    for (limit, crowded) in [(None, false), (Some(2_400_000), false), (Some(1_400_000), true)] {
        let (loss, on_host) = train(fresh_device(), limit)?;
        assert!((loss - want).abs() < 1e-4 * want, "{loss} is not {want} within {limit:?}");
        assert_eq!(on_host, crowded && on_cuda());
    }
    Ok(())
}

#[test]
fn tf32_ends_with_the_work_of_the_model_that_asked_for_it() -> Result<()> {
    let own = Device::cpu_builder().build()?;
    let settings = Training::builder().epochs(1).precision(Precision::Tf32);
    settings.start(dataset(), &own)?.next_epoch()?;
    Model::load(fixture(), &own)?.with_precision(Precision::Tf32)?.predict(dataset())?;
    assert!(!own.tf32());
    Ok(())
}

#[test]
fn an_edge_column_of_two_widths_is_left_out_with_a_warning() -> Result<()> {
    let (a, b, cpu) = (("n", "a", "n"), ("n", "b", "n"), Device::cpu());
    let builder = HeteroGraph::builder().nodes("n", 20);
    let mut graph = builder.edges(a, &[0, 1], &[1, 2]).edges(b, &[3], &[4]).build()?;
    graph.edges_mut(a)?.insert("w", Tensor::randn(&[2, 2], 0, &cpu)?)?;
    graph.edges_mut(b)?.insert("w", Tensor::randn(&[1, 3], 0, &cpu)?)?;
    graph.nodes_mut("n")?.insert("label", Tensor::randn(&[20], 0, &cpu)?)?;
    let training = Training::builder().start(io::Dataset::new(vec![graph]), &device())?;
    assert!(training.warnings().iter().any(|own| own.contains("`w` is left out")));
    Ok(())
}
