//! Neighbour sampling, loaders and layer-wise inference.

use std::collections::{BTreeMap, HashSet};

use fusegraph::nn::{GatConv, HeteroGraphConv, Params};
use fusegraph::sample::{
    FeatureStore, GraphLoader, NeighborSampler, layerwise, negative_edges, overlap,
};
use fusegraph::{Block, Cross, DType, Device, Error, HeteroGraph, Ids, Result, Tensor};

use crate::common::*;

fn two_types(edges: usize) -> HeteroGraph {
    let mut builder = HeteroGraph::builder().nodes("user", 90).nodes("item", 60);
    let kinds = [
        (("user", "buys", "item"), 90, 60),
        (("item", "sold", "user"), 60, 90),
        (("user", "knows", "user"), 90, 90),
    ];
    for (seed, (names, sources, destinations)) in (0..).zip(kinds) {
        let (src, dst): (Vec<_>, Vec<_>) =
            random_relation(sources, destinations, edges, seed).edges().unzip();
        builder = builder.edges(names, &src, &dst);
    }
    builder.build().unwrap()
}

fn all(count: usize) -> Ids {
    Ids::new(&(0..count).collect::<Vec<_>>()).unwrap()
}

#[test]
fn every_subset_of_neighbours_is_equally_likely() -> Result<()> {
    // Chi-squared at p = 0.001: over the 35 subsets of 3 in 7, and over the edges of 70 in 100.
    for (degree, fanout, limit) in [(7, 3, 65.2), (100, 70, 148.2)] {
        let graph =
            HeteroGraph::homogeneous(degree, &(0..degree).collect::<Vec<_>>(), &vec![0; degree])?;
        let (sampler, mut counts) =
            (NeighborSampler::new(&graph, &[fanout]), BTreeMap::<Vec<usize>, f64>::new());
        for seed in 0..7000 {
            let mut edges: Vec<_> =
                sampler.sample(&[("_N", &all(1))], seed)?[0].edge_ids("_E")?.iter().collect();
            edges.sort();
            edges.dedup();
            assert_eq!(edges.len(), fanout);
            edges
                .chunks(if degree == 7 { 3 } else { 1 })
                .for_each(|cell| *counts.entry(cell.into()).or_default() += 1.0);
        }
        assert_eq!(counts.len(), if degree == 7 { 35 } else { 100 });
        let mean = counts.values().sum::<f64>() / counts.len() as f64;
        let variance = if degree == 7 { mean } else { mean * 0.3 };
        assert!(
            counts.values().map(|count| (count - mean).powi(2) / variance).sum::<f64>() < limit
        );
    }
    Ok(())
}

#[test]
fn batches_respect_fanouts_and_do_not_depend_on_threads() -> Result<()> {
    let (src, dst): (Vec<_>, Vec<_>) = random_relation(3000, 3000, 30_000, 0).edges().unzip();
    let large = HeteroGraph::homogeneous(3000, &src, &dst)?;
    let [one, five] = [1, 5].map(|threads| {
        let sample =
            || NeighborSampler::new(&large, &[3, 3]).sample(&[("_N", &all(2000))], 4).unwrap();
        let blocks =
            rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(sample);
        (blocks[0].src_nodes("_N").unwrap().clone(), blocks[0].edge_ids("_E").unwrap().clone())
    });
    assert_eq!(one, five);

    let sampler =
        NeighborSampler::new(&two_types(2000), &[4, 2]).relation_fanouts("knows", &[0, 1])?;
    assert_fails(sampler.sample(&[("user", &Ids::new(&[3, 3])?)], 0), "twice");
    let most = |block: &Block| {
        block
            .relations()
            .iter()
            .map(|r| r.in_degrees().into_iter().max().unwrap_or(0))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        sampler.sample(&[("user", &all(5))], 0)?.iter().map(most).collect::<Vec<_>>(),
        [[4, 4, 0], [0, 2, 1]]
    );
    Ok(())
}

#[test]
fn full_fanout_and_layerwise_inference_equal_the_whole_graph() -> Result<()> {
    let (graph, device) = (two_types(300), fresh_device());
    let mut params = Params::new(&device, 0)?;
    let mut build = |name| {
        HeteroGraphConv::new(graph.relations(), Cross::Sum, params.scope(name), |_, scope| {
            GatConv::builder(64, 64).build(scope)
        })
    };
    let layers = [build("a")?, build("b")?];
    let apply = |layer: usize, relations: &_, rows: &_| -> Result<BTreeMap<String, Tensor>> {
        layers[layer]
            .forward(&params.eval(), relations, rows)?
            .into_iter()
            .map(|(name, rows)| Ok((name, rows.flatten()?)))
            .collect()
    };
    let host = BTreeMap::from([("user", 90), ("item", 60)].map(|(name, count)| {
        (name.to_string(), Tensor::randn(&[count, 64], count as u64, &Device::cpu()).unwrap())
    }));
    let on_device = |pick: &dyn Fn(&str, &Tensor) -> Result<Tensor>| {
        host.iter()
            .map(|(name, rows)| Ok((name.clone(), pick(name, rows)?.to(&device)?)))
            .collect::<Result<_>>()
    };
    let want = apply(
        1,
        graph.relations(),
        &apply(0, graph.relations(), &on_device(&|_, rows| Ok(rows.clone()))?)?,
    )?
    .remove("item")
    .unwrap();

    let seeds = Ids::new(&[41, 7, 8])?;
    let sampler = NeighborSampler::new(&graph, &[usize::MAX; 2]).device(&device)?;
    let blocks = sampler.sample(&[("item", &seeds)], 0)?;
    let hidden = apply(
        0,
        blocks[0].relations(),
        &on_device(&|name, rows| rows.gather(blocks[0].src_nodes(name)?))?,
    )?;
    assert_close(
        &apply(1, blocks[1].relations(), &hidden)?["item"],
        &want.gather(&seeds)?,
        1e-5,
        "sampled",
    );

    device.set_memory_limit(Some((device.memory_stats().live as u64 + 60_000).into()));
    let mut sizes = HashSet::new();
    let got = (0..2).try_fold(host.clone(), |rows, layer| {
        layerwise(&graph, &rows, &device, |block, rows| {
            apply(layer, block.relations(), rows)
                .inspect(|_| _ = sizes.insert(block.dst_nodes("item").unwrap().len()))
        })
    })?;
    assert!(!sizes.contains(&60), "the budget forces smaller blocks");
    device.set_memory_limit(None);
    assert_close(&got["item"], &want, 1e-5, "layer by layer");
    Ok(())
}

