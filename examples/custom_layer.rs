//! A layer that no one wrote a kernel for. It is fused all the same, and so is its gradient.
//!
//!     cargo run --release --example custom_layer

use fusegraph::nn::{Conv, Init, Inputs, Linear, Module, Param, Params, Pass};
use fusegraph::optim::Optimizer;
use fusegraph::{Device, End, Expr, Ids, Relation, Result, Tensor, io, shared, u, v};

const HEADS: [usize; 2] = [4, 7];

/// Each head attends to the neighbours that are near in a learned metric.
struct NearAttention(Param);

impl NearAttention {
    /// `[heads, 1]` for each edge, from `[nodes, heads, width]`.
    fn score(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Expr> {
        let gaps = (u(inputs.src()) - v(&inputs.dst(relation)?)).abs();
        Ok(-gaps.dot(shared(pass.get(self.0)?).exp()))
    }
}

impl Conv for NearAttention {
    fn apply(&self, pass: &Pass, relation: &Relation, inputs: Inputs) -> Result<Tensor> {
        relation.attend(self.score(pass, relation, inputs)?, u(inputs.src()))
    }

    fn apply_with_attention(
        &self,
        pass: &Pass,
        relation: &Relation,
        inputs: Inputs,
    ) -> Result<(Tensor, Tensor)> {
        let weights = relation.edge_softmax(self.score(pass, relation, inputs)?, End::Dst)?;
        Ok((self.apply(pass, relation, inputs)?, weights.flatten()?))
    }
}

fn main() -> Result<()> {
    let graph = io::cora()?.graphs[0].add_self_loop()?.to(&Device::auto()?)?;
    let (cites, nodes) = (graph.sole_relation()?, graph.nodes("_N")?);
    let (x, train) = (nodes.get("feat")?, Ids::from_mask(nodes.get("train_mask")?)?);
    let labels = Ids::from_tensor(nodes.get("label")?)?.gather(&train)?;
    let (mut params, mut adam) = (Params::new(x.device(), 0)?, Optimizer::adam(0.05));
    let linear = Linear::builder(1433, HEADS[0] * HEADS[1]).build(params.scope("linear"))?;
    let layer = NearAttention(params.scope("near").param("metric", &HEADS, Init::Constant(0.0))?);
    let heads = |pass: &Pass| linear.forward(pass, x)?.reshape(&[nodes.rows(), HEADS[0], HEADS[1]]);

    for _ in 0..20 {
        let pass = params.train()?;
        let logits = layer.forward(&pass, cites, &heads(&pass)?)?.mean(1)?;
        let loss = logits.gather(&train)?.cross_entropy(&labels)?;
        adam.step(&mut params, pass.backward(&loss)?)?;
    }
    let pass = params.eval();
    let h = heads(&pass)?;
    println!("{}", cites.explain(Some(layer.score(&pass, cites, (&h).into())?), u(&h))?);
    println!("weights {:?}", layer.forward_with_attention(&pass, cites, &h)?.1);
    Ok(())
}
