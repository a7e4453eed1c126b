//! Graph files with one prepared feature, which the direct networks read as it is.

use std::collections::BTreeMap;

use super::data::{Data, NodeType, Structure};
use super::description::{Description, Level, Prepared, Settings};
use super::encoding::Rows;
use super::frame::{Field, Source, is_file};
use super::joined::owners;
use super::labels::{class_count, numbered};
use super::selection::USUAL;
use super::{Architecture, bad_data, chosen_by};
use crate::io::heading::Meaning;
use crate::{DType, Device, Features, HeteroGraph, Result, Tensor};

/// An integer feature with more categories than this is looked up, and not made one-hot.
const MOST_ONE_HOT: usize = 128;

/// Rows from a file of their own carry no ids, so the user must know which node each one goes to.
pub fn order_warning(nodes: &Features, name: &str) -> Option<String> {
    let names = nodes.row_names().filter(|_| is_file(name))?;
    let first = names[..names.len().min(5)].join(", ");
    Some(format!("the rows of {name} are taken in the order of the ids {first}..."))
}

/// The direct networks give every relation all the nodes at its ends, which costs too much where
/// there are many relations with few edges each.
pub fn has_few_relations(graph: &HeteroGraph) -> bool {
    let rows: usize = graph.relations().iter().map(|own| own.num_src() + own.num_dst()).sum();
    rows <= 16 * graph.num_nodes() + graph.num_edges()
}

/// Whether some values are missing, and others are there to impute them from.
fn has_gaps(field: &Field) -> Result<bool> {
    let may_have = field.tensor.dtype().is_float() && field.tensor.sum_all()?.item()?.is_nan();
    Ok(may_have && field.raw()?.iter().any(|own| own.is_finite()))
}

/// The feature's name and the form that it has in each node type, if a direct network can read it.
/// With `insists`, what only costs memory does not stand in the way.
pub fn find(
    source: &Source,
    settings: &Settings,
    [node_type, label]: [&str; 2],
    insists: bool,
) -> Result<Option<(String, BTreeMap<String, Prepared>)>> {
    let has = |name: &str| source.nodes.iter().any(|frame| frame.fields.contains_key(name));
    let usual = USUAL.into_iter().find(|&name| name != label && has(name));
    let Some(feature) = settings.feature.as_deref().or(usual) else { return Ok(None) };
    let mut inputs = BTreeMap::new();
    for (name, frame) in source.graph.node_types().iter().zip(&source.nodes) {
        let is_mapped = is_file(feature)
            && name == node_type
            && (!feature.contains(',') || std::path::Path::new(feature).exists());
        if !is_mapped && !frame.fields.contains_key(feature) {
            continue;
        }
        let field = frame.get(feature).map_err(chosen_by("feature"))?;
        let one_hot = field.width() == 1 && !field.tensor.dtype().is_float();
        let width = if one_hot {
            numbered(&field).map_or(usize::MAX, |own| class_count(&own))
        } else {
            field.width()
        };
        let has_gaps = || if is_mapped { Ok(false) } else { has_gaps(&field) };
        if !insists
            && (field.heading.meaning != Meaning::Numbers
                || (one_hot && width > MOST_ONE_HOT)
                || has_gaps()?)
        {
            return Ok(None);
        }
        inputs.insert(name.clone(), Prepared { width, one_hot });
    }
    Ok((!inputs.is_empty()).then(|| (feature.into(), inputs)))
}

fn matrix(field: &Field, &Prepared { width, one_hot }: &Prepared) -> Result<Tensor> {
    let name = &field.name;
    if !one_hot {
        return match field.width() {
            own if own == width => field.matrix(),
            own => Err(bad_data(format!(
                "`{name}` has {own} values a node, but the model takes {width}"
            ))),
        };
    }
    let categories = numbered(field)?;
    if let Some(row) = categories.iter().position(|&category| category >= Some(width)) {
        return Err(bad_data(format!(
            "`{name}` in row {row} is out of range: the model knows {width} categories"
        )));
    }
    Tensor::filled("train", &[categories.len(), width], DType::F32, &Device::cpu(), |bytes| {
        for (row, category) in bytes.chunks_mut(4 * width).zip(categories) {
            category
                .into_iter()
                .for_each(|at| row[4 * at..][..4].copy_from_slice(&1f32.to_ne_bytes()));
        }
        Ok(())
    })
}

/// The graph with the self loops that the model adds, and the feature as matrices.
pub fn data(
    source: &Source,
    description: &Description,
    warnings: &mut Vec<String>,
) -> Result<Data> {
    let (mut graph, level) = (source.graph.clone(), description.level);
    let counts @ [types, relations] = [graph.node_types().len(), graph.relations().len()];
    if level != Level::Graph && source.is_several {
        let graphs = graph.batch_size();
        return Err(bad_data(format!(
            "the model classifies the nodes of one graph, not of {graphs}"
        )));
    }
    if level != Level::HeteroNode && counts != [1, 1] {
        return Err(bad_data(format!(
            "the model takes one node type and one relation, and the graph has \
             {types} node types and {relations} relations"
        )));
    }
    for [src, name, dst] in description.relations.iter().filter(|_| level == Level::HeteroNode) {
        graph.relation((&**src, &**name, &**dst))?;
    }
    if relations != description.relations.len() {
        let wanted = description.relations.len();
        return Err(bad_data(format!(
            "the graph has {relations} relations, and the model {wanted}"
        )));
    }
    let adds_loops = matches!(
        description.settings.model,
        Architecture::Gat | Architecture::GatV2 | Architecture::Gcn
    );
    if level != Level::HeteroNode && adds_loops {
        graph = graph.remove_self_loop()?.add_self_loop()?;
    }
    let mut types = Vec::new();
    for (node_type, input) in &description.inputs {
        let name = if level == Level::HeteroNode { node_type } else { &graph.node_types()[0] };
        let field = source.frame(name)?.get(&description.feature).map_err(chosen_by("feature"))?;
        warnings.extend(order_warning(graph.nodes(name)?, &field.name));
        let rows = Rows {
            count: graph.nodes(name)?.rows(),
            numbers: Some(matrix(&field, input)?),
            codes: Vec::new(),
        };
        types.push(NodeType { name: name.clone(), first: 0, rows });
    }
    let members =
        (level == Level::Graph).then(|| owners(&graph, &graph.node_types()[0])).transpose()?;
    let members =
        members.map(|owners| (owners, Rows { count: graph.batch_size(), ..Rows::default() }));
    Ok(Data { structure: Structure::plain(graph), types, is_joined: false, members })
}
