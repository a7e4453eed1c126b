//! The derivative of each element-wise operation, written once for tensors and for kernels.

use super::op::Op;
use crate::Result;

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
        gradient.map(|gradient| on.apply(Self::Screen, &[gate, &gradient])).transpose()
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
            Self::Sqrt => {
                let twice = on.apply(Self::Add, &[result, result])?;
                on.apply(Self::Div, &[grad, &twice])?
            }
            // Nothing is divided by zero, so that the next derivative is finite too.
            Self::Root => {
                let (twice, one) = (on.apply(Self::Add, &[result, result])?, on.constant(1.0));
                let divisor = on.apply(Self::Select, &[result, &twice, &one])?;
                let scaled = on.apply(Self::Div, &[grad, &divisor])?;
                only_where(on, result, &scaled, true)?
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
            // These are linear in the gradient that they pass on.
            Self::TimesSign
            | Self::EluGrad
            | Self::SigmoidGrad
            | Self::TanhGrad
            | Self::SiluGrad
            | Self::GeluGrad
            | Self::LeakyReluGrad
                if which == 0 =>
            {
                let rest = args[1..self.arity()].iter();
                on.apply(self, &[grad].into_iter().chain(rest).collect::<Vec<_>>())?
            }
            Self::TimesSign | Self::LeakyReluGrad => return Ok(None),
            Self::EluGrad => {
                let (both, zero) = (on.apply(Self::Mul, &[grad, &args[0]])?, on.constant(0.0));
                let is_positive = on.apply(Self::Above, &[&args[1], &zero])?;
                only_where(on, &is_positive, &both, false)?
            }
            Self::SigmoidGrad => {
                let slope = line(on, [1.0, -2.0], &args[1])?;
                product(on, [grad, &args[0], &slope])?
            }
            Self::TanhGrad => {
                let slope = line(on, [0.0, -2.0], &args[1])?;
                product(on, [grad, &args[0], &slope])?
            }
            // With s = sigmoid(x), the curvature is s (1 - s) (2 + x (1 - 2 s)).
            Self::SiluGrad => {
                let share = on.apply(Self::Sigmoid, &[&args[1]])?;
                let (tilt, two) = (line(on, [1.0, -2.0], &share)?, on.constant(2.0));
                let tilted = on.apply(Self::Mul, &[&args[1], &tilt])?;
                let sum = on.apply(Self::Add, &[&tilted, &two])?;
                let curvature = on.apply(Self::SigmoidGrad, &[&sum, &share])?;
                product(on, [grad, &args[0], &curvature])?
            }
            // The curvature is the normal density times 2 - x^2.
            Self::GeluGrad => {
                const PEAK: f64 = 0.398_942_280_401_432_7;
                let square = on.apply(Self::Mul, &[&args[1], &args[1]])?;
                let (exponent, rest) =
                    (line(on, [0.0, -0.5], &square)?, line(on, [2.0 * PEAK, -PEAK], &square)?);
                let bell = on.apply(Self::Exp, &[&exponent])?;
                let curvature = on.apply(Self::Mul, &[&bell, &rest])?;
                product(on, [grad, &args[0], &curvature])?
            }
            Self::Screen | Self::MulWhere if which == 0 => return Ok(None),
            // A gradient that happens to be zero still has a derivative, so only a value that was
            // not finite stops it.
            Self::Screen => {
                let open = is_open(on, &args[0], &args[1])?;
                only_where(on, &open, grad, true)?
            }
            Self::MulWhere => {
                let value = on.apply(Self::Mul, &[&args[1], &args[2]])?;
                let open = is_open(on, &args[0], &value)?;
                let part = on.apply(Self::MulWhere, &[grad, grad, &args[3 - which]])?;
                only_where(on, &open, &part, true)?
            }
            Self::AddProduct if which == 0 => grad.clone(),
            Self::AddProduct => on.apply(Self::MulWhere, &[grad, grad, &args[3 - which]])?,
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

/// `offset + slope * x`.
fn line<A: Algebra>(on: &mut A, [offset, slope]: [f64; 2], x: &A::Value) -> Result<A::Value> {
    let (start, slope) = (on.constant(offset), on.constant(slope));
    let scaled = on.apply(Op::Mul, &[x, &slope])?;
    if offset == 0.0 { Ok(scaled) } else { on.apply(Op::Add, &[&scaled, &start]) }
}

fn product<A: Algebra>(on: &mut A, [a, b, c]: [&A::Value; 3]) -> Result<A::Value> {
    let first = on.apply(Op::Mul, &[a, b])?;
    on.apply(Op::Mul, &[&first, c])
}

/// Not zero where `gate` is not, or `value` is finite.
fn is_open<A: Algebra>(on: &mut A, gate: &A::Value, value: &A::Value) -> Result<A::Value> {
    let (size, infinity) = (on.apply(Op::Abs, &[value])?, on.constant(f64::INFINITY));
    let (is_finite, one) = (on.apply(Op::Above, &[&infinity, &size])?, on.constant(1.0));
    on.apply(Op::Select, &[gate, &one, &is_finite])
}
