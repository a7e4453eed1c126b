//! The ways of drawing neighbours: their distributions, and that a device draws what the host does.

use std::collections::BTreeMap;

use fusegraph::nn::{Conv, GraphConv, Params, SageConv};
use fusegraph::sample::NeighborSampler;
use fusegraph::{Block, Device, HeteroGraph, Ids, Reduce, Result, Rng, Tape, Tensor, u};

use crate::common::*;

const ALL: usize = usize::MAX;
const KINDS: [(&str, &str, &str); 4] = [
    ("user", "buys", "item"),
    ("item", "sold", "user"),
    ("user", "knows", "user"),
    ("shop", "sells", "item"),
];

fn count_of(node_type: &str) -> usize {
    [("user", 700), ("item", 300), ("shop", 4)]
        .into_iter()
        .find(|own| own.0 == node_type)
        .unwrap()
        .1
}

/// Hubs, repeated edges, nodes without edges and an empty relation, with the edges on `device`.
fn market(device: &Device) -> Result<HeteroGraph> {
    let (mut rng, mut builder) = (Rng::new(1), HeteroGraph::builder());
    for name in ["user", "item", "shop"] {
        builder = builder.nodes(name, count_of(name));
    }
    for (kind, edges) in KINDS.into_iter().zip([2500, 2500, 2000, 0]) {
        let [src, dst] = [kind.0, kind.2].map(|name| {
            let node = |_| (count_of(name) as f64 * rng.uniform().powi(3)) as i64;
            Tensor::from_vec((0..edges).map(node).collect(), &[edges], device)
        });
        builder = builder.edge_tensors(kind, &src?, &dst?);
    }
    builder.build()
}

/// A third are zero, and the rest span forty orders of magnitude.
fn uneven_weights(edges: usize) -> Result<Tensor> {
    let mut rng = Rng::new(2);
    let weight = |_| [0.0, rng.uniform(), 10f64.powf(40.0 * rng.uniform() - 35.0)][rng.below(3)];
    Tensor::from_vec((0..edges).map(weight).collect(), &[edges], &Device::cpu())
}

fn some(count: usize, among: usize, seed: u64) -> Result<Ids> {
    let mut ids: Vec<usize> = (0..among).collect();
    Rng::new(seed).shuffle(&mut ids);
    Ids::new(&ids[..count])
}

/// Every list of every block.
fn contents(blocks: &[Block]) -> Result<Vec<Vec<usize>>> {
    let mut lists = Vec::new();
    for block in blocks {
        for name in block.node_types() {
            lists.extend(
                [block.src_nodes(name)?, block.dst_nodes(name)?].map(|ids| ids.iter().collect()),
            );
        }
        for relation in block.relations() {
            lists.push(relation.edges().flat_map(<[usize; 2]>::from).collect());
            lists.extend([block.edge_ids(relation)?.iter().collect(), relation.in_degrees()]);
        }
    }
    Ok(lists)
}

