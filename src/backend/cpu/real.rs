//! The two arithmetic types, and loops over the table of element-wise operations.

use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub};

use super::functions;
use super::lanes::{LaneJob, Portable, Simd};

pub(super) trait Real:
    bytemuck::Pod
    + Send
    + Sync
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
    + AddAssign
    + MulAssign
{
    const ZERO: Self;
    const ONE: Self;
    const NEG_INFINITY: Self;

    fn of(value: f64) -> Self;
    fn wide(self) -> f64;
    fn exp(self) -> Self;
    fn ln(self) -> Self;
    fn ln_1p(self) -> Self;
    fn sin(self) -> Self;
    fn cos(self) -> Self;
    /// The share of a standard normal distribution that lies below this.
    fn normal_share(self) -> Self;
    fn powf(self, exponent: Self) -> Self;
    fn sqrt(self) -> Self;
    fn abs(self) -> Self;
    fn tanh(self) -> Self;
    fn is_nan(self) -> bool;

    /// Runs `kernel` compiled for `simd`.
    fn vectorize(_simd: Simd, kernel: impl LaneJob<Self>) {
        kernel.run(Portable);
    }

    /// The larger, or `self` if `other` is NaN.
    #[inline(always)]
    fn raised_to(self, other: Self) -> Self {
        if other > self { other } else { self }
    }

    /// What a softmax subtracts from its scores: their maximum, unless all are masked.
    #[inline(always)]
    fn as_shift(self) -> Self {
        if self == Self::NEG_INFINITY { Self::ZERO } else { self }
    }

    /// `1 / self`, and 0 for the empty sum.
    #[inline(always)]
    fn reciprocal_or_zero(self) -> Self {
        if self == Self::ZERO { self } else { Self::ONE / self }
    }

    /// Whether this replaces `best` as an extremum. The first NaN wins, and a tie does not.
    #[inline(always)]
    fn beats(self, best: Self, largest: bool) -> bool {
        (if largest { self > best } else { self < best }) | (self.is_nan() & !best.is_nan())
    }
}

macro_rules! common {
    ($($name:ident -> $result:ty),*) => {
        const ZERO: Self = 0.0;
        const ONE: Self = 1.0;
        const NEG_INFINITY: Self = Self::NEG_INFINITY;

        #[inline(always)]
        fn of(value: f64) -> Self {
            value as Self
        }

        #[inline(always)]
        fn wide(self) -> f64 {
            self as f64
        }

        $(#[inline(always)]
        fn $name(self) -> $result {
            Self::$name(self)
        })*
    };
}

impl Real for f64 {
    common!(exp -> Self, ln -> Self, ln_1p -> Self, sin -> Self, cos -> Self, sqrt -> Self,
        abs -> Self, tanh -> Self, is_nan -> bool);

    fn powf(self, exponent: Self) -> Self {
        Self::powf(self, exponent)
    }

    fn normal_share(self) -> Self {
        0.5 * libm::erfc(-std::f64::consts::FRAC_1_SQRT_2 * self)
    }
}

macro_rules! our_own {
    ($($name:ident),*) => {$(
        #[inline(always)]
        fn $name(self) -> Self {
            functions::$name(self)
        }
    )*};
}

impl Real for f32 {
    common!(sqrt -> Self, abs -> Self, is_nan -> bool);
    our_own!(exp, ln, ln_1p, sin, cos, tanh, normal_share);

    #[inline(always)]
    fn powf(self, exponent: Self) -> Self {
        functions::pow(self, exponent)
    }

    fn vectorize(simd: Simd, kernel: impl LaneJob<Self>) {
        simd.run(kernel);
    }
}

/// Expands `$body` once for each operation, with `$f` bound to a closure that computes it.
macro_rules! with_op {
    ($op:expr, $T:ty, |$f:ident| $body:expr) => {
        $crate::ir::operations!(crate::backend::cpu::real::op_arms, $T, $op, $T, $f, $body)
    };
}

macro_rules! op_arms {
    ([$op:expr, $T:ty, $f:ident, $body:expr]
        $($name:ident($($arg:ident),+) $text:literal $value:block $cuda:literal;)*) => {
        match $op {
            $($crate::ir::Op::$name => {
                let $f = $crate::backend::cpu::real::inlined(
                    #[inline(always)]
                    |a: $T, b: $T, c: $T| {
                        let [$($arg),+, ..] = [a, b, c];
                        $value
                    },
                );
                $body
            })*
        }
    };
}
pub(super) use op_arms;
pub(super) use with_op;

/// Gives a closure a place where it may carry `#[inline(always)]`.
#[inline(always)]
pub(super) fn inlined<F>(closure: F) -> F {
    closure
}
