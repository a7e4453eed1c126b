//! Turns a column into numbers or categories, by what its training rows hold.

use std::f64::consts::TAU;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::frame::{Field, Frame, is_file};
use crate::io::budget;
use crate::io::heading::Meaning;
use crate::io::text::number;
use crate::{DType, Device, Ids, Result, Tensor};

/// The names of the columns that are made from the graph itself.
pub const DEGREES: [&str; 2] = ["(in-degree)", "(out-degree)"];
pub const ID: &str = "(id)";

/// A day, a week and a year, in seconds.
const CYCLES: [(f64, &str); 3] = [(86_400.0, "day"), (604_800.0, "week"), (31_556_952.0, "year")];

/// A model's input for some nodes, edges or graphs.
#[derive(Clone, Default)]
pub struct Rows {
    pub count: usize,
    pub numbers: Option<Tensor>,
    /// For each column of categories. 0 is one that training did not see.
    pub codes: Vec<Ids>,
}

impl Rows {
    pub fn to(&self, device: &Device) -> Result<Self> {
        let numbers = self.numbers.as_ref().map(|own| own.to(device)).transpose()?;
        Ok(Self { numbers, ..self.clone() })
    }

    /// On the device for a whole run that computes in `dtype`. They are narrowed once, never widened.
    pub fn kept_on(&self, device: &Device, dtype: DType) -> Result<Self> {
        let place = |own: &Tensor| {
            own.cast(if dtype.is_half() { dtype } else { own.dtype() })?
                .to(device)?
                .skipping_zeros()
        };
        Ok(Self { numbers: self.numbers.as_ref().map(place).transpose()?, ..self.clone() })
    }

    pub fn gather(&self, ids: &Ids) -> Result<Self> {
        self.gather_with(ids, |numbers| numbers.gather(ids))
    }

