//! Reads the labels, and tells the task from them.

use std::collections::BTreeSet;

use super::description::{Settings, Target};
use super::encoding::{Scale, distinct};
use super::frame::{Field, Frame};
use super::selection::listed;
use super::{Metric, Task, bad_data, bad_settings, chosen_by};
use crate::Result;
use crate::io::heading::Meaning;
use crate::io::{budget, excerpt};

/// The most classes, or categories of a prepared feature. More are taken for a mistake, such as ids.
const MAX_CLASSES: usize = 1 << 16;

pub enum Labels {
    Classes(Vec<Option<usize>>),
    /// A matrix of this width, in which NaN is unknown.
    Values(Vec<f64>, usize),
}

/// Whole numbers, with `None` for a negative one or NaN.
pub fn numbered(field: &Field) -> Result<Vec<Option<usize>>> {
    let (name, shape) = (&field.name, field.tensor.shape());
    if field.width() != 1 {
        return Err(bad_data(format!("`{name}` has shape {shape:?}, not one class for each row")));
    }
    let class = |(row, value): (usize, f64)| match value {
        _ if value.is_nan() || value < 0.0 => Ok(None),
        _ if value.fract() == 0.0 && value < MAX_CLASSES as f64 => Ok(Some(value as usize)),
        _ => Err(bad_data(format!(
            "`{name}` is {value} in row {row}, which is out of range: classes are whole numbers \
             below {MAX_CLASSES}"
        ))),
    };
    field.raw()?.into_iter().enumerate().map(class).collect()
}

pub fn class_count(classes: &[Option<usize>]) -> usize {
    classes.iter().flatten().max().map_or(1, |largest| largest + 1)
}

/// The columns that `label` names.
pub fn fields(frame: &Frame, label: &str) -> Result<Vec<Field>> {
    let names = listed(label, |name| frame.find(name).is_some());
    names.iter().map(|name| frame.get(name).map_err(chosen_by("label"))).collect()
}

fn task_of(fields: &[Field]) -> Result<Task> {
    if let [field] = fields
        && field.text().is_some()
    {
        return field.heading.doubt.as_ref().map_or(Ok(Task::Class), |doubt| {
            Err(bad_data(format!("{doubt}. To take the column as classes, set `.task()` class")))
        });
    }
    let (mut are_whole, mut are_bits) = (true, true);
    for field in fields {
        for value in field.numbers()?.into_iter().filter(|own| !own.is_nan()) {
            are_whole &= value.fract() == 0.0;
            are_bits &= value == 0.0 || value == 1.0;
        }
    }
    Ok(match fields {
        [field] if field.width() == 1 && are_whole && field.heading.meaning != Meaning::Time => {
            Task::Class
        }
        _ if are_bits => Task::Multilabel,
        _ => Task::Regress,
    })
}

/// Classes under the names that they have in a table, numbers in the order of their values.
fn named_classes(field: &Field) -> Result<(Vec<Option<usize>>, Vec<String>)> {
    if field.width() != 1 {
        return Err(field.error("holds lists, not one class for each row"));
    }
    let (all, rows) = distinct(field, 0)?;
    let mut order = Vec::from_iter((0..all.len()).filter(|&at| !all[at].is_empty()));
    let value = |at: usize| all[at].parse().unwrap_or(f64::INFINITY);
    order.sort_by(|&a, &b| value(a).total_cmp(&value(b)).then(all[a].cmp(&all[b])));
    if order.len() > MAX_CLASSES {
        let problem =
            format!("has {} different values, and the most classes is {MAX_CLASSES}", order.len());
        return Err(field.error(format!("{problem}; if it holds amounts, set `.task()` regress")));
    }
    let mut classes = vec![None; all.len()];
    order.iter().enumerate().for_each(|(class, &at)| classes[at] = Some(class));
    let names = order.iter().map(|&at| all[at].clone()).collect();
    Ok((rows.iter().map(|&at| classes[at as usize]).collect(), names))
}

/// Cells such as `comedy|drama`, as a column for each word.
fn tags(field: &Field, cells: &[String]) -> Result<(Vec<f64>, Vec<String>)> {
    fn words(cell: &str) -> impl Iterator<Item = &str> {
        let words =
            cell.split(['|', ';', ',']).map(|word| word.trim_matches([' ', '[', ']', '\'', '"']));
        words.filter(|word| !word.is_empty())
    }
    let names = Vec::from_iter(BTreeSet::from_iter(cells.iter().flat_map(|cell| words(cell))));
    let (places, width) = (field.raw()?, names.len().max(1));
    budget::check("train", places.len(), width * size_of::<f64>())?;
    let mut values = vec![0.0; places.len() * width];
    for (&place, row) in places.iter().zip(values.chunks_mut(width)) {
        match place >= 0.0 {
            true => words(&cells[place as usize])
                .flat_map(|word| names.binary_search(&word))
                .for_each(|at| row[at] = 1.0),
            false => row.fill(f64::NAN),
        }
    }
    Ok((values, names.into_iter().map(Into::into).collect()))
}

/// The columns side by side, with a name for each.
fn matrix(fields: &[Field], task: Task) -> Result<(Vec<f64>, Vec<String>)> {
    if let ([field], Task::Multilabel) = (fields, task)
        && let Some(cells) = field.text().filter(|_| !field.is_yes_or_no())
    {
        return tags(field, cells);
    }
    let (mut columns, mut names) = (Vec::new(), Vec::new());
    for field in fields {
        let (values, width) = (field.numbers()?, field.width());
        let is_wrong = |own: &f64| {
            own.is_infinite()
                || (task == Task::Multilabel && ![0.0, 1.0].contains(own) && !own.is_nan())
        };
        if let Some(at) = values.iter().position(is_wrong) {
            let wanted = if task == Task::Multilabel { "0 or 1" } else { "a finite number" };
            return Err(field.error(format!("has the value {}, which is not {wanted}", values[at])));
        }
        let name =
            |at| if width == 1 { field.name.clone() } else { format!("{}_{at}", field.name) };
        names.extend((0..width).map(name));
        columns.push((values, width));
    }
    let row = |row: usize| {
        columns.iter().flat_map(move |(values, width)| &values[row * width..][..*width])
    };
    Ok(((0..fields[0].tensor.shape()[0]).flat_map(row).copied().collect(), names))
}

