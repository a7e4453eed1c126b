//! Compares results and gradients with those that DGL computed.
//!
//! `FUSEGRAPH_CASES` names the folder of cases; `generate/` writes one for any seed.

#[path = "../common/mod.rs"]
mod common;
mod edge_layers;
mod files;
mod layers;
mod messages;
mod suite;
mod transforms;

use fusegraph::DType;
use suite::Suite;

const FAMILIES: [&str; 11] = [
    "gspmm",
    "gsddmm",
    "edge_softmax",
    "hetero",
    "biaffine",
    "readout",
    "layers",
    "edge_layers",
    "training",
    "transforms",
    "files",
];

#[test]
fn every_family_is_known() {
    let suite = Suite::open();
    for case in &suite.cases {
        assert!(FAMILIES.contains(&case["family"].as_str().unwrap()), "{}", case["name"]);
    }
}

/// The simulator compiles each kernel with g++, so it takes only a sample of the cases in f64.
fn differentiable(family: &str, limit: f64, run: fn(&suite::Case) -> fusegraph::Result<()>) {
    let suite = Suite::open();
    suite.run(family, DType::F32, limit, 1, run);
    suite.run(family, DType::F64, 1e-11, if common::small_sizes() { 16 } else { 1 }, run);
}

macro_rules! families {
    ($($family:ident: $limit:literal, $run:path;)*) => {$(
        #[test]
        fn $family() {
            differentiable(stringify!($family), $limit, $run);
        }
    )*};
}

families! {
    gspmm: 1e-5, messages::run;
    gsddmm: 1e-5, messages::run;
    edge_softmax: 1e-5, messages::run;
    hetero: 1e-5, messages::run;
    readout: 1e-5, messages::run;
    biaffine: 1e-4, messages::biaffine;
    layers: 1e-4, layers::run;
    edge_layers: 1e-4, edge_layers::run;
    training: 1e-4, layers::training;
}

#[test]
fn every_layer_runs_in_bf16() {
    let (suite, stride) = (Suite::open(), if common::small_sizes() { 16 } else { 1 });
    suite.run("layers", DType::BF16, 0.05, stride, layers::run);
    suite.run("edge_layers", DType::BF16, 0.05, stride, edge_layers::run);
}

#[test]
fn transforms() {
    Suite::open().run("transforms", DType::F32, 0.0, 1, transforms::run);
}
