//! `meta.yaml`, which names the CSV files.

use super::ESCAPES;
use crate::Result;
use crate::io::source::{Source, excerpt};
use crate::io::text::Yaml;

pub(super) struct Entry {
    pub file: String,
    /// The names of its id columns: none for graphs, one for nodes and two for edges.
    pub id_fields: Vec<String>,
    pub graph_field: String,
}

pub(super) struct Meta {
    pub separator: u8,
    pub escapes: bool,
    /// By name.
    pub nodes: Vec<(String, Entry)>,
    /// By (source, name, destination), with the places of the two node types in `nodes`.
    pub edges: Vec<([String; 3], [usize; 2], Entry)>,
    pub graphs: Option<Entry>,
}

fn entry(yaml: &Yaml, ids: &[&str]) -> Result<Entry> {
    let field = |name: &&str| yaml.text_or(&format!("{name}_field"), name);
    Ok(Entry {
        file: yaml.require("file_name")?.text()?,
        id_fields: ids.iter().map(field).collect::<Result<_>>()?,
        graph_field: field(&"graph_id")?,
    })
}

impl Meta {
    pub fn read(source: &Source, warnings: &mut Vec<String>) -> Result<Self> {
        let value = Yaml::parse(source, warnings)?;
        let root = Yaml::root(source, &value);
        let version = root.text_or("version", "1.0.0")?;
        if !["1", "1.0", "1.0.0"].contains(&&*version) {
            return Err(
                root.error(format!("version `{}` is unknown; 1.0.0 is known", excerpt(version)))
            );
        }
        let separator = match root.text_or("separator", ",")?.as_bytes() {
            b"\\t" => b'\t',
            b"\\s+" => b' ',
            &[byte] if !b"\"\r\n".contains(&byte) => byte,
            other => {
                let problem =
                    format!("the separator `{}` is not one ASCII character", excerpt(other));
                return Err(root.error(problem));
            }
        };

        let mut nodes = Vec::new();
        for item in root.require("node_data")?.items() {
            let name = item.text_or("ntype", "_V")?;
            if nodes.iter().any(|(known, _)| *known == name) {
                return Err(item.error(format!("the node type `{}` is given twice", excerpt(name))));
            }
            nodes.push((name, entry(&item, &["node_id"])?));
        }
        nodes.sort_by(|a, b| a.0.cmp(&b.0));

        let mut edges = Vec::new();
        for item in root.require("edge_data")?.items() {
            let names = match item.get("etype") {
                None => ["_V", "_E", "_V"].map(String::from),
                Some(etype) => {
                    let names: Vec<_> =
                        etype.items().iter().map(Yaml::text).collect::<Result<_>>()?;
                    let wrong =
                        |_| etype.error("this must be [source type, name, destination type]");
                    names.try_into().map_err(wrong)?
                }
            };
            let place = |name: &String| {
                nodes.iter().position(|(known, _)| known == name).ok_or_else(|| {
                    let known: Vec<_> = nodes.iter().map(|(name, _)| excerpt(name)).collect();
                    let (name, known) = (excerpt(name), known.join(", "));
                    item.error(format!("`{name}` is no `ntype` of `node_data`, which has: {known}"))
                })
            };
            let types = [place(&names[0])?, place(&names[2])?];
            edges.push((names, types, entry(&item, &["src_id", "dst_id"])?));
        }
        edges.sort_by(|a, b| a.0.cmp(&b.0));

        let graphs = match &root.list("graph_data")[..] {
            [] => None,
            [item] => Some(entry(item, &[])?),
            _ => return Err(root.error("`graph_data` must name one file")),
        };
        Ok(Self { separator, escapes: root.flag(ESCAPES, false)?, nodes, edges, graphs })
    }
}
