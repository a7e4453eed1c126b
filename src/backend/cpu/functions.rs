//! Elementary functions of an `f32`. They have no branch and no call, so loops over them vectorise.

use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, LN_2, LOG2_E, PI};

use super::real::Real;

/// The logarithm of two as a short number, whose multiples are exact, and the rest.
const LN2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
/// Adding 1.5 * 2^52 rounds to an integer and leaves it in the low bits.
const WIDE_ROUND: f64 = 6_755_399_441_055_744.0;

/// The value at `x` of the polynomial with these coefficients, the constant first.
#[inline(always)]
fn polynomial<T: Real, const N: usize>(x: T, coefficients: [T; N]) -> T {
    let mut value = coefficients[N - 1];
    for index in (0..N - 1).rev() {
        value = value * x + coefficients[index];
    }
    value
}

/// Within two units in the last place. Results below 2^-125 are flushed to zero.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
    // Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits.
    const ROUND: f32 = 12_582_912.0;
    let x = if x > 89.0 { 89.0 } else { x };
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
pub(super) fn tanh(x: f32) -> f32 {
    let x2 = x * x;
    let near_zero = x + x * x2 * (-1.0 / 3.0 + x2 * (2.0 / 15.0 - x2 * (17.0 / 315.0)));
    if x2 < 0.03 { near_zero } else { 1.0 - 2.0 / (exp(x + x) + 1.0) }
}

