//! Collects the cells of one column, in the narrowest type that holds them all.

use std::borrow::Cow;

use super::cell::{self, Scalar};
use crate::shape::{Shape, with_rows};
use crate::{Device, Result, Tensor};

/// How a column is read.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::io) enum Kind {
    /// Whole numbers, such as ids.
    Integers,
    Text,
    /// Numbers, bools or vectors of them.
    Values,
    /// Plain numbers at full precision, with gaps.
    Numbers,
    /// Any text, even none.
    Cells,
}

/// A column of ids.
pub(in crate::io) enum Keys<'a> {
    Integers(Vec<i64>),
    Text(Vec<Cow<'a, str>>),
}

impl Keys<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::Integers(ids) => ids.len(),
            Self::Text(ids) => ids.len(),
        }
    }
}

/// What kinds of value a column has had.
#[derive(Clone, Copy, Default)]
struct Seen {
    bools: bool,
    /// Numbers other than 0 and 1, and missing values.
    beyond_bits: bool,
    floats: bool,
    /// Cells that cannot be one number with a decimal comma.
    unambiguous: bool,
    /// Integers with leading zeros.
    padded: bool,
}

const MIXED: &str = "is among true and false in a column that also has other or missing values";

pub(in crate::io) struct Column<'a> {
    kind: Kind,
    rows: usize,
    /// The shape of a cell.
    shape: Shape,
    seen: Seen,
    /// The values until the first float comes; then `floats` takes them over.
    integers: Vec<i64>,
    floats: Vec<f32>,
    /// What those floats were that `f32` rounds to 2 or more; or all of [`Kind::Numbers`].
    coarse: Vec<f64>,
    text: Vec<Cow<'a, str>>,
}

impl<'a> Column<'a> {
    pub(super) fn new(kind: Kind) -> Self {
        let (shape, seen, integers, floats, coarse, text) = Default::default();
        Self { kind, rows: 0, shape, seen, integers, floats, coarse, text }
    }

    /// `None` unless the cells are numbers, bools or vectors of one shape.
    #[cfg(feature = "graphml")]
    pub fn of_values(cells: &[&'a str]) -> Option<Self> {
        let mut column = Self::new(Kind::Values);
        cells.iter().try_for_each(|&cell| column.push(&cell.into())).ok().map(|()| column)
    }

    /// Takes a cell, or says what is wrong with it.
    #[inline]
    #[allow(clippy::ptr_arg, reason = "a borrowed cell is kept without a copy")]
    pub(super) fn push(&mut self, cell: &Cow<'a, str>) -> Result<(), Cow<'static, str>> {
        match self.kind {
            Kind::Integers => {
                self.seen.padded |= matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]);
                self.integers.push(cell::integer(cell).ok_or("is not a whole number")?);
            }
            Kind::Text if cell.is_empty() => return Err("is not an id".into()),
            Kind::Text | Kind::Cells => self.text.push(cell.clone()),
            Kind::Numbers => self.coarse.push(cell::exact_number(cell).ok_or("is not a number")?),
            Kind::Values => match cell::scalar(cell) {
                Some(value) if self.shape.is_empty() => {
                    self.seen.unambiguous = true;
                    self.push_scalar(value)?;
                }
                Some(_) => return Err(self.misfit(&[])),
                None => self.push_vector(cell)?,
            },
        }
        self.rows += 1;
        Ok(())
    }

