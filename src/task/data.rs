//! Turns a loaded file into a model's input. Features stay on the host until a view needs them.

use std::collections::BTreeMap;
use std::path::Path;

use super::description::{Description, Input, Settings, Task};
use super::{Architecture, ByType, bad_data, chosen_by};
use crate::io::{self, Dataset};
use crate::{Block, DType, Device, Error, Features, HeteroGraph, Relation, Result, Tensor};

/// The most classes, or categories of a feature. More are taken for a mistake, such as ids.
const MAX_CLASSES: usize = 1 << 16;

/// The graph as the model sees it. For graph classification it is the batch of all graphs.
pub struct Data {
    pub graph: HeteroGraph,
    pub features: ByType,
    labels: BTreeMap<String, Tensor>,
    pub graph_names: Option<Vec<String>>,
    /// For the user: what was chosen for them, and what may be a mistake.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

/// What one layer runs on: the whole graph, or a block.
pub struct View {
    pub relations: Vec<Relation>,
    /// The number of destinations of each node type.
    pub counts: BTreeMap<String, usize>,
}

fn is_file(name: &str) -> bool {
    name.ends_with(".npy")
}

/// Rows from a file of their own carry no ids, so the user must know which node each one goes to.
fn order_warning(nodes: &Features, name: &str) -> Option<String> {
    let names = nodes.row_names().filter(|_| is_file(name))?;
    let first = names[..names.len().min(5)].join(", ");
    Some(format!("the rows of {name} are taken in the order of the ids {first}..."))
}

/// A feature by name, or a mapped .npy file.
pub(super) fn field(nodes: &Features, name: &str) -> Result<Tensor> {
    let tensor = if is_file(name) { io::map_npy(name)? } else { nodes.get(name)?.clone() };
    if tensor.shape().first() != Some(&nodes.rows()) {
        return Err(Error::format(
            Path::new(name),
            format!(
                "shape {:?} does not have a row for each of {} nodes",
                tensor.shape(),
                nodes.rows()
            ),
        ));
    }
    Ok(tensor)
}

/// Whole numbers, with `None` for a negative one or NaN.
fn categories(name: &str, tensor: &Tensor) -> Result<Vec<Option<usize>>> {
    if tensor.shape().first() != Some(&tensor.len()) {
        return Err(bad_data(format!(
            "`{name}` has shape {:?}, not one class for each row",
            tensor.shape()
        )));
    }
    let class = |(row, value): (usize, f64)| match value {
        _ if value.is_nan() || value < 0.0 => Ok(None),
        _ if value.fract() == 0.0 && value < MAX_CLASSES as f64 => Ok(Some(value as usize)),
        _ => Err(bad_data(format!(
            "`{name}` is {value} in row {row}, which is out of range: classes are whole numbers \
             below {MAX_CLASSES}"
        ))),
    };
    tensor.cast(DType::F64)?.to_vec()?.into_iter().enumerate().map(class).collect()
}

fn class_count(classes: &[Option<usize>]) -> usize {
    classes.iter().flatten().max().map_or(1, |largest| largest + 1)
}

impl Task {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        Ok(match &dataset.graphs[..] {
            [] => return Err(bad_data("the file holds no graph")),
            [graph] if graph.relations().len() == 1 && graph.node_types().len() == 1 => Self::Node,
            [_] => Self::HeteroNode,
            _ => Self::Graph,
        })
    }
}