/// `x` is a power of two times an `m` near 1, and `ln m = 2 atanh((m - 1) / (m + 1))`.
#[inline(always)]
pub(super) fn ln(x: f32) -> f32 {
    const LOWEST_M: u32 = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    let (normal, added) = if x < f32::MIN_POSITIVE { (x * 8_388_608.0, 23.0) } else { (x, 0.0) };
    let bits = normal.to_bits().wrapping_sub(LOWEST_M);
    let power = (bits.cast_signed() >> 23) as f32 - added;
    let m = f32::from_bits((bits & 0x7f_ffff) + LOWEST_M);
    let s = (m - 1.0) / (m + 1.0);
    let rest = s * s * s * polynomial(s * s, [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let value = power * LN2[0] + ((s + s) + (rest + power * LN2[1]));
    let special = if x < 0.0 { f32::NAN } else { x };
    let special = if x == 0.0 { f32::NEG_INFINITY } else { special };
    if (x > 0.0) & (x < f32::INFINITY) { value } else { special }
}

/// The logarithm of the rounded sum, corrected by what the rounding lost.
#[inline(always)]
pub(super) fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let lost = (x - (sum - 1.0)) / sum;
    ln(sum) + if (sum > 0.0) & (sum < f32::INFINITY) { lost } else { 0.0 }
}

/// `|x|` to the power `y`, as 2^(y log2 |x|) in `f64`, since that exponent needs more digits than the
/// result. Zero and infinity get exponents that are out of range for any `y` but zero.
#[inline(always)]
fn magnitude_power(x: f32, y: f32) -> f32 {
    const LOWEST_M: u64 = std::f64::consts::FRAC_1_SQRT_2.to_bits();
    let bits = f64::from(x.abs()).to_bits().wrapping_sub(LOWEST_M);
    let m = f64::from_bits((bits & ((1 << 52) - 1)) + LOWEST_M);
    let s = (m - 1.0) / (m + 1.0);
    let series = [1.0, 3.0, 5.0, 7.0, 9.0, 11.0, 13.0].map(|odd| 2.0 * LOG2_E / odd);
    let log = f64::from((bits >> 32) as i32 >> 20) + s * polynomial(s * s, series);
    let log = if (x == 0.0) | x.is_infinite() { log * 1e60 } else { log };
    let exponent = (f64::from(y) * log).clamp(-200.0, 200.0);
    let rounded = exponent + WIDE_ROUND;
    let r = (exponent - (rounded - WIDE_ROUND)) * LN_2;
    let series = [1.0, 1.0, 2.0, 6.0, 24.0, 120.0, 720.0, 5040.0].map(|factorial| 1.0 / factorial);
    (polynomial(r, series) * f64::from_bits(rounded.to_bits().wrapping_add(1023) << 52)) as f32
}

/// With the special cases of C's `pow`.
#[inline(always)]
pub(super) fn pow(x: f32, y: f32) -> f32 {
    // Every float from 2^24 on is an even number.
    let small = f64::from(y.clamp(-16_777_216.0, 16_777_216.0));
    let rounded = small + WIDE_ROUND;
    let is_whole = rounded - WIDE_ROUND == small;
    let sign = x.to_bits() & (rounded.to_bits() as u32) << 31 & u32::from(is_whole) << 31;
    let value = f32::from_bits(magnitude_power(x, y).to_bits() | sign);
    let is_undefined = x.is_nan() | ((x < 0.0) & x.is_finite() & !is_whole);
    let value = if is_undefined { f32::NAN } else { value };
    if (y == 0.0) | (x == 1.0) | ((x == -1.0) & y.is_infinite()) { 1.0 } else { value }
}

/// Takes off half turns in `f64`, which keeps seven digits for angles up to 10^8.
#[inline(always)]
fn sine(angle: f64) -> f32 {
    const SERIES: [f32; 6] = [
        -1.0 / 6.0,
        1.0 / 120.0,
        -1.0 / 5040.0,
        1.0 / 362_880.0,
        -1.0 / 39_916_800.0,
        1.0 / 6_227_020_800.0,
    ];
    let rounded = angle * FRAC_1_PI + WIDE_ROUND;
    let r = (angle - (rounded - WIDE_ROUND) * PI).clamp(-FRAC_PI_2, FRAC_PI_2) as f32;
    let value = (r + r * r * r * polynomial(r * r, SERIES)).clamp(-1.0, 1.0);
    f32::from_bits(value.to_bits() ^ (rounded.to_bits() as u32) << 31)
}

#[inline(always)]
pub(super) fn sin(x: f32) -> f32 {
    sine(x.into())
}

#[inline(always)]
pub(super) fn cos(x: f32) -> f32 {
    sine(f64::from(x) + FRAC_PI_2)
}

/// The tail beyond `|x|` is `t e^(-x^2 / 2)` times a smooth function of `t = 1 / (1 + |x| / sqrt 8)`,
/// which is interpolated at nine Chebyshev points.
#[inline(always)]
pub(super) fn normal_share(x: f32) -> f32 {
    const SMOOTH: [f32; 9] = [
        0.141_040_86,
        0.141_231_71,
        0.121_213_08,
        0.102_741_77,
        -0.016_719_657,
        0.144_080_84,
        -0.248_066_07,
        0.144_456_86,
        -0.029_979_418,
    ];
    let t = 1.0 / (1.0 + 0.353_553_4 * x.abs());
    let tail = t * polynomial(t, SMOOTH) * exp(-0.5 * x * x);
    if x > 0.0 { 1.0 - tail } else { tail }
}

#[cfg(test)]
mod tests {
    use super::Real;

    #[test]
    fn pow_matches_its_f64_form_and_the_special_cases() {
        let sizes = (-45..39).flat_map(|power| [1.0, 3.0].map(|x| (x * 10f64.powi(power)) as f32));
        let sizes = sizes.chain((0..300).map(|i| i as f32 / 20.0));
        let sizes = sizes.chain([0.999_999_9, 1.000_1, 16_777_215.0, f32::INFINITY, f32::NAN]);
        let numbers: Vec<f32> = sizes.flat_map(|x| [x, -x]).collect();
        for (&x, &y) in numbers.iter().flat_map(|x| numbers.iter().map(move |y| (x, y))) {
            let (got, want) = (super::pow(x, y), f64::from(x).powf(y.into()) as f32);
            let same = got.to_bits().abs_diff(want.to_bits()) <= 1;
            assert!(
                if want.is_nan() { got.is_nan() } else { same },
                "{x}^{y} is {got}, not {want}"
            );
        }
    }

    #[test]
    fn each_function_matches_its_f64_form() {
        type Case = (&'static str, fn(f32) -> f32, fn(f64) -> f64, f64, f64);
        let cases: [Case; 7] = [
            ("exp", super::exp, f64::exp, 2.4e-7, 1e-37),
            ("tanh", super::tanh, f64::tanh, 1e-6, 0.0),
            ("ln", super::ln, f64::ln, 3e-7, 0.0),
            ("ln_1p", super::ln_1p, f64::ln_1p, 4e-7, 0.0),
            ("sin", super::sin, f64::sin, 3e-7, 2e-8),
            ("cos", super::cos, f64::cos, 3e-7, 2e-8),
            ("normal_share", super::normal_share, Real::normal_share, 2e-6, 1e-10),
        ];
        let steps = (-86_000..88_700).map(|i| i as f32 / 1000.0);
        let scales = (-44..9).flat_map(|power| [1.0, -3.0].map(|x| (x * 10f64.powi(power)) as f32));
        let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY];
        for x in steps.chain(scales).chain(special) {
            for (name, ours, exact, relative, absolute) in cases {
                let (got, want) = (ours(x), exact(x.into()));
                let same = got == want as f32 || (got.is_nan() && want.is_nan());
                let close = (f64::from(got) - want).abs() <= relative * want.abs() + absolute;
                assert!(same || close, "{name}({x}) is {got}, not {want}");
            }
        }
    }
}
