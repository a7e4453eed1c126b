//! Functions of an edge's length. They are expressions, so their values are never stored.

use std::f64::consts::PI;

use crate::{DType, Device, Error, Expr, Result, Tensor, shared};

/// Turns a length into a vector of features.
#[derive(Clone, Debug)]
pub struct RadialBasis {
    /// The centres, or the wave numbers.
    numbers: Tensor,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Gaussian { spacing: f64 },
    Bessel { cutoff: f64 },
}

fn check(op: &'static str, count: usize, least: usize, cutoff: f64) -> Result<()> {
    if count < least || count > 1 << 16 {
        return Err(Error::invalid(
            op,
            format!("needs from {least} to 65536 functions, not {count}"),
        ));
    }
    if !(cutoff.is_finite() && cutoff > 0.0) {
        return Err(Error::invalid(
            op,
            format!("the cutoff must be a finite length above zero, not {cutoff}"),
        ));
    }
    Ok(())
}

impl RadialBasis {
    /// SchNet's `count` bells, with centres from 0 to `cutoff`, each as wide as they are apart.
    /// `dtype` is that of the lengths.
    pub fn gaussian(count: usize, cutoff: f64, dtype: DType, device: &Device) -> Result<Self> {
        check("gaussian", count, 2, cutoff)?;
        let spacing = cutoff / (count - 1) as f64;
        Self::new((0..count).map(|n| n as f64 * spacing), Kind::Gaussian { spacing }, dtype, device)
    }

    /// DimeNet's `sqrt(2 / cutoff) sin(n pi d / cutoff) / d`, for `n` from 1 to `count`.
    pub fn bessel(count: usize, cutoff: f64, dtype: DType, device: &Device) -> Result<Self> {
        check("bessel", count, 1, cutoff)?;
        Self::new(
            (1..=count).map(|n| n as f64 * PI / cutoff),
            Kind::Bessel { cutoff },
            dtype,
            device,
        )
    }

    fn new(
        numbers: impl Iterator<Item = f64>,
        kind: Kind,
        dtype: DType,
        device: &Device,
    ) -> Result<Self> {
        dtype.require_arithmetic("RadialBasis")?;
        let numbers: Vec<f64> = numbers.collect();
        let shape = [numbers.len()];
        Ok(Self { numbers: Tensor::from_vec(numbers, &shape, device)?.cast(dtype.wide())?, kind })
    }

    /// The `[count]` features of a `[1]` length.
    pub fn expand(&self, length: Expr) -> Expr {
        match self.kind {
            Kind::Gaussian { spacing } => {
                ((length - shared(&self.numbers)).square() * (-0.5 / (spacing * spacing))).exp()
            }
            // So near zero, the quotient equals its limit.
            Kind::Bessel { cutoff } => {
                let length = length.maximum(1e-9 * cutoff);
                (length.clone() * shared(&self.numbers)).sin() * ((2.0 / cutoff).sqrt() / length)
            }
        }
    }
}

/// Falls from 1 at length zero to 0 at `cutoff` as half a cosine wave, and stays 0 beyond.
pub fn cosine_cutoff(length: Expr, cutoff: f64) -> Expr {
    (length.minimum(cutoff) * (PI / cutoff)).cos() * 0.5 + 0.5
}

/// DimeNet's envelope of degree `power + 2`, usually with `power` 5 or 6. It falls from 1 to 0 at
/// `cutoff`, where its first two derivatives are zero too.
pub fn polynomial_cutoff(length: Expr, cutoff: f64, power: u32) -> Expr {
    let (x, p) = ((length / cutoff).minimum(1.0), f64::from(power));
    let tail = (x.clone() * (p * (p + 1.0) / 2.0) - p * (p + 2.0)) * x.clone()
        + (p + 1.0) * (p + 2.0) / 2.0;
    1.0 - x.pow(p) * tail
}
