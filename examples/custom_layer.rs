//! A layer that no one wrote a kernel for. It is fused all the same, and so is its gradient.
//!
//!     cargo run --release --example custom_layer

use fusegraph::nn::{Conv, Init, Inputs, Param, Params, Pass};
use fusegraph::{Device, Expr, Relation, Result, Tensor, io, shared, u, v};

/// Attends to the neighbours that are near in a learned metric.
struct NearAttention(Param);

impl NearAttention {
    fn score(&self, pass: &Pass, src: &Tensor, dst: &Tensor) -> Result<Expr> {
        Ok(-(u(src) - v(dst)).abs().dot(shared(pass.get(self.0)?).exp()))
    }
}

impl Conv for NearAttention {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        relation.attend(self.score(pass, inputs.src(), &inputs.dst(relation)?)?, u(inputs.src()))
    }
}

fn main() -> Result<()> {
    let graph = io::cora()?.graphs[0].to(&Device::auto()?)?;
    let (cites, x) = (graph.sole_relation()?, graph.nodes("_N")?.get("feat")?);
    let mut params = Params::new(x.device(), 0)?;
    let layer = NearAttention(params.scope("near").param(
        "metric",
        &x.shape()[1..],
        Init::Constant(0.0),
    )?);

    let pass = params.train()?;
    println!("{}", cites.explain(Some(layer.score(&pass, x, x)?), u(x))?);
    let loss = layer.forward(&pass, cites, x)?.mse(x)?;
    println!("gradient {:?}", pass.backward(&loss)?.named(&params, "near.metric")?);
    Ok(())
}
