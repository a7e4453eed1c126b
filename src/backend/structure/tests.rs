//! Structure that a GPU builds equals the host's, on seeded graphs.

use std::sync::Arc;

use crate::backend::{Buffer, IdList, Item, Split, Tile, Work};
use crate::topology::{Batch, Tiling, Topology};
use crate::{DType, Device, End, Result, Rng, Tensor};

type Edges = (Vec<u32>, Vec<u32>);

/// `FUSEGRAPH_STRUCTURES` sets how many graphs are drawn.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FUSEGRAPH_STRUCTURES").map_or(24, |count| count.parse().unwrap())
}

/// Relations over the same nodes, with some of: dense blocks, repeated edges, scattered edges, hubs,
/// and nodes without edges. Every 25th is large.
fn draw(seed: u64) -> ([usize; 2], Vec<Edges>) {
    let (mut rng, scale) = (Rng::new(seed), if seed % 25 == 24 { 300 } else { 1 });
    let longest = [6, 30, 60, if seed > 24 { 600 } else { 20 }][rng.below(4)];
    let blocks = 1 + rng.below(if longest < 600 { 6 * scale } else { 3 });
    let sides: Vec<_> = (0..blocks).map(|_| [0; 2].map(|_| 1 + rng.below(longest))).collect();
    let spare = [0, 0, 3, 700 * scale][rng.below(4)];
    let counts = [0, 1].map(|end| sides.iter().map(|sides| sides[end]).sum::<usize>() + spare);
    let density = [0.05, 0.3, 0.6, 1.0][rng.below(4)];
    let relation = |_| {
        let (mut edges, mut first) = (Vec::new(), [0, 0]);
        for &[columns, rows] in &sides {
            let pairs = (0..columns * rows).filter(|_| rng.uniform() < density);
            edges.extend(pairs.map(|pair| (first[0] + pair % columns, first[1] + pair / columns)));
            first = [first[0] + columns, first[1] + rows];
        }
        for _ in 0..[0, 0, 2][rng.below(3)].min(edges.len()) {
            edges.push(edges[rng.below(edges.len())]);
        }
        let (strays, hub) = ([0, 0, 0, 3, 400 * scale][rng.below(5)], rng.below(3));
        for _ in 0..strays {
            let [src, dst] = [0, 1].map(|end| if hub == end { 0 } else { rng.below(counts[end]) });
            edges.push((src, dst));
        }
        rng.shuffle(&mut edges);
        edges.into_iter().map(|(src, dst)| (src as u32, dst as u32)).unzip()
    };
    (counts, (0..1 + seed % 3).map(relation).collect())
}

fn on_host(counts: [usize; 2], (src, dst): &Edges) -> Arc<Topology> {
    Topology::new(counts[0], counts[1], src.clone(), dst.clone()).unwrap().into()
}

fn on_device(
    device: &Device,
    counts: [usize; 2],
    relations: &[Edges],
) -> Result<Vec<Arc<Topology>>> {
    let place = |ids: &Vec<u32>| Tensor::from_vec(ids.clone(), &[ids.len()], device).unwrap();
    let tensors: Vec<_> = relations.iter().map(|(src, dst)| [src, dst].map(place)).collect();
    let views: Vec<_> = tensors.iter().map(|ends| ends.each_ref().map(Tensor::as_ends)).collect();
    Ok(Topology::surveyed(device, counts, &views)?
        .into_iter()
        .map(|own| own.unwrap().into())
        .collect())
}

fn read<T: bytemuck::Pod>(buffer: &Buffer, count: usize) -> Result<Vec<T>> {
    let (mut values, view) = (vec![T::zeroed(); count], buffer.view(0, DType::U8, usize::MAX));
    buffer.device().download(view, bytemuck::cast_slice_mut(&mut values)).map(|()| values)
}

/// The items in row order and the splits, without padding.
fn schedule(work: &Work) -> Result<(Vec<Item>, Vec<Split>)> {
    let mut items: Vec<Item> = read(&work.items, work.num_items)?;
    items.retain(|item| item.row != u32::MAX);
    items.sort_unstable();
    let splits = work.splits.as_ref().map(|splits| read::<Split>(splits, work.num_splits));
    Ok((items, splits.transpose()?.into_iter().flatten().filter(|split| split.count > 0).collect()))
}

