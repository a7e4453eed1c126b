//! Predicts held-out citations of Cora from GraphSAGE embeddings, scored with `u_dot_v`.
//!
//!     cargo run --release --example link_prediction

use fusegraph::builtin::u_dot_v;
use fusegraph::nn::{Conv, Params, Pass, SageConv, metrics};
use fusegraph::optim::Optimizer;
use fusegraph::sample::negative_edges;
use fusegraph::{DType, Device, Ids, Relation, Result, Rng, Tensor, io};

/// The scores of `edges` and of as many random ones, and their labels.
fn scores(h: &Tensor, edges: &Relation, seed: u64) -> Result<(Tensor, Ids)> {
    let real = edges.apply_edges(u_dot_v(h, h))?;
    let random = negative_edges(edges, 1, seed)?.apply_edges(u_dot_v(h, h))?;
    let labels: Vec<u8> =
        [1, 0].into_iter().flat_map(|label| vec![label; edges.num_edges()]).collect();
    Ok((Tensor::concat(&[&real, &random], 0)?.reshape(&[labels.len()])?, Ids::new(&labels)?))
}

fn main() -> Result<()> {
    let (device, graph) = (Device::auto()?, io::cora()?.graphs.remove(0));
    let (count, features) = (graph.num_nodes(), graph.nodes("_N")?.get("feat")?.to(&device)?);

    // Both directions of a held-out link leave the training graph.
    let mut links: Vec<_> = graph.sole_relation()?.edges().filter(|(src, dst)| src < dst).collect();
    Rng::new(0).shuffle(&mut links);
    let [test, train] = <[_; 2]>::from(links.split_at(links.len() / 10)).map(|links| {
        let (src, dst): (Vec<_>, Vec<_>) =
            links.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).unzip();
        Relation::new(count, count, &src, &dst)
    });
    let (test, train) = (test?, train?);

    let mut params = Params::new(&device, 0)?;
    let first = SageConv::builder(features.shape()[1], 32).build(params.scope("first"))?;
    let second = SageConv::builder(32, 32).build(params.scope("second"))?;
    let embed = |pass: &Pass| {
        second.forward(pass, &train, &first.forward(pass, &train, &features)?.relu()?)
    };

    let mut adam = Optimizer::adam(0.01);
    for step in 1..=100 {
        let pass = params.train()?;
        let (logits, labels) = scores(&embed(&pass)?, &train, step)?;
        let loss = logits
            .binary_cross_entropy_with_logits(&labels.to_tensor(&device)?.cast(DType::F32)?)?;
        adam.step(&mut params, pass.backward(&loss)?)?;
    }
    let (logits, labels) = scores(&embed(&params.eval())?, &test, 0)?;
    println!("test ROC-AUC {:.3}", metrics::roc_auc(&logits, &labels)?);
    Ok(())
}
