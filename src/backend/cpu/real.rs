//! The two arithmetic types, and loops over the table of element-wise operations.

use std::ops::{Add, AddAssign, Div, Mul, MulAssign, Neg, Sub};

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
    common!(exp -> Self, ln -> Self, sqrt -> Self, abs -> Self, tanh -> Self, is_nan -> bool);
}

impl Real for f32 {
    common!(ln -> Self, sqrt -> Self, abs -> Self, is_nan -> bool);

    /// Free of branches and calls, so that loops over it vectorise. Within two units in the last
    /// place; results below 2^-125 are flushed to zero.
    #[inline(always)]
    fn exp(self) -> Self {
        // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
        const ROUND: f32 = 12_582_912.0;
        const LN2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        let x = if self > 89.0 { 89.0 } else { self };
        let rounded = x * std::f32::consts::LOG2_E + ROUND;
        let power = rounded - ROUND;
        let r = x - power * LN2[0] - power * LN2[1];
        let r2 = r * r;
        let low = (0.5 + r * (1.0 / 6.0)) + r2 * (1.0 / 24.0 + r * (1.0 / 120.0));
        let series = 1.0 + (r + r2 * (low + r2 * r2 * (1.0 / 720.0 + r * (1.0 / 5040.0))));
        // Half the power of two, because 2^128 is not a float.
        let half_scale = f32::from_bits(rounded.to_bits().wrapping_add(126) << 23);
        if x < -86.6 { 0.0 } else { (series + series) * half_scale }
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        let x2 = self * self;
        let near_zero = self + self * x2 * (-1.0 / 3.0 + x2 * (2.0 / 15.0 - x2 * (17.0 / 315.0)));
        if x2 < 0.03 { near_zero } else { 1.0 - 2.0 / (Real::exp(self + self) + 1.0) }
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

#[cfg(test)]
mod tests {
    use super::Real;

    #[test]
    fn exp_and_tanh_match_the_standard_library() {
        for x in (-86_000..88_700).map(|i| i as f32 / 1000.0) {
            let (exp, tanh) = (f64::from(x).exp(), f64::from(x).tanh());
            assert!((Real::exp(x).wide() - exp).abs() <= 2.4e-7 * exp, "exp({x})");
            assert!((Real::tanh(x).wide() - tanh).abs() <= 1e-6 * tanh.abs(), "tanh({x})");
        }
        let special = [f32::NEG_INFINITY, -1e30, 0.0, 89.0, f32::INFINITY].map(Real::exp);
        assert_eq!(special, [0.0, 0.0, 1.0, f32::INFINITY, f32::INFINITY]);
        assert!(Real::exp(f32::NAN).is_nan());
    }
}
