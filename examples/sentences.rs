//! Biaffine attention over a batch of sentence graphs, forward and backward, from node data alone.
//!
//!     cargo run --release --example sentences

use fusegraph::nn::{BiaffineAttention, Params};
use fusegraph::{Device, HeteroGraph, Result, Rng, Tensor};

/// A sentence in which each relation links a random 84% of the word pairs.
fn sentence(rng: &mut Rng) -> Result<HeteroGraph> {
    let words = 12 + rng.below(61);
    let mut builder = HeteroGraph::builder().nodes("word", words);
    for name in ["parent", "child", "sibling"] {
        let pairs = (0..words * words).filter(|_| rng.uniform() < 0.84);
        let (src, dst): (Vec<_>, Vec<_>) = pairs.map(|pair| (pair % words, pair / words)).unzip();
        builder = builder.edges(("word", name, "word"), &src, &dst);
    }
    builder.build()
}

fn main() -> Result<()> {
    let (device, mut rng) = (Device::auto()?, Rng::new(0));
    let sentences = (0..400).map(|_| sentence(&mut rng)).collect::<Result<Vec<_>>>()?;
    let batch = HeteroGraph::batch(&sentences)?;

    let mut params = Params::new(&device, 0)?;
    let layer = BiaffineAttention::new(300, params.scope("attention"))?;
    let pass = params.train()?;
    let h = pass.watch(&Tensor::randn(&[batch.num_nodes(), 300], 1, &device)?);

    // One output for each relation. They share the projection and the scores.
    let [parents, children, siblings] = &layer.forward_each(&pass, batch.relations(), &h)?[..]
    else {
        unreachable!("there are three relations")
    };
    let loss = parents.add(children)?.add(siblings)?.mse(&h)?;
    let gradients = pass.backward(&loss)?;

    println!("{} words and {} edges on {device}", batch.num_nodes(), batch.num_edges());
    println!("loss {:.4}, gradient {:?}", loss.item()?, gradients.get(&h)?);
    println!("peak memory {} MB", device.memory_stats().peak / 1_000_000);
    Ok(())
}
