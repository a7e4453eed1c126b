//! New graphs on every step: edges that are given on the device, and batches of a corpus.

use fusegraph::{Cross, attend_each, e, multi_edge_softmax, multi_update_all, shared, u, v};
use fusegraph::{DType, Device, End, HeteroGraph, Ids, Reduce, Relation, Result, Rng, Tensor};

use crate::common::*;
use crate::kernels::blocks;
use crate::reference::{Layer, inputs, step};

const NAMES: [&str; 2] = ["parent", "child"];

fn ids(values: &[i64]) -> Tensor {
    Tensor::from_vec(values.to_vec(), &[values.len()], &device()).unwrap()
}

fn pairs(relation: &Relation) -> Vec<(usize, usize)> {
    relation.edges().collect()
}

/// Each relation's edges as lists, or as tensors on `device`.
fn graph(relations: &[Relation], device: Option<&Device>) -> Result<HeteroGraph> {
    let mut builder = HeteroGraph::builder().nodes("word", relations[0].num_dst());
    for (name, relation) in NAMES.iter().zip(relations) {
        let (key, (src, dst)): (_, (Vec<_>, Vec<_>)) =
            (("word", *name, "word"), relation.edges().unzip());
        builder = match device.map(|device| relation.to_tensors(device)).transpose()? {
            Some((src, dst)) => builder.edge_tensors(key, &src, &dst),
            None => builder.edges(key, &src, &dst),
        };
    }
    builder.build()
}

/// A dense sentence, a sparse one, one with a repeated edge or one without edges.
fn sentence(seed: u64, device: Option<&Device>) -> Result<HeteroGraph> {
    let words = 9 + Rng::new(seed).below(16);
    let relation = |which: u64| match seed % 8 {
        0 => random_relation(words, words, 12, 2 * seed + which),
        1 => random_relation(words, words, 0, seed),
        2 => random_relation(words, words, 200, 2 * seed + which),
        _ => blocks(&[words], 0.8, false, 2 * seed + which),
    };
    graph(&[relation(0), relation(1)], device)
}

/// Tiles, gathers in both directions, edge data, a shared parameter, degrees and merged relations.
fn layers(relations: &[Relation], tensors: &[Tensor]) -> Result<Vec<Tensor>> {
    let ([x, y, a, weight], first) = (tensors, &relations[0]) else { unreachable!() };
    let mut outputs = attend_each(relations, u(x).dot(v(y)) * 0.2, u(x))?;
    outputs.push(relations[1].attend(u(y).dot(v(x)) * 0.2, u(x))?);
    outputs.push(first.attend((u(x) + v(y)).tanh().dot(shared(a)), u(x) * e(weight))?);
    outputs.push(first.reverse().update_all(u(x).dot(shared(a)), Reduce::Mean)?);
    let messages = relations.iter().map(|relation| (relation, u(x), Reduce::Sum));
    outputs.extend(multi_update_all(messages, Cross::Stack)?.into_values());
    let scores = relations.iter().map(|relation| (relation, u(x).sum()));
    outputs.extend(multi_edge_softmax(scores, End::Src)?);
    Ok(outputs)
}

fn assert_same_results(got: &HeteroGraph, what: &str) -> Result<()> {
    let (nodes, relations) = (got.num_nodes(), got.relations());
    let tensors = inputs(&[&[nodes, 16], &[nodes, 16], &[16], &[relations[0].num_edges(), 1]]);
    let layer: Layer = &layers;
    let results = step(layer, relations, &tensors, DType::F32, &device())?;
    let reference: Vec<_> =
        graph(relations, None)?.relations().iter().map(Relation::materialized).collect();
    let want = step(layer, &reference, &tensors, DType::F64, &Device::cpu())?;
    for (index, (got, want)) in results.iter().zip(&want).enumerate() {
        assert_close(got, want, 1e-5, &format!("{what}: tensor {index}"));
    }
    Ok(())
}

#[test]
fn edges_from_tensors_give_the_results_of_lists() -> Result<()> {
    let hubs = |seed| {
        let mut rng = Rng::new(seed);
        let mut end = |hub| if hub { 3 } else { rng.below(50) };
        let (src, dst): (Vec<_>, Vec<_>) =
            (0..900).map(|edge| (end(edge % 3 == 0), end(edge % 3 == 1))).unzip();
        Relation::new(60, 60, &src, &dst).unwrap()
    };
    for (what, relations) in [
        ("tiles", [0, 1].map(|seed| blocks(&[20, 31, 14], 0.7, false, seed))),
        ("tiles and strays", [0, 1].map(|seed| blocks(&[20, 31], 0.7, true, seed))),
        ("one dense relation", [hubs(0), blocks(&[30, 30], 0.7, false, 0)]),
        ("hubs", [hubs(1), hubs(2)]),
    ] {
        let built = graph(&relations, Some(&device()))?;
        assert_same_results(&built, what)?;
        assert_eq!(pairs(&built.relations()[1]), pairs(&relations[1]));
    }
    Ok(())
}

