//! The multilayer perceptron.

use super::{Activation, ExprModule, LayerNorm, Linear, Module, Pass, Scope};
use crate::{Expr, Result, Tensor};

/// Linear layers with an activation between them, for a tensor's rows or an expression's edges.
///
/// Its parameters have the names that a `torch.nn.Sequential` of the same steps gives them:
/// `0.weight`, `0.bias`, `2.weight` and so on.
#[derive(Clone, Debug)]
pub struct Mlp {
    steps: Vec<Step>,
}

#[derive(Clone, Debug)]
enum Step {
    Linear(Linear),
    Activation(Activation),
    Norm(LayerNorm),
}

builder! {
    /// Starts a network from `in_width` to `out_width` features.
    Mlp::builder(in_width: usize, out_width: usize) -> MlpBuilder {
        /// The width of each hidden layer.
        hidden: Vec<usize> = Vec::new(),
        /// What follows each linear layer but the last.
        activation: Activation = Activation::Relu,
        /// Whether the activation follows the last one too.
        activate_output: bool = false,
        /// Whether the last linear layer has a bias. The others always do.
        output_bias: bool = true,
        /// Whether a [`LayerNorm`] is the last step.
        layer_norm: bool = false,
    }
}

impl MlpBuilder {
    /// Adds the parameters to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<Mlp> {
        let (mut steps, mut from) = (Vec::new(), self.in_width);
        for (index, &to) in self.hidden.iter().chain([&self.out_width]).enumerate() {
            let is_hidden = index < self.hidden.len();
            let linear = Linear::builder(from, to).bias(is_hidden || self.output_bias);
            steps.push(Step::Linear(linear.build(scope.scope(&steps.len().to_string()))?));
            if is_hidden || self.activate_output {
                steps.push(Step::Activation(self.activation));
            }
            from = to;
        }
        if self.layer_norm {
            steps.push(Step::Norm(LayerNorm::new(from, scope.scope(&steps.len().to_string()))?));
        }
        Ok(Mlp { steps })
    }
}

impl Module for Mlp {
    fn forward(&self, pass: &Pass, input: &Tensor) -> Result<Tensor> {
        self.steps.iter().try_fold(input.clone(), |rows, step| match step {
            Step::Linear(linear) => linear.forward(pass, &rows),
            Step::Activation(activation) => activation.forward(pass, &rows),
            Step::Norm(norm) => norm.forward(pass, &rows),
        })
    }
}

impl ExprModule for Mlp {
    fn forward_expr(&self, pass: &Pass, input: Expr) -> Result<Expr> {
        self.steps.iter().try_fold(input, |value, step| match step {
            Step::Linear(linear) => linear.forward_expr(pass, value),
            Step::Activation(activation) => activation.forward_expr(pass, value),
            Step::Norm(norm) => norm.forward_expr(pass, value),
        })
    }
}
