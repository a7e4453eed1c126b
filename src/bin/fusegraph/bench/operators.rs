//! The benchmark's operators, as defined in `benches/peer_ops.py`, written as a user would.

use std::path::Path;

use fusegraph::nn::BiaffineAttention;
use fusegraph::{
    DType, Device, Expr, Reduce, Relation, Tape, Tensor, attend_each, io, shared, u, v,
};

use super::workloads::Workload;
use crate::Result;

const SLOPE: f64 = 0.2;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Op {
    /// softmax([h_u;1] A [h_v;1]) weighs h_u
    Biaffine,
    /// softmax(leaky_relu(left_u + right_v)) weighs x_u
    Gat,
    /// softmax(a . leaky_relu(x_u + y_v)) weighs x_u
    Gatv2,
    /// softmax(k_u . q_v / sqrt(width)) weighs v_u
    Dot,
    /// softmax(-|x_u - y_v|^2 / sqrt(width)) weighs x_u
    Distance,
    /// The sum of x_u
    Spmm,
}

/// An operator with its inputs, and an upstream gradient for each relation.
pub struct Problem {
    op: Op,
    inputs: Vec<Tensor>,
    upstream: Vec<Tensor>,
}

/// The tensors that a training step gives.
pub struct Step {
    pub outputs: Vec<Tensor>,
    pub gradients: Vec<Tensor>,
}

impl Op {
    /// Each input's name, shape and standard deviation.
    fn inputs(
        self,
        nodes: usize,
        heads: usize,
        width: usize,
    ) -> Vec<(&'static str, Vec<usize>, f64)> {
        let rows = |name| (name, vec![nodes, heads, width], 1.0);
        match self {
            Self::Biaffine => vec![
                ("h", vec![nodes, width], 1.0),
                ("a", vec![width + 1; 2], 1.0 / (width + 1) as f64),
            ],
            Self::Gat => vec![
                rows("x"),
                ("left", vec![nodes, heads], 1.0),
                ("right", vec![nodes, heads], 1.0),
            ],
            Self::Gatv2 => {
                vec![rows("x"), rows("y"), ("a", vec![heads, width], (width as f64).powf(-0.5))]
            }
            Self::Dot => vec![rows("q"), rows("k"), rows("v")],
            Self::Distance => vec![rows("x"), rows("y")],
            Self::Spmm => vec![("x", vec![nodes, heads * width], 1.0)],
        }
    }

    /// The score, if there is one, and the message.
    fn message(self, inputs: &[Tensor]) -> fusegraph::Result<(Option<Expr>, Expr)> {
        let x = &inputs[0];
        let scale = (x.shape()[x.shape().len() - 1] as f64).powf(-0.5);
        let score = match self {
            Self::Biaffine => BiaffineAttention::score(x, x, &inputs[1])?,
            Self::Gat => {
                let shape = [x.shape()[0], x.shape()[1], 1];
                (u(&inputs[1].reshape(&shape)?) + v(&inputs[2].reshape(&shape)?)).leaky_relu(SLOPE)
            }
            Self::Gatv2 => (u(x) + v(&inputs[1])).leaky_relu(SLOPE).dot(shared(&inputs[2])),
            Self::Dot => return Ok((Some(u(&inputs[1]).dot(v(x)) * scale), u(&inputs[2]))),
            Self::Distance => (u(x) - v(&inputs[1])).square().sum() * -scale,
            Self::Spmm => return Ok((None, u(x))),
        };
        Ok((Some(score), u(x)))
    }
}

impl Problem {
    /// Draws the tensors, or reads them from `file`.
    pub fn new(
        op: Op,
        workload: &Workload,
        [heads, width]: [usize; 2],
        file: Option<&Path>,
        seed: u64,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        let stored = file.map(io::load_tensors).transpose()?;
        let mut seeds = seed.wrapping_mul(1 << 16)..;
        let mut tensor = |name: &str, shape: &[usize], deviation: f64| -> Result<Tensor> {
            let Some((stored, file)) = stored.as_ref().zip(file) else {
                let drawn = Tensor::randn(shape, seeds.next().unwrap_or(0), device)?;
                return Ok(
                    if deviation == 1.0 { drawn } else { drawn.mul(deviation)? }.cast(dtype)?
                );
            };
            let found = stored.get(name).filter(|tensor| tensor.shape() == shape);
            let found = found.ok_or_else(|| {
                format!("{}: there is no tensor `{name}` of shape {shape:?}", file.display())
            })?;
            Ok(found.cast(dtype)?.to(device)?)
        };
        let inputs = op.inputs(workload.num_nodes, heads, width).into_iter();
        let inputs = inputs
            .map(|(name, shape, deviation)| tensor(name, &shape, deviation))
            .collect::<Result<Vec<_>>>()?;
        let upstream = workload
            .relations
            .iter()
            .map(|(name, _)| tensor(&format!("{name}.upstream"), inputs[0].shape(), 1.0));
        Ok(Self { op, upstream: upstream.collect::<Result<_>>()?, inputs })
    }

    fn run(&self, relations: &[Relation], inputs: &[Tensor]) -> fusegraph::Result<Vec<Tensor>> {
        match self.op.message(inputs)? {
            (Some(score), message) => attend_each(relations, score, message),
            (None, message) => relations
                .iter()
                .map(|relation| relation.update_all(message.clone(), Reduce::Sum))
                .collect(),
        }
    }

    pub fn forward(&self, relations: &[Relation]) -> fusegraph::Result<Vec<Tensor>> {
        self.run(relations, &self.inputs)
    }

    /// Forward, and the gradient of every input.
    pub fn train(&self, relations: &[Relation]) -> fusegraph::Result<Step> {
        let tape = Tape::new();
        let inputs: Vec<Tensor> = self.inputs.iter().map(|input| tape.watch(input)).collect();
        let outputs = self.run(relations, &inputs)?;
        let gradients =
            tape.backward_from(&outputs.iter().zip(&self.upstream).collect::<Vec<_>>())?;
        let gradients = inputs
            .iter()
            .map(|input| gradients.get(input).cloned())
            .collect::<fusegraph::Result<_>>()?;
        Ok(Step { outputs, gradients })
    }

    /// The per-edge tensors of a materialized forward pass, if all are kept.
    pub fn materialized_bytes(&self, relations: &[Relation]) -> fusegraph::Result<u64> {
        let (score, message) = self.op.message(&self.inputs)?;
        relations
            .iter()
            .map(|relation| {
                Ok(relation.explain(score.clone(), message.clone())?.materialized_bytes())
            })
            .sum()
    }
}