#[test]
fn target_edges_and_their_reverses_are_left_out() -> Result<()> {
    let builder = HeteroGraph::builder().nodes("user", 2).nodes("item", 2).edges(
        ("user", "buys", "item"),
        &[0, 1, 0],
        &[1, 1, 0],
    );
    let graph = builder.edges(("item", "sold", "user"), &[1, 1, 0], &[1, 0, 0]).build()?;
    let batch =
        NeighborSampler::new(&graph, &[9, 9]).sample_edges("buys", &Ids::new(&[0])?, 5, 0)?;
    let kept = |name| batch.blocks[0].edge_ids(name).unwrap().iter().collect::<HashSet<_>>();
    assert_eq!((kept("buys"), kept("sold")), ([1, 2].into(), [0, 2].into()));
    let last = &batch.blocks[1];
    let ends = |(src, dst)| {
        (
            last.dst_nodes("user").unwrap().iter().nth(src),
            last.dst_nodes("item").unwrap().iter().nth(dst),
        )
    };
    assert_eq!(batch.positive.edges().map(ends).collect::<Vec<_>>(), [(Some(0), Some(1))]);
    assert_eq!(batch.negative.edges().map(|edge| ends(edge).0).collect::<Vec<_>>(), [Some(0); 5]);
    let spread = negative_edges(graph.relation("buys")?, 1000, 0)?.in_degrees();
    assert!(spread[0].abs_diff(spread[1]) < 200 && spread[0] + spread[1] == 3000);
    Ok(())
}

#[test]
fn a_loader_visits_each_graph_once_in_a_new_order() -> Result<()> {
    let loader = GraphLoader::new(
        (1..=7).map(|nodes| HeteroGraph::homogeneous(nodes, &[0], &[0])).collect::<Result<_>>()?,
        3,
    );
    let [first, second] = [0, 1].map(|seed| {
        let members =
            loader.epoch(seed).unwrap().map(Result::unwrap).flat_map(|(batch, members)| {
                assert_eq!(
                    batch.batch_num_nodes("_N").unwrap(),
                    members.iter().map(|index| index + 1).collect::<Vec<_>>()
                );
                members.iter().collect::<Vec<_>>()
            });
        members.collect::<Vec<_>>()
    });
    assert_ne!(first, second);
    assert_eq!((first.len(), first.into_iter().collect::<HashSet<_>>().len()), (7, 7));
    Ok(())
}

#[test]
fn overlap_keeps_the_order_and_stops_at_an_error() {
    let mut seen = Vec::new();
    let prepare =
        |item| if item == 5 { Err(Error::invalid("test", "item five")) } else { Ok(item * 2) };
    let consume = |item| {
        seen.push(item);
        Ok(())
    };
    assert_fails(overlap(0u64.., prepare, consume), "item five");
    assert_eq!(seen, [0, 2, 4, 6, 8]);
}

#[test]
fn a_feature_store_gives_the_same_rows_however_many_it_caches() -> Result<()> {
    let (graph, device) = (two_types(400), fresh_device());
    device.set_pooling(false);
    let sampler = NeighborSampler::new(&graph, &[3]).device(&device)?;
    let blocks = sampler.sample(&[("item", &all(20))], 0)?;
    let uses = graph.relation("buys")?.out_degrees();
    // Rows are moved in pieces of 16, 8, 4, 2 and 1 bytes.
    let kinds =
        [(DType::F32, 12), (DType::F64, 3), (DType::F32, 7), (DType::F16, 9), (DType::I8, 21)];
    for (dtype, width) in kinds {
        let rows = Tensor::randn(&[90, width], 0, &Device::cpu())?.mul(20.0)?.cast(dtype)?;
        let row_bytes = width * dtype.size();
        for (bytes, cached) in [(0, 0), (360 + 30 * row_bytes, 30), (90 * row_bytes, 90)] {
            let before = device.memory_stats().live;
            let store =
                FeatureStore::builder(&rows).cache_bytes(bytes).uses(&uses).build(&device)?;
            if on_cuda() {
                assert_eq!(
                    (store.cached_rows(), device.memory_stats().live - before),
                    (cached, bytes)
                );
            }
            for ids in [blocks[0].src_nodes("user")?, &all(90), &all(0)] {
                let got = store.gather(ids)?;
                assert_eq!((got.device(), got.shape()), (&device, &[ids.len(), width][..]));
                assert_eq!(
                    got.to_bytes()?,
                    rows.gather(&Ids::new(&ids.iter().collect::<Vec<_>>())?)?.to_bytes()?
                );
            }
            assert_fails(store.gather(&Ids::new(&[90])?), "row 90 is out of range");
        }
        assert_fails(FeatureStore::builder(&rows).uses(&[1]).build(&device), "1 uses for 90 rows");
    }
    Ok(())
}
