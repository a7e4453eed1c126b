//! Our side of `benches/workflows.py`. Prints the median milliseconds of one piece of work.

#[path = "../examples/treebank/conllu.rs"]
#[allow(dead_code, reason = "only the trees are needed, not the words")]
mod conllu;

use std::time::Instant;

use fusegraph::nn::{GatConv, HeteroGraphConv, Params};
use fusegraph::sample::{NeighborSampler, shuffled_batches};
use fusegraph::{Cross, Device, HeteroGraph, Ids, Result, Tensor, io};

fn median_ms<T>(items: impl Iterator<Item = T>, work: impl Fn(T) -> Result<()>) -> Result<f64> {
    let timed = |item| {
        let start = Instant::now();
        work(item).map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    let mut times = items.map(timed).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

/// Batching 32 sentences, and two hetero GAT layers on them.
fn treebank(path: &str) -> Result<f64> {
    let graphs = conllu::read(path.as_ref())?.into_iter().map(|words| {
        let mut graph = conllu::graph(&words)?;
        graph
            .nodes_mut("word")?
            .insert("h", Tensor::randn(&[words.len(), 64], 0, &Device::cpu())?)?;
        Ok(graph)
    });
    let (graphs, mut params) =
        (graphs.collect::<Result<Vec<_>>>()?, Params::new(&Device::cpu(), 0)?);
    let mut layer = |name| {
        HeteroGraphConv::new(graphs[0].relations(), Cross::Sum, params.scope(name), |_, scope| {
            GatConv::builder(64, 16).heads(4).build(scope)
        })
    };
    let layers = [layer("first")?, layer("second")?];
    median_ms(graphs.chunks_exact(32), |members| {
        let (batch, pass) = (HeteroGraph::batch(members)?, params.eval());
        let apply = |h, layer: &HeteroGraphConv| {
            layer.forward(&pass, batch.relations(), &[("word".into(), h)].into())?["word"]
                .flatten()?
                .elu()
        };
        layers.iter().try_fold(batch.nodes("word")?.get("h")?.clone(), apply).map(drop)
    })
}

/// Two blocks of fan-out 10 for 1,024 seeds.
fn sampling(path: &str) -> Result<f64> {
    let graph = io::load(path)?.graphs.remove(0);
    let (sampler, nodes) = (
        NeighborSampler::new(&graph, &[10, 10]),
        Ids::new(&(0..graph.num_nodes()).collect::<Vec<_>>())?,
    );
    median_ms((0..100).zip(shuffled_batches(&nodes, 1024, 0)?), |(seed, seeds)| {
        sampler.sample(&[("_N", &seeds)], seed).map(drop)
    })
}

fn main() -> Result<()> {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [work, path, ..] if work == "treebank" => println!("{}", treebank(path)?),
        [work, path, ..] if work == "sampling" => println!("{}", sampling(path)?),
        _ => eprintln!("benches/workflows.py runs this"),
    }
    Ok(())
}