#[test]
fn the_device_draws_the_blocks_of_the_host_in_every_mode() -> Result<()> {
    let (device, host) = (device(), market(&Device::cpu())?);
    let resident = market(&device)?;
    let fanouts: [&[usize]; 5] = [&[3, 2, 4], &[40, 5], &[2, ALL], &[140], &[0, 1]];
    let modes = fanouts.iter().flat_map(|fanouts| (0..4).map(move |mode| (fanouts, mode)));
    for (seed, (fanouts, mode)) in (0..).zip(modes) {
        let (replace, weighted) = (mode & 1 == 1, mode & 2 == 2);
        let build = |graph: &HeteroGraph| {
            let mut sampler = NeighborSampler::new(graph, fanouts).replace(replace);
            for name in ["buys", "knows", "sells"].into_iter().filter(|_| weighted) {
                sampler =
                    sampler.weights(name, &uneven_weights(graph.relation(name)?.num_edges())?)?;
            }
            Ok::<_, fusegraph::Error>(sampler)
        };
        let on_device =
            if seed % 3 == 0 { build(&resident)? } else { build(&host)?.device(&device)? };
        let (users, items) = (some(30, 40, seed)?, some(seed as usize % 4, 5, seed)?);
        let edges = some(25, 2000, seed)?;
        let [want, got] = [build(&host)?, on_device].map(|sampler| {
            let mut lists =
                contents(&sampler.sample(&[("user", &users), ("item", &items)], seed)?)?;
            let batch =
                sampler.sample_edges(["buys", "knows"][seed as usize / 4 % 2], &edges, 1, seed)?;
            lists.extend(contents(&batch.blocks)?);
            lists.push(batch.positive.edges().chain(batch.negative.edges()).map(|e| e.1).collect());
            Ok::<_, fusegraph::Error>(lists)
        });
        assert!(want? == got?, "fan-outs {fanouts:?}, replace {replace}, weighted {weighted}");
    }
    Ok(())
}

#[test]
fn a_sample_of_many_thread_blocks_equals_the_hosts() -> Result<()> {
    let (nodes, edges, seeds) =
        if small_sizes() { (9_000, 90_000, 7_000) } else { (300_000, 3_000_000, 30_000) };
    let (src, dst): (Vec<_>, Vec<_>) = random_relation(nodes, nodes, edges, 0).edges().unzip();
    let (graph, seeds) = (HeteroGraph::homogeneous(nodes, &src, &dst)?, some(seeds, nodes, 0)?);
    let [want, got] = [Device::cpu(), device()].map(|device| {
        contents(
            &NeighborSampler::new(&graph, &[9, 2]).device(&device)?.sample(&[("_N", &seeds)], 3)?,
        )
    });
    assert!(want? == got?);
    Ok(())
}

/// The blocks of the first release, which stored runs resume with.
#[test]
fn uniform_draws_are_those_of_the_first_release() -> Result<()> {
    let sampler = NeighborSampler::new(&market(&Device::cpu())?, &[70, 3, 4]).device(&device())?;
    let mut lists = contents(&sampler.sample(&[("user", &some(20, 30, 0)?)], 5)?)?;
    lists.extend(contents(&sampler.sample_edges("buys", &some(40, 2500, 0)?, 2, 6)?.blocks)?);
    let digest = lists
        .iter()
        .flatten()
        .fold(0u64, |sum, &id| (sum ^ id as u64).wrapping_mul(0x100_0000_01b3));
    assert_eq!(digest, 0xbbdf_9bc1_0e18_f611);
    Ok(())
}

/// How often each set of a node's edges is drawn, over many nodes with the same `weights`.
fn frequencies(
    weights: &[f64],
    weighted: bool,
    replace: bool,
) -> Result<BTreeMap<Vec<usize>, f64>> {
    const NODES: usize = 6000;
    let (degree, edges) = (weights.len(), NODES * weights.len());
    let dst: Vec<_> = (0..edges).map(|edge| edge % NODES).collect();
    let graph = HeteroGraph::homogeneous(NODES, &vec![0; edges], &dst)?;
    let mut sampler = NeighborSampler::new(&graph, &[2]).device(&device())?.replace(replace);
    if weighted {
        let weights = (0..edges).map(|edge| weights[edge / NODES]).collect();
        sampler = sampler.weights("_E", &Tensor::from_vec(weights, &[edges, 1], &device())?)?;
    }
    let blocks = sampler.sample(&[("_N", &some(NODES, NODES, 0)?)], degree as u64)?;
    let drawn: Vec<_> = blocks[0].edge_ids("_E")?.iter().map(|edge| edge / NODES).collect();
    assert_eq!(drawn.len(), 2 * NODES);
    let mut counts = BTreeMap::new();
    for pair in drawn.chunks(2) {
        *counts.entry(vec![pair[0].min(pair[1]), pair[0].max(pair[1])]).or_default() += 1.0;
    }
    Ok(counts)
}