/// Whether whole numbers are rather amounts than the names of classes.
fn looks_like_a_count(name: &str, classes: &[Option<usize>], values: &[f64]) -> bool {
    let mut counts = vec![0usize; values.len()];
    classes.iter().flatten().for_each(|&class| counts[class] += 1);
    let used = Vec::from_iter(counts.iter().zip(values).filter(|own| *own.0 > 0).map(|own| *own.1));
    let hints =
        ["count", "num", "n", "number", "total", "amount", "age", "quantity", "qty", "price"];
    let is_named_so = name.split('_').any(|word| hints.contains(&word));
    let most = counts.iter().copied().max().unwrap_or(0);
    // The frequencies of a count rise, fall and thin out; those of classes are in no order.
    let steps: usize = counts.windows(2).map(|pair| pair[0].abs_diff(pair[1])).sum();
    let thins_out =
        used.len() >= 6 && steps <= 2 * most + most / 4 && 10 * counts[counts.len() - 1] <= most;
    let is_spread = used.len() > 10 && used[used.len() - 1] - used[0] >= 1.2 * used.len() as f64;
    let is_sparse = used.len() > 20 && counts.iter().sum::<usize>() < 20 * used.len();
    used.len() > 2 && (is_named_so || thins_out || is_spread || is_sparse)
}

impl Labels {
    /// The labels, and what is asked of the model. Its metric and scales are not yet set.
    pub fn read(
        fields: &[Field],
        settings: &Settings,
        warnings: &mut Vec<String>,
    ) -> Result<(Self, Target)> {
        let task = settings.task.map_or_else(|| task_of(fields), Ok)?;
        let label = Vec::from_iter(fields.iter().map(|own| &*own.name)).join(",");
        let target = |names| Target { task, label: label.clone(), names, ..Target::default() };
        let field = match fields {
            [field] if task == Task::Class => field,
            _ if task == Task::Class => {
                return Err(bad_settings("`.task()` class takes one label"));
            }
            _ => {
                let (values, names) = matrix(fields, task)?;
                return Ok((Self::Values(values, names.len().max(1)), target(names)));
            }
        };
        let is_numbered =
            field.heading.files.is_none() || (settings.classes.is_some() && field.text().is_none());
        let (classes, names) =
            if is_numbered { (numbered(field)?, Vec::new()) } else { named_classes(field)? };
        let values: Vec<f64> = match is_numbered {
            true => (0..class_count(&classes)).map(|class| class as f64).collect(),
            false => names.iter().filter_map(|name| name.parse().ok()).collect(),
        };
        if settings.task.is_none() && field.text().is_none() {
            let name = excerpt(&field.name);
            if looks_like_a_count(&field.name, &classes, &values) {
                warnings.push(format!(
                    "`{name}` looks like a count, but whole numbers are taken as classes; to predict an amount, set `.task()` regress"
                ));
            } else if values.len() > 2 && values[0] == -1.0 {
                warnings.push(format!(
                    "-1 is taken as a class of `{name}`; leave the cell empty if a row has no label"
                ));
            }
        }
        let labelled = classes.iter().flatten().count();
        if field.text().is_some() && names.len() > 20 && 2 * names.len() > labelled {
            let (name, count) = (excerpt(&field.name), names.len());
            warnings.push(format!(
                "`{name}` has {count} classes in {labelled} rows, too few of each to learn from"
            ));
        }
        Ok((Self::Classes(classes), target(names)))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Classes(classes) => classes.len(),
            Self::Values(values, width) => values.len() / width,
        }
    }

    pub fn is_known(&self, row: usize) -> bool {
        match self {
            Self::Classes(classes) => classes[row].is_some(),
            Self::Values(values, width) => {
                values[row * width..][..*width].iter().any(|own| !own.is_nan())
            }
        }
    }

    /// The class of a row; 0 if it has none.
    pub fn class(&self, row: usize) -> usize {
        if let Self::Classes(classes) = self { classes[row].unwrap_or(0) } else { 0 }
    }

    /// For each of `outputs` classes its share of `rows`, or for each column its mean and deviation.
    pub fn scales(&self, rows: impl Iterator<Item = usize> + Clone, outputs: usize) -> Vec<Scale> {
        let mut scales = vec![Scale { mean: 0.0, deviation: 0.0 }; outputs];
        let count = rows.clone().count() as f64;
        match self {
            Self::Classes(_) => {
                rows.for_each(|row| scales[self.class(row)].mean += 1.0);
                scales.iter_mut().for_each(|own| own.mean /= count);
            }
            Self::Values(values, width) => {
                for (at, scale) in scales.iter_mut().enumerate() {
                    *scale = Scale::of(rows.clone().map(|row| values[row * width + at]))
                        .unwrap_or(*scale);
                }
            }
        }
        scales
    }
}

/// The metric that picks the best epoch, unless one is asked for. Where three quarters of the
/// training examples have one class, accuracy says little.
pub fn usual_metric(task: Task, scales: &[Scale]) -> Metric {
    match task {
        Task::Class if scales.iter().all(|class| class.mean <= 0.75) => Metric::Accuracy,
        Task::Regress => Metric::Mae,
        _ => Metric::RocAuc,
    }
}
