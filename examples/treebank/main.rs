//! Learns part-of-speech tags by attention over each word's parent, children and siblings.
//!
//!     cargo run --release --example treebank FILE.conllu
//!
//! The last tenth of the sentences is held out.

mod conllu;

use std::collections::BTreeMap;
use std::error::Error;

use fusegraph::nn::{Embedding, GatConv, HeteroGraphConv, Linear, Module, Params, Pass, metrics};
use fusegraph::optim::Optimizer;
use fusegraph::sample::GraphLoader;
use fusegraph::{Cross, Device, HeteroGraph, Ids};

const SUFFIXES: usize = 4;

/// A number for each distinct text.
fn number(known: &mut BTreeMap<String, usize>, text: String) -> usize {
    let next = known.len();
    *known.entry(text).or_insert(next)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args().nth(1).ok_or("usage: treebank FILE.conllu")?;
    let (mut pieces, mut tags, mut graphs) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for words in conllu::read(path.as_ref())? {
        // A word is known by its last 1, 2, 3 and 20 letters.
        let suffixes = words.iter().flat_map(|word| {
            [1, 2, 3, 20].map(|len| {
                format!("{len}{}", word.form.chars().rev().take(len).collect::<String>())
            })
        });
        let suffixes =
            Ids::new(&suffixes.map(|suffix| number(&mut pieces, suffix)).collect::<Vec<_>>())?;
        let labels = Ids::new(
            &words.iter().map(|word| number(&mut tags, word.tag.clone())).collect::<Vec<_>>(),
        )?;
        let mut graph = conllu::graph(&words)?;
        graph.nodes_mut("word")?.insert(
            "suffixes",
            suffixes.to_tensor(&Device::cpu())?.reshape(&[words.len(), SUFFIXES])?,
        )?;
        graph.nodes_mut("word")?.insert("tag", labels.to_tensor(&Device::cpu())?)?;
        graphs.push(graph);
    }
    let test = HeteroGraph::batch(&graphs.split_off(graphs.len() * 9 / 10))?;

    let mut params = Params::new(&Device::auto()?, 0)?;
    let embedding = Embedding::new(pieces.len(), 64, params.scope("embedding"))?;
    let layers = ["first", "second"].map(|name| {
        HeteroGraphConv::new(test.relations(), Cross::Sum, params.scope(name), |_, scope| {
            GatConv::builder(64, 16).heads(4).dropout(0.2).build(scope)
        })
    });
    let (layers, output) = (
        layers.into_iter().collect::<Result<Vec<_>, _>>()?,
        Linear::builder(64, tags.len()).build(params.scope("output"))?,
    );
    let model = |pass: &Pass, batch: &HeteroGraph| {
        let (words, count) = (batch.nodes("word")?, batch.num_nodes());
        let suffixes = Ids::from_tensor(&words.get("suffixes")?.reshape(&[count * SUFFIXES])?)?;
        let mut h = embedding.forward(pass, &suffixes)?.reshape(&[count, SUFFIXES, 64])?.mean(1)?;
        for layer in &layers {
            h = h
                .add(
                    &layer.forward(
                        pass,
                        batch.relations(),
                        &[("word".into(), h.clone())].into(),
                    )?["word"]
                        .flatten()?,
                )?
                .elu()?;
        }
        Ok::<_, fusegraph::Error>((output.forward(pass, &h)?, Ids::from_tensor(words.get("tag")?)?))
    };

    let (loader, mut adam) = (GraphLoader::new(graphs, 32), Optimizer::adam(0.01));
    for epoch in 1..=6 {
        for batch in loader.epoch(epoch)? {
            let pass = params.train()?;
            let (logits, labels) = model(&pass, &batch?.0)?;
            adam.step(&mut params, pass.backward(&logits.cross_entropy(&labels)?)?)?;
        }
        let (logits, labels) = model(&params.eval(), &test)?;
        println!(
            "epoch {epoch}: test accuracy {:.1}%",
            100.0 * metrics::accuracy(&logits, &labels)?
        );
    }
    Ok(())
}
