//! Chooses and encodes the columns that a residual network reads.

use super::ColumnUse;
use super::{Maker, TrainingRows};
use crate::io::excerpt;
use crate::task::data::Data;
use crate::task::description::{Columns, Level, Settings};
use crate::task::encoding::{Column, DEGREES, Encoding, ID, width};
use crate::task::frame::Frame;
use crate::task::joined::{Joined, owners, sorted_types};
use crate::task::recipe::Shape;
use crate::task::selection::Selection;
use crate::task::{Task, bad_data, bad_settings, chosen_by, prepared};
use crate::{Error, Result};
use std::collections::BTreeMap;

fn all(rows: usize) -> Vec<u32> {
    (0..rows as u32).collect()
}

impl Maker<'_> {
    /// The data in the numbers of the model, whose types and relations an earlier run may have set.
    pub(super) fn join(&mut self, task: Task) -> Result<Joined> {
        let graph = &self.source.graph;
        let Some((earlier, columns)) =
            self.stored.or(self.start).and_then(|own| Some((own, own.columns.as_ref()?)))
        else {
            return Joined::new(graph, &sorted_types(graph), &self.description.relations, task);
        };
        if (earlier.target.task == Task::Links) != (task == Task::Links) && earlier.kinds() > 1 {
            return Err(bad_settings(
                "`.init()`: with several relations, a model of links starts only another of links",
            ));
        }
        self.description.relations = earlier.relations.clone();
        let joined = Joined::of_model(graph, earlier, columns)?;
        let own = joined
            .names
            .iter()
            .zip(columns.nodes.keys())
            .find(|own| own.0.as_ref() == Some(&self.description.node_type));
        self.description.node_type =
            own.map_or(self.description.node_type.clone(), |own| own.1.clone());
        Ok(joined)
    }

    pub(super) fn training_rows(&self, joined: &Joined, train: &[usize]) -> Result<TrainingRows> {
        let train = Vec::from_iter(train.iter().map(|&row| row as u32));
        if self.description.level != Level::Graph {
            return Ok(TrainingRows {
                nodes: [(self.description.node_type.clone(), train)].into(),
                ..Default::default()
            });
        }
        let (mut is_trained, mut rows) =
            (vec![false; self.source.graphs.rows], TrainingRows::default());
        train.iter().for_each(|&graph| is_trained[graph as usize] = true);
        let mut is_seen = Vec::new();
        for name in joined.names.iter().flatten() {
            let own = Vec::from_iter(
                owners(&self.source.graph, name)?.iter().map(|&graph| is_trained[graph as usize]),
            );
            rows.nodes.insert(
                name.clone(),
                (0..).zip(&own).filter(|own| *own.1).map(|own| own.0).collect(),
            );
            is_seen.extend(own);
        }
        rows.edges = Some(
            (0..)
                .zip(&joined.edges)
                .filter(|own| is_seen[own.1.src as usize])
                .map(|own| own.0)
                .collect(),
        );
        Ok(TrainingRows { graphs: train, ..rows })
    }

    /// Chooses the columns and their statistics.
    fn columns(
        &mut self,
        joined: &Joined,
        edges: &Frame,
        rows: &TrainingRows,
        taken: &[String],
    ) -> Result<Columns> {
        let (source, description) = (self.source, &self.description);
        let (is_links, of_graphs) =
            (description.target.task == Task::Links, description.level == Level::Graph);
        let graphs =
            if of_graphs && (source.dataset.is_tabular || description.settings.feature.is_some()) {
                &source.graphs
            } else {
                &Frame::default()
            };
        let frames = Vec::from_iter(source.nodes.iter().chain([edges, graphs]));
        let selection = Selection::new(&description.settings, &frames, source.dataset.is_tabular)?;
        let told = &mut self.remarks.columns;
        let mut choose = |table: &str, frame: &Frame, rows: &[u32], taken: &[String]| {
            let mut own = Vec::new();
            let columns = selection.columns(frame, rows, taken, &mut own)?;
            told.extend(own.into_iter().map(|[name, words]| ColumnUse::new(table, &name, words)));
            Ok::<_, Error>(columns)
        };
        let title =
            |name: &str| if joined.names.len() > 1 { name.to_owned() } else { "nodes".into() };
        let (mut nodes, mut tables) = (BTreeMap::new(), Vec::new());
        for (place, name) in joined
            .names
            .iter()
            .enumerate()
            .filter_map(|(place, name)| Some((place, name.as_ref()?)))
        {
            let mut frame = source.frame(name)?.clone();
            for file in selection.files().filter(|_| *name == description.node_type) {
                frame.add(frame.get(file).map_err(chosen_by("feature"))?);
                self.remarks
                    .warnings
                    .extend(prepared::order_warning(source.graph.nodes(name)?, file));
            }
            let train = rows.nodes.get(name).cloned().unwrap_or_else(|| all(frame.rows));
            let is_labelled = !of_graphs && !is_links && *name == description.node_type;
            nodes.insert(
                name.clone(),
                choose(&title(name), &frame, &train, if is_labelled { taken } else { &[] })?,
            );
            tables.push((place, name, train));
        }
        let edge_rows = rows.edges.clone().unwrap_or_else(|| all(edges.rows));
        let edges = choose("edges", edges, &edge_rows, if is_links { taken } else { &[] })?;
        let graphs = choose("graphs", graphs, &rows.graphs, taken)?;

        // What stands in for features: a node's degrees, and in a single graph its own embedding.
        let is_bare =
            nodes.values().all(Vec::is_empty) && edges.iter().all(|own| own.name == "weight");
        for (place, name, train) in &tables {
            let Some(own) = nodes.get_mut(*name) else { continue };
            let has_id = if is_links { width(own) < 32 } else { is_bare && !source.is_several };
            let has_degrees = own.is_empty() && !is_links;
            let frame = joined
                .frame(source, *place, |column| if column == ID { has_id } else { has_degrees })?;
            let mut added = Vec::new();
            for field in DEGREES.iter().filter_map(|column| frame.fields.get(*column)) {
                let is_new = added.is_empty() || field.raw()? != frame.fields[DEGREES[0]].raw()?;
                added.extend(is_new.then(|| Column::numbers(field, train)).transpose()?.flatten());
            }
            added.extend(
                frame
                    .fields
                    .get(ID)
                    .map(|field| Column::categories(field, None, &all(frame.rows)))
                    .transpose()?,
            );
            told.extend(
                added
                    .iter()
                    .map(|column| ColumnUse::new(title(name), &column.name, column.treatment())),
            );
            own.extend(added);
        }
        let mut degrees = vec![0f64; joined.num_nodes()];
        edge_rows.iter().for_each(|&at| degrees[joined.edges[at as usize].dst as usize] += 1.0);
        let reached = degrees.iter().filter(|own| **own > 0.0);
        let delta =
            reached.clone().map(|own| own.ln_1p()).sum::<f64>() / reached.count().max(1) as f64;
        let graph_size = tables.iter().map(|own| own.2.len()).sum::<usize>() as f64
            / rows.graphs.len().max(1) as f64;
        Ok(Columns {
            nodes,
            edges,
            graphs,
            symmetric: Vec::new(),
            delta: delta.max(0.5),
            graph_size: graph_size.max(1.0),
        })
    }

    /// The columns of the run that this one starts from, with the categories that are new appended.
    fn extended(
        &mut self,
        start: &Columns,
        joined: &Joined,
        edges: &Frame,
        rows: &TrainingRows,
    ) -> Result<Columns> {
        let mut columns = start.clone();
        let told = &mut self.remarks.columns;
        let mut extend = |table: &str,
                          columns: &mut [Column],
                          frame: &Frame,
                          rows: Option<&Vec<u32>>| {
            for column in columns {
                let rows =
                    rows.filter(|_| column.name != ID).cloned().unwrap_or_else(|| all(frame.rows));
                let new = frame.find(&column.name).filter(|own| {
                    column.category_names().is_some() && own.width() > column.element.unwrap_or(0)
                });
                let new =
                    new.map(|own| Column::categories(own, column.element, &rows)).transpose()?;
                if let (Encoding::Category { names }, Some(new)) = (&mut column.encoding, new) {
                    let known = foldhash::HashSet::from_iter(names.clone());
                    names.extend(
                        new.category_names()
                            .into_iter()
                            .flatten()
                            .filter(|own| !known.contains(*own))
                            .cloned(),
                    );
                }
                told.push(ColumnUse::new(table, &column.name, column.treatment()));
            }
            Ok::<_, Error>(())
        };
        for (place, (name, own)) in columns.nodes.iter_mut().enumerate() {
            let frame = joined.frame(self.source, place, |column| {
                column == ID && own.iter().any(|own| own.name == ID)
            })?;
            extend(
                if joined.names.len() > 1 { name } else { "nodes" },
                own,
                &frame,
                rows.nodes.get(name),
            )?;
        }
        extend("edges", &mut columns.edges, edges, rows.edges.as_ref())?;
        extend("graphs", &mut columns.graphs, &self.source.graphs, Some(&rows.graphs))?;
        Ok(columns)
    }

    /// Completes the description of a residual network, and encodes the data for it.
    pub(super) fn joined_data(
        &mut self,
        joined: &Joined,
        edges: &Frame,
        rows: TrainingRows,
        (taken, symmetric): (&[String], Vec<bool>),
    ) -> Result<Data> {
        let resumed_start = self.stored.filter(|own| own.settings.init.is_some());
        let columns = match resumed_start.or(self.start).and_then(|own| own.columns.as_ref()) {
            Some(start) => self.extended(start, joined, edges, &rows)?,
            None => self.columns(joined, edges, &rows, taken)?,
        };
        let is_links = self.description.target.task == Task::Links;
        let labelled = columns
            .nodes
            .get(&self.description.node_type)
            .filter(|_| !is_links && self.description.level != Level::Graph);
        if let Some(column) = labelled
            .into_iter()
            .flatten()
            .chain(&columns.graphs)
            .find(|own| taken.contains(&own.name))
        {
            return Err(bad_settings(format!(
                "`.init()`: that model reads `{}`, which is now the label or the split",
                excerpt(&column.name)
            )));
        }
        self.description.columns = Some(Columns { symmetric, ..columns });
        let examples = if self.description.level == Level::Graph { rows.graphs.len() } else { 0 };
        let shape = Shape::Columns(&self.description, examples);
        let undirected = self.description.settings.undirected;
        self.description.settings =
            Settings { undirected, ..self.choices.settings(shape, self.stored, self.start)? };
        let columns =
            self.description.columns.as_ref().ok_or_else(|| bad_data("there are no columns"))?;
        self.description.feature = self.description.settings.feature.clone().unwrap_or_default();
        let links = rows.edges.as_deref().filter(|_| is_links);
        joined.data(self.source, (&self.description, columns), links, &mut Vec::new())
    }
}
