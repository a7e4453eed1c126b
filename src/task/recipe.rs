//! The settings of a run: the caller's choices, on top of an earlier run's or of a recipe.

use std::path::PathBuf;

use super::description::{Description, Level, MASKS, Settings};
use super::encoding::width;
use super::residual::WIDE;
use super::{Architecture, Metric, Precision, Task, bad_settings};
use crate::Result;

/// What the caller has set.
#[derive(Debug, Default)]
pub struct Choices {
    pub model: Option<Architecture>,
    pub seed: Option<u64>,
    pub epochs: Option<usize>,
    pub layers: Option<usize>,
    pub hidden: Option<usize>,
    pub heads: Option<usize>,
    pub dropout: Option<f64>,
    pub lr: Option<f64>,
    pub weight_decay: Option<f64>,
    pub halve_every: Option<usize>,
    pub fanout: Option<Vec<i64>>,
    pub batch_size: Option<usize>,
    pub fold: Option<usize>,
    pub feature: Option<String>,
    pub label: Option<String>,
    pub node_type: Option<String>,
    pub masks: Option<Vec<String>>,
    pub classes: Option<usize>,
    pub task: Option<Task>,
    pub metric: Option<Metric>,
    pub patience: Option<usize>,
    pub class_weights: Option<bool>,
    pub undirected: Option<bool>,
    pub split: Option<String>,
    pub ignore: Option<Vec<String>>,
    pub val_edges: Option<PathBuf>,
    pub test_edges: Option<PathBuf>,
    pub init: Option<PathBuf>,
    pub precision: Option<Precision>,
}

/// What a recipe depends on.
pub enum Shape<'a> {
    /// A prepared feature, for a direct network.
    Prepared(Level),
    /// Columns, for a residual network; with the number of training graphs.
    Columns(&'a Description, usize),
}

/// The recipes of docs/commands.md for a prepared feature.
fn direct(model: Option<Architecture>, level: Level) -> Settings {
    let model =
        model.unwrap_or(if level == Level::Graph { Architecture::Gin } else { Architecture::Gat });
    let (hidden, heads, dropout, lr) = match model {
        _ if model.attends() => (8, 8, 0.6, 0.005),
        Architecture::Gcn => (16, 1, 0.5, 0.01),
        _ => (64, 1, 0.5, 0.01),
    };
    let masks = MASKS.map(String::from).into();
    let node = Settings {
        model,
        layers: 2,
        hidden,
        heads,
        dropout,
        lr,
        weight_decay: 5e-4,
        halve_every: 0,
        epochs: 200,
        seed: 0,
        fanout: Vec::new(),
        batch_size: 1024,
        fold: None,
        feature: None,
        label: None,
        node_type: None,
        masks,
        classes: None,
        task: None,
        metric: None,
        patience: None,
        class_weights: false,
        undirected: false,
        split: None,
        ignore: Vec::new(),
        val_edges: None,
        test_edges: None,
        init: None,
        precision: Precision::F32,
    };
    if level != Level::Graph {
        return node;
    }
    let (hidden, heads) = if model.attends() { (8, 2) } else { (16, 1) };
    Settings {
        layers: 4,
        hidden,
        heads,
        dropout: 0.5,
        lr: 0.01,
        weight_decay: 0.0,
        halve_every: 50,
        epochs: 350,
        ..node
    }
}

/// The recipes of docs/tables.md.
fn residual(choices: &Choices, description: &Description, graphs: usize) -> Settings {
    let (task, columns) = (description.target.task, description.columns.as_ref());
    let has_edge_columns = columns.is_some_and(|own| !own.edges.is_empty());
    let is_wide = columns.is_some_and(|own| own.nodes.values().any(|own| width(own) >= WIDE));
    let ends =
        foldhash::HashSet::from_iter(description.relations.iter().map(|own| (&own[0], &own[2])));
    let model = choices.model.unwrap_or(match description.level {
        _ if choices.heads > Some(1) => Architecture::Gat,
        Level::Graph => Architecture::Gine,
        _ if has_edge_columns && task != Task::Links => Architecture::Gine,
        // Relations that their node types do not tell apart.
        _ if ends.len() < description.relations.len() => Architecture::Rgcn,
        _ => Architecture::Sage,
    });
    let node = Settings {
        model,
        hidden: 64,
        lr: 0.01,
        weight_decay: 0.0,
        dropout: 0.2,
        ..direct(Some(model), Level::Node)
    };
    let recipe = match task {
        Task::Links => {
            let batch_size = if choices.fanout.is_some() { 1024 } else { 8192 };
            match description.relations.len() {
                1 => Settings {
                    hidden: 128,
                    dropout: if is_wide { 0.5 } else { 0.2 },
                    lr: 0.005,
                    epochs: 100,
                    batch_size,
                    ..node
                },
                _ => Settings {
                    hidden: 128,
                    layers: 1,
                    dropout: 0.0,
                    lr: 0.02,
                    epochs: 40,
                    halve_every: 15,
                    batch_size,
                    ..node
                },
            }
        }
        _ if description.level == Level::Graph => {
            let batch_size = (graphs / 32).clamp(16, 256);
            Settings {
                layers: 4,
                dropout: 0.0,
                lr: 0.003,
                epochs: 100,
                halve_every: 15,
                batch_size,
                ..node
            }
        }
        _ if is_wide => Settings { dropout: 0.5, weight_decay: 5e-4, lr: 0.005, ..node },
        Task::Regress => Settings { dropout: 0.0, halve_every: 50, ..node },
        _ => node,
    };
    if model.attends() {
        Settings { heads: 4, hidden: recipe.hidden / 4, ..recipe }
    } else {
        Settings { heads: 1, ..recipe }
    }
}

