//! Trains a two-layer GAT on the built-in Cora, or on a graph file with the same features.
//!
//!     cargo run --release --example gat [FILE]

use fusegraph::nn::{Conv, GatConv, Params, Pass, metrics};
use fusegraph::optim::Optimizer;
use fusegraph::{Device, Ids, Result, io};

fn main() -> Result<()> {
    let device = Device::auto()?;
    let dataset = std::env::args().nth(1).map_or_else(io::cora, io::load)?;
    let graph = dataset.graphs[0].remove_self_loop()?.add_self_loop()?;
    let (cites, nodes) = (graph.sole_relation()?, graph.nodes(&graph.node_types()[0])?);
    let features = nodes.get("feat")?.to(&device)?;
    let labels = Ids::from_tensor(nodes.get("label")?)?;
    let (train, test) =
        (Ids::from_mask(nodes.get("train_mask")?)?, Ids::from_mask(nodes.get("test_mask")?)?);
    let (train_labels, classes) = (labels.gather(&train)?, labels.iter().max().unwrap_or(0) + 1);

    let mut params = Params::new(&device, 0)?;
    let first = GatConv::builder(features.shape()[1], 8)
        .heads(8)
        .dropout(0.6)
        .build(params.scope("layers.0"))?;
    let second = GatConv::builder(64, classes).dropout(0.6).build(params.scope("layers.1"))?;
    let model = |pass: &Pass| {
        let hidden = first.forward(pass, cites, &features)?.elu()?.flatten()?;
        second.forward(pass, cites, &hidden)?.flatten()
    };

    let mut adam = Optimizer::adam(0.005).weight_decay(5e-4);
    for _ in 0..200 {
        let pass = params.train()?;
        let loss = model(&pass)?.gather(&train)?.cross_entropy(&train_labels)?;
        adam.step(&mut params, pass.backward(&loss)?)?;
    }
    let accuracy =
        metrics::accuracy(&model(&params.eval())?.gather(&test)?, &labels.gather(&test)?)?;
    println!("test accuracy {:.1}%", 100.0 * accuracy);
    Ok(())
}