fn assert_same_walks(got: &Topology, want: &Topology, device: &Device, seed: u64) -> Result<()> {
    assert!(got.is_built_on(device) && !want.is_built_on(device));
    for end in End::BOTH {
        let (sorted, adjacency) = (got.sorted(device, end)?, want.adjacency(end)?);
        assert_eq!(sorted.offsets.download()?, adjacency.offsets, "seed {seed}");
        assert_eq!(sorted.neighbors.download()?, *adjacency.neighbors, "seed {seed}");
        assert_eq!(got.edge_order(device, end, 1)?.download()?, *adjacency.edges, "seed {seed}");
        assert_eq!(
            got.end_on(device, end)?.download()?,
            **want.endpoints("test", end)?,
            "seed {seed}"
        );
        assert_eq!(got.degree_facts(end)?, want.degree_facts(end)?, "seed {seed}");
        let [got, want] = [got, want].map(|own| schedule(&*own.work(device, end, 1)?));
        assert_eq!(got?, want?, "seed {seed}");
    }
    Ok(())
}

/// The tiles, their masks, and the edges of each relation that they leave.
type Contents = (Vec<Tile>, Vec<u32>, Vec<Option<[Vec<u32>; 2]>>);

fn tiling(relations: &[Arc<Topology>], device: &Device) -> Result<Option<Contents>> {
    let contents = |tiling: Arc<Tiling>| {
        let ends =
            |rest: &Arc<Topology>| rest.ends_on(device).unwrap().each_ref().map(IdList::download);
        let rest =
            tiling.rest.iter().map(|rest| rest.as_ref().map(|rest| ends(rest).map(Result::unwrap)));
        Ok((tiling.tiles.list.clone(), tiling.tiles.masks.download()?, rest.collect()))
    };
    Topology::tiling(&relations.iter().collect::<Vec<_>>(), device)?.map(contents).transpose()
}

fn open() -> Result<Device> {
    Device::cuda(0).inspect(|device| device.set_pooling(false))
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_structure_from_edges_equals_the_hosts() -> Result<()> {
    let (device, mut seen) = (open()?, [false; 4]);
    for seed in seeds() {
        let (counts, relations) = draw(seed);
        let built = on_device(&device, counts, &relations)?;
        let hosts: Vec<_> = relations.iter().map(|edges| on_host(counts, edges)).collect();
        assert_same_walks(&built[0], &hosts[0], &device, seed)?;
        let want = tiling(&hosts, &device)?;
        assert_eq!(tiling(&built, &device)?, want, "seed {seed}");
        // Turned round, the relations have no survey yet.
        let [built, turned] = [built, hosts.clone()]
            .map(|all| all.iter().map(Topology::reversed).collect::<Vec<_>>());
        assert_eq!(tiling(&built, &device)?, tiling(&turned, &device)?, "seed {seed}");
        seen[want.map_or(0, |want| 1 + usize::from(want.2.iter().any(Option::is_some)))] = true;
        seen[3] |= hosts[0].work(&device, End::Dst, 1)?.slots > 0;
    }
    assert_eq!(seen, [true; 4], "graphs without tiles, with only tiles, with both, and with hubs");
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the simulator"]
fn gpu_structure_from_members_equals_the_hosts() -> Result<()> {
    let device = open()?;
    let corpus: Vec<_> =
        seeds().take(20).map(draw).map(|(counts, all)| on_host(counts, &all[0])).collect();
    for seed in seeds().step_by(3) {
        let (mut rng, mut batch) = (Rng::new(seed), Batch::with_capacity(0));
        (0..1 + rng.below(5)).try_for_each(|_| batch.push(&corpus[rng.below(corpus.len())]))?;
        let batch = Arc::new(batch.finish()?);
        let [src, dst] = End::BOTH.map(|end| batch.endpoints("test", end).unwrap().to_vec());
        assert_same_walks(&batch, &on_host(batch.counts(), &(src, dst)), &device, seed)?;
        let batch = [batch];
        assert_eq!(tiling(&batch, &device)?, tiling(&batch, &Device::cpu())?, "seed {seed}");
        if seed % 2 == 1 {
            device.release_cached();
        }
    }
    Ok(())
}