impl Data {
    /// The structure alone. [`load_features`](Self::load_features) completes it.
    pub fn new(dataset: Dataset, task: Task, model: Architecture) -> Result<Self> {
        let mut graphs = dataset.graphs;
        if task == Task::Graph {
            for graph in graphs
                .iter_mut()
                .filter(|graph| graph.relations().len() != 1 || graph.node_types().len() != 1)
            {
                *graph = graph.to_homogeneous()?;
            }
            graphs = vec![HeteroGraph::batch(&graphs)?];
        }
        let [mut graph] = <[_; 1]>::try_from(graphs).map_err(|graphs| {
            bad_data(format!(
                "the model classifies the nodes of one graph, not of {}",
                graphs.len()
            ))
        })?;
        let counts = [graph.node_types().len(), graph.relations().len()];
        if let [types, relations] = counts
            && task == Task::Node
            && counts != [1, 1]
        {
            return Err(bad_data(format!(
                "the model takes one node type and one relation, and the graph has \
                 {types} node types and {relations} relations"
            )));
        }
        if task != Task::HeteroNode
            && matches!(model, Architecture::Gat | Architecture::GatV2 | Architecture::Gcn)
        {
            graph = graph.remove_self_loop()?.add_self_loop()?;
        }
        let (labels, graph_names) = (dataset.labels, dataset.graph_names);
        if let Some(names) = graph_names.as_ref().filter(|_| task == Task::Graph)
            && names.len() != graph.batch_size()
        {
            let (names, graphs) = (names.len(), graph.batch_size());
            return Err(bad_data(format!("there are {names} graph names for {graphs} graphs")));
        }
        let (features, notes, warnings) = Default::default();
        Ok(Self { graph, features, labels, graph_names, notes, warnings })
    }

    /// Finds the labelled type, the features and the classes.
    pub fn describe(
        &mut self,
        task: Task,
        settings: Settings,
    ) -> Result<(Description, Vec<Option<usize>>)> {
        let (graph, label) = (&self.graph, settings.label.as_deref().unwrap_or("label"));
        let has = |node_type: &str, name: &str| {
            graph.nodes(node_type).is_ok_and(|nodes| nodes.get(name).is_ok())
        };
        let labelled: Vec<&String> =
            graph.node_types().iter().filter(|name| has(name, label)).collect();
        let node_type = match (&settings.node_type, graph.node_types(), &labelled[..]) {
            (Some(name), ..) | (None, [name], _) | (None, _, &[name]) => name.clone(),
            (None, ..) => {
                return Err(bad_data(format!(
                    "{} node types have a feature `{label}`; name one with \
                     `.node_type()`, or the feature with `.label()`",
                    labelled.len()
                )));
            }
        };
        let usual = ["feat", "node_attr", "attr", "node_labels"]
            .into_iter()
            .filter(|&name| task == Task::Graph || name != label)
            .find(|name| graph.node_types().iter().any(|own| has(own, name)));
        let feature = settings.feature.clone().unwrap_or_else(|| usual.unwrap_or("feat").into());
        let mut inputs = BTreeMap::new();
        for name in
            graph.node_types().iter().filter(|name| has(name, &feature) || **name == node_type)
        {
            let tensor = match field(graph.nodes(name)?, &feature) {
                Err(Error::NotFound { .. })
                    if graph.node_types().iter().any(|other| has(other, &feature)) =>
                {
                    continue;
                }
                Err(error @ Error::NotFound { .. }) => {
                    return Err(bad_data(format!(
                        "`.feature()`: {error}; it also takes a .npy file"
                    )));
                }
                found => found.map_err(chosen_by("feature"))?,
            };
            let width = tensor.shape()[1..].iter().product();
            let one_hot = width == 1 && !tensor.dtype().is_float();
            inputs.insert(
                name.clone(),
                Input {
                    width: if one_hot {
                        class_count(&categories(&feature, &tensor)?)
                    } else {
                        width
                    },
                    one_hot,
                },
            );
        }

        let labels = match task {
            Task::Graph => self.graph_labels(settings.label.as_deref())?,
            _ => categories(
                label,
                &field(graph.nodes(&node_type)?, label).map_err(chosen_by("label"))?,
            )?,
        };
        self.warnings.extend(order_warning(graph.nodes(&node_type)?, label));
        let classes = settings.classes.unwrap_or(class_count(&labels));
        if let Some(row) = labels.iter().position(|&class| class >= Some(classes)) {
            return Err(bad_data(format!(
                "`{label}` is {} in row {row}, which is out of range for `.classes()` {classes}",
                labels[row].unwrap_or(0)
            )));
        }
        let relations = graph
            .relations()
            .iter()
            .map(|r| [r.src_type(), r.name(), r.dst_type()].map(String::from))
            .collect();
        let (format_version, data_size) =
            (Description::CURRENT_VERSION, [graph.num_nodes(), graph.num_edges()]);
        Ok((
            Description {
                format_version,
                task,
                settings,
                feature,
                inputs,
                relations,
                node_type,
                classes,
                data_size,
                data_digest: None,
            },
            labels,
        ))
    }