#[test]
fn a_bad_id_in_tensors_gets_the_error_of_lists() -> Result<()> {
    let message = |result: Result<Relation>| result.err().map(|error| error.to_string());
    for (nodes, src, dst) in [
        (3, [0, 3, 1], [0, 1, 2]),
        (3, [0, 1, 2], [0, 1, 7]),
        (3, [0, 1, 2], [0, -1, 2]),
        (3, [1 << 32, 1, 2], [0, 1, 2]),
        (0, [0; 3], [0; 3]),
    ] {
        let want = message(Relation::new(nodes, nodes, &src, &dst));
        assert!(want.is_some());
        assert_eq!(message(Relation::from_tensors(nodes, nodes, &ids(&src), &ids(&dst))), want);
    }
    let (two, minus) = (ids(&[0, 1]), ids(&[0, -1]));
    for dtype in [DType::I8, DType::I32] {
        assert_fails(Relation::from_tensors(2, 2, &minus.cast(dtype)?, &two), "source -1");
        assert_eq!(
            pairs(&Relation::from_tensors(2, 2, &two.cast(dtype)?, &two)?),
            [(0, 0), (1, 1)]
        );
    }
    let columns = ids(&[0, 1, 1, 1]).reshape(&[2, 2])?.split(1, &[1, 1])?;
    let [src, dst] = [0, 1].map(|end| columns[end].reshape(&[2]));
    assert_eq!(pairs(&Relation::from_tensors(2, 2, &src?, &dst?)?), [(0, 1), (1, 1)]);
    let builder = HeteroGraph::builder().nodes("a", 2).edge_tensors(("a", "good", "a"), &two, &two);
    assert_fails(builder.edge_tensors(("a", "bad", "a"), &two, &minus).build(), "(a, bad, a)");
    assert_fails(Relation::from_tensors(2, 2, &two, &ids(&[0])), "2 sources but 1 destinations");
    assert_fails(Relation::from_tensors(2, 2, &two.cast(DType::F32)?, &two), "integers");
    assert_fails(Relation::from_tensors(2, 2, &two.reshape(&[1, 2])?, &two), "a vector");
    assert_eq!(Relation::from_tensors(2, 2, &ids(&[]), &ids(&[]))?.in_degrees(), [0, 0]);
    Ok(())
}

#[test]
fn a_batch_gives_the_results_of_its_edges() -> Result<()> {
    let corpus = (0..16).map(|seed| sentence(seed, None)).collect::<Result<Vec<_>>>()?;
    let of = |members: &[usize]| HeteroGraph::batch(members.iter().map(|&index| &corpus[index]));
    let (dense, mixed, sparse) =
        (of(&[3, 4, 5, 3])?, of(&[1, 6, 2, 4, 0, 7, 11, 9])?, of(&[0, 1, 8])?);
    let large = graph(&[0, 1].map(|seed| blocks(&[40, 30], 0.8, true, seed)), None)?;
    let resident = sentence(5, Some(&device()))?;
    for (what, batch, tiles) in [
        ("dense", &dense, "4 blocks, and a fused gather for 0 edges"),
        ("mixed", &mixed, "and a fused gather for 400 edges"),
        ("sparse", &sparse, "under half of the edges"),
        ("nested", &HeteroGraph::batch([&dense, &corpus[12], &sparse])?, "dense tiles"),
        ("a large member", &HeteroGraph::batch([&corpus[3], &large])?, "dense tiles"),
        ("a member on the device", &HeteroGraph::batch([&corpus[3], &resident])?, "dense tiles"),
        ("looped", &sparse.add_self_loop()?, "under half of the edges"),
    ] {
        let x = randn(&[batch.num_nodes(), 16], 0);
        let plan = fusegraph::explain_each(batch.relations(), u(&x).dot(v(&x)), u(&x))?.to_string();
        assert!(plan.contains(tiles), "{what}: {plan}");
        assert_same_results(batch, what)?;
    }
    Ok(())
}

#[test]
fn transforms_agree_wherever_the_edges_are() -> Result<()> {
    let relations = [0, 1].map(|seed| random_relation(30, 30, 150, seed));
    let (nodes, edges) = (Ids::new(&[7, 3, 29, 0, 11, 12, 4])?, Ids::new(&[140, 3, 3, 77])?);
    let none = Ids::new(&[0u32; 0])?;
    let [got, want] = [Some(&device()), None].map(|home| {
        let mut graph = graph(&relations, home)?;
        graph.edges_mut("parent")?.insert("weight", randn(&[150, 2], 0))?;
        Ok::<_, fusegraph::Error>([
            graph.add_self_loop()?,
            graph.remove_self_loop()?,
            graph.reverse()?.add_self_loop()?.remove_self_loop()?,
            graph.node_subgraph(&[("word", &nodes)])?,
            graph.node_subgraph(&[("word", &none)])?,
            graph.in_subgraph(&[("word", &nodes)])?,
            graph.edge_subgraph(&[("parent", &edges)])?,
            graph.edge_subgraph(&[("parent", &edges)])?.compact()?,
        ])
    });
    for (index, (got, want)) in got?.iter().zip(&want?).enumerate() {
        for (own, other) in got.relations().iter().zip(want.relations()) {
            let (src, dst) = own.to_tensors(&device())?;
            let ends = values(&src).into_iter().zip(values(&dst));
            assert!(
                ends.map(|(src, dst)| (src as usize, dst as usize)).eq(other.edges()),
                "{index}"
            );
            let degrees = own.degrees(End::Src, &device())?.to_vec::<i64>()?;
            assert!(
                degrees.iter().map(|&degree| degree as usize).eq(other.out_degrees()),
                "{index}"
            );
            assert_eq!(own.in_degrees(), other.in_degrees(), "{index}");
            for ((_, got), (_, want)) in got.edges(own)?.iter().zip(want.edges(other)?.iter()) {
                assert_eq!(values(got), values(want), "{index}");
            }
        }
    }
    Ok(())
}

