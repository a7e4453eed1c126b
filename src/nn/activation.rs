//! The functions between the linear layers of a network, on tensors and on expressions.

use std::f64::consts::LN_2;

use super::{ExprModule, Module, Pass};
use crate::{Expr, Result, Tensor};

/// A function of each element.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `x` above zero, and this slope times `x` otherwise.
    LeakyRelu(f64),
    /// `x` above zero, and `e^x - 1` otherwise.
    Elu,
    /// `x * sigmoid(x)`.
    Silu,
    /// `x` times the share of a standard normal distribution that lies below it.
    Gelu,
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// The hyperbolic tangent.
    Tanh,
    /// `log(1 + e^x)`.
    Softplus,
    /// `log(1 + e^x) - log(2)`, which is zero at zero.
    ShiftedSoftplus,
}

impl Module for Activation {
    fn forward(&self, _: &Pass, input: &Tensor) -> Result<Tensor> {
        match *self {
            Self::Relu => input.relu(),
            Self::LeakyRelu(slope) => input.leaky_relu(slope),
            Self::Elu => input.elu(),
            Self::Silu => input.silu(),
            Self::Gelu => input.gelu(),
            Self::Sigmoid => input.sigmoid(),
            Self::Tanh => input.tanh(),
            Self::Softplus => input.softplus(),
            Self::ShiftedSoftplus => input.softplus()?.sub(LN_2),
        }
    }
}

impl ExprModule for Activation {
    fn forward_expr(&self, _: &Pass, input: Expr) -> Result<Expr> {
        Ok(match *self {
            Self::Relu => input.relu(),
            Self::LeakyRelu(slope) => input.leaky_relu(slope),
            Self::Elu => input.elu(),
            Self::Silu => input.silu(),
            Self::Gelu => input.gelu(),
            Self::Sigmoid => input.sigmoid(),
            Self::Tanh => input.tanh(),
            Self::Softplus => input.softplus(),
            Self::ShiftedSoftplus => input.softplus() - LN_2,
        })
    }
}
