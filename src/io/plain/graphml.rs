//! GraphML, as NetworkX, igraph, Gephi and yEd write it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

use crate::graph::{EDGES, NODES};
use crate::io::budget;
use crate::io::numbering::Numbering;
use crate::io::source::excerpt;
use crate::io::sparse::Sparse;
use crate::io::text::{Column, Keys, Text, plain_name};
use crate::{HeteroGraph, Ids, Result, Tensor};

/// The nodes or the edges, in the file's order.
#[derive(Default)]
struct Items {
    /// Where each starts in the text.
    offsets: Vec<usize>,
    /// For each key, the items that have a value for it.
    values: BTreeMap<String, Vec<(usize, String)>>,
}

#[derive(Default)]
struct Document {
    /// The name and the default of each key.
    keys: HashMap<String, (String, String)>,
    nodes: Items,
    edges: Items,
    ids: Vec<Cow<'static, str>>,
    ends: [Vec<Cow<'static, str>>; 2],
    undirected: Vec<bool>,
}

/// What a `data` or `default` element belongs to.
enum Within {
    Key(String),
    Node,
    Edge,
    Other,
}

fn attribute(tag: &BytesStart, name: &str) -> Result<Option<String>, String> {
    let found = tag.try_get_attribute(name).map_err(|cause| cause.to_string())?;
    let value = found.map(|own| own.normalized_value(XmlVersion::Implicit1_0).map(Cow::into_owned));
    value.transpose().map_err(|cause| cause.to_string())
}

fn required(tag: &BytesStart, name: &str) -> Result<String, String> {
    attribute(tag, name)?.ok_or_else(|| format!("an element lacks its `{name}`"))
}

impl Document {
    /// The error has the offset of what is wrong.
    fn parse(content: &str) -> Result<Self, (usize, String)> {
        let (mut reader, mut document) = (Reader::from_str(content), Self::default());
        reader.config_mut().expand_empty_elements = true;
        let (mut within, mut graphs, mut undirected) = (Within::Other, 0, false);
        loop {
            let offset = reader.buffer_position() as usize;
            let mut step = || -> Result<bool, String> {
                let tag = match reader.read_event().map_err(|cause| cause.to_string())? {
                    Event::Start(tag) => tag,
                    Event::End(tag) if tag.local_name().as_ref() == "graphml" => return Ok(true),
                    Event::End(tag)
                        if ["node", "edge", "key"].contains(&tag.local_name().as_ref()) =>
                    {
                        within = Within::Other;
                        return Ok(false);
                    }
                    Event::Eof => return Err("the file is cut".into()),
                    _ => return Ok(false),
                };
                match tag.local_name().as_ref() {
                    "graph" if graphs > 0 => {
                        return Err("only a single graph without nested ones is read".into());
                    }
                    "hyperedge" => return Err("a hyperedge cannot be read".into()),
                    "graph" => {
                        graphs += 1;
                        undirected =
                            attribute(&tag, "edgedefault")?.as_deref() == Some("undirected");
                    }
                    "key" => {
                        let id = required(&tag, "id")?;
                        let name = attribute(&tag, "attr.name")?.unwrap_or_else(|| id.clone());
                        document.keys.insert(id.clone(), (name, String::new()));
                        within = Within::Key(id);
                    }
                    "node" => {
                        document.ids.push(required(&tag, "id")?.into());
                        document.nodes.offsets.push(offset);
                        within = Within::Node;
                    }
                    "edge" => {
                        document.ends[0].push(required(&tag, "source")?.into());
                        document.ends[1].push(required(&tag, "target")?.into());
                        let directed = attribute(&tag, "directed")?;
                        document.undirected.push(directed.map_or(undirected, |own| own == "false"));
                        document.edges.offsets.push(offset);
                        within = Within::Edge;
                    }
                    "data" | "default" => {
                        let value =
                            reader.read_text(tag.name()).map_err(|cause| cause.to_string())?;
                        document.keep(
                            &within,
                            attribute(&tag, "key")?,
                            value.xml10_content().trim().into(),
                        );
                    }
                    _ => {}
                }
                Ok(false)
            };
            if step().map_err(|why| (offset, why))? {
                return Ok(document);
            }
        }
    }

