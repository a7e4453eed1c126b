//! Numbers as a spreadsheet shows them: with marks between thousands, a decimal comma, or a unit.

use std::borrow::Cow;

use rayon::prelude::*;

use crate::io::text::{exact_number, has_thousands};

const CURRENCIES: [char; 4] = ['$', '€', '£', '¥'];
/// These stand between thousands beside either decimal sign. A plain space separates a list's numbers.
const GROUPERS: [char; 4] = ['\u{a0}', '\u{202f}', '\'', '’'];

/// `None` is left out, since it is a common category.
pub(super) fn is_gap(cell: &str) -> bool {
    matches!(
        cell,
        "" | "NA" | "N/A" | "n/a" | "#N/A" | "<NA>" | "NaN" | "nan" | "NaT" | "null" | "NULL"
    )
}

/// The sign before a fraction. The other one may stand between thousands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    /// The cell as it would be written with a decimal point, and commas between thousands.
    fn with_point(self, cell: &str) -> String {
        let swap = |sign| match (self, sign) {
            (Self::Comma, '.') => ',',
            (Self::Comma, ',') => '.',
            _ if GROUPERS.contains(&sign) => ',',
            _ => sign,
        };
        cell.chars().map(swap).collect()
    }

    /// NaN for a gap.
    fn number(self, cell: &str) -> Option<f64> {
        if !cell.contains(['.', ',']) && !cell.contains(GROUPERS) {
            return plain(cell);
        }
        let cell = self.with_point(cell);
        let is_grouped =
            has_thousands(&cell) && !cell.trim_start_matches(['-', '+']).starts_with('0');
        (is_grouped || !cell.contains(',')).then(|| cell.replace(',', "").parse().ok())?
    }

    /// Whether the cells are numbers with this sign, some with a comma, and one of them fits no other.
    pub fn is_shown_by(self, cells: &[Cow<str>]) -> bool {
        let (other, bare) =
            (if self == Self::Point { Self::Comma } else { Self::Point }, without_unit(cells));
        let cells = bare.as_ref().map_or(cells, |own| &own.0);
        has_comma(cells)
            && cells.par_iter().all(|cell| self.number(cell).is_some())
            && cells.iter().any(|cell| other.number(cell).is_none())
    }
}

fn has_comma(cells: &[Cow<str>]) -> bool {
    cells.iter().any(|cell| cell.contains(','))
}

fn plain(cell: &str) -> Option<f64> {
    if is_gap(cell) { Some(f64::NAN) } else { exact_number(cell) }
}

/// The first of the numbers that has a point, if each point among them may mark thousands.
pub(super) fn doubtful_point(cells: &[Cow<str>]) -> Option<usize> {
    let bare = without_unit(cells);
    let cells = bare.as_ref().map_or(cells, |own| &own.0);
    let fits = |cell: &Cow<str>| {
        Decimal::Comma.number(cell).is_some() && (cell.contains('.') || cell.len() <= 4)
    };
    cells.iter().position(|cell| cell.contains('.')).filter(|_| cells.iter().all(fits))
}

/// The cells without the unit that they all have, and what a number in that unit is divided by.
fn without_unit<'a>(cells: &'a [Cow<str>]) -> Option<(Vec<Cow<'a, str>>, f64)> {
    let first = cells.iter().find(|cell| !is_gap(cell))?;
    let unit = first.chars().find(|sign| *sign == '%' || CURRENCIES.contains(sign))?;
    let bare = |cell: &'a Cow<str>| -> Option<Cow<'a, str>> {
        if is_gap(cell) {
            return Some("".into());
        }
        let (before, after) = cell.split_once(unit)?;
        let digits: Cow<str> = match (before.trim_end(), after.trim_start()) {
            (digits, "") | ("", digits) => digits.into(),
            ("-", digits) => format!("-{digits}").into(),
            _ => return None,
        };
        digits.contains(|sign: char| sign.is_ascii_digit()).then_some(digits)
    };
    Some((cells.iter().map(bare).collect::<Option<_>>()?, if unit == '%' { 100.0 } else { 1.0 }))
}

/// The column as numbers, unless a cell leaves a doubt. Some column of the file may have `shown`
/// its decimal sign.
pub(super) fn read(cells: &[Cow<str>], shown: Option<Decimal>) -> Option<Vec<f64>> {
    let bare = without_unit(cells);
    let (cells, divisor) = bare.as_ref().map_or((cells, 1.0), |own| (&own.0, own.1));
    let all = |number: &(dyn Fn(&str) -> Option<f64> + Sync)| -> Option<Vec<f64>> {
        cells.par_iter().with_min_len(1 << 12).map(|cell| Some(number(cell)? / divisor)).collect()
    };
    let with = |sign: Decimal| all(&|cell| sign.number(cell));
    (shown.and_then(with).or_else(|| all(&plain)))
        .or_else(|| with(Decimal::Point).filter(|_| !has_comma(cells)))
}

/// Whether a cell is a number as people dress one up: `$1,200`, `12 %` or `(3)`.
pub(super) fn is_dressed_up(cell: &str) -> bool {
    let is_mark = |sign: char| ",%".contains(sign) || CURRENCIES.contains(&sign);
    let is_dress = |sign: char| sign.is_whitespace() || is_mark(sign) || ".'()+-".contains(sign);
    cell.contains(is_mark)
        && cell.contains(|sign: char| sign.is_ascii_digit())
        && cell.chars().all(|sign| sign.is_ascii_digit() || is_dress(sign))
}
