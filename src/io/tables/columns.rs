//! Joins the columns of several files of one table, and makes tensors of them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use super::numbers::is_gap;
use super::sheet::Named;
use super::values::Values;
use crate::io::budget;
use crate::io::heading::{Heading, Meaning};
use crate::io::numbering::Numbering;
use crate::io::plain::look_alikes;
use crate::io::source::{Source, excerpt};
use crate::io::text::{Keys, number};
use crate::shape::with_rows;
use crate::{Device, Result, Tensor};

/// The columns of one file that are no ids.
pub(super) struct Piece<'a> {
    pub source: &'a Source,
    pub rows: usize,
    pub columns: Vec<Named<'a>>,
}

pub(in crate::io) struct Joined {
    pub tensor: Tensor,
    pub heading: Heading,
    /// The pieces that have the column.
    pub pieces: BTreeSet<usize>,
}

/// Each column over the rows of all `pieces`.
pub(super) fn join(
    pieces: Vec<Piece>,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<String, Joined>> {
    let sizes: Vec<(&Source, usize)> = pieces.iter().map(|own| (own.source, own.rows)).collect();
    let mut parts = BTreeMap::<String, BTreeMap<usize, Named>>::new();
    for (index, piece) in pieces.into_iter().enumerate() {
        for column in piece.columns {
            parts.entry(column.name.clone()).or_default().insert(index, column);
        }
    }
    let column = |(name, parts): (String, BTreeMap<usize, Named>)| {
        let pieces: BTreeSet<usize> = parts.keys().copied().collect();
        let source = sizes[pieces.first().copied().unwrap_or(0)].0;
        let files = pieces.iter().map(|&index| sizes[index].0.path.display().to_string());
        let doubt = parts.values().find_map(|part| part.doubt.clone());
        let mut parts: BTreeMap<_, _> =
            parts.into_iter().map(|(at, own)| (at, own.values)).collect();
        parts.retain(|_, values| !values.is_blank());
        let forms = BTreeSet::from_iter(parts.values().filter_map(Values::date_form));
        let date_form = forms.first().copied().filter(|_| forms.len() == 1);
        let (tensor, meaning) =
            to_tensor(&name, merge(&name, parts, &sizes)?, sizes.iter().map(|own| own.1).sum())?;
        if let Meaning::Text(names) = &meaning {
            let things = format!("values of `{}`", excerpt(&name));
            warnings.extend(
                (names.len() <= 100).then(|| look_alikes(source, names, &things)).flatten(),
            );
            warnings
                .extend(doubt.iter().map(|doubt| format!("{doubt}. The column was read as text")));
        }
        let files = Some(Vec::from_iter(files).join(", "));
        let heading = Heading { meaning, files, doubt, date_form };
        Ok((name, Joined { tensor, heading, pieces }))
    };
    parts.into_iter().map(column).collect()
}

/// The parts one after another, with `width` times `gap` for each row of a file that has none.
fn filled<T: Clone>(
    mut parts: BTreeMap<usize, Vec<T>>,
    sizes: &[(&Source, usize)],
    (gap, width): (T, usize),
) -> Result<Vec<T>> {
    if let ([_], Some(only)) = (sizes, parts.get_mut(&0)) {
        return Ok(std::mem::take(only));
    }
    let mut all = budget::vec(sizes.iter().map(|own| own.1).sum::<usize>().saturating_mul(width))?;
    for (index, (_, rows)) in sizes.iter().enumerate() {
        let len = all.len() + rows * width;
        all.extend(parts.remove(&index).unwrap_or_default());
        all.resize(len, gap.clone());
    }
    Ok(all)
}

fn merge<'a>(
    name: &str,
    mut parts: BTreeMap<usize, Values<'a>>,
    sizes: &[(&Source, usize)],
) -> Result<Values<'a>> {
    let kind = |values: &Values| match values {
        Values::Whole(_) | Values::Numbers(_) | Values::Text(_) => "single values".into(),
        Values::Times(..) => "dates".into(),
        Values::Vectors(_, shape, _) => format!("lists of shape {shape:?}"),
    };
    let Some((&first, values)) = parts.first_key_value() else {
        return filled(BTreeMap::new(), sizes, (f64::NAN, 1)).map(Values::Numbers);
    };
    if let Some((&other, own)) = parts.iter().find(|(_, own)| kind(own) != kind(values)) {
        let (name, path) = (excerpt(name), sizes[first].0.path.display());
        let problem =
            format!("the column `{name}` holds {}, but {} in {path}", kind(own), kind(values));
        return Err(sizes[other].0.error(problem));
    }
    if let ([_], Some(only)) = (sizes, (sizes.len() == 1).then(|| parts.remove(&0)).flatten()) {
        return Ok(only);
    }
    let (mut shape, mut is_whole, mut is_time) = (None, parts.len() == sizes.len(), false);
    let has_text = parts.values().any(|own| matches!(own, Values::Text(_)));
    let (mut numbers, mut elements, mut text) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (index, values) in parts {
        match values {
            _ if has_text => drop(text.insert(index, values.into_text().unwrap_or_default())),
            Values::Whole(own) => {
                drop(numbers.insert(index, own.iter().map(|&it| it as f64).collect()))
            }
            Values::Numbers(own) => drop(numbers.insert(index, own)),
            Values::Times(own, _) => is_time = numbers.insert(index, own).is_none(),
            Values::Vectors(own, own_shape, whole) => {
                (shape, is_whole) = (Some(own_shape), is_whole && whole);
                elements.insert(index, own);
            }
            Values::Text(_) => {}
        }
    }
    Ok(match shape {
        Some(shape) => Values::Vectors(
            filled(elements, sizes, (f32::NAN, shape.iter().product()))?,
            shape,
            is_whole,
        ),
        None if has_text => Values::Text(filled(text, sizes, (Cow::Borrowed(""), 1))?),
        None if is_time => Values::Times(filled(numbers, sizes, (f64::NAN, 1))?, None),
        None => Values::Numbers(filled(numbers, sizes, (f64::NAN, 1))?),
    })
}

