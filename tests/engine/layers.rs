//! Layers on blocks, and layers stacked over several node types.

use std::collections::BTreeMap;

use fusegraph::nn::*;
use fusegraph::sample::{NeighborSampler, layerwise};
use fusegraph::{Cross, Device, HeteroGraph, Ids, Relation, Result, Tensor};

use crate::common::*;

type ByType = BTreeMap<String, Tensor>;

const NORMS: [Norm; 4] = [Norm::None, Norm::Both, Norm::Left, Norm::Right];

fn random_graph(nodes: usize, edges: usize) -> Result<HeteroGraph> {
    let (src, dst): (Vec<_>, Vec<_>) = random_relation(nodes, nodes, edges, 0).edges().unzip();
    HeteroGraph::homogeneous(nodes, &src, &dst)
}

/// The result of a layer whose one weight is 1, on rows that are all 1.
fn on_ones(layer: GraphConvBuilder, relation: &Relation) -> Result<Vec<f64>> {
    let mut params = Params::new(&device(), 0)?;
    let layer = layer.bias(false).build(params.scope(""))?;
    params.load(&[("weight".into(), tensor(&[1.0], &[1, 1]))].into())?;
    let ones = tensor(&vec![1.0; relation.num_src()], &[relation.num_src(), 1]);
    Ok(values(&layer.forward(&params.eval(), relation, &ones)?))
}

#[test]
fn graph_conv_on_blocks_with_all_edges_equals_the_whole_graph() -> Result<()> {
    let (graph, x, seeds) = (random_graph(60, 150)?, randn(&[60, 4], 0), Ids::new(&[41, 7, 8])?);
    let sampled = NeighborSampler::new(&graph, &[usize::MAX, 100]).sample(&[("_N", &seeds)], 0)?;
    let last = graph.to_block(Some(&[("_N", &seeds)]))?;
    let cut = vec![graph.to_block(Some(&[("_N", last.src_nodes("_N")?)]))?, last];
    for (norm, blocks) in NORMS.into_iter().flat_map(|norm| [(norm, &sampled), (norm, &cut)]) {
        let mut params = Params::new(&device(), 0)?;
        let layer = GraphConv::builder(4, 4).norm(norm).build(params.scope(""))?;
        let run = |[first, second]: [&Relation; 2], rows: &Tensor, kept: &Ids| -> Result<_> {
            let pass = params.eval_with_gradients();
            let hidden = layer.forward(&pass, first, rows)?;
            let out = layer.forward(&pass, &second.materialized(), &hidden)?.gather(kept)?;
            let gradients = pass.backward(&out.mul(&out)?.sum_all()?)?;
            Ok((out, gradients.named(&params, "weight")?.clone()))
        };
        let want = run([graph.sole_relation()?; 2], &x, &seeds)?;
        let relations = [blocks[0].sole_relation()?, blocks[1].sole_relation()?];
        let got = run(relations, &x.gather(blocks[0].src_nodes("_N")?)?, &Ids::new(&[0, 1, 2])?)?;
        assert_close(&got.0, &want.0, 1e-5, &format!("{norm:?}"));
        assert_close(&got.1, &want.1, 1e-5, &format!("gradient of {norm:?}"));
    }
    Ok(())
}

#[test]
fn layerwise_graph_conv_works_where_the_degrees_alone_exceed_the_budget() -> Result<()> {
    let (graph, small) = (random_graph(5000, 15_000)?, fresh_device());
    let x = Tensor::randn(&[5000, 2], 0, &Device::cpu())?;
    let mut params = Params::new(&small, 0)?;
    let layer = GraphConv::builder(2, 2).build(params.scope(""))?;
    small.set_memory_limit(Some(19_000.into()));
    let got = layerwise(&graph, &[("_N".into(), x.clone())].into(), &small, |block, rows| {
        let out = layer.forward(&params.eval(), block.sole_relation()?, &rows["_N"])?;
        Ok([("_N".into(), out)].into())
    })?;
    small.set_memory_limit(None);
    let want = layer.forward(&params.eval(), graph.sole_relation()?, &x.to(&small)?)?;
    assert_close(&got["_N"], &want, 1e-5, "layer by layer");
    Ok(())
}

