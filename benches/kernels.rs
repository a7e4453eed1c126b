//! Criterion benchmarks. The members of a group do the same work, so compare them with each other.
//!
//!     cargo bench --bench kernels [-- GROUP]
//!
//! They run on the GPU if there is one.

#![allow(missing_docs, reason = "criterion generates a public function")]

use std::time::Duration;

use criterion::{
    BenchmarkGroup, Criterion, criterion_group, criterion_main, measurement::WallTime,
};
use fusegraph::nn::BiaffineAttention;
use fusegraph::*;

fn random_relation(nodes: usize, edges: usize, seed: u64) -> Relation {
    let mut rng = Rng::new(seed);
    let (src, dst): (Vec<_>, Vec<_>) =
        (0..edges).map(|_| (rng.below(nodes), rng.below(nodes))).unzip();
    Relation::new(nodes, nodes, &src, &dst).unwrap()
}

/// 400 blocks of 42 nodes, 84% dense.
fn blocks(seed: u64) -> Relation {
    let mut rng = Rng::new(seed);
    let cells = (0..16_800 * 42).filter(|_| rng.uniform() < 0.84);
    let (src, dst): (Vec<_>, Vec<_>) =
        cells.map(|cell| (cell / 1764 * 42 + cell % 42, cell / 42)).unzip();
    Relation::new(16_800, 16_800, &src, &dst).unwrap()
}

fn randn(shape: &[usize], device: &Device) -> Tensor {
    Tensor::randn(shape, shape.len() as u64, device).unwrap()
}

/// Times forward and backward, with the first input as each output's upstream gradient.
fn train(
    group: &mut BenchmarkGroup<WallTime>,
    name: &str,
    inputs: &[Tensor],
    layer: impl Fn(&[Tensor]) -> Result<Vec<Tensor>>,
) {
    let step = || {
        let tape = Tape::new();
        let outputs = layer(&inputs.iter().map(|input| tape.watch(input)).collect::<Vec<_>>())?;
        tape.backward_from(&outputs.iter().map(|output| (output, &inputs[0])).collect::<Vec<_>>())?;
        inputs[0].device().synchronize()
    };
    group.bench_function(name, |bencher| bencher.iter(|| step().unwrap()));
}

fn scores(criterion: &mut Criterion) {
    let (device, relation) = (Device::auto().unwrap(), random_relation(20_000, 400_000, 0));
    let inputs = [
        randn(&[20_000, 4, 32], &device),
        randn(&[20_000, 4, 1], &device),
        randn(&[4, 32], &device),
    ];
    type Score = fn(&[Tensor]) -> Expr;
    let scores: [(_, Score); 4] = [
        ("gat", |t| (u(&t[1]) + v(&t[1])).leaky_relu(0.2)),
        ("dot", |t| u(&t[0]).dot(v(&t[0])) * 0.1),
        ("gatv2", |t| (u(&t[0]) + v(&t[0])).leaky_relu(0.2).dot(shared(&t[2]))),
        ("distance", |t| (u(&t[0]) - v(&t[0])).square().sum() * -0.1),
    ];
    let mut group = criterion.benchmark_group("gather");
    for (name, reduce) in [("sum", Reduce::Sum), ("max", Reduce::Max)] {
        train(&mut group, name, &inputs[..1], |t| Ok(vec![relation.update_all(u(&t[0]), reduce)?]));
    }
    for (name, score) in scores {
        train(&mut group, name, &inputs, |t| Ok(vec![relation.attend(score(t), u(&t[0]))?]));
    }
}

fn biaffine(criterion: &mut Criterion) {
    let (device, relations) = (Device::auto().unwrap(), [0, 1, 2].map(blocks));
    let inputs = [randn(&[16_800, 300], &device), randn(&[301, 301], &device).div(301.0).unwrap()];
    let mut group = criterion.benchmark_group("biaffine");
    train(&mut group, "layer", &inputs, |t| {
        attend_each(&relations, BiaffineAttention::score(&t[0], &t[0], &t[1])?, u(&t[0]))
    });
    train(&mut group, "literal", &inputs, |t| {
        let score =
            concat([u(&t[0]), 1.0.into()]).matmul(&t[1]).dot(concat([v(&t[0]), 1.0.into()]));
        attend_each(&relations, score, u(&t[0]))
    });
}

/// 2,000 edges in one relation, and in a hundred.
fn relations(criterion: &mut Criterion) {
    let h = randn(&[500, 64], &Device::auto().unwrap());
    let mut group = criterion.benchmark_group("relations");
    for count in [1, 100] {
        let relations: Vec<_> =
            (0..count).map(|seed| random_relation(500, 2000 / count, seed as u64)).collect();
        let step = || {
            multi_update_all(
                relations.iter().map(|relation| (relation, u(&h), Reduce::Sum)),
                Cross::Sum,
            )?;
            h.device().synchronize()
        };
        group.bench_function(count.to_string(), |bencher| bencher.iter(|| step().unwrap()));
    }
}

/// The ten best of 160,080 points for each of them.
fn top_k(criterion: &mut Criterion) {
    let points = randn(&[160_080, 3], &Device::auto().unwrap());
    let step =
        || points.top_k(&points, 10, Metric::Dot).and_then(|_| points.device().synchronize());
    criterion
        .benchmark_group("top_k")
        .bench_function("dot", |bencher| bencher.iter(|| step().unwrap()));
}

/// Neighbour lists of about 30 edges a point, in a periodic box.
fn neighbors(criterion: &mut Criterion) {
    let (device, mut group) = (Device::auto().unwrap(), criterion.benchmark_group("neighbors"));
    for count in [100_000, 1_000_000] {
        let (side, mut rng) = ((count as f32).cbrt(), Rng::new(0));
        let points = Vec::from_iter((0..3 * count).map(|_| side * rng.uniform() as f32));
        let cell = Vec::from_iter((0..9).map(|at| if at % 4 == 0 { side } else { 0.0 }));
        let points = Tensor::from_vec(points, &[count, 3], &device).unwrap();
        let cell = Tensor::from_vec(cell, &[3, 3], &device).unwrap();
        let search = || fusegraph::geometry::radius_graph(&points, 1.93).cells(&cell).build();
        let step = || search().and_then(|_| device.synchronize());
        group.bench_function(count.to_string(), |bencher| bencher.iter(|| step().unwrap()));
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(2));
    targets = scores, biaffine, relations, top_k, neighbors
}
criterion_main!(benches);
