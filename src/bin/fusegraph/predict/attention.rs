//! Collects attention weights, and writes them as a table and as a picture.

use std::collections::BTreeMap;

use fusegraph::{Block, HeteroGraph, Tensor};

use super::name;
use crate::Result;
use crate::svg::{COLORS, INK, Svg};

pub struct Attention<'a> {
    graph: &'a HeteroGraph,
    pub wanted: bool,
    /// By stage and relation: the number of heads, and `[edges, heads]` weights.
    weights: BTreeMap<(usize, usize), (usize, Vec<f32>)>,
}

impl<'a> Attention<'a> {
    pub fn new(graph: &'a HeteroGraph, wanted: bool) -> Self {
        Self { graph, wanted, weights: BTreeMap::new() }
    }

    /// Takes each relation's weights, for the edges of `block` or else for all.
    pub fn store(
        &mut self,
        stage: usize,
        block: Option<&Block>,
        weights: &[Option<Tensor>],
    ) -> fusegraph::Result<()> {
        for (index, (relation, weights)) in self.graph.relations().iter().zip(weights).enumerate() {
            let Some(weights) = weights else { continue };
            let (heads, values) = (weights.shape()[1], weights.to_vec::<f32>()?);
            let all = &mut self
                .weights
                .entry((stage, index))
                .or_insert_with(|| (heads, vec![0.0; heads * relation.num_edges()]))
                .1;
            let Some(block) = block else {
                *all = values;
                continue;
            };
            for (edge, own) in block.edge_ids(relation)?.iter().zip(values.chunks(heads)) {
                all[edge * heads..][..heads].copy_from_slice(own);
            }
        }
        Ok(())
    }

    pub fn table(&self) -> Result<Vec<u8>> {
        let first_stage = self.weights.keys().next().map_or(0, |key| key.0);
        let mut table = csv::Writer::from_writer(Vec::new());
        table.write_record([
            "layer", "src_type", "relation", "dst_type", "src_id", "dst_id", "head", "weight",
        ])?;
        for (&(stage, index), (heads, weights)) in &self.weights {
            let (relation, layer) =
                (&self.graph.relations()[index], (stage - first_stage).to_string());
            let (sources, destinations) =
                (self.graph.nodes(relation.src_type())?, self.graph.nodes(relation.dst_type())?);
            for ((src, dst), weights) in relation.edges().zip(weights.chunks(*heads)) {
                let edge = [
                    &layer,
                    relation.src_type(),
                    relation.name(),
                    relation.dst_type(),
                    &name(sources, src),
                    &name(destinations, dst),
                ]
                .map(super::cell);
                for (head, weight) in weights.iter().enumerate() {
                    table.write_record(
                        edge.iter().chain([&head.to_string(), &weight.to_string()]),
                    )?;
                }
            }
        }
        Ok(table.into_inner()?)
    }

    /// The heaviest edges into `node` in the last layer, with the mean of the heads as their width.
    pub fn picture(&self, node_type: &str, node: usize) -> Result<String> {
        const SHOWN: usize = 20;
        let short = |text: &str| {
            if text.chars().count() > 36 {
                text.chars().take(35).chain(['…']).collect()
            } else {
                text.to_string()
            }
        };
        let last = self.weights.keys().next_back().map_or(0, |key| key.0);
        let mut edges = Vec::new();
        for (&(_, index), (heads, weights)) in self.weights.range((last, 0)..) {
            let relation = &self.graph.relations()[index];
            let sources = self.graph.nodes(relation.src_type())?;
            let suffix = if self.graph.relations().len() > 1 {
                format!(" ({})", relation.name())
            } else {
                String::new()
            };
            let into = relation
                .edges()
                .zip(weights.chunks(*heads))
                .filter(|((_, dst), _)| *dst == node && relation.dst_type() == node_type);
            edges.extend(into.map(|((src, _), own)| {
                (
                    f64::from(own.iter().sum::<f32>()) / *heads as f64,
                    short(&(name(sources, src) + &suffix)),
                    index,
                )
            }));
        }
        let apart = match self.graph.relations() {
            [_] => "",
            _ => "; each relation's weights sum to 1",
        };
        edges.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (rows, title) =
            (edges.len().clamp(2, SHOWN) as f64, short(&name(self.graph.nodes(node_type)?, node)));
        let (mut svg, target) = (Svg::new(860.0, 100.0 + 28.0 * rows), (780.0, 62.0 + 14.0 * rows));
        svg.text(
            (20.0, 22.0),
            "start",
            INK,
            &format!("Attention into {title} in the last layer, as the mean of its heads"),
        );
        svg.text(
            (20.0, 44.0),
            "start",
            "#666666",
            &format!(
                "{} of {} in-edges, the heaviest first{apart}",
                edges.len().min(SHOWN),
                edges.len()
            ),
        );
        for (row, (weight, source, relation)) in edges.iter().take(SHOWN).enumerate() {
            let (y, color) = (76.0 + 28.0 * row as f64, COLORS[relation % COLORS.len()]);
            svg.text((330.0, y), "end", INK, source);
            let decimals = (2.0 - weight.log10().floor()).clamp(3.0, 5.0) as usize;
            svg.text((402.0, y), "end", color, &format!("{weight:.decimals$}"));
            svg.line([(415.0, y), target], color, 0.5 + 9.0 * weight / edges[0].0.max(1e-9));
            svg.dot((415.0, y), 7.0, color);
        }
        svg.dot(target, 14.0, INK);
        Ok(svg.finish())
    }
}
