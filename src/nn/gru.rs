//! The recurrent cell that updates a node's state from its messages.

use super::{Init, Linear, Module, Pass, Scope};
use crate::{Error, Result, Tensor};

/// A gated recurrent unit (Cho et al.), PyTorch's `GRUCell`.
#[derive(Clone, Debug)]
pub struct GruCell {
    settings: GruCellBuilder,
    /// Each gives its part of the reset gate, the update gate and the candidate, side by side.
    from_input: Linear,
    from_state: Linear,
}

builder! {
    /// Starts a cell with inputs of `in_width` and a state of `state_width`.
    GruCell::builder(in_width: usize, state_width: usize) -> GruCellBuilder {
        /// Whether there are biases.
        bias: bool = true,
    }
}

impl GruCellBuilder {
    /// Adds `weight_ih`, `weight_hh`, `bias_ih` and `bias_hh` to `scope`.
    pub fn build(self, mut scope: Scope) -> Result<GruCell> {
        let (gates, init) = (self.state_width.saturating_mul(3), Init::by_fan_in(self.state_width));
        let mut linear = |suffix: &str, from| -> Result<_> {
            let weight = scope.param(&format!("weight_{suffix}"), &[gates, from], init)?;
            let bias = self.bias.then(|| scope.param(&format!("bias_{suffix}"), &[gates], init));
            Ok(Linear { weight, bias: bias.transpose()? })
        };
        Ok(GruCell {
            from_input: linear("ih", self.in_width)?,
            from_state: linear("hh", self.state_width)?,
            settings: self,
        })
    }
}

impl GruCell {
    /// The next `[rows, state_width]` state, after a `[rows, in_width]` input.
    pub fn forward(&self, pass: &Pass, input: &Tensor, state: &Tensor) -> Result<Tensor> {
        let GruCellBuilder { in_width, state_width: width, .. } = self.settings;
        let rows = input.rows("GruCell")?.0;
        if input.shape() != [rows, in_width] || state.shape() != [rows, width] {
            let problem = format!(
                "it needs an input of shape [rows, {in_width}] and a state of [rows, {width}], \
                 not {:?} and {:?}",
                input.shape(),
                state.shape()
            );
            return Err(Error::shape("GruCell", problem));
        }
        let new = self.from_input.forward(pass, input)?.split(1, &[width; 3])?;
        let old = self.from_state.forward(pass, state)?.split(1, &[width; 3])?;
        let reset = (&new[0] + &old[0])?.sigmoid()?;
        let update = (&new[1] + &old[1])?.sigmoid()?;
        let candidate = (&new[2] + &reset * &old[2])?.tanh()?;
        &candidate + &update * (state - &candidate)
    }
}
