//! The functions of each element that expressions have too: curves, powers, comparisons and choice.

use super::{Argument, Operand, Tensor};
use crate::ir::Op;
use crate::{DType, Error, Result};

macro_rules! unary {
    ($($(#[$doc:meta])* $name:ident => $op:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self) -> Result<Self> {
            Self::apply(Op::$op, &[&Argument::of(self)])
        }
    )*};
}

macro_rules! comparisons {
    ($($(#[$doc:meta])* $name:ident($own:ident, $other:ident) => $op:ident $args:expr;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, other: impl Operand) -> Result<Self> {
            let ($own, $other) = (&Argument::of(self), &Argument::of(other));
            Self::apply(Op::$op, &$args)
        }
    )*};
}

impl Tensor {
    unary! {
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
    pub fn square(&self) -> Result<Self> {
        self.mul(self)
    }

    /// `x` to the power of a number or a tensor, with broadcasting.
    pub fn pow(&self, exponent: impl Operand) -> Result<Self> {
        self.dtype.require_arithmetic("pow")?;
        match Argument::of(exponent) {
            // A general power takes many times as long.
            Argument::Number(0.5) => self.sqrt(),
            Argument::Number(2.0) => self.square(),
            exponent => Self::apply(Op::Pow, &[&Argument::of(self), &exponent]),
        }
    }

    /// The nearest value between `low` and `high`, either of which may be infinite.
    pub fn clamp(&self, low: f64, high: f64) -> Result<Self> {
        self.dtype.require_arithmetic("clamp")?;
        if low.is_nan() || high.is_nan() || low > high {
            return Err(Error::invalid("clamp", format!("no value is between {low} and {high}")));
        }
        self.maximum(low)?.minimum(high)
    }

    comparisons! {
        /// 1 where `self < other`, and 0 elsewhere. Like all comparisons it broadcasts, and gives
        /// this tensor's type; [`cast`](Self::cast) it to `bool` for a mask.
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
    pub fn ne(&self, other: impl Operand) -> Result<Self> {
        self.eq(other)?.eq(0.0)
    }

    /// `then` where this tensor is not zero or is true, and `otherwise` elsewhere, with
    /// broadcasting. The one that is not chosen gets a zero gradient.
    ///
    /// Between two numbers, the result is `f64` if this tensor is, and else `f32`.
    #[doc(alias = "where")]
    pub fn select(&self, then: impl Operand, otherwise: impl Operand) -> Result<Self> {
        let values = [Argument::of(then), Argument::of(otherwise)];
        let own = if self.dtype.is_float() { self.dtype } else { DType::F32 };
        let dtype = values.iter().find_map(Argument::tensor).map_or(own.wide(), Self::dtype);
        // By way of `bool`, since a narrower type could round a small condition to zero.
        let condition =
            if self.dtype == dtype { self.clone() } else { self.cast(DType::Bool)?.cast(dtype)? };
        Self::apply(Op::Select, &[&Argument::Tensor(condition), &values[0], &values[1]])
    }
}
