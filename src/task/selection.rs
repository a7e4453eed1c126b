//! Chooses the columns that a model reads, and how it reads each.

use super::description::Settings;
use super::encoding::Column;
use super::frame::{Field, Frame, is_file};
use super::{bad_data, chosen_by};
use crate::io::heading::Meaning;
use crate::io::text::plain_name;
use crate::{Error, Result};

/// The names of the one feature that a prepared graph file has for its nodes.
pub const USUAL: [&str; 4] = ["feat", "node_attr", "attr", "node_labels"];

/// The columns that a setting names: one, or several with commas between.
pub fn listed(setting: &str, is_known: impl Fn(&str) -> bool) -> Vec<&str> {
    match is_known(setting) || (is_file(setting) && std::path::Path::new(setting).exists()) {
        true => vec![setting],
        false => setting.split(',').map(str::trim).collect(),
    }
}

pub struct Selection {
    /// The columns that were asked for, if any were.
    named: Option<Vec<String>>,
    ignored: Vec<String>,
    is_tabular: bool,
}

fn is_among(names: &[String], field: &Field) -> bool {
    names.iter().any(|name| *name == field.name || plain_name(name) == field.name)
}

impl Selection {
    /// Fails if a setting names a column that none of `frames` has.
    pub fn new(settings: &Settings, frames: &[&Frame], is_tabular: bool) -> Result<Self> {
        let is_known = |name: &str| frames.iter().any(|frame| frame.find(name).is_some());
        let named = settings
            .feature
            .as_deref()
            .map(|own| Vec::from_iter(listed(own, is_known).into_iter().map(String::from)));
        for (setting, names) in
            [("feature", named.as_deref().unwrap_or_default()), ("ignore", &settings.ignore)]
        {
            if let Some(name) = names.iter().find(|name| !is_known(name) && !is_file(name)) {
                let known = std::collections::BTreeSet::from_iter(
                    frames.iter().flat_map(|own| own.fields.keys()),
                );
                return Err(chosen_by(setting)(Error::not_found("feature", name, known)));
            }
        }
        Ok(Self { named, ignored: settings.ignore.clone(), is_tabular })
    }

    /// The .npy files that were asked for.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.named.iter().flatten().filter(|name| is_file(name))
    }

    /// The columns of one table, with statistics from the rows `train`. `taken` are the label and
    /// the split. `told` gets each column's name and what became of it.
    pub fn columns(
        &self,
        frame: &Frame,
        train: &[u32],
        taken: &[String],
        told: &mut Vec<[String; 2]>,
    ) -> Result<Vec<Column>> {
        let is_free = |field: &&Field| !is_among(taken, field);
        let usual = USUAL.iter().filter_map(|name| frame.fields.get(*name)).find(is_free);
        let usual = usual.filter(|_| !self.is_tabular && self.named.is_none());
        let mut columns = Vec::new();
        for field in frame.fields.values() {
            let is_named = self.named.as_ref().map(|names| is_among(names, field));
            if is_named == Some(true) && !is_free(&field) {
                return Err(
                    field.error("is the label or the split, so `.feature()` may not name it")
                );
            }
            let name = &*field.name;
            let is_internal = matches!(name, "_ID" | "_TYPE" | "label")
                || name.ends_with("_mask")
                || name.ends_with("_masks");
            if !is_free(&field) || (is_internal && is_named != Some(true)) {
                continue;
            }
            let chosen = match is_named {
                _ if is_among(&self.ignored, field) => Err("ignored".into()),
                Some(false) => Err("not asked for".into()),
                None if usual.is_some_and(|own| own.name != name) => {
                    Err("the file has a prepared feature".into())
                }
                None if field.heading.meaning == Meaning::Aside => {
                    Err("it serves the split".into())
                }
                _ => self.encodings(field, train, is_named.is_some())?,
            };
            let words = match &chosen {
                Ok(own) if own.len() == 1 && own[0].element.is_none() => own[0].treatment(),
                Ok(own) => format!("{} columns of categories, embedded", own.len()),
                Err(why) => format!("left out: {why}"),
            };
            told.push([name.into(), words]);
            columns.extend(chosen.into_iter().flatten());
        }
        Ok(columns)
    }

    /// Whether whole numbers stand for categories, as far as the column's name says.
    fn holds_codes(&self, field: &Field) -> bool {
        let last = field.name.rsplit('_').next().unwrap_or_default();
        let is_prepared =
            USUAL.contains(&&*field.name) || self.named.as_ref().is_some_and(|all| all.len() == 1);
        let is_whole = !field.tensor.dtype().is_float();
        let says_so = matches!(
            last,
            "id" | "code" | "type" | "category" | "zip" | "zipcode" | "postcode" | "labels"
        );
        field.width() == 1 && (says_so || (is_whole && is_prepared && !self.is_tabular))
    }

    /// The column's encodings, or why it is left out.
    fn encodings(
        &self,
        field: &Field,
        train: &[u32],
        is_named: bool,
    ) -> Result<Result<Vec<Column>, String>> {
        const SAME: &str = "all training rows have the same value";
        if let Some(doubt) = field.heading.doubt.as_ref().filter(|_| !is_named) {
            return Err(bad_data(format!(
                "{doubt}. To leave the column out, use `.ignore()`; to take it as categories, name it in `.feature()`"
            )));
        }
        if field.heading.meaning == Meaning::Codes {
            let each = (0..field.width()).map(|at| Column::categories(field, Some(at), train));
            return each.collect::<Result<_>>().map(Ok);
        }
        let is_whole =
            || field.raw().map(|all| all.iter().all(|own| own.is_nan() || own.fract() == 0.0));
        let is_text = field.text().is_some() && !field.is_yes_or_no();
        if !(is_text || (self.holds_codes(field) && is_whole()?)) {
            return Ok(Column::numbers(field, train)?.map(|own| vec![own]).ok_or(SAME.into()));
        }
        let column = Column::categories(field, None, train)?;
        let names = column.category_names().unwrap_or_default();
        let values = field.raw()?;
        let is_given = |row: &&u32| {
            values[**row as usize] >= 0.0 || (!is_text && values[**row as usize] < 0.0)
        };
        let (distinct, given) = (names.len(), train.iter().filter(is_given).count());
        let words: usize = names.iter().map(|name| name.split_whitespace().count()).sum();
        let is_unique =
            (distinct > 50 && 2 * distinct > given) || (distinct > 5 && 10 * distinct > 9 * given);
        Ok(match distinct {
            ..=1 => Err(SAME.into()),
            _ if is_named || (!is_text && !self.is_tabular) => Ok(vec![column]),
            _ if distinct > 20 && words >= 5 * distinct => Err("it is free text".into()),
            _ if is_unique => {
                Err(format!("nearly every row has its own value ({distinct} in {given})"))
            }
            _ => Ok(vec![column]),
        })
    }
}