#[test]
fn a_sampled_sum_stands_for_all_edges_unless_dgls_arithmetic_is_asked_for() -> Result<()> {
    // Each of 4 users rates each of 16 items, and item 0 draws one of its 4 edges.
    let (users, items): (Vec<_>, Vec<_>) = (0..64).map(|edge| (edge % 4, edge / 4)).unzip();
    let graph = HeteroGraph::builder()
        .nodes("user", 4)
        .nodes("item", 16)
        .edges(("user", "rates", "item"), &users, &items)
        .build()?;
    let blocks = NeighborSampler::new(&graph, &[1]).sample(&[("item", &Ids::new(&[0])?)], 0)?;
    let drawn = blocks[0].sole_relation()?;
    for (norm, want) in [(Norm::Both, 0.5), (Norm::Left, 0.25), (Norm::Right, 1.0)] {
        let layer = GraphConv::builder(1, 1).norm(norm);
        assert_eq!(on_ones(layer.clone(), graph.sole_relation()?)?[0], want);
        assert_eq!(on_ones(layer.clone(), drawn)?, [want]);
        assert_eq!(on_ones(layer.block_degrees(true), drawn)?, [1.0]);
    }
    // Turned round, the edge stands for the user's 16.
    assert_eq!(on_ones(GraphConv::builder(1, 1), &drawn.reverse())?, [2.0]);
    Ok(())
}

/// No relation leads to `user`.
fn players() -> Result<(HeteroGraph, ByType)> {
    let graph = HeteroGraph::builder()
        .nodes("user", 3)
        .nodes("game", 2)
        .nodes("genre", 1)
        .edges(("user", "plays", "game"), &[0, 1, 2], &[1, 0, 1])
        .edges(("game", "is", "genre"), &[0, 1], &[0, 0])
        .build()?;
    let rows = [("user", 3), ("game", 2), ("genre", 1)]
        .map(|(name, count)| (name.into(), randn(&[count, 2], count as u64)));
    Ok((graph, rows.into()))
}

fn hetero_layer(graph: &HeteroGraph, params: &mut Params) -> Result<HeteroGraphConv> {
    HeteroGraphConv::new(graph.relations(), Cross::Sum, params.scope(""), |_, scope| {
        SageConv::builder(2, 2).build(scope)
    })
}

#[test]
fn a_node_type_that_dropped_out_is_named() -> Result<()> {
    let ((graph, rows), mut params) = (players()?, Params::new(&device(), 0)?);
    let (layer, pass) = (hetero_layer(&graph, &mut params)?, params.eval());
    for relations in [&graph.relations()[..1], graph.relations()] {
        let hidden = layer.forward(&pass, relations, &rows)?;
        assert_fails(layer.forward(&pass, relations, &hidden), "no rows for node type `user`");
        assert_fails(layer.forward(&pass, relations, &hidden), "pass_through(true)");
    }
    assert_fails(layer.forward(&pass, graph.relations(), &ByType::new()), "`user`");

    // Leaving out a destination type is still the way to skip the relations into it.
    let some = rows.into_iter().filter(|(name, _)| name != "genre").collect();
    assert!(layer.forward(&pass, graph.relations(), &some)?.keys().eq(["game"]));
    Ok(())
}

#[test]
fn a_type_that_is_passed_through_reaches_the_next_layer_also_on_blocks() -> Result<()> {
    let ((graph, rows), mut params) = (players()?, Params::new(&device(), 0)?);
    let (layer, pass) = (hetero_layer(&graph, &mut params)?.pass_through(true), params.eval());
    let hidden = layer.forward(&pass, graph.relations(), &rows)?;
    assert_eq!(values(&hidden["user"]), values(&rows["user"]));
    let want = layer.forward(&pass, graph.relations(), &hidden)?;

    // The first block reads all three users, and gives rows only for the one who plays game 0.
    let (first, sampler) = (Ids::new(&[0])?, NeighborSampler::new(&graph, &[usize::MAX; 2]));
    let blocks = sampler.sample(&[("game", &first), ("genre", &first)], 0)?;
    let gather = |(name, rows): (&String, &Tensor)| {
        Ok((name.clone(), rows.gather(blocks[0].src_nodes(name)?)?))
    };
    let inputs = rows.iter().map(gather).collect::<Result<ByType>>()?;
    let got =
        blocks.iter().try_fold(inputs, |rows, own| layer.forward(&pass, own.relations(), &rows))?;
    for name in ["game", "genre"] {
        assert_close(&got[name], &want[name].gather(&first)?, 1e-6, name);
    }
    Ok(())
}
