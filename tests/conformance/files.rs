//! The `files` family, and the files of old DGL releases.

use fusegraph::{DType, Result, Tensor, io};

use crate::common::shared_path;
use crate::suite::{Case, Suite, Tensors, text};

fn named(tensors: &Tensors) -> impl Iterator<Item = (&str, &Tensor)> {
    tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
}

fn check(case: &Case, dataset: &io::Dataset) -> Result<()> {
    let graphs = case.json["graphs"].as_array().unwrap();
    assert_eq!(dataset.graphs.len(), graphs.len());
    for (got, want) in dataset.graphs.iter().zip(graphs) {
        case.check_graph(got, want)?;
        let order: Vec<_> = got.relations().iter().map(|relation| relation.name()).collect();
        let edges = want["edges"].as_array().unwrap();
        assert_eq!(order, edges.iter().map(|edges| text(&edges["type"][1])).collect::<Vec<_>>());
    }
    case.check_exact(named(&dataset.labels), &case.json["tensors"]);
    Ok(())
}

/// Checks what is read, and that it is still the same after a pass through our writer.
fn run(case: &Case) -> Result<()> {
    let path = case.suite.folder.join(text(&case.json["file"]));
    let scratch = tempfile::tempdir().unwrap();
    let copy = scratch.path().join("copy");
    match case.op() {
        "load_graphs" | "load_csv" => {
            let dataset = io::load(&path)?;
            assert_eq!(dataset.warnings, [""; 0]);
            check(case, &dataset)?;
            let save = if case.op() == "load_csv" { io::save_csv } else { io::save_dgl };
            assert_eq!(save(&copy, &dataset)?.warnings, [""; 0]);
            check(case, &io::load(&copy)?)
        }
        "load_tensors" | "load_state_dict" => {
            let tensors = io::load_tensors(&path)?;
            case.check_exact(named(&tensors), &case.json["tensors"]);
            match case.op() {
                "load_tensors" => {
                    assert_eq!(io::save_dgl_tensors(&copy, &tensors)?.warnings, [""; 0])
                }
                _ => io::save_safetensors(&copy, &tensors)?,
            }
            case.check_exact(named(&io::load_tensors(&copy)?), &case.json["tensors"]);
            Ok(())
        }
        other => panic!("unknown operation {other}"),
    }
}

#[test]
fn files() {
    Suite::open().run("files", DType::F32, 0.0, 1, run);
}

#[test]
#[ignore = "needs ../shared"]
fn shared_legacy_files() {
    Suite::at(shared_path("conformance/legacy")).run("legacy", DType::F32, 0.0, 1, run);
}