    fn push_vector(&mut self, cell: &str) -> Result<(), Cow<'static, str>> {
        let shape = cell::vector(cell, &mut |value| self.push_scalar(value))?;
        if self.rows > 0 && shape != self.shape {
            return Err(self.misfit(&shape));
        }
        self.shape = shape;
        self.seen.unambiguous = self.seen.unambiguous || !cell::may_be_one_number(cell);
        Ok(())
    }

    fn misfit(&self, shape: &[usize]) -> Cow<'static, str> {
        let words = |shape: &[usize]| match shape {
            [] => "a single value".into(),
            _ => format!("a vector of shape {shape:?}"),
        };
        let hint = match shape.is_empty() || self.shape.is_empty() {
            true => " (a comma separates a vector's numbers: write 1234.5 for one number)",
            false => "",
        };
        format!("is {}, but each row above has {}{hint}", words(shape), words(&self.shape)).into()
    }

    #[inline]
    fn push_scalar(&mut self, value: Scalar) -> Result<(), &'static str> {
        match value {
            Scalar::Bool(bit) => {
                self.seen.bools = true;
                self.push_integer(bit.into());
            }
            Scalar::Integer(value) => self.push_integer(value),
            Scalar::Float(value) => self.push_float(value),
            Scalar::Missing => self.push_float(f64::NAN),
        }
        if self.seen.bools && self.seen.beyond_bits { Err(MIXED) } else { Ok(()) }
    }

    fn push_integer(&mut self, value: i64) {
        self.seen.beyond_bits |= !matches!(value, 0 | 1);
        if self.seen.floats { self.narrow(value as f64) } else { self.integers.push(value) }
    }

    fn push_float(&mut self, value: f64) {
        self.seen.beyond_bits |= value != 0.0 && value != 1.0;
        self.widen();
        self.narrow(value);
    }

    #[inline]
    fn narrow(&mut self, value: f64) {
        if value.abs() >= (1 << f32::MANTISSA_DIGITS) as f64 {
            self.coarse.push(value);
        }
        self.floats.push(value as f32);
    }

    /// The words for two large numbers that have become one.
    pub fn merged(&mut self) -> Option<String> {
        self.coarse.sort_unstable_by(f64::total_cmp);
        let merge = |pair: &&[f64]| pair[0] != pair[1] && pair[0] as f32 == pair[1] as f32;
        let pair = self.coarse.windows(2).find(merge)?;
        Some(format!(
            "has fractions or gaps and so is read as f32, in which {} and {} are one number",
            pair[0], pair[1]
        ))
    }

    #[inline]
    fn widen(&mut self) {
        if !self.seen.floats {
            self.seen.floats = true;
            std::mem::take(&mut self.integers).iter().for_each(|&value| self.narrow(value as f64));
        }
    }

    /// The parts one after another; `None` if their cells do not go together.
    pub(super) fn join(kind: Kind, mut parts: Vec<Self>) -> Option<Self> {
        parts.retain(|part| part.rows > 0);
        if parts.len() < 2 {
            return parts.pop().or(Some(Self::new(kind)));
        }
        let any = |flag: fn(Seen) -> bool| parts.iter().any(|part| flag(part.seen));
        let seen = Seen {
            bools: any(|seen| seen.bools),
            beyond_bits: any(|seen| seen.beyond_bits),
            floats: any(|seen| seen.floats),
            unambiguous: any(|seen| seen.unambiguous),
            padded: any(|seen| seen.padded),
        };
        let shape = parts[0].shape.clone();
        if (seen.bools && seen.beyond_bits) || parts.iter().any(|part| part.shape != shape) {
            return None;
        }
        if seen.floats {
            parts.iter_mut().for_each(Self::widen);
        }
        let mut all = Self { shape, seen, ..Self::new(kind) };
        all.integers.reserve_exact(parts.iter().map(|part| part.integers.len()).sum());
        all.floats.reserve_exact(parts.iter().map(|part| part.floats.len()).sum());
        all.coarse.reserve_exact(parts.iter().map(|part| part.coarse.len()).sum());
        all.text.reserve_exact(parts.iter().map(|part| part.text.len()).sum());
        for part in parts {
            all.rows += part.rows;
            all.integers.extend(part.integers);
            all.floats.extend(part.floats);
            all.coarse.extend(part.coarse);
            all.text.extend(part.text);
        }
        Some(all)
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Whether some integer has leading zeros, which its value does not keep.
    pub fn is_padded(&self) -> bool {
        self.seen.padded
    }

    /// Whether every cell is like `1,5`: a vector of two, or a number with a decimal comma.
    pub(super) fn is_ambiguous(&self) -> bool {
        self.kind == Kind::Values && self.rows > 0 && !self.seen.unambiguous
    }

    pub fn into_keys(self) -> Keys<'a> {
        if self.kind == Kind::Text { Keys::Text(self.text) } else { Keys::Integers(self.integers) }
    }

    pub fn into_numbers(self) -> Vec<f64> {
        self.coarse
    }

    pub fn into_text(self) -> Vec<Cow<'a, str>> {
        self.text
    }

    /// Bool, `i64` or `f32` values. A mask of zeros and ones is bool.
    pub fn into_tensor(self, is_mask: bool) -> Result<Tensor> {
        let (shape, cpu) = (with_rows(self.rows, &self.shape), &Device::cpu());
        if self.seen.bools || (is_mask && !self.seen.beyond_bits) {
            let bits = self.integers.iter().map(|&value| value != 0);
            let bits = bits.chain(self.floats.iter().map(|&value| value != 0.0));
            Tensor::from_vec(bits.collect(), &shape, cpu)
        } else if self.seen.floats {
            Tensor::from_vec(self.floats, &shape, cpu)
        } else {
            Tensor::from_vec(self.integers, &shape, cpu)
        }
    }

    pub(super) fn is_flat(&self) -> bool {
        self.shape.is_empty()
    }
}
