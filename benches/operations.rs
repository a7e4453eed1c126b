//! Each operation on edges, fused and materialized: `cargo bench --bench operations`.
//! Prints the milliseconds of a training step each way, on the first GPU or else on the CPU.

use std::time::Instant;

use fusegraph::{Device, Expr, Reduce, Relation, Result, Rng, Tape, Tensor, u, v};

/// A message from a value that only the edges have, and a square weight.
type Message = fn(Expr, &Tensor) -> Expr;

const MESSAGES: &[(&str, Message)] = &[
    ("abs", |x, _| x.abs()),
    ("relu", |x, _| x.relu()),
    ("leaky_relu", |x, _| x.leaky_relu(0.2)),
    ("elu", |x, _| x.elu()),
    ("silu", |x, _| x.silu()),
    ("gelu", |x, _| x.gelu()),
    ("softplus", |x, _| x.softplus()),
    ("sigmoid", |x, _| x.sigmoid()),
    ("tanh", |x, _| x.tanh()),
    ("exp", |x, _| x.exp()),
    ("log", |x, _| (x.square() + 1.0).log()),
    ("log1p", |x, _| x.square().log1p()),
    ("sqrt", |x, _| (x.square() + 1.0).sqrt()),
    ("pow", |x, _| x.abs().pow(1.7)),
    ("sin", |x, _| x.sin()),
    ("cos", |x, _| x.cos()),
    ("clamp", |x, _| x.clamp(-0.5, 0.5)),
    ("select", |x, _| x.clone().gt(0.3).select(x, 0.0)),
    ("norm", |x, _| x.norm()),
    ("layer_norm", |x, _| x.layer_norm(1e-5)),
    ("softmax", |x, _| x.softmax()),
    ("log_softmax", |x, _| x.log_softmax()),
    ("narrow", |x, _| x.tanh().narrow_last(3, 20)),
    ("outer", |x, _| x.clone().narrow_last(0, 3).outer(x)),
    ("matmul", |x, weight| x.relu().matmul(weight).relu()),
];

/// The least of a few steps.
fn step_ms(relation: &Relation, message: Message, tensors: &[Tensor; 2]) -> Result<f64> {
    (0..5).try_fold(f64::INFINITY, |least, _| {
        let (start, tape) = (Instant::now(), Tape::new());
        let [x, weight] = tensors.each_ref().map(|tensor| tape.watch(tensor));
        let out = relation.update_all(message(u(&x) - v(&x), &weight), Reduce::Sum)?;
        tape.backward(&out.sum_all()?)?;
        x.device().synchronize()?;
        Ok(least.min(start.elapsed().as_secs_f64() * 1e3))
    })
}

fn main() -> Result<()> {
    let (device, nodes, mut rng) = (Device::auto()?, 20_000, Rng::new(0));
    let [src, dst] = [0; 2].map(|_| Vec::from_iter((0..400_000).map(|_| rng.below(nodes))));
    let relation = Relation::new(nodes, nodes, &src, &dst)?;
    let tensors = [Tensor::randn(&[nodes, 64], 0, &device)?, Tensor::randn(&[64, 64], 1, &device)?];
    println!("{:<12}{:>10}{:>14}{:>8}", "operation", "fused", "materialized", "ratio");
    for &(name, message) in MESSAGES {
        let fused = step_ms(&relation, message, &tensors)?;
        let materialized = step_ms(&relation.materialized(), message, &tensors)?;
        println!("{name:<12}{fused:>10.2}{materialized:>14.2}{:>8.2}", materialized / fused);
    }
    Ok(())
}
