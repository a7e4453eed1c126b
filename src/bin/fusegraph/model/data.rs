//! Turns a loaded file into a model's input. Features stay on the host until a view needs them.

use std::collections::BTreeMap;
use std::path::Path;

use fusegraph::io::{self, Dataset};
use fusegraph::{Block, DType, Device, Error, Features, HeteroGraph, Relation, Tensor};

use super::description::Input;
use super::{ByType, Description, Kind, Settings, Task};
use crate::{Result, input};

/// The most classes, or categories of a feature. More are taken for a mistake, such as ids.
const MAX_CLASSES: usize = 1 << 16;

/// The graph as the model sees it. For graph classification it is the batch of all graphs.
pub struct Data {
    pub graph: HeteroGraph,
    pub features: ByType,
    /// For a GCN, what turns the mean over a node's in-edges into the symmetric normalisation.
    /// It comes from the whole graph's degrees, so blocks agree with the whole graph.
    edge_weights: Option<Tensor>,
    labels: BTreeMap<String, Tensor>,
    pub graph_names: Option<Vec<String>>,
}

/// What one layer runs on: the whole graph, or a block.
pub struct View {
    pub relations: Vec<Relation>,
    /// The number of destinations of each node type.
    pub counts: BTreeMap<String, usize>,
    pub edge_weights: Option<Tensor>,
}

fn is_file(name: &str) -> bool {
    name.ends_with(".npy")
}

/// A feature by name, or a mapped .npy file.
pub(super) fn field(nodes: &Features, name: &str) -> fusegraph::Result<Tensor> {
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
        return Err(
            format!("`{name}` has shape {:?}, not one class for each row", tensor.shape()).into()
        );
    }
    let class = |(row, value): (usize, f64)| {
        match value {
        _ if value.is_nan() || value < 0.0 => Ok(None),
        _ if value.fract() == 0.0 && value < MAX_CLASSES as f64 => Ok(Some(value as usize)),
        _ => Err(format!("`{name}` is {value} in row {row}, which is out of range: classes are whole numbers below {MAX_CLASSES}").into()),
    }
    };
    tensor.cast(DType::F64)?.to_vec()?.into_iter().enumerate().map(class).collect()
}

fn class_count(classes: &[Option<usize>]) -> usize {
    classes.iter().flatten().max().map_or(1, |largest| largest + 1)
}

impl Task {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        Ok(match &dataset.graphs[..] {
            [] => return Err("the file holds no graph".into()),
            [graph] if graph.relations().len() == 1 && graph.node_types().len() == 1 => Self::Node,
            [_] => Self::HeteroNode,
            _ => Self::Graph,
        })
    }
}

