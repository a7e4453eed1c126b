//! Optimizers, repeatability, replayed steps, threads, and the small layers and metrics.

use std::collections::BTreeMap;

use fusegraph::nn::*;
use fusegraph::optim::Optimizer;
use fusegraph::{
    Cross, DType, Device, HeteroGraph, Ids, Reduce, Relation, Replay, Result, Tensor, u,
};

use crate::common::*;

struct Trainer {
    params: Params,
    layers: [GatConv; 2],
    adam: Optimizer,
    relation: Relation,
    features: Tensor,
    labels: Ids,
}

impl Trainer {
    /// Large enough, at full size, that products and sums are cut into several tasks.
    fn new(device: &Device) -> Result<Self> {
        let (nodes, width) = if small_sizes() { (40, 8) } else { (3000, 200) };
        let mut params = Params::new(device, 5)?;
        let layers = [
            GatConv::builder(width, 8).heads(4).dropout(0.3).build(params.scope("first"))?,
            GatConv::builder(32, 4).dropout(0.3).build(params.scope("second"))?,
        ];
        let (relation, labels) = (
            random_relation(nodes, nodes, 8 * nodes, 0),
            Ids::new(&(0..nodes).map(|node| node % 4).collect::<Vec<_>>())?,
        );
        Ok(Self {
            params,
            layers,
            adam: Optimizer::adam(0.01),
            relation,
            features: Tensor::randn(&[nodes, width], 0, device)?,
            labels,
        })
    }

    fn logits(&self, pass: &Pass) -> Result<Tensor> {
        let hidden =
            self.layers[0].forward(pass, &self.relation, &self.features)?.elu()?.flatten()?;
        self.layers[1].forward(pass, &self.relation, &hidden)?.flatten()
    }

    fn step(&mut self) -> Result<Tensor> {
        let pass = self.params.train()?;
        let loss = self.logits(&pass)?.cross_entropy(&self.labels)?;
        self.adam.step(&mut self.params, pass.backward(&loss)?.clip_norm(1.0)?)?;
        Ok(loss)
    }

    fn weights_after(mut self, steps: usize) -> Result<Vec<Vec<f64>>> {
        (0..steps).try_for_each(|_| self.step().map(drop))?;
        Ok(self.params.state()?.values().map(values).collect())
    }
}

#[test]
fn one_seed_gives_the_same_bits_at_any_thread_count() -> Result<()> {
    let open = |threads| {
        if on_cuda() { Device::cuda(0) } else { Device::cpu_builder().threads(threads).build() }
    };
    let want = Trainer::new(&open(1)?)?.weights_after(3)?;
    for threads in [1, 2, 7] {
        assert_eq!(Trainer::new(&open(threads)?)?.weights_after(3)?, want);
    }
    Ok(())
}

