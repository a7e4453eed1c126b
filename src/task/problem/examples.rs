//! Labelled nodes or graphs: their labels and split, and the family of network that reads them.

use super::{Maker, Remarks, Work};
use crate::io::text::plain_name;
use crate::task::data::Data;
use crate::task::description::Level;
use crate::task::examples::Examples;
use crate::task::frame::{Frame, is_file};
use crate::task::labels::{self, Labels, class_count, usual_metric};
use crate::task::selection::listed;
use crate::task::{Metric, Task, bad_data, bad_settings, chosen_by, prepared, split};
use crate::{Error, HeteroGraph, Ids, Relation, Result};

/// Whether most of a sample of the edges have no reverse in any relation.
fn runs_one_way(graph: &HeteroGraph) -> Result<bool> {
    let mut wanted = foldhash::HashSet::default();
    let step = graph.num_edges() / 256 + 1;
    for relation in graph.relations() {
        let [from, to] = graph.end_types(relation)?;
        wanted.extend(
            relation
                .edges()
                .step_by(step)
                .filter(|own| from != to || own.0 != own.1)
                .map(|(u, v)| (to, v, from, u)),
        );
    }
    let (sampled, mut is_start) = (wanted.len(), vec![false; 1 << 16]);
    wanted.iter().for_each(|own| is_start[own.1 % (1 << 16)] = true);
    for relation in graph.relations() {
        let [from, to] = graph.end_types(relation)?;
        relation
            .edges()
            .filter(|own| is_start[own.0 % (1 << 16)])
            .for_each(|(u, v)| _ = wanted.remove(&(from, u, to, v)));
    }
    Ok(2 * wanted.len() > sampled)
}

