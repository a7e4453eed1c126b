//! What a model says about a data set.

use std::io::Write;
use std::path::Path;

use super::attention::Attention;
use super::description::Target;
use super::examples::download;
use super::frame::row_name;
use super::links::Ranking;
use super::network::Answer;
use super::table::{Table, cell};
use super::{Task, bad_data, bad_settings};
use crate::io::{atomic, npy};
use crate::{Device, Error, Features, Ids, Result, Tensor};

/// With more classes than this, a table has no column for each.
const MOST_COLUMNS: usize = 20;

/// What tells the rows apart.
pub struct Keys {
    /// The title of the column of ids.
    pub heading: &'static str,
    pub names: Option<Vec<String>>,
    /// Where ids count only within a graph or a node type: that column's title, and its cells.
    pub groups: Option<(&'static str, Vec<String>)>,
}

impl Keys {
    /// For the nodes of several tables, one after another.
    pub fn of_nodes(title: &'static str, tables: Vec<(String, &Features)>) -> Self {
        let rows = || {
            tables
                .iter()
                .flat_map(|(group, nodes)| (0..nodes.rows()).map(move |row| (group, *nodes, row)))
        };
        let is_plain = tables.len() == 1 && tables[0].1.row_names().is_none();
        Self {
            heading: "node_id",
            names: (!is_plain)
                .then(|| rows().map(|(_, nodes, row)| row_name(nodes, row)).collect()),
            groups: (tables.len() > 1).then(|| (title, rows().map(|own| own.0.clone()).collect())),
        }
    }

    fn id(&self, row: usize) -> String {
        self.names.as_ref().map_or_else(|| row.to_string(), |names| cell(&names[row]))
    }

    /// Writes a row of the keys and `cells` for each of `rows`.
    fn write(
        &self,
        out: impl Write,
        titles: Vec<String>,
        rows: usize,
        cells: impl Fn(usize) -> Vec<String>,
    ) -> Result<()> {
        let own = self.groups.iter().map(|own| own.0).chain([self.heading]).map(String::from);
        let mut table = Table::new(out, own.chain(titles))?;
        for row in 0..rows {
            table.row(
                self.groups
                    .iter()
                    .map(|own| cell(&own.1[row]))
                    .chain([self.id(row)])
                    .chain(cells(row)),
            )?;
        }
        table.finish()
    }
}

/// What a model of links can rank.
pub struct Candidates {
    pub ranking: Ranking,
    pub relations: Vec<[String; 3]>,
}

/// The result of [`Model::predict`](super::Model::predict), on the host. It has a row for each node
/// of the predicted type, or for each graph. For links it has one for every node, by type.
pub struct Prediction {
    target: Target,
    answer: Answer,
    values: Tensor,
    classes: Ids,
    keys: Keys,
    attention: Option<Attention>,
    candidates: Option<Candidates>,
    notes: Vec<String>,
    warnings: Vec<String>,
}

impl Prediction {
    pub(super) fn new(
        target: Target,
        answer: Answer,
        keys: Keys,
        (attention, candidates): (Option<Attention>, Option<Candidates>),
        [notes, warnings]: [Vec<String>; 2],
    ) -> Result<Self> {
        let (outputs, mut values) = (&answer.outputs, download(&answer.outputs)?);
        let width = outputs.shape()[1];
        target.finish(&mut values, width);
        if let Some(at) = values.iter().position(|own| own.is_nan()) {
            return Err(bad_data(format!(
                "the prediction for row {} is NaN; look for NaN in the features",
                at / width
            )));
        }
        let values = Tensor::from_vec(values, outputs.shape(), &Device::cpu())?;
        let classes = match target.task {
            Task::Class => Ids::from_tensor(&outputs.argmax(1)?)?,
            _ => Ids::trusted(Vec::new()),
        };
        Ok(Self { target, answer, values, classes, keys, attention, candidates, notes, warnings })
    }

    /// The network's `[rows, outputs]` results, before any softmax or change of units.
    pub fn logits(&self) -> &Tensor {
        &self.answer.outputs
    }

    /// `[rows, outputs]` in `f64`: the probability of each class or label, or the predicted numbers
    /// in their own units. Links have no such outputs, and give their embeddings.
    pub fn values(&self) -> &Tensor {
        &self.values
    }

    /// The name of each class, label or predicted number. It is empty if classes are only numbered.
    pub fn output_names(&self) -> &[String] {
        &self.target.names
    }

    /// The likeliest class of each row, as its place among the outputs. Other tasks leave it empty.
    pub fn classes(&self) -> &Ids {
        &self.classes
    }

    /// The last hidden vector of each row, in the type that the model computes in. For links, these
    /// are the vectors whose products are the scores.
    pub fn embeddings(&self) -> &Tensor {
        &self.answer.embeddings
    }

    /// Each row's id in the user's file, if that has ids other than row numbers.
    pub fn row_names(&self) -> Option<&[String]> {
        self.keys.names.as_deref()
    }

    /// Each row's graph or node type, if there are several and ids count only within one.
    pub fn row_groups(&self) -> Option<&[String]> {
        self.keys.groups.as_ref().map(|own| &own.1[..])
    }

