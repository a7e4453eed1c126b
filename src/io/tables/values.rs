//! The cells of one column, as what they hold.

use std::borrow::Cow;

use super::dates::{self, Dates};
use super::numbers::{self, Decimal, is_dressed_up, is_gap};
use crate::io::text::{Keys, Scalar, has_thousands, may_be_one_number, scalar, vector};
use crate::shape::Shape;

/// A gap is NaN, or empty text.
pub(super) enum Values<'a> {
    /// Without gaps, and perhaps too large for an `f64`.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    Whole(Vec<i64>),
    Numbers(Vec<f64>),
    /// Seconds since 1970, and the form of their text where another could be mistaken for it.
    Times(Vec<f64>, Option<&'static str>),
    /// The elements, the shape of a cell, and whether the file has them as integers.
    Vectors(Vec<f32>, Shape, bool),
    Text(Vec<Cow<'a, str>>),
}

/// A row, and why it keeps a column of text from being what it seems meant as.
pub(super) type Doubt = (usize, &'static str);

fn vectors<'a>(cells: &[Cow<str>]) -> Result<Option<Values<'a>>, Doubt> {
    let (mut elements, mut shape, mut is_whole) = (Vec::new(), None::<Shape>, true);
    let mut gaps = 0;
    for (row, cell) in cells.iter().enumerate() {
        if is_gap(cell) {
            (gaps, is_whole) = (gaps + 1, false);
            continue;
        }
        let start = elements.len();
        let own = vector(cell, &mut |value| {
            is_whole &= matches!(value, Scalar::Integer(-16_777_216..=16_777_216));
            elements.push(match value {
                Scalar::Missing => f32::NAN,
                Scalar::Bool(bit) => bit.into(),
                Scalar::Integer(value) => value as f32,
                Scalar::Float(value) => value as f32,
            });
            Ok(())
        });
        match (own, &shape) {
            (Err(_), None) => return Ok(None),
            (Ok(own), None) => shape = Some(own),
            (Ok(own), Some(shape)) if own == *shape => {}
            _ => return Err((row, "is not a list of the length of those above")),
        }
        let width = elements.len() - start;
        if gaps > 0 {
            crate::io::budget::check("load", cells.len(), 4 * width)
                .map_err(|_| (row, "is too long"))?;
            elements.splice(start..start, std::iter::repeat_n(f32::NAN, gaps * width));
        }
        gaps = 0;
    }
    let Some(shape) = shape else { return Ok(None) };
    let len = cells.len().saturating_mul(shape.iter().product());
    crate::io::budget::check("load", len, 4).map_err(|_| (0, "is too long"))?;
    elements.resize(len, f32::NAN);
    Ok(Some(Values::Vectors(elements, shape, is_whole)))
}

/// The first cell that is no number, in a column of which nine tenths are, or could be meant so.
fn stray(cells: &[Cow<str>]) -> Option<Doubt> {
    let is_number =
        |cell: &str| matches!(scalar(cell), Some(Scalar::Integer(_) | Scalar::Float(_)));
    let (mut numbers, mut others, mut first) = (0, 0, None);
    for (row, cell) in cells.iter().enumerate().filter(|(_, cell)| !is_gap(cell)) {
        let is_plain = is_number(cell);
        first = first.or((!is_plain).then_some(row));
        *if is_plain || is_dressed_up(cell) { &mut numbers } else { &mut others } += 1;
        if others > cells.len() / 10 + 1 {
            return None;
        }
    }
    let problem = "is not a plain number, as its column seems meant to hold; write 1234.5";
    first
        .filter(|_| numbers >= 9 * others || (others == 1 && numbers >= 3))
        .map(|row| (row, problem))
}

impl<'a> Values<'a> {
    /// Reads cells of a text file, in which some column may have `shown` the decimal sign.
    pub fn of_cells(cells: Vec<Cow<'a, str>>, shown: Option<Decimal>) -> (Self, Option<Doubt>) {
        if let Some(numbers) = numbers::read(&cells, shown) {
            return (Self::Numbers(numbers), None);
        }
        let may_be_number = |cell: &Cow<str>| {
            scalar(cell).is_some() || may_be_one_number(cell) || has_thousands(cell)
        };
        let is_marked = |cell: &Cow<str>| cell.starts_with(['[', '(']) && cell.contains([',', '[']);
        let is_list = cells.iter().any(is_marked);
        match stray(&cells) {
            Some(doubt) if cells.iter().all(may_be_number) => (Self::Text(cells), Some(doubt)),
            doubt => match Self::of_strings(cells) {
                (text @ Self::Text(_), own) if !is_list => (text, doubt.or(own)),
                read => read,
            },
        }
    }

    /// Reads cells that are known to be no plain numbers.
    pub fn of_strings(cells: Vec<Cow<'a, str>>) -> (Self, Option<Doubt>) {
        match dates::read(&cells) {
            Dates::All(times, form) => (Self::Times(times, form), None),
            Dates::Doubtful(row, problem) => (Self::Text(cells), Some((row, problem))),
            Dates::None => match vectors(&cells) {
                Ok(Some(vectors)) => (vectors, None),
                Ok(None) => (Self::Text(cells), None),
                Err(doubt) => (Self::Text(cells), Some(doubt)),
            },
        }
    }

    pub fn date_form(&self) -> Option<&'static str> {
        if let Self::Times(_, form) = self { *form } else { None }
    }

    /// Whether no cell has a value.
    pub fn is_blank(&self) -> bool {
        match self {
            Self::Whole(values) => values.is_empty(),
            Self::Numbers(values) | Self::Times(values, _) => values.iter().all(|own| own.is_nan()),
            Self::Vectors(values, ..) => values.is_empty(),
            Self::Text(cells) => cells.iter().all(|cell| is_gap(cell)),
        }
    }

    /// Numbers and text as text; `None` for the others.
    pub fn into_text(self) -> Option<Vec<Cow<'a, str>>> {
        let show = |own: f64| if own.is_nan() { "".into() } else { own.to_string().into() };
        match self {
            Self::Text(cells) => Some(cells),
            Self::Whole(values) => Some(values.iter().map(|own| own.to_string().into()).collect()),
            Self::Numbers(values) => Some(values.into_iter().map(show).collect()),
            Self::Times(..) | Self::Vectors(..) => None,
        }
    }

    /// The values as ids, or the first row that has none.
    #[cfg_attr(not(feature = "parquet"), allow(dead_code))]
    pub fn into_keys(self) -> Result<Keys<'a>, usize> {
        let is_whole = |own: &f64| own.fract() == 0.0 && own.abs() <= 2f64.powi(53);
        match self {
            Self::Whole(ids) => Ok(Keys::Integers(ids)),
            Self::Numbers(ids) => match ids.iter().position(|id| !is_whole(id)) {
                None => Ok(Keys::Integers(ids.iter().map(|&id| id as i64).collect())),
                Some(row) => Err(row),
            },
            Self::Text(ids) => {
                ids.iter().position(|id| id.is_empty()).map_or(Ok(Keys::Text(ids)), Err)
            }
            Self::Times(..) | Self::Vectors(..) => Err(0),
        }
    }
}
