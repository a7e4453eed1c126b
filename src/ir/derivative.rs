//! The derivative of each element-wise operation, written once for tensors and for kernels.

use super::op::Op;
use crate::{Error, Result};

/// Something that operations apply to: tensors, or the values of a kernel.
pub(crate) trait Algebra {
    type Value: Clone;
    fn apply(&mut self, op: Op, args: &[&Self::Value]) -> Result<Self::Value>;
    fn constant(&mut self, value: f64) -> Self::Value;
}

/// Values are bit sets of what they were computed from.
struct Dependence;

impl Algebra for Dependence {
    type Value = u8;

    fn apply(&mut self, _: Op, args: &[&u8]) -> Result<u8> {
        Ok(args.iter().fold(0, |all, &arg| all | arg))
    }

    fn constant(&mut self, _: f64) -> u8 {
        0
    }
}

impl Op {
    /// Whether the gradient for argument `which` reads each argument, and the result.
    pub fn gradient_reads(self, which: usize) -> Result<([bool; 3], bool)> {
        let reads = self.gradient(&mut Dependence, which, &0, &[1, 2, 4], &8)?.unwrap_or(0);
        Ok(([1, 2, 4].map(|bit| reads & bit != 0), reads & 8 != 0))
    }

    /// The gradient for argument `which`, before any broadcast is undone, and exactly zero wherever
    /// `gate` is zero. The caller promises that `grad` is zero there; without the gate, an
    /// infinite slope would turn that zero into NaN. `None` stands for zero everywhere.
    pub fn gated_gradient<A: Algebra>(
        self,
        on: &mut A,
        which: usize,
        (grad, gate): (&A::Value, Option<&A::Value>),
        args: &[A::Value],
        result: &A::Value,
    ) -> Result<Option<A::Value>> {
        // An operation that is missing from this list only costs a step more.
        let finite_slope = matches!(
            self,
            Self::Identity | Self::Neg | Self::Add | Self::Sub | Self::Abs | Self::Relu
        ) || matches!(self, Self::Max | Self::Min | Self::Select);
        let Some(gate) = gate.filter(|_| !finite_slope) else {
            return self.gradient(on, which, grad, args, result);
        };
        if self == Self::Mul {
            return on.apply(Self::MulWhere, &[gate, grad, &args[1 - which]]).map(Some);
        }
        let gradient = self.gradient(on, which, grad, args, result)?;
        gradient.map(|gradient| only_where(on, gate, &gradient, true)).transpose()
    }

    fn gradient<A: Algebra>(
        self,
        on: &mut A,
        which: usize,
        grad: &A::Value,
        args: &[A::Value],
        result: &A::Value,
    ) -> Result<Option<A::Value>> {
        let gradient = match self {
            Self::Identity | Self::Add => grad.clone(),
            Self::Sub if which == 0 => grad.clone(),
            Self::Neg | Self::Sub => on.apply(Self::Neg, &[grad])?,
            Self::Exp => on.apply(Self::Mul, &[grad, result])?,
            Self::Log => on.apply(Self::Div, &[grad, &args[0]])?,
            Self::Sqrt | Self::Root => {
                let twice = on.apply(Self::Add, &[result, result])?;
                let scaled = on.apply(Self::Div, &[grad, &twice])?;
                if self == Self::Root { only_where(on, result, &scaled, true)? } else { scaled }
            }
            Self::Log1p => {
                let one = on.constant(1.0);
                let shifted = on.apply(Self::Add, &[&args[0], &one])?;
                on.apply(Self::Div, &[grad, &shifted])?
            }
            Self::Sin => {
                let slope = on.apply(Self::Cos, &[&args[0]])?;
                on.apply(Self::Mul, &[grad, &slope])?
            }
            Self::Cos => {
                let sine = on.apply(Self::Sin, &[&args[0]])?;
                let product = on.apply(Self::Mul, &[grad, &sine])?;
                on.apply(Self::Neg, &[&product])?
            }
            Self::Silu => on.apply(Self::SiluGrad, &[grad, &args[0]])?,
            Self::Gelu => on.apply(Self::GeluGrad, &[grad, &args[0]])?,
            // A power of zero, and zero to a power, are flat.
            Self::Pow if which == 0 => {
                let one = on.constant(1.0);
                let lower = on.apply(Self::Sub, &[&args[1], &one])?;
                let power = on.apply(Self::Pow, &[&args[0], &lower])?;
                let slope = on.apply(Self::MulWhere, &[&args[1], &args[1], &power])?;
                on.apply(Self::Mul, &[grad, &slope])?
            }
            Self::Pow => {
                let logarithm = on.apply(Self::Log, &[&args[0]])?;
                let slope = on.apply(Self::MulWhere, &[&args[0], result, &logarithm])?;
                on.apply(Self::Mul, &[grad, &slope])?
            }
            Self::Abs => on.apply(Self::TimesSign, &[grad, &args[0]])?,
            Self::Relu => only_where(on, result, grad, true)?,
            Self::Elu => on.apply(Self::EluGrad, &[grad, result])?,
            Self::Sigmoid => on.apply(Self::SigmoidGrad, &[grad, result])?,
            Self::Tanh => on.apply(Self::TanhGrad, &[grad, result])?,
            Self::Softplus => {
                let slope = on.apply(Self::Sigmoid, &[&args[0]])?;
                on.apply(Self::Mul, &[grad, &slope])?
            }
            Self::Mul => on.apply(Self::Mul, &[grad, &args[1 - which]])?,
            Self::Div if which == 0 => on.apply(Self::Div, &[grad, &args[1]])?,
            Self::Div => {
                let scaled = on.apply(Self::Div, &[grad, &args[1]])?;
                let product = on.apply(Self::Mul, &[&scaled, result])?;
                on.apply(Self::Neg, &[&product])?
            }
            Self::Max | Self::Min => {
                let (high, low) = if self == Self::Max { (0, 1) } else { (1, 0) };
                let first_wins = on.apply(Self::AtLeast, &[&args[high], &args[low]])?;
                only_where(on, &first_wins, grad, which == 0)?
            }
            Self::LeakyRelu if which == 0 => {
                on.apply(Self::LeakyReluGrad, &[grad, &args[0], &args[1]])?
            }
            Self::Select if which > 0 => only_where(on, &args[0], grad, which == 1)?,
            // A slope is a number, and a condition is constant almost everywhere.
            Self::LeakyRelu | Self::Select | Self::AtLeast | Self::Above | Self::Equal => {
                return Ok(None);
            }
            Self::TimesSign
            | Self::EluGrad
            | Self::SigmoidGrad
            | Self::TanhGrad
            | Self::SiluGrad
            | Self::GeluGrad
            | Self::LeakyReluGrad
            | Self::MulWhere
            | Self::AddProduct => {
                return Err(Error::invalid(self.name(), "there are no second derivatives"));
            }
        };
        Ok(Some(gradient))
    }
}

/// `value` where `condition` is `wanted`, and zero elsewhere.
fn only_where<A: Algebra>(
    on: &mut A,
    condition: &A::Value,
    value: &A::Value,
    wanted: bool,
) -> Result<A::Value> {
    let zero = on.constant(0.0);
    let args = if wanted { [condition, value, &zero] } else { [condition, &zero, value] };
    on.apply(Op::Select, &args)
}