    /// Like [`gather`](Self::gather), where the numbers have a quicker source.
    pub fn gather_with(
        &self,
        ids: &Ids,
        numbers: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        let codes = self.codes.iter().map(|own| own.gather(ids)).collect::<Result<_>>()?;
        Ok(Self {
            count: ids.len(),
            numbers: self.numbers.as_ref().map(numbers).transpose()?,
            codes,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    pub mean: f64,
    pub deviation: f64,
}

impl Scale {
    /// Of the finite values; `None` if there are none.
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        // Far larger values would overflow a sum of squares.
        let known = values.filter(|own| own.abs() < 1e100);
        let (first, count) = (known.clone().next()?, known.clone().count() as f64);
        let mean = first + known.clone().map(|own| own - first).sum::<f64>() / count;
        Some(Self {
            mean,
            deviation: (known.map(|own| (own - mean).powi(2)).sum::<f64>() / count).sqrt(),
        })
    }

    /// A gap becomes the mean, and a value far outside what training saw is brought nearer.
    pub fn apply(self, value: f64) -> f32 {
        let is_usable = value.is_finite() && self.deviation > 0.0;
        if is_usable { ((value - self.mean) / self.deviation).clamp(-1e3, 1e3) as f32 } else { 0.0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// With a long tail, `asinh(value / unit)` is a second number, which has this unit and scale.
    Number { scale: Scale, tail: Option<(f64, Scale)> },
    /// Besides the time itself, its place in each cycle of these lengths. `form` is how the
    /// dates were written, which a few new rows may not show by themselves.
    Time {
        scale: Scale,
        cycles: Vec<f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        form: Option<String>,
    },
    /// A scale for each element, or one for all.
    Vector { width: usize, scales: Vec<Scale> },
    /// A file that may be larger than the memory, and is used as it is.
    Mapped { width: usize },
    /// The empty name is a gap.
    Category { names: Vec<String> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// Which element, in a vector of categories.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub element: Option<usize>,
    /// Whether a further number marks the gaps.
    pub flagged: bool,
    #[serde(flatten)]
    pub encoding: Encoding,
}

/// A column's distinct values as text, and the place of each row's among them.
pub fn distinct(field: &Field, element: usize) -> Result<(Vec<String>, Vec<u32>)> {
    let (values, width) = (field.raw()?, field.width().max(1));
    let (mut places, mut names) = (HashMap::default(), Vec::new());
    let place = |&value: &f64| {
        *places.entry(value.to_bits()).or_insert_with(|| {
            names.push(match field.text() {
                Some(text) if value >= 0.0 => text[value as usize].clone(),
                None if !value.is_nan() && field.tensor.dtype() == DType::F32 => {
                    (value as f32).to_string()
                }
                None if !value.is_nan() => value.to_string(),
                _ => String::new(),
            });
            names.len() as u32 - 1
        })
    };
    let rows = values.iter().skip(element).step_by(width).map(place).collect();
    Ok((names, rows))
}

impl Column {
    /// The column as categories: those of the rows `train`, in order.
    pub fn categories(field: &Field, element: Option<usize>, train: &[u32]) -> Result<Self> {
        let (all, rows) = distinct(field, element.unwrap_or(0))?;
        let mut is_seen = vec![false; all.len()];
        train.iter().for_each(|&row| is_seen[rows[row as usize] as usize] = true);
        let mut names = Vec::from_iter(
            all.into_iter().zip(is_seen).filter_map(|(name, seen)| seen.then_some(name)),
        );
        names.sort_unstable();
        names.dedup();
        Ok(Self {
            name: field.name.clone(),
            element,
            flagged: false,
            encoding: Encoding::Category { names },
        })
    }

    /// The column as numbers; `None` if the rows `train` are all alike.
    pub fn numbers(field: &Field, train: &[u32]) -> Result<Option<Self>> {
        let (name, width) = (field.name.clone(), field.width());
        if is_file(&name) && width > 1 {
            return Ok(Some(Self {
                name,
                element: None,
                flagged: false,
                encoding: Encoding::Mapped { width },
            }));
        }
        let values = field.numbers()?;
        let rows = || train.iter().map(|&row| &values[row as usize * width..][..width]);
        let elements = || rows().flatten().copied();
        let flagged = elements().any(|own| !own.is_finite());
        let Some(scale) = Scale::of(elements()).filter(|own| own.deviation > 0.0 || flagged) else {
            return Ok(None);
        };
        let encoding = if width > 1 {
            // Counts of words and the like keep their zeros: standardising would make rare ones huge.
            let used = || elements().filter(|own| *own != 0.0);
            let scales = match 2 * used().count() < train.len() * width {
                true => Vec::from_iter(
                    Scale::of(used())
                        .map(|own| Scale { mean: 0.0, deviation: own.mean.hypot(own.deviation) }),
                ),
                false => (0..width)
                    .map(|at| Scale::of(rows().map(|row| row[at])).unwrap_or(scale))
                    .collect(),
            };
            Encoding::Vector { width, scales: if scales.is_empty() { vec![scale] } else { scales } }
        } else if field.heading.meaning == Meaning::Time {
            let varies = |period: &f64| {
                let phases = Scale::of(elements().map(|own| own.rem_euclid(*period)));
                scale.deviation > period / 4.0
                    && phases.is_some_and(|own| own.deviation > period / 50.0)
            };
            Encoding::Time {
                scale,
                cycles: CYCLES.iter().map(|own| own.0).filter(varies).collect(),
                form: field.heading.date_form.map(Into::into),
            }
        } else {
            let mut sizes =
                Vec::from_iter(elements().map(f64::abs).filter(|own| *own > 0.0 && *own < 1e100));
            let middle = sizes.len() / 2;
            let unit =
                (middle > 0).then(|| *sizes.select_nth_unstable_by(middle, f64::total_cmp).1);
            let unit = unit.filter(|unit| scale.deviation > 2.0 * unit && *unit > 1e-100);
            let tail = unit.and_then(|unit| {
                Some((unit, Scale::of(elements().map(|own| (own / unit).asinh()))?))
            });
            Encoding::Number { scale, tail }
        };
        Ok(Some(Self { name, element: None, flagged, encoding }))
    }

    /// How many numbers it gives for each row.
    pub fn width(&self) -> usize {
        let own = match &self.encoding {
            Encoding::Number { tail, .. } => 1 + usize::from(tail.is_some()),
            Encoding::Time { cycles, .. } => 1 + 2 * cycles.len(),
            Encoding::Vector { width, .. } | Encoding::Mapped { width } => *width,
            Encoding::Category { .. } => 0,
        };
        own.saturating_add(self.flagged.into())
    }

    pub fn category_names(&self) -> Option<&[String]> {
        if let Encoding::Category { names } = &self.encoding { Some(names) } else { None }
    }

    /// What is done with it, in words.
    pub fn treatment(&self) -> String {
        let words = match &self.encoding {
            Encoding::Category { names } if self.name == ID => {
                format!("a learned embedding for each of {} ids", names.len())
            }
            Encoding::Category { names } => format!("{} categories, embedded", names.len()),
            Encoding::Number { .. } if DEGREES.contains(&&*self.name) => {
                "its logarithm, standardised".into()
            }
            Encoding::Number { scale, tail } => {
                let tail = if tail.is_some() { ", and also on a log scale" } else { "" };
                format!(
                    "a number, standardised from {:.4} ± {:.4}{tail}",
                    scale.mean, scale.deviation
                )
            }
            Encoding::Time { cycles, .. } => {
                let names = CYCLES.iter().filter(|own| cycles.contains(&own.0));
                names.fold("a time, standardised".into(), |words, own| {
                    format!("{words}, its place in the {}", own.1)
                })
            }
            Encoding::Vector { width, scales } if scales.len() == 1 => {
                format!("a sparse vector of {width}, scaled")
            }
            Encoding::Vector { width, .. } => format!("a vector of {width}, standardised"),
            Encoding::Mapped { width } => format!("a vector of {width}, as it is"),
        };
        words + if self.flagged { "; gaps are imputed and flagged" } else { "" }
    }

    fn codes(&self, field: &Field, known: &[String], notes: &mut Vec<String>) -> Result<Ids> {
        if field.width() <= self.element.unwrap_or(0)
            || (self.element.is_none() && field.width() > 1)
        {
            return Err(
                field.error(format!("has {} values a row, unlike in training", field.width()))
            );
        }
        let (names, rows) = distinct(field, self.element.unwrap_or(0))?;
        let places: HashMap<&str, u32> = known.iter().map(|name| &**name).zip(1..).collect();
        // One file may have `007` as text, and another, without any letter in the column, as 7.
        let values = known.iter().zip(1..).filter(|_| self.name != ID);
        let values: HashMap<u64, u32> =
            values.filter_map(|(name, code)| Some((number(name)?.to_bits(), code))).collect();
        let code = |name: &String| {
            places.get(&**name).or_else(|| values.get(&number(name)?.to_bits())).copied()
        };
        let codes: Vec<u32> = names.iter().map(|name| code(name).unwrap_or(0)).collect();
        let codes: Vec<u32> = rows.iter().map(|&place| codes[place as usize]).collect();
        let unknown = codes.iter().filter(|&&code| code == 0).count();
        if unknown > 0 {
            notes.push(format!(
                "`{}`: {unknown} rows have a value that is new, and count as unknown",
                self.name
            ));
        }
        Ok(Ids::trusted(codes))
    }

    /// Writes each row's numbers to the start of a row of `out`.
    fn write<'a>(&self, field: &Field, out: impl Iterator<Item = &'a mut [f32]>) -> Result<()> {
        let values = field.numbers()?;
        let wanted = match self.encoding {
            Encoding::Vector { width, .. } | Encoding::Mapped { width } => width,
            _ => 1,
        };
        // A column without any value has no shape of its own.
        let (width, is_blank) = (field.width(), values.iter().all(|own| own.is_nan()));
        if width != wanted && !is_blank {
            return Err(
                field.error(format!("has {width} values a row, but the model takes {wanted}"))
            );
        }
        let gap = vec![f64::NAN; wanted];
        for (row, out) in out.enumerate() {
            let own = if is_blank { &gap[..] } else { &values[row * width..][..width] };
            match &self.encoding {
                Encoding::Number { scale, tail } => {
                    out[0] = scale.apply(own[0]);
                    tail.iter()
                        .for_each(|(unit, scale)| out[1] = scale.apply((own[0] / unit).asinh()));
                }
                Encoding::Time { scale, cycles, .. } => {
                    out[0] = scale.apply(own[0]);
                    for (period, out) in
                        cycles.iter().zip(out[1..].chunks_mut(2)).filter(|_| own[0].is_finite())
                    {
                        let (sine, cosine) = (TAU * own[0].rem_euclid(*period) / period).sin_cos();
                        out.copy_from_slice(&[sine as f32, cosine as f32]);
                    }
                }
                Encoding::Vector { scales, .. } => {
                    let pairs = own.iter().zip(scales.iter().cycle());
                    out.iter_mut()
                        .zip(pairs)
                        .for_each(|(out, (&value, scale))| *out = scale.apply(value));
                }
                Encoding::Mapped { .. } => {
                    out.iter_mut().zip(own).for_each(|(out, &value)| *out = value as f32)
                }
                Encoding::Category { .. } => {}
            }
            if self.flagged {
                out[self.width() - 1] = own.iter().any(|own| !own.is_finite()).into();
            }
        }
        Ok(())
    }
}

/// How many numbers `columns` give for each row.
pub fn width(columns: &[Column]) -> usize {
    columns.iter().map(Column::width).fold(0, usize::saturating_add)
}

/// The model's input for all rows of `frame`. `notes` get the categories that are new.
pub fn encode(columns: &[Column], frame: &Frame, notes: &mut Vec<String>) -> Result<Rows> {
    let (total, count) = (width(columns), frame.rows);
    let mut rows = Rows { count, ..Rows::default() };
    let is_mapped = |own: &Column| own.encoding == Encoding::Mapped { width: total };
    let len = if columns.iter().any(is_mapped) { 0 } else { count.saturating_mul(total) };
    budget::check("train", len, size_of::<f32>())?;
    let (mut numbers, mut start, mut stored) = (vec![0f32; len], 0, None);
    for column in columns {
        // A node type that the graph lacks has no columns either.
        let blank = || {
            Tensor::zeros(&[0], DType::F32, &Device::cpu())
                .map(|own| Field::new("", own, Meaning::Numbers))
        };
        let mut field = if count == 0 { blank()? } else { frame.get(&column.name)? };
        if let Encoding::Time { form: Some(form), .. } = &column.encoding
            && let Some(times) = field.as_dates(form)?
        {
            notes.push(format!("`{}`: its dates are read in the order of training", column.name));
            field = times;
        }
        match column.category_names() {
            Some(_) if count == 0 => rows.codes.push(Ids::trusted(Vec::new())),
            Some(names) => rows.codes.push(column.codes(&field, names, notes)?),
            None if count == 0 => {}
            None if is_mapped(column) && field.width() == total => {
                rows.numbers = Some(field.matrix()?);
            }
            None => column.write(&field, numbers.chunks_mut(total).map(|row| &mut row[start..]))?,
        }
        if column.width() > 0 {
            let own = field.tensor.dtype();
            stored = Some(if own.is_half() && stored.is_none_or(|all| all == own) {
                own
            } else {
                DType::F32
            });
        }
        start += column.width();
    }
    if total > 0 && rows.numbers.is_none() {
        rows.numbers = Some(
            Tensor::from_vec(numbers, &[count, total], &Device::cpu())?
                .cast(stored.unwrap_or(DType::F32))?,
        );
    }
    Ok(rows)
}