impl Maker<'_> {
    /// Sets the predicted node type, and gives the table that has the label.
    fn labelled_table(&mut self, label: &str) -> Result<Frame> {
        let (source, settings) = (self.source, &self.description.settings);
        if self.description.level == Level::Graph {
            let first = listed(label, |name| source.graphs.find(name).is_some())[0];
            let (graphs, known) = (
                source.graphs.rows,
                Vec::from_iter(source.dataset.labels.keys().cloned()).join(", "),
            );
            let problem = match source.dataset.labels.get(first) {
                _ if source.graphs.find(first).is_some() || is_file(first) => {
                    return Ok(source.graphs.clone());
                }
                Some(tensor) => {
                    format!("`{first}` has shape {:?}, for {graphs} graphs", tensor.shape())
                }
                None => format!("the file has no graph label `{first}`; it has: {known}"),
            };
            return Err(chosen_by("label")(bad_data(problem)));
        }
        let has = |frame: &Frame| {
            frame.find(listed(label, |name| frame.find(name).is_some())[0]).is_some()
        };
        let types = source.graph.node_types();
        let labelled = Vec::from_iter(
            types.iter().zip(&source.nodes).filter(|own| has(own.1)).map(|own| own.0),
        );
        let is_on_edges = |own: &Relation| {
            source.graph.edges(own).is_ok_and(|edges| edges.get(&plain_name(label)).is_ok())
        };
        let is_named = settings.label.is_some() && labelled.is_empty();
        if is_named && source.graph.relations().iter().any(is_on_edges) {
            return Err(bad_data(format!(
                "`{label}` belongs to the edges, and `.label()` must name a column of nodes or \
                 graphs. To predict it, make each edge a node that is joined to its two ends"
            )));
        }
        self.description.node_type = match (&settings.node_type, types, &labelled[..]) {
            (Some(name), ..) | (None, [name], _) | (None, _, &[name]) => name.clone(),
            (None, ..) => {
                return Err(bad_data(format!(
                    "{} node types have a feature `{label}`; name one with `.node_type()`, or the feature with `.label()`",
                    labelled.len()
                )));
            }
        };
        let frame = source.frame(&self.description.node_type)?;
        if labelled.is_empty()
            && !is_file(label)
            && (source.dataset.is_tabular || settings.label.is_none())
        {
            let files = frame
                .fields
                .values()
                .find_map(|own| own.heading.files.as_ref().map(|files| format!("{files}: ")));
            let missing = Error::not_found(
                if source.dataset.is_tabular { "column" } else { "feature" },
                label,
                frame.fields.keys(),
            );
            let advice = if settings.label.is_none() {
                ". Name the label, or predict edges with `.task()` links"
            } else {
                ""
            };
            return Err(bad_data(format!(
                "{}`.label()`: {missing}{advice}",
                files.unwrap_or_default()
            )));
        }
        Ok(frame.clone())
    }

    pub(super) fn examples(&mut self, label: &str) -> Result<(Data, Work)> {
        let (frame, source) = (self.labelled_table(label)?, self.source);
        let Self { description, remarks: Remarks { notes, warnings, .. }, .. } = self;
        let (settings, fields) = (&description.settings, labels::fields(&frame, label)?);
        if description.level != Level::Graph && settings.feature.as_deref() == Some(label) {
            return Err(bad_settings(
                "`.feature()` names the label, which would be both question and answer",
            ));
        }
        warnings
            .extend(prepared::order_warning(source.graph.nodes(&description.node_type)?, label));
        let (labels, mut target) = Labels::read(&fields, settings, warnings)?;
        description.classes = match &labels {
            Labels::Classes(own) => settings.classes.unwrap_or(class_count(own)),
            Labels::Values(_, width) => *width,
        };
        if let Some(row) = (0..labels.len()).find(|&row| labels.class(row) >= description.classes) {
            let (class, classes) = (labels.class(row), description.classes);
            return Err(bad_data(format!(
                "`{label}` is {class} in row {row}, which is out of range for `.classes()` {classes}"
            )));
        }
        let parts = split::split(&frame, (&labels, &fields[0], &target.names), settings, notes)?;
        let usual = labels.scales(parts[0].iter().copied(), description.classes);
        if target.task != Task::Class && usual.iter().all(|own| own.deviation == 0.0) {
            return Err(fields[0]
                .error("has the same value in all training rows, so there is nothing to learn"));
        }
        let is_rare =
            target.task == Task::Class && usual_metric(target.task, &usual) != Metric::Accuracy;
        let kept = self.stored.map(|own| own.target.metric);
        target.metric = settings.metric.or(kept).unwrap_or(usual_metric(target.task, &usual));
        if target.task == Task::Regress {
            let same = self.stored.or(self.start).filter(|own| own.target.is_like(&target));
            target.scales = same.map_or_else(|| usual.clone(), |own| own.target.scales.clone());
        }
        if !settings.undirected && runs_one_way(&source.graph)? {
            warnings.push("most edges run one way, so their sources learn nothing from their destinations; `.undirected()` adds the reverses".into());
        }

        // A prepared feature goes to the direct networks, wherever they suit the data.
        let earlier = self.stored.or(self.start).map(|own| own.columns.is_none());
        let suits = !source.dataset.is_tabular
            && target.task == Task::Class
            && settings.model.is_direct()
            && settings.ignore.is_empty()
            && (description.level == Level::Graph || !source.is_several)
            && prepared::has_few_relations(&source.graph)
            && !(is_rare && self.choices.model.is_none() && description.level != Level::Graph);
        let hidden_name = if description.level == Level::Graph { "" } else { label };
        let find = || {
            prepared::find(
                source,
                settings,
                [&description.node_type, hidden_name],
                earlier.is_some(),
            )
        };
        let found = earlier.unwrap_or(suits).then(find).transpose()?.flatten();
        let is_balanced = settings.class_weights;
        let mut taken =
            Vec::from_iter(fields.iter().map(|own| own.name.clone()).chain(settings.masks.clone()));
        taken.extend(split::column(&frame, settings)?.map(|own| own.name));
        description.target = target;
        let data = if let Some((feature, inputs)) = found {
            if description.settings.feature.is_none() && feature != "feat" {
                notes.push(format!("there is no `feat`: the input is `{feature}`"));
            }
            let said = if inputs.values().any(|own| own.one_hot) { "one-hot" } else { "as it is" };
            self.remarks.columns.push(super::ColumnUse::new("nodes", &feature, said));
            (description.feature, description.inputs) = (feature, inputs);
            let data = prepared::data(source, description, warnings)?;
            description.data_size[1] = data.structure.graph.num_edges();
            data
        } else if earlier == Some(true) {
            return Err(bad_data("the earlier run read a prepared feature, which this data lacks"));
        } else {
            let joined = self.join(Task::Class)?;
            let rows = self.training_rows(&joined, &parts[0])?;
            let edges = source.edges(&mut self.remarks.warnings)?;
            self.joined_data(&joined, &edges, rows, (&taken, Vec::new()))?
        };
        let [train, validation, test] = parts.map(|rows| Ids::new(&rows));
        Ok((
            data,
            Work::Examples(Examples {
                labels,
                parts: [train?, validation?, test?],
                usual,
                is_balanced,
            }),
        ))
    }
}