impl Choices {
    /// The choices on top of the settings of the run that is resumed, or else of the recipe with
    /// the model of the run that this one `start`s from.
    pub fn settings(
        &self,
        shape: Shape,
        stored: Option<&Description>,
        start: Option<&Description>,
    ) -> Result<Settings> {
        let mut settings = match (stored, shape) {
            (Some(stored), _) => stored.settings.clone(),
            (None, Shape::Prepared(level)) => {
                direct(self.model.or(start.map(|own| own.settings.model)), level)
            }
            (None, Shape::Columns(description, graphs)) => residual(self, description, graphs),
        };
        let start = start.filter(|_| stored.is_none()).map(|own| &own.settings);
        if let Some(&Settings { model, layers, hidden, heads, undirected, ref feature, .. }) = start
        {
            settings = Settings {
                model,
                layers,
                hidden,
                heads,
                undirected,
                feature: feature.clone(),
                ..settings
            };
        }
        settings.layers = self.fanout.as_ref().map_or(settings.layers, Vec::len);
        macro_rules! set {
            ($($plain:ident),*; $($optional:ident),*) => {
                $(settings.$plain = self.$plain.clone().unwrap_or(settings.$plain);)*
                $(settings.$optional = self.$optional.clone().or(settings.$optional);)*
            };
        }
        set!(model, seed, epochs, layers, hidden, heads, dropout, lr, weight_decay, halve_every,
            fanout, batch_size, masks, class_weights, undirected, ignore, precision;
            fold, feature, label, node_type, classes, task, metric, patience, split, val_edges,
            test_edges, init);
        settings.check().map_err(bad_settings)?;
        let splits = [
            ("fold", self.fold.is_some()),
            ("masks", self.masks.is_some()),
            ("split", self.split.is_some()),
        ];
        if let [(a, _), (b, _), ..] = Vec::from_iter(splits.into_iter().filter(|own| own.1))[..] {
            return Err(bad_settings(format!(
                "`.{a}()` and `.{b}()` both choose the split; give one"
            )));
        }
        if let Some(stored) = stored {
            check_same(&stored.settings, &settings, "resume", |name| {
                !matches!(name, "epochs" | "patience")
            })?;
        } else if let Some(start) = start {
            check_same(start, &settings, "init", |name| {
                matches!(name, "model" | "layers" | "hidden" | "heads")
            })?;
        }
        Ok(settings)
    }

    /// Fails if settings that are each in range do not suit the task.
    pub fn check(&self, description: &Description) -> Result<()> {
        let Description { settings, target, level, .. } = description;
        let (samples, is_links) = (!settings.fanout.is_empty(), target.task == Task::Links);
        let problem = match level {
            Level::Graph if samples => {
                "`.fanout()` samples nodes, but the file holds several graphs to classify"
            }
            Level::Node | Level::HeteroNode
                if !samples && !is_links && self.batch_size.is_some() =>
            {
                "`.batch_size()` needs `.fanout()`: without it every step uses the whole graph"
            }
            _ if !target.metric.suits(target.task) => {
                let known =
                    Vec::from_iter(target.task.metrics().iter().map(Metric::to_string)).join(", ");
                &format!(
                    "`.metric()` {} does not suit the task {}, which has {known}",
                    target.metric, target.task
                )
            }
            _ if settings.class_weights
                && !matches!(target.task, Task::Class | Task::Multilabel) =>
            {
                "`.class_weights()` needs classes"
            }
            _ if settings.classes.is_some() && target.task != Task::Class => {
                "`.classes()` needs `.task()` class"
            }
            _ if is_links && settings.fold.is_some() => {
                "`.fold()` splits nodes or graphs, not links"
            }
            _ if !is_links && (settings.val_edges.is_some() || settings.test_edges.is_some()) => {
                "`.val_edges()` and `.test_edges()` need `.task()` links"
            }
            _ => return Ok(()),
        };
        Err(bad_settings(problem))
    }
}

/// Fails if a setting that `matters` is not as in the run that `flag` names.
fn check_same(
    earlier: &Settings,
    settings: &Settings,
    flag: &str,
    matters: impl Fn(&str) -> bool,
) -> Result<()> {
    let json = |settings| serde_json::to_value(settings).map_err(bad_settings);
    let (before, now) = (json(earlier)?, json(settings)?);
    let mut fields = now.as_object().into_iter().flatten();
    let Some((name, _)) = fields.find(|(name, value)| matters(name) && before[name] != **value)
    else {
        return Ok(());
    };
    Err(bad_settings(match &before[name] {
        serde_json::Value::Null | serde_json::Value::Bool(false) => {
            format!("`.{flag}()`: the run was started without `.{name}()`")
        }
        value => format!("`.{flag}()`: the run was started with `.{name}()` {value}"),
    }))
}