#[test]
fn pairs_of_edges_come_as_often_as_their_weights_say() -> Result<()> {
    for (weighted, replace) in [(false, false), (false, true), (true, false), (true, true)] {
        let weights: &[f64] =
            if weighted { &[0.0, 1.0, 5.0, 0.0, 2.0, 3.0, 0.0] } else { &[1.0; 4] };
        let (total, mut chances) = (weights.iter().sum::<f64>(), BTreeMap::<_, f64>::new());
        for (i, first) in weights.iter().enumerate().filter(|own| *own.1 > 0.0) {
            for (j, second) in weights.iter().enumerate().filter(|own| *own.1 > 0.0) {
                if replace || i != j {
                    let left = if replace { total } else { total - first };
                    *chances.entry(vec![i.min(j), i.max(j)]).or_default() +=
                        first / total * second / left;
                }
            }
        }
        let counts = frequencies(weights, weighted, replace)?;
        assert!(counts.keys().eq(chances.keys()), "{counts:?}");
        let nodes: f64 = counts.values().sum();
        let cell =
            |(count, chance): (&f64, &f64)| (count - nodes * chance).powi(2) / (nodes * chance);
        let chi_squared: f64 = counts.values().zip(chances.values()).map(cell).sum();
        // At p = 0.001, for 10 or 6 cells.
        assert!(chi_squared < if replace { 27.9 } else { 20.5 }, "{chi_squared}: {counts:?}");
    }
    Ok(())
}

#[test]
fn edges_without_weight_and_target_edges_are_never_drawn() -> Result<()> {
    let graph = HeteroGraph::homogeneous(3, &[1, 1, 2, 2, 2, 0, 0], &[0, 0, 0, 0, 0, 1, 2])?;
    let weights = tensor(&[1e30, 1e-30, 0.0, 2.0, 1e-30, 0.0, 7.0], &[7]);
    let drawn = |fanout, replace, target: Option<usize>| -> Result<Vec<usize>> {
        let sampler = NeighborSampler::new(&graph, &[fanout]).device(&device())?;
        let sampler = sampler.replace(replace).weights("_E", &weights)?;
        let blocks = match target {
            Some(edge) => sampler.sample_edges("_E", &Ids::new(&[edge])?, 0, 0)?.blocks,
            None => sampler.sample(&[("_N", &Ids::new(&[0, 1])?)], 0)?,
        };
        Ok(blocks[0].edge_ids("_E")?.iter().collect())
    };
    assert_eq!(drawn(9, false, None)?, [0, 1, 3, 4]);
    assert_eq!(drawn(ALL, true, None)?, [0, 1, 3, 4]);
    assert_eq!(drawn(3, true, None)?, [0, 0, 0]);
    // The target 0 -> 1 has two reverses, and 0 -> 2 has three.
    assert_eq!(drawn(9, false, Some(5))?, [3, 4]);
    assert_eq!(drawn(9, false, Some(6))?, [0, 1]);
    Ok(())
}

#[test]
fn bad_weights_and_seeds_are_refused() -> Result<()> {
    let graph = HeteroGraph::homogeneous(3, &[0, 1, 2], &[2, 1, 0])?;
    let sampler = |fanout| NeighborSampler::new(&graph, &[fanout, fanout]).device(&device());
    for bad in [-1.0, f32::NAN, f32::INFINITY] {
        let cause = format!("edge 1 of (_N, _E, _N) has weight {bad}");
        assert_fails(sampler(1)?.weights("_E", &tensor(&[1.0, bad, bad], &[3])), &cause);
    }
    assert_fails(sampler(1)?.weights("_E", &tensor(&[1.0; 6], &[3, 2])), "each of 3 edges");
    for fanout in [2, ALL] {
        let sample = |seeds: &[u32]| sampler(fanout)?.sample(&[("_N", &Ids::new(seeds)?)], 0);
        assert_fails(sample(&[1, 2, 2, 0, 2]), "node 2 is given twice");
        assert_fails(sample(&[3]), "node 3 is out of range");
        assert_eq!(sample(&[])?[0].sole_relation()?.num_src(), 0);
    }
    let greedy = sampler(4_000_000_000)?.replace(true);
    assert_fails(greedy.sample(&[("_N", &Ids::new(&[0, 1])?)], 0), "than the limit");
    Ok(())
}