    fn keep(&mut self, within: &Within, key: Option<String>, value: String) {
        let items = match within {
            Within::Node => &mut self.nodes,
            Within::Edge => &mut self.edges,
            Within::Key(id) => {
                return self.keys.get_mut(id).into_iter().for_each(|key| key.1 = value.clone());
            }
            Within::Other => return,
        };
        if let Some(key) = key {
            items.values.entry(key).or_default().push((items.offsets.len() - 1, value));
        }
    }

    /// A tensor for each key that holds numbers, with the rows `order`.
    fn features(
        &self,
        items: &Items,
        order: &Ids,
        text: &Text,
        warnings: &mut Vec<String>,
    ) -> Result<BTreeMap<String, Tensor>> {
        let mut features = BTreeMap::new();
        budget::check("load", items.offsets.len().saturating_mul(items.values.len()), 16)?;
        for (key, given) in &items.values {
            let (name, default) = self.keys.get(key).map_or((key, ""), |own| (&own.0, &own.1));
            let mut cells = vec![default; items.offsets.len()];
            given.iter().for_each(|(item, value)| cells[*item] = value);
            let mut warn = |problem| {
                warnings
                    .push(text.source.error(format!("`{}` {problem}", excerpt(name))).to_string())
            };
            match Column::of_values(&cells) {
                _ if features.contains_key(&plain_name(name)) => {
                    warn("is the name of two keys, and the second is left out".into())
                }
                Some(mut column) => {
                    column.merged().into_iter().for_each(&mut warn);
                    features.insert(plain_name(name), column.into_tensor(false)?.gather(order)?);
                }
                None => warn("does not hold numbers throughout, and is left out".into()),
            }
        }
        Ok(features)
    }
}

/// An undirected edge is followed by its reverse, unless it is a loop.
pub(super) fn read(text: &Text, warnings: &mut Vec<String>) -> Result<HeteroGraph> {
    budget::check("load", text.content.len(), 8)?;
    let mut document =
        Document::parse(&text.content).map_err(|(offset, why)| text.error(offset, why))?;
    let ids = Keys::Text(std::mem::take(&mut document.ids));
    let numbering = Numbering::new(&[&ids])?;
    let node_error = |node: usize, problem| text.error(document.nodes.offsets[node], problem);
    let rows =
        numbering.rows(&ids).map_err(|node| node_error(node, "an earlier node has this id too"))?;
    let [src, dst] = std::mem::take(&mut document.ends).map(|ids| {
        let unknown = |edge: usize| {
            text.error(document.edges.offsets[edge], "the edge names a node that the file lacks")
        };
        numbering.apply(&Keys::Text(ids)).map_err(unknown)
    });
    let (src, dst, mut places, mut edges) = (src?, dst?, [Vec::new(), Vec::new()], Vec::new());
    for (edge, (&src, &dst)) in src.iter().zip(&dst).enumerate() {
        let both = document.undirected[edge] && src != dst;
        for [src, dst] in [[src, dst], [dst, src]].into_iter().take(1 + usize::from(both)) {
            places[0].push(src);
            places[1].push(dst);
            edges.push(edge);
        }
    }
    let mut graph = Sparse { shape: [numbering.len(); 2], places, values: None }.into_graph()?;
    graph.nodes_mut(NODES)?.set_row_names(numbering.names())?;
    for (name, tensor) in document.features(&document.nodes, &Ids::new(&rows)?, text, warnings)? {
        graph.nodes_mut(NODES)?.insert(&name, tensor)?;
    }
    for (name, tensor) in document.features(&document.edges, &Ids::new(&edges)?, text, warnings)? {
        graph.edges_mut(EDGES)?.insert(&name, tensor)?;
    }
    Ok(graph)
}
