//! Our side of `benches/workflows.py`. Prints the median milliseconds of one piece of work.

#[path = "../examples/treebank/conllu.rs"]
#[allow(dead_code, reason = "only the trees are needed, not the words")]
mod conllu;

use std::time::Instant;

use fusegraph::nn::{GatConv, HeteroGraphConv, Params};
use fusegraph::sample::{NeighborSampler, shuffled_batches};
use fusegraph::{Cross, Device, HeteroGraph, Ids, Result, Tape, Tensor, io, u, v};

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

/// Prints the milliseconds of renumbering, and of a GAT step of 4 heads of 32 before and after it.
fn renumbering(path: &str) -> Result<()> {
    let (graph, device) = (io::load(path)?.graphs.remove(0), Device::auto()?);
    let step_ms = |graph: &HeteroGraph| {
        let rows = |width| Tensor::randn(&[graph.num_nodes(), 4, width], 0, &device);
        let (inputs, upstream) = ([rows(32)?, rows(1)?, rows(1)?], rows(32)?);
        median_ms(0..15, |_| {
            let tape = Tape::new();
            let [x, left, right] = inputs.each_ref().map(|input| tape.watch(input));
            let score = (u(&left) + v(&right)).leaky_relu(0.2);
            tape.backward_from(&[(&graph.sole_relation()?.attend(score, u(&x))?, &upstream)])?;
            device.synchronize()
        })
    };
    let (before, start) = (step_ms(&graph)?, Instant::now());
    let order = graph.sole_relation()?.community_order()?;
    let ordered = graph.node_subgraph(&[(&graph.node_types()[0], &order)])?;
    let once = start.elapsed().as_secs_f64() * 1e3;
    println!(
        "renumbering {once:.0} ms; a step {before:.3} ms before, {:.3} after",
        step_ms(&ordered)?
    );
    Ok(())
}

fn main() -> Result<()> {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [work, path, ..] if work == "treebank" => println!("{}", treebank(path)?),
        [work, path, ..] if work == "sampling" => println!("{}", sampling(path)?),
        [work, path, ..] if work == "renumbering" => renumbering(path)?,
        _ => eprintln!("benches/workflows.py runs this"),
    }
    Ok(())
}