#[test]
fn layers_give_the_same_gradients_on_blocks_from_either_sampler() -> Result<()> {
    let (device, graph) = (device(), market(&Device::cpu())?);
    let mut params = Params::new(&device, 0)?;
    let first = GraphConv::builder(6, 8).build(params.scope("first"))?;
    let second = SageConv::builder(8, 3).build(params.scope("second"))?;
    let (features, seeds) = (randn(&[700, 6], 0), some(50, 700, 0)?);
    let [want, got] = [Device::cpu(), device].map(|device| {
        let sampler = NeighborSampler::new(&graph, &[4, 3]).device(&device)?;
        let blocks = sampler.sample(&[("user", &seeds)], 0)?;
        let pass = params.train()?;
        let watched = pass.watch(&features);
        let h = watched.gather(blocks[0].src_nodes("user")?)?;
        let h = first.forward(&pass, blocks[0].relation("knows")?, &h)?;
        let out = second.forward(&pass, blocks[1].relation("knows")?, &h)?;
        let gradients = pass.backward(&out.mul(&out)?.sum_all()?)?;
        Ok::<_, fusegraph::Error>([out.detach(), gradients.get(&watched)?.clone()])
    });
    for (got, want) in got?.iter().zip(&want?) {
        assert_close(got, want, 1e-5, "blocks");
    }
    Ok(())
}

#[test]
fn sage_on_a_block_equals_its_formula_on_either_side_of_the_product() -> Result<()> {
    let sampler = NeighborSampler::new(&market(&Device::cpu())?, &[6]).device(&device())?;
    for (seeds, from, to) in [(60, 5, 9), (60, 50, 48), (60, 9, 2), (1, 1, 1), (2, 70, 69)] {
        let block = sampler.sample(&[("user", &some(seeds, 60, 0)?)], 0)?.remove(0);
        let (relation, mut params) = (block.relation("knows")?, Params::new(&device(), 0)?);
        let layer = SageConv::builder(from, to).build(params.scope("sage"))?;
        let (state, rows) = (params.state()?, randn(&[relation.num_src(), from], 1));
        let pass = params.train()?;
        let x = pass.watch(&rows);
        let got = layer.forward(&pass, relation, &x)?;
        let got_gradients = pass.backward(&got.mul(&got)?.sum_all()?)?;

        let tape = Tape::new();
        let names = ["sage.fc_neigh.weight", "sage.fc_self.weight", "sage.fc_self.bias"];
        let (y, [near, own, bias]) =
            (tape.watch(&rows), names.map(|name| tape.watch(&state[name])));
        let means = relation.update_all(u(&y), Reduce::Mean)?.matmul(&near.t()?)?;
        let top = y.gather(&Ids::new(&(0..seeds).collect::<Vec<_>>())?)?;
        let want = means.add(&top.matmul(&own.t()?)?)?.add(&bias)?;
        let gradients = tape.backward(&want.mul(&want)?.sum_all()?)?;
        assert_close(&got, &want, 1e-5, "output");
        assert_close(got_gradients.get(&x)?, gradients.get(&y)?, 1e-5, "rows");
        for (name, weight) in names.iter().zip([near, own, bias]) {
            assert_close(got_gradients.named(&params, name)?, gradients.get(&weight)?, 1e-5, name);
        }
    }
    Ok(())
}
