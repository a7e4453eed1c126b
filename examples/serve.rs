//! Serves a GAT that was trained in DGL, from its `state_dict` file, with no Python.
//!
//!     cargo run --release --example serve WEIGHTS.pt GRAPH.bin [LOGITS.safetensors]
//!
//! The model is two `GATConv`s in `layers`, with an ELU between them and the mean of the second
//! one's heads as its logits. The graph needs the feature `feat`, and is used as it is.

use std::error::Error;

use fusegraph::nn::{Conv, GatConv, Params};
use fusegraph::{Device, Ids, io};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [weights, graph, out @ ..] = &args[..] else {
        return Err("usage: serve WEIGHTS.pt GRAPH.bin [LOGITS.safetensors]".into());
    };
    let (device, state) = (Device::auto()?, io::load_tensors(weights)?);

    // The stored shapes tell each layer's sizes.
    let mut params = Params::new(&device, 0)?;
    let mut layer = |name: &str| -> Result<GatConv, Box<dyn Error>> {
        let shape = |part| state.get(&format!("{name}.{part}")).map(|tensor| tensor.shape());
        let (Some(&[_, from]), Some(&[_, heads, to])) = (shape("fc.weight"), shape("attn_l"))
        else {
            return Err(format!("{weights} holds no GATConv named {name}").into());
        };
        Ok(GatConv::builder(from, to).heads(heads).build(params.scope(name))?)
    };
    let (first, second) = (layer("layers.0")?, layer("layers.1")?);
    params.load(&state)?;

    let graph = io::load(graph)?.graphs.pop().ok_or("the file holds no graph")?;
    let (edges, pass) = (graph.sole_relation()?, params.eval());
    let features = graph.nodes(edges.dst_type())?.get("feat")?.to(&device)?;
    let hidden = first.forward(&pass, edges, &features)?.elu()?.flatten()?;
    let logits = second.forward(&pass, edges, &hidden)?.mean(1)?;

    let classes = Ids::from_tensor(&logits.argmax(1)?)?;
    println!("the first classes: {:?}", classes.iter().take(10).collect::<Vec<_>>());
    if let [path] = out {
        io::save_safetensors(path, &[("logits".into(), logits)].into())?;
    }
    Ok(())
}
