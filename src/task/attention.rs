//! Collects attention weights, and writes them as a table and as a picture.

use std::collections::BTreeMap;

use super::bad_settings;
use super::frame::row_name as name;
use super::svg::{COLORS, INK, Svg};
use super::table::{Table, cell};
use crate::{DType, HeteroGraph, Ids, Relation, Result, Tensor};

pub struct Attention {
    graph: HeteroGraph,
    /// The type whose nodes can be drawn.
    node_type: String,
    /// By stage and relation: the number of heads, and `[edges, heads]` weights.
    weights: BTreeMap<(usize, usize), (usize, Vec<f32>)>,
    /// Whether a node's weights sum to 1 over all relations, and not in each.
    is_joined: bool,
}

impl Attention {
    pub fn new(graph: &HeteroGraph, node_type: &str) -> Self {
        Self {
            graph: graph.clone(),
            node_type: node_type.into(),
            weights: BTreeMap::new(),
            is_joined: false,
        }
    }

    /// Takes each relation's weights, for the edges that `edges` gives or else for all.
    pub fn store<'a>(
        &mut self,
        stage: usize,
        edges: impl Fn(&Relation) -> Result<Option<&'a Ids>>,
        weights: &[Option<Tensor>],
    ) -> Result<()> {
        for (index, (relation, weights)) in self.graph.relations().iter().zip(weights).enumerate() {
            let Some(weights) = weights else { continue };
            let (heads, values) = (weights.shape()[1], weights.cast(DType::F32)?.to_vec::<f32>()?);
            let all = &mut self
                .weights
                .entry((stage, index))
                .or_insert_with(|| (heads, vec![0.0; heads * relation.num_edges()]))
                .1;
            let Some(edges) = edges(relation)? else {
                *all = values;
                continue;
            };
            for (edge, own) in edges.iter().zip(values.chunks(heads)) {
                all[edge * heads..][..heads].copy_from_slice(own);
            }
        }
        Ok(())
    }

    /// Deals the weights of a joined graph to the relations of the `graph` that it was made from.
    pub fn dealt_to(self, graph: &HeteroGraph) -> Self {
        let mut weights = BTreeMap::new();
        for ((stage, _), (heads, all)) in self.weights {
            let mut rest = &all[..];
            for (index, relation) in graph.relations().iter().enumerate() {
                let own = rest.split_off(..heads * relation.num_edges()).unwrap_or_default();
                weights.insert((stage, index), (heads, own.to_vec()));
            }
        }
        Self { graph: graph.clone(), node_type: self.node_type, weights, is_joined: true }
    }

    pub fn table(&self, out: impl std::io::Write) -> Result<()> {
        let first_stage = self.weights.keys().next().map_or(0, |key| key.0);
        let mut table = Table::new(
            out,
            ["layer", "src_type", "relation", "dst_type", "src_id", "dst_id", "head", "weight"],
        )?;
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
                .map(cell);
                for (head, weight) in weights.iter().enumerate() {
                    table.row(edge.iter().chain([&head.to_string(), &weight.to_string()]))?;
                }
            }
        }
        table.finish()
    }

    /// The last layer's heaviest edges into node `id`, with the mean of the heads as their width.
    pub fn picture(&self, id: &str) -> Result<String> {
        const SHOWN: usize = 20;
        let (node_type, nodes) = (self.node_type.as_str(), self.graph.nodes(&self.node_type)?);
        let node = (0..nodes.rows()).find(|&row| name(nodes, row) == id);
        let node = node.ok_or_else(|| bad_settings(format!("there is no node `{id}`")))?;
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
            _ if self.is_joined => "",
            _ => "; each relation's weights sum to 1",
        };
        edges.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (rows, title) = (edges.len().clamp(2, SHOWN) as f64, short(id));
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
