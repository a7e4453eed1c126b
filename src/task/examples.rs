//! Divides the labelled nodes or graphs into training, validation and test examples.

use super::data::{Data, field};
use super::description::{Description, FOLDS, Settings, Task};
use super::{bad_data, chosen_by};
use crate::{Ids, Relation, Result, Rng};

/// A class for each node or graph (0 where there is none), and the three parts of the split.
pub struct Examples {
    pub labels: Ids,
    pub parts: [Ids; 3],
}

/// The class of `rows`, if they all have the same one.
fn sole_class(labels: &[Option<usize>], rows: &[usize]) -> Option<usize> {
    let first = labels[*rows.first()?];
    first.filter(|_| rows.iter().all(|&row| labels[row] == first))
}

/// With one class every model is always right. The usual cause is a pair of labels -1 and +1.
fn check_two_classes(labels: &[Option<usize>], labelled: &[usize]) -> Result<()> {
    let Some(class) = sole_class(labels, labelled) else { return Ok(()) };
    let way_out = match labels.len() - labelled.len() {
        0 => "choose a feature with two classes or more with `.label()`".into(),
        rest => format!(
            "{rest} rows have a negative or NaN label, which means unlabelled: if they are a \
             class, number the classes from 0, so that -1 and +1 become 0 and 1"
        ),
    };
    Err(bad_data(format!("the labels have only one class, {class}; {way_out}")))
}

impl Data {
    /// The split: the file's masks, a fold, or a seeded draw, which `notes` then mention.
    pub fn examples(
        &self,
        description: &Description,
        labels: &[Option<usize>],
        notes: &mut Vec<String>,
    ) -> Result<Examples> {
        let (settings, nodes) = (&description.settings, self.graph.nodes(&description.node_type)?);
        let mut rows: Vec<usize> = (0..labels.len()).filter(|&row| labels[row].is_some()).collect();
        check_two_classes(labels, &rows)?;
        let named = settings.masks != Settings::defaults(settings.model, description.task).masks;
        let mask = |name: &str| match description.task {
            Task::Graph => self.graph_field(name).cloned(),
            _ => field(nodes, name),
        };
        let parts = if let Some(fold) = settings.fold {
            rows.sort_by_key(|&row| labels[row]);
            let part = |test: bool| {
                (0..rows.len())
                    .filter(|rank| (rank % FOLDS == fold) == test)
                    .map(|rank| rows[rank])
                    .collect()
            };
            [part(false), Vec::new(), part(true)]
        } else if named || mask(&settings.masks[0]).is_ok() {
            let mut part = |index: usize| -> Result<Vec<usize>> {
                let name = &settings.masks[index];
                if !named && mask(name).is_err() {
                    notes.push(format!("there is no `{name}`, so that accuracy is not measured"));
                    return Ok(Vec::new());
                }
                let rows: Vec<usize> = mask(name)
                    .and_then(|mask| Ids::from_mask(&mask))
                    .map_err(chosen_by("masks"))?
                    .iter()
                    .collect();
                match rows.iter().find(|&&row| labels[row].is_none()) {
                    Some(row) => Err(bad_data(format!(
                        "row {row} is in `{name}`, but its label is out of range: negative or NaN"
                    ))),
                    None => Ok(rows),
                }
            };
            [part(0)?, part(1)?, part(2)?]
        } else {
            notes.push(format!(
                "the file has no split: drawing 60% for training and 20% each for validation and test, with seed {}",
                settings.seed
            ));
            Rng::new(settings.seed).shuffle(&mut rows);
            let fifth = rows.len() / 5;
            [rows[2 * fifth..].into(), rows[..fifth].into(), rows[fifth..2 * fifth].into()]
        };
        if parts[0].is_empty() {
            return Err(bad_data("there is no labelled example to train on"));
        }
        if let Some(class) = sole_class(labels, &parts[0]) {
            return Err(bad_data(format!(
                "every training example has class {class}, so there is nothing to tell apart; \
                 choose a split that trains on two classes or more, with `.masks()`, `.fold()` or \
                 `.seed()`"
            )));
        }
        let [train, validation, test] = parts.map(|rows| Ids::new(&rows));
        Ok(Examples {
            labels: Ids::new(&labels.iter().map(|label| label.unwrap_or(0)).collect::<Vec<_>>())?,
            parts: [train?, validation?, test?],
        })
    }

    /// Tells one data set from another of the same size, by FNV-1a over the edges, the examples and
    /// up to 1,024 rows of features: a mapped file is not read whole.
    pub fn digest(&self, examples: &Examples) -> Result<String> {
        let mut digest = 0xcbf2_9ce4_8422_2325_u64;
        let mut add = |word: u64| digest = (digest ^ word).wrapping_mul(0x100_0000_01b3);
        let edges = self.graph.relations().iter().flat_map(Relation::edges);
        let ids = [&examples.labels].into_iter().chain(&examples.parts).flat_map(Ids::iter);
        edges.flat_map(<[usize; 2]>::from).chain(ids).for_each(|id| add(id as u64));
        for features in self.features.values() {
            let rows = features.shape()[0];
            let rows: Vec<usize> = (0..rows).step_by(rows / 1024 + 1).collect();
            let values = features.gather(&Ids::new(&rows)?)?.to_vec::<f32>()?;
            values.iter().for_each(|value| add(value.to_bits().into()));
        }
        Ok(format!("{digest:016x}"))
    }
}