    /// What was chosen on the caller's behalf, such as predicting layer by layer, in sentences for
    /// a user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// What may be a mistake in the data, in sentences for a user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Writes a table of each row's id and prediction, with probabilities for classes and labels.
    /// For links, call [`write_links`](Self::write_links).
    pub fn write_csv(&self, out: impl Write) -> Result<()> {
        let (Target { task, names, .. }, values) = (&self.target, self.values.to_vec::<f64>()?);
        let (rows, width) = (self.values.shape()[0], self.values.shape()[1]);
        let each = |word: &str| Vec::from_iter(names.iter().map(|name| format!("{word}_{name}")));
        let titles = match task {
            Task::Class if width > MOST_COLUMNS => vec!["prediction".into(), "probability".into()],
            Task::Class => {
                [vec!["prediction".into(), "probability".into()], each("probability")].concat()
            }
            Task::Multilabel => [vec!["prediction".into()], each("probability")].concat(),
            Task::Regress if width == 1 => vec!["prediction".into()],
            Task::Regress => each("prediction"),
            Task::Links => {
                return Err(bad_settings(
                    "a model of links has no row for each node; call `write_links`",
                ));
            }
        };
        // Only a large offset, as of a time, makes more digits than those of an `f32` mean something.
        let is_fine = self.target.scales.iter().any(|own| own.mean.abs() > 1e3 * own.deviation);
        let figure =
            |&value: &f64| if is_fine { value.to_string() } else { (value as f32).to_string() };
        let (classes, columns) = (self.classes.fetch()?, titles.len());
        let cells = |row: usize| {
            let own = &values[row * width..][..width];
            let first = match task {
                Task::Class => vec![
                    cell(&self.target.name(classes[row] as usize)),
                    figure(&own[classes[row] as usize]),
                ],
                Task::Multilabel => {
                    let likely =
                        names.iter().zip(own).filter(|pair| *pair.1 > 0.5).map(|pair| &**pair.0);
                    vec![cell(&Vec::from_iter(likely).join("|"))]
                }
                _ => Vec::new(),
            };
            first.into_iter().chain(own.iter().map(figure)).take(columns).collect()
        };
        self.keys.write(out, titles, rows, cells)
    }

    /// Writes a table of the best `top` new links of each node in each relation, while it finds
    /// them. Links that the graph has, and loops, are left out.
    pub fn write_links(&self, top: usize, out: impl Write) -> Result<()> {
        let Some(Candidates { ranking, relations }) = &self.candidates else {
            return Err(bad_settings("`write_links` needs a model of links; call `write_csv`"));
        };
        let typed = if relations.len() > 1 || self.keys.groups.is_some() { 3 } else { 0 };
        let titles = ["src_type", "relation", "dst_type"][..typed]
            .iter()
            .chain(&["src_id", "dst_id", "rank", "score"]);
        let mut table = Table::new(out, titles)?;
        ranking.each(top, |link, rank, score| {
            let names = relations[link.kind as usize][..typed].iter().map(|name| cell(name));
            let [src, dst] = [link.src, link.dst].map(|node| self.keys.id(node as usize));
            table.row(names.chain([src, dst, rank.to_string(), (score as f32).to_string()]))
        })?;
        table.finish()
    }

    /// Writes the [`embeddings`](Self::embeddings) atomically: as a matrix if the name ends in
    /// `.npy`, and else as a table with the rows' ids.
    pub fn save_embeddings(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, all) = (path.as_ref(), self.answer.embeddings.widened()?);
        if path.extension().is_some_and(|own| own.eq_ignore_ascii_case("npy")) {
            return npy::save_matrix(path, &all);
        }
        let (rows, width, values) = (all.shape()[0], all.shape()[1], all.to_vec::<f32>()?);
        let titles = (0..width).map(|at| format!("embedding_{at}")).collect();
        let cells =
            |row: usize| values[row * width..][..width].iter().map(f32::to_string).collect();
        atomic::write_with(path, |out| self.keys.write(out, titles, rows, cells)).map_err(|error| {
            match error {
                Error::Io { cause, .. } => Error::io(path, cause),
                other => other,
            }
        })
    }

    /// Writes a table of the attention weight of each layer, edge and head. It needs
    /// [`Model::with_attention`](super::Model::with_attention).
    pub fn write_attention(&self, out: impl Write) -> Result<()> {
        self.attention()?.table(out)
    }

    /// A picture of the last layer's heaviest edges into the node with this name or row number. It
    /// needs [`Model::with_attention`](super::Model::with_attention).
    pub fn attention_svg(&self, node: &str) -> Result<String> {
        self.attention()?.picture(node)
    }

    fn attention(&self) -> Result<&Attention> {
        let problem = "no attention weights were kept; call `Model::with_attention` first";
        self.attention.as_ref().ok_or_else(|| bad_settings(problem))
    }
}

impl std::fmt::Debug for Prediction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prediction").field("logits", self.logits()).finish_non_exhaustive()
    }
}