    fn graph_labels(&self, name: Option<&str>) -> Result<Vec<Option<usize>>> {
        let name = name
            .or(["label", "glabel"].into_iter().find(|name| self.labels.contains_key(*name)))
            .unwrap_or("labels");
        categories(name, self.graph_field(name).map_err(chosen_by("label"))?)
    }

    /// A tensor with a row for each graph.
    pub(super) fn graph_field(&self, name: &str) -> Result<&Tensor> {
        let (graphs, known) = (self.graph.batch_size(), self.labels.keys().cloned());
        let Some(tensor) = self.labels.get(name) else {
            let known = known.collect::<Vec<_>>().join(", ");
            return Err(bad_data(format!("the file has no graph label `{name}`; it has: {known}")));
        };
        match tensor.shape() {
            [rows, ..] if *rows == graphs => Ok(tensor),
            shape => Err(bad_data(format!("`{name}` has shape {shape:?}, for {graphs} graphs"))),
        }
    }

    /// Reads the features that `description` names, as `f32` matrices of the expected widths.
    pub fn load_features(&mut self, description: &Description, name: &str) -> Result<()> {
        for (node_type, &Input { width, one_hot }) in &description.inputs {
            let own_type = if description.task == Task::HeteroNode {
                node_type
            } else {
                &self.graph.node_types()[0]
            };
            let mut tensor =
                field(self.graph.nodes(own_type)?, name).map_err(chosen_by("feature"))?;
            self.warnings.extend(order_warning(self.graph.nodes(own_type)?, name));
            if one_hot {
                let categories = categories(name, &tensor)?;
                if let Some(row) = categories.iter().position(|&category| category >= Some(width)) {
                    return Err(bad_data(format!(
                        "`{name}` in row {row} is out of range: the model knows {width} categories"
                    )));
                }
                let numbers: Vec<f32> = categories
                    .iter()
                    .map(|category| category.map_or(-1.0, |category| category as f32))
                    .collect();
                let columns = Tensor::from_vec(
                    (0..width).map(|column| column as f32).collect(),
                    &[width],
                    &Device::cpu(),
                )?;
                tensor = Tensor::from_vec(numbers, &[categories.len(), 1], &Device::cpu())?
                    .sub(&columns)?
                    .abs()?
                    .neg()?
                    .add(1.0)?
                    .relu()?;
            }
            let tensor = tensor.flatten()?.cast(DType::F32)?;
            if tensor.shape()[1] != width {
                return Err(bad_data(format!(
                    "`{name}` has {} values a node, but the model takes {width}",
                    tensor.shape()[1]
                )));
            }
            self.features.insert(own_type.clone(), tensor);
        }
        Ok(())
    }

    pub fn features_on(&self, device: &Device) -> Result<ByType> {
        self.features
            .iter()
            .map(|(name, rows)| Ok((name.clone(), rows.to(device)?.skipping_zeros()?)))
            .collect()
    }
}

impl View {
    pub fn of(graph: &HeteroGraph) -> Result<Self> {
        let counts =
            graph.node_types().iter().map(|name| Ok((name.clone(), graph.nodes(name)?.rows())));
        Ok(Self { relations: graph.relations().into(), counts: counts.collect::<Result<_>>()? })
    }

    pub fn of_block(block: &Block) -> Result<Self> {
        let counts =
            block.node_types().iter().map(|name| Ok((name.clone(), block.dst_nodes(name)?.len())));
        Ok(Self { relations: block.relations().into(), counts: counts.collect::<Result<_>>()? })
    }
}
