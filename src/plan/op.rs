//! Element-wise operations, and the one table of their derivatives.

use crate::Result;

/// An operation on up to three values `a`, `b`, `c`. `cuda/math.cuh` lists them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Identity,
    Neg,
    Exp,
    Log,
    Sqrt,
    Abs,
    Relu,
    Elu,
    Sigmoid,
    Tanh,
    Softplus,
    Add,
    Sub,
    Mul,
    Div,
    /// NaN if either is.
    Max,
    Min,
    /// `a > 0 ? a : a * b`
    LeakyRelu,
    /// `a >= b ? 1 : 0`
    AtLeast,
    /// `a * sign(b)`
    TimesSign,
    /// The gradient `a` through an activation whose result was `b`.
    EluGrad,
    SigmoidGrad,
    TanhGrad,
    /// `a != 0 ? b : c`
    Select,
    /// `b > 0 ? a : a * c`
    LeakyReluGrad,
}

/// Something that operations apply to: tensors, or the values of a kernel.
pub(crate) trait Algebra {
    type Value: Clone;
    fn apply(&mut self, op: Op, args: &[&Self::Value]) -> Result<Self::Value>;
    fn constant(&mut self, value: f64) -> Self::Value;
}

impl Op {
    pub fn arity(self) -> usize {
        match self as u8 {
            index if index < Self::Add as u8 => 1,
            index if index < Self::Select as u8 => 2,
            _ => 3,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Identity => "copy",
            Self::Neg => "neg",
            Self::Exp => "exp",
            Self::Log => "log",
            Self::Sqrt => "sqrt",
            Self::Abs => "abs",
            Self::Relu => "relu",
            Self::Elu => "elu",
            Self::Sigmoid => "sigmoid",
            Self::Tanh => "tanh",
            Self::Softplus => "softplus",
            Self::Add => "add",
            Self::Sub => "sub",
            Self::Mul => "mul",
            Self::Div => "div",
            Self::Max => "maximum",
            Self::Min => "minimum",
            Self::LeakyRelu => "leaky_relu",
            Self::Select => "mask",
            _ => "backward",
        }
    }

    /// Whether the gradient for argument `which` reads each argument, and the result.
    pub fn gradient_reads(self, which: usize) -> ([bool; 3], bool) {
        match self {
            Self::Exp | Self::Sqrt | Self::Relu | Self::Elu | Self::Sigmoid | Self::Tanh => {
                ([false; 3], true)
            }
            Self::Identity | Self::Neg | Self::Add | Self::Sub => ([false; 3], false),
            Self::Mul => ([which == 1, which == 0, false], false),
            Self::Div => ([false, true, false], which == 1),
            Self::Select => ([true, false, false], false),
            _ => ([true; 3], false),
        }
    }

    /// The gradient for argument `which`, before any broadcast is undone; `None` if it is zero.
    pub fn gradient<A: Algebra>(
        self,
        on: &mut A,
        which: usize,
        grad: &A::Value,
        args: &[A::Value],
        result: &A::Value,
    ) -> Result<Option<A::Value>> {
        let gradient = match (self, which) {
            (Self::Identity | Self::Add, _) | (Self::Sub, 0) => grad.clone(),
            (Self::Neg | Self::Sub, _) => on.apply(Self::Neg, &[grad])?,
            (Self::Exp, _) => on.apply(Self::Mul, &[grad, result])?,
            (Self::Log, _) => on.apply(Self::Div, &[grad, &args[0]])?,
            (Self::Sqrt, _) => {
                let twice = on.apply(Self::Add, &[result, result])?;
                on.apply(Self::Div, &[grad, &twice])?
            }
            (Self::Abs, _) => on.apply(Self::TimesSign, &[grad, &args[0]])?,
            (Self::Relu, _) => gate(on, result, grad, true)?,
            (Self::Elu, _) => on.apply(Self::EluGrad, &[grad, result])?,
            (Self::Sigmoid, _) => on.apply(Self::SigmoidGrad, &[grad, result])?,
            (Self::Tanh, _) => on.apply(Self::TanhGrad, &[grad, result])?,
            (Self::Softplus, _) => {
                let slope = on.apply(Self::Sigmoid, &[&args[0]])?;
                on.apply(Self::Mul, &[grad, &slope])?
            }
            (Self::Mul, _) => on.apply(Self::Mul, &[grad, &args[1 - which]])?,
            (Self::Div, 0) => on.apply(Self::Div, &[grad, &args[1]])?,
            (Self::Div, _) => {
                let scaled = on.apply(Self::Div, &[grad, &args[1]])?;
                let product = on.apply(Self::Mul, &[&scaled, result])?;
                on.apply(Self::Neg, &[&product])?
            }
            (Self::Max | Self::Min, _) => {
                let (high, low) = if self == Self::Max { (0, 1) } else { (1, 0) };
                let first_wins = on.apply(Self::AtLeast, &[&args[high], &args[low]])?;
                gate(on, &first_wins, grad, which == 0)?
            }
            (Self::LeakyRelu, 0) => on.apply(Self::LeakyReluGrad, &[grad, &args[0], &args[1]])?,
            (Self::Select, 1 | 2) => gate(on, &args[0], grad, which == 1)?,
            // Slopes and conditions are constants, and gradients are not differentiated again.
            _ => return Ok(None),
        };
        Ok(Some(gradient))
    }
}

/// `grad` where `condition` is `wanted`, and zero elsewhere.
fn gate<A: Algebra>(
    on: &mut A,
    condition: &A::Value,
    grad: &A::Value,
    wanted: bool,
) -> Result<A::Value> {
    let zero = on.constant(0.0);
    on.apply(Op::Select, &if wanted { [condition, grad, &zero] } else { [condition, &zero, grad] })
}
