//! The raw inputs of a GraphBolt `OnDiskDataset` folder.

use std::collections::BTreeMap;

use super::array::tensor_ids;
use super::flat::mask;
use super::folder::Folder;
use super::npy::{Npy, map_npy};
use super::source::{Source, blame, excerpt};
use super::text::{Yaml, integer, read_pairs};
use super::{Dataset, budget, detect};
use crate::graph::{EDGES, NODES};
use crate::{DType, Device, Features, HeteroGraph, Result, Tensor};

const SETS: [(&str, &str); 3] =
    [("train_set", "train"), ("validation_set", "val"), ("test_set", "test")];

fn edge_type(entry: &Yaml) -> Result<[String; 3]> {
    let Some(given) = entry.get("type") else { return Ok([NODES, EDGES, NODES].map(Into::into)) };
    let names: Vec<String> = given.text()?.split(':').map(|name| name.trim().into()).collect();
    names.try_into().map_err(|_| given.error("this must be written source:name:destination"))
}

/// The one tensor in the file that `entry` names.
fn tensor(folder: &Folder, entry: &Yaml, warnings: &mut Vec<String>) -> Result<Tensor> {
    let path = entry.require("path")?.text()?;
    if !entry.flag("in_memory", true)? {
        match map_npy(folder.path.join(&path)) {
            Ok(mapped) => return Ok(mapped),
            Err(error) => warnings.push(format!("{error}; it is read into memory")),
        }
    }
    let source = folder.open(&path)?;
    let mut tensors = detect::tensors(&source)?;
    let sole = tensors.pop_first().filter(|_| tensors.is_empty());
    sole.map(|(_, tensor)| tensor).ok_or_else(|| source.error("the file must hold one tensor"))
}

fn structure(folder: &Folder, graph: &Yaml, warnings: &mut Vec<String>) -> Result<HeteroGraph> {
    let mut builder = HeteroGraph::builder();
    for entry in graph.require("nodes")?.items() {
        let num = entry.require("num")?;
        let count = integer(&num.text()?.replace('_', "")).and_then(|count| count.try_into().ok());
        let count = count.ok_or_else(|| num.error("this must be a number of nodes"))?;
        builder = builder.nodes(&entry.text_or("type", NODES)?, count);
    }
    for entry in graph.require("edges")?.items() {
        let source = folder.open(&entry.require("path")?.text()?)?;
        if source.bytes().is_empty() {
            warnings.push(source.error("the file is empty").to_string());
        }
        let ends = match source.bytes().starts_with(super::npy::MAGIC) {
            true => Npy::parse(source.bytes()).and_then(|array| array.endpoints(false)),
            false => read_pairs(&source, warnings).map(Into::into),
        };
        let [src, name, dst] = edge_type(&entry)?;
        builder = builder.owned_edges((&src, &name, &dst), Ok(ends.map_err(blame(&source.path))?));
    }
    builder.build()
}

fn add_feature(
    graph: &mut HeteroGraph,
    folder: &Folder,
    entry: &Yaml,
    Dataset { labels, warnings, .. }: &mut Dataset,
) -> Result<()> {
    let domain = entry.require("domain")?;
    let mut table = match &*domain.text()?.to_lowercase() {
        "node" => graph.nodes_mut(&entry.text_or("type", NODES)?)?,
        "edge" => {
            edge_type(entry).and_then(|[src, name, dst]| graph.edges_mut((&*src, &*name, &*dst)))?
        }
        "graph" => {
            labels.insert(entry.require("name")?.text()?, tensor(folder, entry, warnings)?);
            return Ok(());
        }
        other => {
            return Err(domain.error(format!("`{}` is not node, edge or graph", excerpt(other))));
        }
    };
    table.insert(&entry.require("name")?.text()?, tensor(folder, entry, warnings)?)
}

/// Turns the seeds of one set into a mask, and enters their classes in `classes`.
fn add_seeds(
    nodes: &mut Features,
    set: &str,
    data: &BTreeMap<String, Tensor>,
    classes: &mut Option<Vec<i64>>,
) -> Result<()> {
    let seeds = ["seeds", "seed_nodes"].iter().find_map(|name| data.get(*name));
    let Some(seeds) = seeds.filter(|seeds| seeds.shape().len() == 1) else { return Ok(()) };
    let seeds = tensor_ids(seeds, "the seeds")?;
    nodes.insert(&format!("{set}_mask"), mask(nodes.rows(), seeds.iter().copied())?)?;
    let one_each = |labels: &&Tensor| !labels.dtype().is_float() && labels.len() == seeds.len();
    if let Some(labels) = data.get("labels").filter(one_each) {
        let classes = match classes {
            Some(classes) => classes,
            None => classes.insert(budget::repeat(-1, nodes.rows())?),
        };
        for (seed, class) in seeds.into_iter().zip(labels.cast(DType::I64)?.to_vec()?) {
            classes[seed as usize] = class;
        }
    }
    Ok(())
}

pub(super) fn read(folder: &Folder, metadata: &Source) -> Result<Dataset> {
    let mut dataset = Dataset::default();
    let value = Yaml::parse(metadata, &mut dataset.warnings)?;
    let root = Yaml::root(metadata, &value);
    if root.get("graph").is_none() && root.get("graph_topology").is_some() {
        return Err(root.error("this is GraphBolt's preprocessed copy; give the folder above it"));
    }
    let described = root.require("graph")?;
    let mut graph = structure(folder, &described, &mut dataset.warnings)?;
    for entry in described.list("feature_data").iter().chain(&root.list("feature_data")) {
        add_feature(&mut graph, folder, entry, &mut dataset)?;
    }

    let mut classes: BTreeMap<String, Option<Vec<i64>>> = BTreeMap::new();
    for (number, task) in root.list("tasks").iter().enumerate() {
        for (key, set) in SETS {
            for entry in task.list(key) {
                let mut data = BTreeMap::new();
                for (place, item) in entry.list("data").iter().enumerate() {
                    data.insert(
                        item.text_or("name", &place.to_string())?,
                        tensor(folder, item, &mut dataset.warnings)?,
                    );
                }
                let kind = entry.text_or("type", NODES)?;
                // Sets of edges have a type with colons, or none.
                let of_nodes =
                    entry.get("type").map_or(graph.nodes(NODES).is_ok(), |_| !kind.contains(':'));
                if number == 0 && of_nodes {
                    add_seeds(
                        graph.nodes_mut(&kind)?.0,
                        set,
                        &data,
                        classes.entry(kind.clone()).or_default(),
                    )?;
                }
                let kind = if kind == NODES { String::new() } else { format!("{kind}.") };
                let name = |name| format!("tasks.{number}.{set}.{kind}{name}");
                dataset.labels.extend(data.into_iter().map(|(key, tensor)| (name(key), tensor)));
            }
        }
    }
    for (kind, classes) in classes {
        let mut nodes = graph.nodes_mut(&kind)?;
        if let Some(classes) = classes.filter(|_| nodes.get("label").is_err()) {
            nodes.insert("label", Tensor::from_vec(classes, &[nodes.rows()], &Device::cpu())?)?;
        }
    }
    dataset.graphs.push(graph);
    Ok(dataset)
}
