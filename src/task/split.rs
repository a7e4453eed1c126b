//! Divides the labelled nodes or graphs into training, validation and test examples.

use super::description::{FOLDS, MASKS, Settings};
use super::encoding::distinct;
use super::frame::{Field, Frame};
use super::labels::Labels;
use super::{bad_data, chosen_by};
use crate::io::excerpt;
use crate::{Ids, Result, Rng};

pub type Parts = [Vec<usize>; 3];

/// The column that holds the split: the one that is named, or else a text column `split`.
pub fn column(frame: &Frame, settings: &Settings) -> Result<Option<Field>> {
    match &settings.split {
        Some(name) => frame.get(name).map(Some).map_err(chosen_by("split")),
        None if settings.fold.is_some() || settings.masks != MASKS => Ok(None),
        None => Ok(frame.find("split").filter(|own| own.text().is_some()).cloned()),
    }
}

/// The rows of each part, as a column of their names gives them. An empty cell is in none.
pub fn by_name(field: &Field) -> Result<Parts> {
    let (names, rows) = distinct(field, 0)?;
    let part = |name: &String| match &*name.to_lowercase() {
        "" => Ok(None),
        "train" | "training" | "0" => Ok(Some(0)),
        "val" | "valid" | "validation" | "dev" | "1" => Ok(Some(1)),
        "test" | "testing" | "2" => Ok(Some(2)),
        _ => Err(field.error(format!(
            "has the value `{}`, but a split has train, val and test",
            excerpt(name)
        ))),
    };
    let (places, mut parts) =
        (names.iter().map(part).collect::<Result<Vec<Option<usize>>>>()?, Parts::default());
    for (row, &name) in rows.iter().enumerate() {
        places[name as usize].into_iter().for_each(|part| parts[part].push(row));
    }
    Ok(parts)
}

/// The rows of each of the three masks; `None` if the table has none and none was asked for.
pub fn by_masks(
    frame: &Frame,
    settings: &Settings,
    notes: &mut Vec<String>,
) -> Result<Option<Parts>> {
    let is_named = settings.masks != MASKS;
    if !is_named && frame.find(MASKS[0]).is_none() {
        return Ok(None);
    }
    let mut parts = Parts::default();
    for (name, part) in settings.masks.iter().zip(&mut parts) {
        if !is_named && frame.find(name).is_none() {
            notes.push(format!("there is no `{name}`, so that accuracy is not measured"));
            continue;
        }
        let rows = frame.get(name).and_then(|mask| Ids::from_mask(&mask.tensor));
        *part = rows.map_err(chosen_by("masks"))?.iter().collect();
    }
    Ok(Some(parts))
}

/// The class of `rows`, if they all have the same one.
fn sole_class(labels: &Labels, rows: &[usize]) -> Option<usize> {
    let first = labels.class(*rows.first()?);
    (matches!(labels, Labels::Classes(_)) && rows.iter().all(|&row| labels.class(row) == first))
        .then_some(first)
}

/// With one class every model is always right. The usual cause is a pair of labels -1 and +1.
fn check_two_classes(
    labels: &Labels,
    labelled: &[usize],
    field: &Field,
    names: &[String],
) -> Result<()> {
    let Some(class) = sole_class(labels, labelled) else { return Ok(()) };
    let another = "choose a feature with two classes or more with `.label()`";
    if let Some(name) = names.get(class) {
        let (name, rows) = (excerpt(name), labelled.len());
        return Err(field.error(format!(
            "has only one class, `{name}`, in all {rows} rows that have a value; {another}"
        )));
    }
    let way_out = match labels.len() - labelled.len() {
        0 => another.into(),
        rest => format!(
            "{rest} rows have a negative or NaN label, which means unlabelled: if they are a \
             class, number the classes from 0, so that -1 and +1 become 0 and 1"
        ),
    };
    Err(bad_data(format!("the labels have only one class, {class}; {way_out}")))
}

/// The split: a fold, a column, the file's masks, or a seeded draw, which `notes` then mention.
/// `field` holds the labels, and `names` are their classes' names if they have any.
pub fn split(
    frame: &Frame,
    (labels, field, names): (&Labels, &Field, &[String]),
    settings: &Settings,
    notes: &mut Vec<String>,
) -> Result<Parts> {
    let mut rows: Vec<usize> = (0..labels.len()).filter(|&row| labels.is_known(row)).collect();
    check_two_classes(labels, &rows, field, names)?;
    let is_tabular = field.heading.files.is_some();
    let parts = if let Some(fold) = settings.fold {
        rows.sort_by_key(|&row| labels.class(row));
        let part = |test: bool| {
            (0..rows.len())
                .filter(|rank| (rank % FOLDS == fold) == test)
                .map(|rank| rows[rank])
                .collect()
        };
        [part(false), Vec::new(), part(true)]
    } else if let Some(column) = column(frame, settings)? {
        notes.push(format!("the split is that of the column `{}`", excerpt(&column.name)));
        by_name(&column)?.map(|part| part.into_iter().filter(|&row| labels.is_known(row)).collect())
    } else if let Some(mut parts) = by_masks(frame, settings, notes)? {
        for (name, part) in settings.masks.iter().zip(&mut parts) {
            let is_strict = !is_tabular && matches!(labels, Labels::Classes(_));
            if let Some(row) = part.iter().find(|&&row| is_strict && !labels.is_known(row)) {
                return Err(bad_data(format!(
                    "row {row} is in `{name}`, but its label is out of range: negative or NaN"
                )));
            }
            part.retain(|&row| labels.is_known(row));
        }
        parts
    } else {
        notes.push(format!(
            "the file has no split: drawing 60% for training and 20% each for validation and test, with seed {}",
            settings.seed
        ));
        Rng::new(settings.seed).shuffle(&mut rows);
        let fifth = rows.len() / 5;
        if is_tabular {
            // Dealing each class in turn gives a rare one its share of every part.
            rows.sort_by_key(|&row| labels.class(row));
            let mut parts = Parts::default();
            rows.iter()
                .zip([0, 1, 0, 2, 0].into_iter().cycle())
                .for_each(|(&row, part)| parts[part].push(row));
            parts
        } else {
            [rows[2 * fifth..].into(), rows[..fifth].into(), rows[fifth..2 * fifth].into()]
        }
    };
    if parts[0].is_empty() {
        return Err(bad_data("there is no labelled example to train on"));
    }
    if let Some(class) = sole_class(labels, &parts[0]) {
        let class =
            names.get(class).map_or(class.to_string(), |name| format!("`{}`", excerpt(name)));
        return Err(bad_data(format!(
            "every training example has class {class}, so there is nothing to tell apart; \
             choose a split that trains on two classes or more, with `.masks()`, `.fold()` or \
             `.seed()`"
        )));
    }
    Ok(parts)
}