/// Whole numbers without a gap are `i64`. Others are `f32`, or `f64` where that would merge some.
fn to_tensor(name: &str, values: Values, rows: usize) -> Result<(Tensor, Meaning)> {
    let (cpu, is_mask) = (&Device::cpu(), name == "mask" || name.ends_with("_mask"));
    let is_bit = |own: &f64| *own == 0.0 || *own == 1.0;
    let tensor = match values {
        Values::Whole(own) if is_mask => {
            return to_tensor(
                name,
                Values::Numbers(own.iter().map(|&it| it as f64).collect()),
                rows,
            );
        }
        Values::Whole(own) => Tensor::from_vec(own, &[rows], cpu),
        Values::Numbers(own) if is_mask && own.iter().all(is_bit) => {
            Tensor::from_vec(own.iter().map(|&it| it == 1.0).collect(), &[rows], cpu)
        }
        Values::Numbers(own)
            if own.iter().all(|it| it.fract() == 0.0 && it.abs() <= 2f64.powi(53)) =>
        {
            Tensor::from_vec(own.iter().map(|&it| it as i64).collect(), &[rows], cpu)
        }
        Values::Numbers(own) if own.iter().any(|it| it.abs() >= 65_536.0) => {
            Tensor::from_vec(own, &[rows], cpu)
        }
        Values::Numbers(own) => {
            Tensor::from_vec(own.iter().map(|&it| it as f32).collect(), &[rows], cpu)
        }
        Values::Times(own, _) => return Ok((Tensor::from_vec(own, &[rows], cpu)?, Meaning::Time)),
        Values::Vectors(own, shape, true) => Tensor::from_vec(
            own.iter().map(|&it| it as i64).collect(),
            &with_rows(rows, &shape),
            cpu,
        ),
        Values::Vectors(own, shape, false) => Tensor::from_vec(own, &with_rows(rows, &shape), cpu),
        Values::Text(cells) => return categories(name, cells, is_mask),
    };
    Ok((tensor?, Meaning::Numbers))
}

fn categories(name: &str, cells: Vec<Cow<str>>, is_mask: bool) -> Result<(Tensor, Meaning)> {
    let rows = cells.len();
    let (numbering, places) = Numbering::with_numbers(&[&Keys::Text(cells)])?;
    let mut names = numbering.into_names();
    if let Some(bits) =
        names.iter().map(|own| number(own)).collect::<Option<Vec<_>>>().filter(|_| is_mask)
    {
        let bits = places[0].iter().map(|&place| bits[place as usize]).collect();
        return to_tensor(name, Values::Numbers(bits), rows);
    }
    let next = |count: &mut i64, name: &String| {
        *count += i64::from(!is_gap(name));
        Some(if is_gap(name) { -1 } else { *count - 1 })
    };
    let codes: Vec<i64> = names.iter().scan(0, next).collect();
    names.retain(|name| !is_gap(name));
    let codes = places[0].iter().map(|&place| codes[place as usize]).collect();
    Ok((Tensor::from_vec::<i64>(codes, &[rows], &Device::cpu())?, Meaning::Text(names)))
}