impl Data {
    /// The structure alone. [`load_features`](Self::load_features) completes it.
    pub fn new(dataset: Dataset, task: Task, model: Kind) -> Result<Self> {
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
            format!("the model classifies the nodes of one graph, not of {}", graphs.len())
        })?;
        let counts = [graph.node_types().len(), graph.relations().len()];
        if let [types, relations] = counts
            && task == Task::Node
            && counts != [1, 1]
        {
            return Err(format!("the model takes one node type and one relation, and the graph has {types} node types and {relations} relations").into());
        }
        let mut edge_weights = None;
        if task != Task::HeteroNode && matches!(model, Kind::Gat | Kind::Gatv2 | Kind::Gcn) {
            graph = graph.remove_self_loop()?.add_self_loop()?;
        }
        if task == Task::Node && model == Kind::Gcn {
            let relation = graph.sole_relation()?;
            let (out_of, into) = (relation.out_degrees(), relation.in_degrees());
            let weights =
                relation.edges().map(|(src, dst)| (into[dst] as f32 / out_of[src] as f32).sqrt());
            edge_weights =
                Some(Tensor::from_vec(weights.collect(), &[relation.num_edges()], &Device::cpu())?);
        }
        let (labels, graph_names) = (dataset.labels, dataset.graph_names);
        Ok(Self { graph, features: ByType::new(), edge_weights, labels, graph_names })
    }

    /// Finds the labelled type, the features and the classes.
    pub fn describe(
        &self,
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
            (None, ..) => return Err(format!("{} node types have a feature `{label}`; name one with --node-type, or the feature with --label", labelled.len()).into()),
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
                    return Err(format!("--feature: {error}; it also takes a .npy file").into());
                }
                found => found.map_err(|error| format!("--feature: {error}"))?,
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
                &field(graph.nodes(&node_type)?, label)
                    .map_err(|error| format!("--label: {error}"))?,
            )?,
        };
        if is_file(label) {
            input::warn_of_order(graph.nodes(&node_type)?, label);
        }
        let classes = settings.classes.unwrap_or(class_count(&labels));
        if let Some(row) = labels.iter().position(|&class| class >= Some(classes)) {
            return Err(format!(
                "`{label}` is {} in row {row}, which is out of range for --classes {classes}",
                labels[row].unwrap_or(0)
            )
            .into());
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
        categories(name, self.graph_field(name).map_err(|error| format!("--label: {error}"))?)
    }

    /// A tensor with a row for each graph.
    pub(super) fn graph_field(&self, name: &str) -> Result<&Tensor> {
        let (graphs, known) = (self.graph.batch_size(), self.labels.keys().cloned());
        let Some(tensor) = self.labels.get(name) else {
            let known = known.collect::<Vec<_>>().join(", ");
            return Err(format!("the file has no graph label `{name}`; it has: {known}").into());
        };
        match tensor.shape() {
            [rows, ..] if *rows == graphs => Ok(tensor),
            shape => Err(format!("`{name}` has shape {shape:?}, for {graphs} graphs").into()),
        }
    }

    /// Reads the features that `description` names, as `f32` matrices of the widths that it expects.
    pub fn load_features(&mut self, description: &Description, name: &str) -> Result {
        for (node_type, &Input { width, one_hot }) in &description.inputs {
            let own_type = if description.task == Task::HeteroNode {
                node_type
            } else {
                &self.graph.node_types()[0]
            };
            let mut tensor = field(self.graph.nodes(own_type)?, name)
                .map_err(|error| format!("--feature: {error}"))?;
            if is_file(name) {
                input::warn_of_order(self.graph.nodes(own_type)?, name);
            }
            if one_hot {
                let categories = categories(name, &tensor)?;
                if let Some(row) = categories.iter().position(|&category| category >= Some(width)) {
                    return Err(format!(
                        "`{name}` in row {row} is out of range: the model knows {width} categories"
                    )
                    .into());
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
                return Err(format!(
                    "`{name}` has {} values a node, but the model takes {width}",
                    tensor.shape()[1]
                )
                .into());
            }
            self.features.insert(own_type.clone(), tensor);
        }
        Ok(())
    }

    pub fn features_on(&self, device: &Device) -> fusegraph::Result<ByType> {
        self.features.iter().map(|(name, rows)| Ok((name.clone(), rows.to(device)?))).collect()
    }

    pub fn whole_view(&self, device: &Device) -> fusegraph::Result<View> {
        let mut view = View::of(&self.graph)?;
        view.edge_weights =
            self.edge_weights.as_ref().map(|weights| weights.to(device)).transpose()?;
        Ok(view)
    }

    pub fn block_view(&self, block: &Block, device: &Device) -> fusegraph::Result<View> {
        let counts =
            block.node_types().iter().map(|name| Ok((name.clone(), block.dst_nodes(name)?.len())));
        let edge_weights = self
            .edge_weights
            .as_ref()
            .map(|weights| weights.gather(block.edge_ids(block.sole_relation()?)?)?.to(device));
        Ok(View {
            relations: block.relations().into(),
            counts: counts.collect::<fusegraph::Result<_>>()?,
            edge_weights: edge_weights.transpose()?,
        })
    }
}

impl View {
    pub fn of(graph: &HeteroGraph) -> fusegraph::Result<Self> {
        let counts =
            graph.node_types().iter().map(|name| Ok((name.clone(), graph.nodes(name)?.rows())));
        Ok(Self {
            relations: graph.relations().into(),
            counts: counts.collect::<fusegraph::Result<_>>()?,
            edge_weights: None,
        })
    }
}
