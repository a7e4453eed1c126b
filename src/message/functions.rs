//! The functions of an expression: those of each element, and those made of others.

use smallvec::smallvec;

use super::expr::{Expr, Kind};
use crate::ir::Op;

/// Whole powers up to this are products, which is many times quicker.
const MAX_MULTIPLIED: f64 = 16.0;

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(self) -> Self {
            Self::map(Op::$op, [self])
        }
    )*};
}

macro_rules! binary {
    ($($(#[$doc:meta])* $name:ident($own:ident, $other:ident) => $op:ident $args:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(self, other: impl Into<Self>) -> Self {
            let ($own, $other) = (self, other.into());
            Self::map(Op::$op, $args)
        }
    )*};
}

impl Expr {
    unary! {
        /// `e^x`.
        exp => Exp;
        /// The natural logarithm.
        log => Log;
        /// The square root.
        sqrt => Sqrt;
        /// `|x|`.
        abs => Abs;
        /// `max(x, 0)`.
        relu => Relu;
        /// `x` above zero, and `e^x - 1` otherwise.
        elu => Elu;
        /// `1 / (1 + e^-x)`.
        sigmoid => Sigmoid;
        /// The hyperbolic tangent.
        tanh => Tanh;
        /// `log(1 + e^x)`, without overflow.
        softplus => Softplus;
        /// `x * sigmoid(x)`.
        silu => Silu;
        /// `x` times the share of a standard normal distribution that lies below it.
        gelu => Gelu;
        /// `log(1 + x)`, exact for small `x`.
        log1p => Log1p;
        /// The sine of an angle in radians.
        sin => Sin;
        /// The cosine of an angle in radians.
        cos => Cos;
    }

    /// `x * x`.
    pub fn square(self) -> Self {
        self.clone() * self
    }

    /// `x` above zero, and `slope * x` otherwise.
    pub fn leaky_relu(self, slope: f64) -> Self {
        Self::map(Op::LeakyRelu, [self, slope.into()])
    }

    binary! {
        /// The larger of each pair, or NaN if either is. Of equals, `self` gets the gradient.
        maximum(a, b) => Max [a, b];
        /// The smaller of each pair, like [`maximum`](Self::maximum).
        minimum(a, b) => Min [a, b];
        /// 1 where `self < other`, and 0 elsewhere.
        lt(a, b) => Above [b, a];
        /// 1 where `self <= other`, and 0 elsewhere.
        le(a, b) => AtLeast [b, a];
        /// 1 where `self > other`, and 0 elsewhere.
        gt(a, b) => Above [a, b];
        /// 1 where `self >= other`, and 0 elsewhere.
        ge(a, b) => AtLeast [a, b];
        /// 1 where `self == other`, and 0 elsewhere.
        eq(a, b) => Equal [a, b];
    }

    /// 1 where `self != other`, and 0 elsewhere.
    pub fn ne(self, other: impl Into<Self>) -> Self {
        1.0 - self.eq(other)
    }

    /// `then` where this value is not zero or is true, and `otherwise` elsewhere. The one that is
    /// not chosen gives no gradient, even if it is infinite or NaN.
    #[doc(alias = "where")]
    pub fn select(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        Self::map(Op::Select, [self, then.into(), otherwise.into()])
    }

    /// The nearest value between `low` and `high`, either of which may be infinite.
    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.maximum(low).minimum(high)
    }

    /// `x` to the power of a number or an expression.
    pub fn pow(self, exponent: impl Into<Self>) -> Self {
        let exponent = exponent.into();
        match exponent.0.kind {
            Kind::Constant(0.5) => self.sqrt(),
            Kind::Constant(whole)
                if whole.fract() == 0.0 && (1.0..=MAX_MULTIPLIED).contains(&whole) =>
            {
                self.multiplied(whole as u32)
            }
            _ => Self::map(Op::Pow, [self, exponent]),
        }
    }

    fn multiplied(self, times: u32) -> Self {
        match times {
            1 => self,
            _ if times.is_multiple_of(2) => self.multiplied(times / 2).square(),
            _ => self.clone().multiplied(times - 1) * self,
        }
    }

    /// The Euclidean length of the last axis, which is kept with size 1. Its gradient is zero at
    /// zero, so two nodes may be in one place.
    pub fn norm(self) -> Self {
        Self::map(Op::Root, [self.square().sum()])
    }

    /// The last axis less its mean, over the root of its variance plus `epsilon`.
    pub fn layer_norm(self, epsilon: f64) -> Self {
        let centred = self.clone() - self.mean();
        centred.clone() * (1.0 / (centred.square().mean() + epsilon).sqrt())
    }

    /// The softmax over the last axis. A value that is all `-inf` gives zeros.
    pub fn softmax(self) -> Self {
        let powers = self.shifted().exp();
        // The sum is at least 1 unless it is 0.
        powers.clone() * (1.0 / powers.sum().maximum(0.5))
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    pub fn log_softmax(self) -> Self {
        let shifted = self.shifted();
        shifted.clone() - shifted.exp().sum().maximum(0.5).log()
    }

    fn shifted(self) -> Self {
        self.clone() - Self::new(Kind::Shift, smallvec![self])
    }
}