#[test]
fn a_replayed_step_equals_the_eager_one() -> Result<()> {
    let device = fresh_device();
    let (mut eager, mut replayed) = (Trainer::new(&device)?, Trainer::new(&device)?);
    let (mut replay, mut calls) = (Replay::new(&device), 0);
    for step in 0..6 {
        if step == 4 {
            eager.adam.set_learning_rate(0.1)?;
            replayed.adam.set_learning_rate(0.1)?;
            device.release_cached();
        }
        let loss = replay.run(|| replayed.step().inspect(|_| calls += 1))?;
        assert_eq!(loss.item()?, eager.step()?.item()?, "step {step}");
    }
    assert_eq!(calls, if on_cuda() { 2 } else { 6 });
    assert_eq!(replayed.params.step()?, 6);
    assert_eq!(replayed.weights_after(0)?, eager.weights_after(0)?);
    drop(replay);
    assert_eq!(device.memory_stats().live, 0);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_recording_refuses_host_transfers_and_recovers() -> Result<()> {
    let device = Device::cuda(0)?;
    let (x, mut replay) = (Tensor::randn(&[4], 0, &device)?, Replay::new(&device));
    let want = *replay.run(|| x.sum_all()?.item())?;
    assert_fails(replay.run(|| x.sum_all()?.item()), "between host and device");
    assert_eq!(x.sum_all()?.item()?, want);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_replayed_parameters_do_not_move() -> Result<()> {
    let device = Device::cuda(0)?;
    let (mut trainer, mut replay) = (Trainer::new(&device)?, Replay::new(&device));
    let start = trainer.params.state()?;
    (0..2).try_for_each(|_| replay.run(|| trainer.step()).map(drop))?;
    let pass = trainer.params.eval();
    assert_fails(trainer.params.load(&start), "replayed step");
    drop(pass);
    trainer.params.load(&start)?;
    assert_eq!(Device::auto()?, Device::auto()?);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_closing_a_device_leaves_the_recording_of_another_whole() -> Result<()> {
    let device = Device::cuda(0)?;
    let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], &[2, 2], &device)?;
    let used_cublas = || {
        let y = Tensor::randn(&[8, 8], 0, &Device::cuda(0)?)?;
        y.matmul(&y)
    };
    let mut others = vec![(used_cublas()?, used_cublas()?), (used_cublas()?, used_cublas()?)];
    let mut replay = Replay::new(&device);
    for _ in 0..3 {
        let square = replay.run(|| {
            if let Some((here, elsewhere)) = others.pop() {
                drop(here);
                std::thread::spawn(|| drop(elsewhere)).join().unwrap();
            }
            x.matmul(&x)
        })?;
        assert_eq!(values(square), [7.0, 10.0, 15.0, 22.0]);
    }
    Ok(())
}

#[test]
fn a_warm_step_takes_every_tensor_from_the_pool_and_compiles_nothing() -> Result<()> {
    let device = fresh_device();
    let mut trainer = Trainer::new(&device)?;
    let mut counts = || {
        (0..2)
            .try_for_each(|_| trainer.step().map(drop))
            .map(|()| (device.memory_stats().system_allocations, device.kernels_compiled()))
    };
    assert_eq!(counts()?, counts()?);
    Ok(())
}

#[test]
fn a_resumed_run_equals_an_unbroken_one() -> Result<()> {
    let (mut first, mut second) = (Trainer::new(&device())?, Trainer::new(&device())?);
    (0..2).try_for_each(|_| first.step().map(drop))?;
    second.params.load(&first.params.state()?)?;
    second.params.set_step(first.params.step()?)?;
    second.adam.load(&second.params, &first.adam.state(&first.params)?)?;
    assert_eq!(second.weights_after(2)?, first.weights_after(2)?);
    Ok(())
}

#[test]
fn eight_threads_share_one_model() -> Result<()> {
    let trainer = Trainer::new(&fresh_device())?;
    let infer = || values(&trainer.logits(&trainer.params.eval()).unwrap());
    let results = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(infer)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(results.to_vec(), vec![infer(); 8]);
    Ok(())
}

#[test]
fn optimizers_follow_pytorchs_formulas() -> Result<()> {
    // Two steps on w^2 / 2 from w = 1, whose gradient is w.
    let cases = [
        (Optimizer::sgd(0.1, 0.0), f64::INFINITY, 0.81),
        (Optimizer::sgd(0.1, 0.5).weight_decay(1.0), f64::INFINITY, 0.8 - 0.1 * (0.5 * 2.0 + 1.6)),
        (Optimizer::sgd(0.1, 0.0), 0.5, 0.9),
        (
            Optimizer::adamw(0.1).weight_decay(0.5).betas(0.0, 0.0).epsilon(0.0),
            f64::INFINITY,
            0.85 * 0.95 - 0.1,
        ),
    ];
    for (mut optimizer, clip, want) in cases {
        let mut params = Params::with_dtype(&device(), 0, DType::F64)?;
        let weight = params.scope("").param("w", &[1], Init::Constant(1.0))?;
        let earlier = params.eval();
        for _ in 0..2 {
            let pass = params.train()?;
            let loss = pass.get(weight)?.mul(pass.get(weight)?)?.mul(0.5)?;
            optimizer.step(&mut params, pass.backward(&loss)?.clip_norm(clip)?)?;
        }
        assert!((params.state()?["w"].item()? - want).abs() < 1e-12);
        assert_eq!(earlier.get(weight)?.item()?, 1.0);
    }
    Ok(())
}

#[test]
fn dropout_keeps_the_mean_and_changes_with_each_step_and_call() -> Result<()> {
    let (mut params, ones) =
        (Params::new(&device(), 0)?, Tensor::full(&[200, 50], 1.0, DType::F32, &device())?);
    let (first, second) = (params.train()?, params.train()?);
    let masks =
        [first.dropout(&ones, 0.6)?, first.dropout(&ones, 0.6)?, second.dropout(&ones, 0.6)?];
    for (index, mask) in masks.iter().enumerate() {
        assert!((mask.mean_all()?.item()? - 1.0).abs() < 0.05);
        assert!(
            (mask.mul(&masks[(index + 1) % 3])?.mean_all()?.item()? - 1.0).abs() < 0.1,
            "masks are independent"
        );
    }
    assert_eq!(values(&params.eval().dropout(&ones, 0.6)?), values(&ones));
    Ok(())
}

#[test]
fn batch_norm_learns_running_statistics_and_embeddings_gather() -> Result<()> {
    let mut params = Params::new(&device(), 0)?;
    let (norm, table) =
        (BatchNorm::new(1, params.scope("norm"))?, Embedding::new(3, 1, params.scope("table"))?);
    let mut state = params.state()?;
    state.insert("table.weight".into(), tensor(&[1.0, 9.0, 5.0], &[3, 1]));
    params.load(&state)?;
    let pass = params.train()?;
    let out = norm.forward(&pass, &table.forward(&pass, &Ids::new(&[2, 0])?)?)?;
    assert_close(&out, &tensor(&[1.0, -1.0], &[2, 1]), 1e-5, "normalised");
    Optimizer::sgd(0.0, 0.0).step(&mut params, pass.backward(&out.sum_all()?)?)?;
    // The mean moves from 0 towards 3, and the variance from 1 towards 8.
    assert_close(
        &norm.forward(&params.eval(), &tensor(&[2.0], &[1, 1]))?,
        &tensor(&[1.7f32.sqrt()], &[1, 1]),
        1e-5,
        "running",
    );

    state.insert("table.weight".into(), randn(&[4, 1], 0));
    assert_fails(params.load(&state), "`table.weight` has shape [3, 1]");
    assert_fails(Embedding::new(1, 1, params.scope("table")), "already");
    assert_fails(
        table.forward(&Params::new(&device(), 0)?.eval(), &Ids::new(&[0])?),
        "other `Params`",
    );
    Ok(())
}

#[test]
fn appnp_equals_its_formula() -> Result<()> {
    let (relation, x, pass) = (
        Relation::new(2, 2, &[0, 1, 1], &[1, 0, 1])?,
        tensor(&[1.0, 3.0], &[2, 1]),
        Params::new(&device(), 0)?.eval(),
    );
    let root = 0.5f32.sqrt();
    let want = tensor(&[0.9 * 3.0 * root + 0.1, 0.9 * (root + 1.5) + 0.3], &[2, 1]);
    assert_close(&Appnp::new(1, 0.1).forward(&pass, &relation, &x)?, &want, 1e-6, "plain");
    let weights = tensor(&[2.0; 3], &[3]);
    assert_close(
        &Appnp::new(1, 0.1).forward(&pass, &relation, Inputs::from(&x).with_edges(&weights))?,
        &want,
        1e-6,
        "weighted",
    );
    Ok(())
}

#[test]
fn a_hetero_layer_gives_weights_and_leaves_out_types_without_messages() -> Result<()> {
    let graph = HeteroGraph::builder()
        .nodes("user", 3)
        .nodes("game", 2)
        .edges(("user", "plays", "game"), &[0, 1, 2], &[1, 0, 1])
        .build()?;
    let mut params = Params::new(&device(), 0)?;
    let layer =
        HeteroGraphConv::new(graph.relations(), Cross::Sum, params.scope(""), |_, scope| {
            GatConv::builder(4, 2).heads(2).build(scope)
        })?;
    let rows =
        BTreeMap::from([("user".into(), randn(&[3, 4], 0)), ("game".into(), randn(&[2, 4], 1))]);
    let (out, weights) = layer.forward_with_attention(&params.eval(), graph.relations(), &rows)?;
    assert_eq!(out.keys().collect::<Vec<_>>(), ["game"]);
    // Each user has one edge, so its row stands for that edge.
    let sums = graph.relations()[0].update_all(u(weights[0].as_ref().unwrap()), Reduce::Sum)?;
    assert_close(&sums, &tensor(&[1.0; 4], &[2, 2]), 1e-6, "weights");
    Ok(())
}

#[test]
fn metrics_match_worked_examples() -> Result<()> {
    let (logits, labels) =
        (tensor(&[1.0, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 0.0], &[4, 2]), Ids::new(&[0, 0, 1, 1])?);
    assert_eq!(metrics::accuracy(&logits, &labels)?, 0.75);
    assert!((metrics::macro_f1(&logits, &labels)? - (0.8 + 2.0 / 3.0) / 2.0).abs() < 1e-12);
    assert_eq!(metrics::roc_auc(&tensor(&[0.1, 0.4, 0.4, 0.8], &[4]), &labels)?, 0.875);
    assert_fails(metrics::accuracy(&logits, &Ids::new(&[0, 0, 1, 2])?), "label 2");
    Ok(())
}
