//! Graphs in text files that have no settings beside them, and the choice among their forms.

mod adjacency;
mod counts;
mod edge_list;
#[cfg(feature = "graphml")]
mod graphml;
mod layout;
mod market;
mod matrix;
pub(super) mod triples;
mod xyz;

use super::Dataset;
use super::folder::Folder;
use super::source::Source;
use super::stated::TextFormat;
use super::text::Text;
use crate::{HeteroGraph, Result};
use edge_list::EdgeList;
pub(super) use edge_list::look_alikes;
pub(super) use layout::{Layout, ROW_NAMES, named_ends};
use triples::Triples;

fn single(read: impl FnOnce(&mut Vec<String>) -> Result<HeteroGraph>) -> Result<Dataset> {
    let mut warnings = Vec::new();
    let graphs = vec![read(&mut warnings)?];
    Ok(Dataset { warnings, ..Dataset::new(graphs) })
}

pub(super) fn file(source: &Source) -> Result<Dataset> {
    let mut notes = Vec::new();
    let text = &Text::decode(source, &mut notes)?;
    if source.stated.format.is_none() && xyz::is_xyz(text) {
        return xyz::read(text, notes);
    }
    single(|warnings| {
        warnings.append(&mut notes);
        match source.stated.format {
            Some(TextFormat::EdgeList) => edges(Layout::new(text, warnings)?, warnings),
            Some(TextFormat::CountedEdges) => counts::read(text, warnings),
            Some(TextFormat::Triples) => {
                triples::graph(vec![(Triples::read(text, warnings)?, None)], warnings)
            }
            Some(TextFormat::Matrix) => matrix::read(text),
            Some(TextFormat::AdjacencyList) => adjacency::read(text),
            Some(TextFormat::Metis) => adjacency::read_metis(text),
            None => unnamed(text, warnings),
        }
    })
}

fn edges(layout: Layout, warnings: &mut Vec<String>) -> Result<HeteroGraph> {
    EdgeList::read(layout, warnings)?.into_graph(None, warnings)
}

/// The forms that say what they are come first, then those that only their shape gives away.
fn unnamed(text: &Text, warnings: &mut Vec<String>) -> Result<HeteroGraph> {
    if market::is_market(text) {
        return market::read(text);
    }
    #[cfg(feature = "graphml")]
    if super::identify::is_graphml(text.content.as_bytes()) {
        return graphml::read(text, warnings);
    }
    let mut assume = |what: &str| {
        let note =
            format!("this was read as {what}; if it is an edge list, set `--format edge-list`");
        warnings.push(text.source.error(note).to_string());
    };
    if let Some(graph) = matrix::guess(text) {
        assume("an adjacency matrix");
        return graph;
    }
    if text.source.stated.header.is_none() {
        if let Ok(graph) = adjacency::read_metis(text) {
            assume("a METIS graph");
            return Ok(graph);
        }
        if counts::is_counted(text)? {
            assume("edges below a line of counts");
            return counts::read(text, warnings);
        }
    }
    let mut notes = Vec::new();
    let layout = Layout::new(text, &mut notes)?;
    if let Some(triples) = Triples::guess(&layout, warnings)? {
        return triples::graph(vec![(triples, None)], warnings);
    }
    warnings.append(&mut notes);
    let doubt = adjacency::doubt(&layout);
    edges(layout, warnings).map_err(|error| doubt.unwrap_or(error))
}

/// The first file of a folder that has one of these names, with an ending that tables have.
fn table(folder: &Folder, stems: &[&str]) -> Result<Option<Source>> {
    for stem in stems {
        for ending in ["csv", "tsv", "txt"] {
            if let Some(source) = folder.find(&format!("{stem}.{ending}"))? {
                return Ok(Some(source));
            }
        }
    }
    Ok(None)
}

/// A folder with an edge list, or with the splits of a knowledge graph.
pub(super) fn folder(folder: &Folder) -> Result<Option<Dataset>> {
    if let Some(edges) = table(folder, &["edges", "links"])? {
        return file(&edges).map(Some);
    }
    let Some(train) = table(folder, &["train"])? else { return Ok(None) };
    let sources =
        [Some(train), table(folder, &["valid", "val", "dev"])?, table(folder, &["test"])?];
    let read = |warnings: &mut Vec<String>| {
        let mut texts = Vec::new();
        for (source, mask) in sources.iter().zip(["train_mask", "val_mask", "test_mask"]) {
            if let Some(source) = source {
                texts.push((Text::decode(source, warnings)?, mask));
            }
        }
        let (first, mask) = &texts[0];
        let triples = match first.source.stated.format {
            Some(TextFormat::Triples) => Some(Triples::read(first, warnings)?),
            _ => Triples::guess(&Layout::new(first, &mut Vec::new())?, warnings)?,
        };
        let refusal = "a folder of splits must hold triples, and these rows do not look like a \
                       head, a relation and a tail; if they are, set `--format triples`";
        let mut all = vec![(triples.ok_or_else(|| first.source.error(refusal))?, Some(*mask))];
        for (text, mask) in &texts[1..] {
            all.push((Triples::read(text, warnings)?, Some(*mask)));
        }
        triples::graph(all, warnings)
    };
    single(read).map(Some)
}
