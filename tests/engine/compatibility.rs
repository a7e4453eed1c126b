//! A program written against release 0.1. Every later release must run it unchanged, so add to it
//! and never edit it. The annotations pin the types.

use std::collections::BTreeMap;

use fusegraph::builtin::{copy_u, u_dot_v, u_mul_e};
use fusegraph::io::{self, Dataset, Saved};
use fusegraph::ndarray::{ArrayD, array};
use fusegraph::nn::{self, Conv, Init, Inputs, Module, Param, ParamGradients, Params, Pass};
use fusegraph::optim::Optimizer;
use fusegraph::sample::{self, GraphLoader, NeighborSampler};
use fusegraph::{
    Block, Cross, DType, Device, End, Error, Expr, Gradients, HeteroGraph, Ids, MemoryStats,
    Metric, Plan, Reduce, Relation, Replay, Result, Rng, Simd, Tape, Tensor, attend_each, concat,
    e, multi_attend, multi_update_all, shared, u, v,
};

fn papers() -> Result<HeteroGraph> {
    let mut graph = HeteroGraph::homogeneous(4, &[0, 1, 2, 3, 0], &[1, 2, 3, 0, 2])?;
    graph.nodes_mut("_N")?.insert("feat", Tensor::randn(&[4, 6], 0, &Device::cpu())?)?;
    Ok(graph)
}

#[test]
fn devices_and_tensors() -> Result<()> {
    let device: Device = Device::cpu_builder().threads(1).simd(Simd::Baseline).build()?;
    device.set_memory_limit(Some("1MiB".parse()?));
    match Tensor::zeros(&[1 << 20], DType::F32, &device) {
        Err(Error::OutOfMemory { needed, budget, .. }) => assert!(needed > budget),
        other => panic!("{other:?}"),
    }
    let tape = Tape::new();
    let x = tape.watch(&Tensor::from_array(array![[1.0f32, 2.0], [3.0, 4.0]], &device)?);
    let loss = x.matmul(&x.t()?)?.relu()?.mul(0.5)?.sum(0)?.sum_all()?;
    let gradients: Gradients = tape.backward(&loss)?;
    let gradient: ArrayD<f32> = gradients.get(&x)?.to_array()?;
    assert_eq!((loss.item()?, gradient), (26.0, array![[4.0, 6.0], [4.0, 6.0]].into_dyn()));
    let (_scores, nearest): (Tensor, Tensor) = x.detach().top_k(&x.detach(), 1, Metric::Dot)?;
    assert_eq!(nearest.cast(DType::I64)?.to_vec::<i64>()?, [1, 1]);
    device.release_cached();
    let MemoryStats { live, pooled, peak, .. } = device.memory_stats();
    assert!(live <= peak && pooled == 0);
    Ok(())
}

#[test]
fn graphs_and_messages() -> Result<()> {
    let graph = HeteroGraph::builder()
        .nodes("user", 2)
        .nodes("game", 1)
        .edges(("user", "plays", "game"), &[0u32, 1], &[0, 0])
        .edges(("user", "owns", "game"), &[1i64], &[0])
        .build()?;
    let (plays, owns): (&Relation, &Relation) =
        (graph.relation("plays")?, graph.relation(("user", "owns", "game"))?);
    let column =
        |values: &[f32]| Tensor::from_vec(values.into(), &[values.len(), 1], &Device::cpu());
    let (users, games, one) = (column(&[1.0, 3.0])?, column(&[0.0])?, column(&[1.0])?);
    let score: Expr = concat([u(&users), v(&games)]).tanh().sum() * v(&games) + 0.0;
    let weights = plays.edge_softmax(score.clone(), End::Dst)?;
    let both = [(plays, copy_u(&users)), (owns, copy_u(&users))];
    for (result, want) in [
        (plays.attend(score.clone(), u(&users).matmul(&one))?, 2.0),
        (plays.materialized().update_all(u_mul_e(&users, &weights), Reduce::Sum)?, 2.0),
        (plays.update_all(e(&weights) * shared(&one.reshape(&[1])?), Reduce::Max)?, 0.5),
        (owns.apply_edges(u_dot_v(&users, &one))?, 3.0),
        (attend_each(graph.relations(), score.clone(), u(&users))?.remove(1), 3.0),
        (
            multi_update_all(both.map(|(r, m)| (r, m, Reduce::Mean)), Cross::Sum)?["game"].clone(),
            5.0,
        ),
        (multi_attend([(owns, score.clone(), u(&users))])?["game"].clone(), 3.0),
    ] {
        assert_eq!(result.item()?, want);
    }
    let plan: Plan = plays.explain(Some(score), u(&users))?;
    assert!(plan.fused_bytes() < plan.materialized_bytes());

    let batch = HeteroGraph::batch([&papers()?, &papers()?])?.add_self_loop()?.to_bidirected()?;
    let pooled = batch.readout_nodes("_N", batch.nodes("_N")?.get("feat")?, Reduce::Mean)?;
    assert_eq!((pooled.shape(), batch.unbatch()?.len()), (&[2, 6][..], 2));
    let degrees: Vec<usize> = plays.in_degrees();
    assert_eq!((degrees, graph.to_homogeneous()?.to_petgraph()?.edge_count()), (vec![2], 3));
    Ok(())
}

