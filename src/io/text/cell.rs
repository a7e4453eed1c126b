//! The value of one cell.

use crate::shape::{MAX_RANK, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::io) enum Scalar {
    Missing,
    Bool(bool),
    Integer(i64),
    Float(f64),
}

/// How pandas, R and spreadsheets write a missing value.
const MISSING: [&str; 7] = ["", "na", "n/a", "#n/a", "<na>", "null", "none"];

#[inline]
pub(in crate::io) fn scalar(cell: &str) -> Option<Scalar> {
    if let Ok(value) = cell.parse() {
        return Some(Scalar::Integer(value));
    }
    cell.parse().map(Scalar::Float).ok().or_else(|| unusual_scalar(cell.trim()))
}

fn unusual_scalar(cell: &str) -> Option<Scalar> {
    let among = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
    if among(&["true", "yes"]) || among(&["false", "no"]) {
        return Some(Scalar::Bool(among(&["true", "yes"])));
    }
    if among(&MISSING) {
        return Some(Scalar::Missing);
    }
    if cell.contains(',') {
        return None;
    }
    let cell = cell.replace('\u{2212}', "-");
    cell.parse().map(Scalar::Integer).or_else(|_| cell.parse().map(Scalar::Float)).ok()
}

/// A whole number, also if written as `12.0` or `1.2e1`.
#[inline]
pub(in crate::io) fn integer(cell: &str) -> Option<i64> {
    cell.parse().ok().or_else(|| match scalar(cell)? {
        Scalar::Integer(value) => Some(value),
        Scalar::Float(value) if value.fract() == 0.0 && value.abs() < 2f64.powi(53) => {
            // `1.000` may be a thousand, and spreadsheets round long ids to `1.23457E+11`.
            let grouped = cell.split_once('.').is_some_and(|(_, decimals)| decimals == "000");
            let rounded = value.abs() >= 1e11 && cell.len() < 18 && cell.contains(['e', 'E']);
            (!grouped && !rounded).then_some(value as i64)
        }
        _ => None,
    })
}

/// A number, or a bool as 0 or 1.
pub(crate) fn number(cell: &str) -> Option<f64> {
    match scalar(cell)? {
        Scalar::Missing => None,
        Scalar::Bool(bit) => Some(u8::from(bit).into()),
        Scalar::Integer(value) => Some(value as f64),
        Scalar::Float(value) => Some(value),
    }
}

/// A number that an `f64` holds whole, or NaN for a gap. `007` is rather a code.
#[inline]
pub(in crate::io) fn exact_number(cell: &str) -> Option<f64> {
    match scalar(cell)? {
        Scalar::Missing => Some(f64::NAN),
        Scalar::Bool(_) => None,
        Scalar::Integer(_) if matches!(cell.as_bytes(), [b'0', b'0'..=b'9', ..]) => None,
        Scalar::Integer(value) => (value.unsigned_abs() <= 1 << 53).then_some(value as f64),
        Scalar::Float(value) => Some(value),
    }
}

/// Whether a feature column could hold this cell.
pub(in crate::io) fn is_value(cell: &str) -> bool {
    scalar(cell).is_some() || vector(cell, &mut |_| Ok(())).is_ok()
}

/// Whether this reads as a vector of two, and also as one number with a comma in it.
pub(in crate::io) fn may_be_one_number(cell: &str) -> bool {
    let made_of = |part: &str, others: &[u8]| {
        !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit() || others.contains(&byte))
    };
    cell.split_once(',').is_some_and(|(whole, rest)| made_of(whole, b"+-.") && made_of(rest, b""))
}

/// Whether this is a number with commas between its thousands, as in `1,234,567.5`.
pub(in crate::io) fn has_thousands(cell: &str) -> bool {
    let (whole, decimals) = cell
        .trim_start_matches(['-', '+'])
        .split_once('.')
        .unwrap_or((cell.trim_start_matches(['-', '+']), ""));
    let are_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let Some((first, rest)) = whole.split_once(',') else { return false };
    (1..=3).contains(&first.len())
        && are_digits(first)
        && are_digits(decimals)
        && rest.split(',').all(|part| part.len() == 3 && are_digits(part))
}

pub(in crate::io) const NOT_A_VALUE: &str = "is not a number, a bool or a vector of them";

type Sink<'a> = dyn FnMut(Scalar) -> Result<(), &'static str> + 'a;

/// Reads `1, 2`, `[1, 2]`, `[[1], [2]]` or NumPy's `[1 2]` into `sink`, and returns the shape.
pub(in crate::io) fn vector(cell: &str, sink: &mut Sink) -> Result<Shape, &'static str> {
    let mut rest = cell;
    let (shape, commas) = sequence(&mut rest, None, 1, sink)?;
    match (commas, &shape[..]) {
        (true, _) if shape.len() < MAX_RANK => Ok(shape),
        (false, [1, inner @ ..]) if !inner.is_empty() => Ok(inner.into()),
        _ => Err(NOT_A_VALUE),
    }
}

/// The items up to `close` or the end: their shape, and whether a comma was among them.
fn sequence(
    rest: &mut &str,
    close: Option<u8>,
    depth: usize,
    sink: &mut Sink,
) -> Result<(Shape, bool), &'static str> {
    let (mut count, mut commas, mut inner) = (0, false, None::<Shape>);
    loop {
        *rest = rest.trim_ascii_start();
        let first = rest.bytes().next();
        if first == close {
            *rest = rest.get(1..).unwrap_or_default();
            break;
        }
        let item = match first {
            Some(b'[' | b'(') if depth >= MAX_RANK => return Err("is nested too deeply"),
            Some(open @ (b'[' | b'(')) => {
                *rest = &rest[1..];
                let close = if open == b'[' { b']' } else { b')' };
                let (shape, commas) = sequence(rest, Some(close), depth + 1, sink)?;
                if open == b'(' && !commas {
                    return Err("may be a negative number or a vector; write -1 or [1]");
                }
                Some(shape)
            }
            _ => {
                let ends = |byte| matches!(byte, b',' | b']' | b')' | b' ' | b'\t' | b'\r' | b'\n');
                let (token, after) =
                    rest.split_at(rest.bytes().position(ends).unwrap_or(rest.len()));
                *rest = after;
                sink(scalar(token).filter(|_| !token.is_empty()).ok_or(NOT_A_VALUE)?)?;
                None
            }
        };
        if count > 0 && item != inner {
            return Err("has rows of different lengths");
        }
        (count, inner) = (count + 1, item);
        *rest = rest.trim_ascii_start();
        match rest.strip_prefix(',') {
            Some(after) => (*rest, commas) = (after, true),
            // Spaces separate numbers only within brackets: `1 234` may be one number.
            None if close.is_none() && !rest.is_empty() => return Err(NOT_A_VALUE),
            None => {}
        }
    }
    Ok((crate::shape::with_rows(count, &inner.unwrap_or_default()), commas))
}
