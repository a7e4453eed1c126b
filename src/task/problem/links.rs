//! A graph whose edges are both the input and the question.

use super::{Maker, Remarks, TrainingRows, Work};
use crate::Result;
use crate::task::data::Data;
use crate::task::description::{Description, Target};
use crate::task::joined::{Edge, MIRROR, sorted_types};
use crate::task::links::{self, Links};
use crate::task::{Metric, Task, bad_settings, split};

impl Maker<'_> {
    pub(super) fn links(&mut self) -> Result<(Data, Work)> {
        let (source, edges) = (self.source, self.source.edges(&mut self.remarks.warnings)?);
        let settings = &self.description.settings;
        let has_split =
            split::column(&edges, settings)?.is_some() || edges.find(&settings.masks[0]).is_some();
        let (relations, mut symmetric) =
            links::relations(&source.graph, settings.undirected, has_split)?;
        self.description.relations = relations;
        let earlier = self.stored.or(self.start);
        if earlier.is_some_and(|own| own.columns.is_none()) {
            return Err(bad_settings(
                "`.init()`: a classifier of a prepared feature cannot start a model of links",
            ));
        }
        let columns = earlier.and_then(|own| own.columns.as_ref());
        symmetric = columns
            .map(|own| own.symmetric.clone())
            .filter(|own| !own.is_empty())
            .unwrap_or(symmetric);
        let mut joined = self.join(Task::Links)?;
        let Self {
            description: Description { settings, relations, target, .. },
            remarks: Remarks { notes, warnings, .. },
            ..
        } = self;
        let types = columns.map_or_else(
            || sorted_types(&source.graph),
            |own| own.nodes.keys().map(|name| &**name).collect(),
        );
        let links = Links::new(
            (source, &joined, &edges),
            (&types, relations, &symmetric),
            settings,
            [notes, warnings],
        )?;
        let metric = settings.metric.unwrap_or(if relations.len() > 1 {
            Metric::Mrr
        } else {
            Metric::RocAuc
        });
        *target = Target {
            task: Task::Links,
            metric,
            label: settings.label.clone().unwrap_or_default(),
            ..Target::default()
        };
        let taken = Vec::from_iter(
            split::column(&edges, settings)?
                .map(|own| own.name)
                .into_iter()
                .chain(settings.masks.clone()),
        );
        let train = Vec::from_iter(links.train.iter().map(|&at| joined.edges[at as usize]));
        // Nothing that is made from the graph may see a held-out link.
        joined
            .edges
            .iter_mut()
            .for_each(|edge| *edge = Edge { src: u32::MAX, dst: u32::MAX, kind: MIRROR });
        links.train.iter().zip(&train).for_each(|(&at, &edge)| joined.edges[at as usize] = edge);
        let rows = TrainingRows { edges: Some(links.train.clone()), ..Default::default() };
        let data = self.joined_data(&joined, &edges, rows, (&taken, symmetric))?;
        Ok((data, Work::Links(links, train)))
    }
}