#[test]
fn readouts_agree_wherever_the_edges_are() -> Result<()> {
    let members = [3, 0, 1, 4].map(|seed| sentence(seed, None).unwrap());
    let batch = HeteroGraph::batch(&members)?;
    let counts = vec![batch.batch_num_nodes("word")?];
    let [lists, tensors] =
        [None, Some(&device())].map(|home| graph(batch.relations(), home).unwrap());
    assert_fails(
        tensors.clone().into_batch(vec![vec![1, batch.num_nodes() - 1]]),
        "joins two members",
    );
    let (lists, tensors) = (lists.into_batch(counts.clone())?, tensors.into_batch(counts)?);
    let weights = randn(&[batch.relation("child")?.num_edges(), 3], 0);
    let want = lists.readout_edges("child", &weights, Reduce::Mean)?;
    for graph in [batch, tensors] {
        assert_close(
            &graph.readout_edges("child", &weights, Reduce::Mean)?,
            &want,
            1e-6,
            "readout",
        );
        assert_eq!(graph.batch_num_edges("child")?, lists.batch_num_edges("child")?);
        assert_eq!(pairs(&graph.unbatch()?[3].relations()[0]), pairs(&members[3].relations()[0]));
    }
    Ok(())
}

/// One step on `graph`, as a digest of its gradient's bits.
fn train(graph: &HeteroGraph, x: &Tensor) -> Result<u64> {
    let tape = fusegraph::Tape::new();
    let x = tape.watch(&x.narrow(0, 0, graph.num_nodes())?);
    let out = attend_each(graph.relations(), u(&x).dot(v(&x)) * 0.1, u(&x))?;
    let gradient = tape.backward(&out[0].mul(&out[1])?.sum_all()?)?.get(&x)?.to_vec::<f32>()?;
    Ok(gradient.iter().fold(0, |digest, value| digest.rotate_left(7) ^ u64::from(value.to_bits())))
}

/// `FUSEGRAPH_STEPS` sets how many steps there are.
#[test]
fn different_graphs_on_every_step_repeat_their_bits_in_flat_memory() -> Result<()> {
    let (device, steps) =
        (fresh_device(), setting("FUSEGRAPH_STEPS", if small_sizes() { 9 } else { 150 }));
    let x = Tensor::randn(&[100, 16], 0, &device)?;
    let empty = device.memory_stats().live;
    let corpus = (0..12).map(|seed| sentence(seed, None)).collect::<Result<Vec<_>>>()?;
    let run = || {
        let step = |step: u64| {
            let (mut rng, new) = (Rng::new(step), sentence(100 + step, None)?);
            let kept = [0; 3].map(|_| &corpus[rng.below(corpus.len())]);
            let batch = match step % 3 {
                0 => HeteroGraph::batch(kept)?,
                1 => HeteroGraph::batch([&new, &new])?,
                _ => graph(HeteroGraph::batch(kept)?.relations(), Some(&device))?,
            };
            train(&batch, &x)
        };
        (0..steps as u64).map(step).collect::<Result<Vec<_>>>()
    };
    let first = run()?;
    let live = device.memory_stats().live;
    assert_eq!(run()?, first);
    let stats = device.memory_stats();
    assert!(stats.live <= live + (64 << 10) && stats.live + stats.pooled < 4 << 20, "{stats:?}");
    drop(corpus);
    assert_eq!(device.memory_stats().live, empty);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_members_give_their_memory_back_under_pressure() -> Result<()> {
    let device = Device::cuda(0)?;
    let x = Tensor::randn(&[400, 16], 0, &device)?;
    let corpus = (0..16).map(|seed| sentence(seed, None)).collect::<Result<Vec<_>>>()?;
    let (step, empty) = (|| train(&HeteroGraph::batch(&corpus)?, &x), device.memory_stats().live);
    let want = step()?;
    let kept = device.memory_stats().live - empty;
    assert!(kept > 0, "what members keep is counted");
    assert_eq!((step()?, device.memory_stats().live), (want, empty + kept));

    // This tensor fits only in the members' place.
    device.set_pooling(false);
    device.set_memory_limit(Some(format!("{}B", empty + (4 << 20)).parse()?));
    drop(Tensor::zeros(&[4 << 20], DType::U8, &device)?);
    assert_eq!((device.memory_stats().live, step()?), (empty, want));
    Ok(())
}