#[derive(Debug)]
struct Near(Param);

impl Conv for Near {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        let gaps = (u(inputs.src()) - v(&inputs.dst(relation)?)).square();
        let message = pass.edge_dropout(u(inputs.src()), 0.1)?;
        relation.attend(-gaps.dot(shared(pass.get(self.0)?)), message)
    }
}

#[test]
fn models_and_files() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let saved: Saved = io::save_dgl(folder.path().join("g.bin"), &Dataset::new(vec![papers()?]))?;
    let Dataset { graphs, warnings, .. } = io::load(folder.path().join("g.bin"))?;
    assert_eq!(warnings, saved.warnings);
    let (relation, x) = (graphs[0].sole_relation()?, graphs[0].nodes("_N")?.get("feat")?);
    let (labels, mut params) = (Ids::new(&[0, 1, 0, 1])?, Params::new(x.device(), 0)?);
    let layers: Vec<Box<dyn Conv>> = vec![
        Box::new(Near(params.scope("near").param("metric", &[6], Init::Constant(1.0))?)),
        Box::new(nn::GatConv::builder(6, 3).heads(2).residual(true).build(params.scope("gat"))?),
        Box::new(nn::GatV2Conv::builder(6, 3).heads(2).build(params.scope("gatv2"))?),
        Box::new(nn::TransformerConv::builder(6, 3).heads(2).build(params.scope("transformer"))?),
        Box::new(nn::SageConv::builder(6, 6).build(params.scope("sage"))?),
        Box::new(nn::GraphConv::builder(6, 6).build(params.scope("gcn"))?),
    ];
    let output = nn::Linear::builder(6, 2).build(params.scope("output"))?;
    let logits = |pass: &Pass| {
        let layer =
            |h: Tensor, layer: &dyn Conv| layer.apply(pass, relation, (&h).into())?.flatten();
        output.forward(pass, &layers.iter().map(|own| &**own).try_fold(x.clone(), layer)?)
    };
    let (mut adam, mut replay) =
        (Optimizer::adam(0.01).weight_decay(1e-4), Replay::new(x.device()));
    for _ in 0..100 {
        replay.run(|| {
            let pass: Pass = params.train()?;
            let loss = logits(&pass)?.cross_entropy(&labels)?;
            let gradients: ParamGradients = pass.backward(&loss)?.clip_norm(5.0)?;
            assert_eq!(gradients.named(&params, "near.metric")?.shape(), [6]);
            adam.step(&mut params, gradients)
        })?;
    }
    let state: BTreeMap<String, Tensor> = params.state()?;
    io::save_safetensors(folder.path().join("w"), &state)?;
    params.load(&io::load_tensors(folder.path().join("w"))?)?;
    assert_eq!(nn::metrics::accuracy(&logits(&params.eval())?, &labels)?, 1.0);
    Ok(())
}

#[test]
fn samplers() -> Result<()> {
    let (graph, seeds) = (papers()?, Ids::new(&[2usize])?);
    let blocks: Vec<Block> = NeighborSampler::new(&graph, &[1, 5]).sample(&[("_N", &seeds)], 0)?;
    assert_eq!((blocks[1].dst_nodes("_N")?, blocks[1].relation("_E")?.num_edges()), (&seeds, 2));
    let negative: Relation = sample::negative_edges(graph.sole_relation()?, 2, Rng::new(0).bits())?;
    let loader = GraphLoader::new(vec![graph; 3], 2);
    let batches: Vec<(HeteroGraph, Ids)> = loader.epoch(0)?.collect::<Result<_>>()?;
    assert_eq!((negative.num_edges(), batches.len()), (10, 2));
    Ok(())
}

#[test]
fn structure_can_be_used_inside_catch_unwind() -> Result<()> {
    fn is_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}
    is_safe::<(Block, Ids, Relation, sample::EdgeBatch)>();
    let relation = Relation::new(2, 2, &[0], &[1])?;
    assert_eq!(std::panic::catch_unwind(|| relation.num_edges()).ok(), Some(1));
    Ok(())
}
