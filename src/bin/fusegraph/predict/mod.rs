//! The `predict` command.

mod attention;

use std::io::Read;
use std::path::{Path, PathBuf};

use fusegraph::nn::Params;
use fusegraph::sample::layerwise;
use fusegraph::{Device, Error, Features, Tensor, io};

use crate::Result;
use crate::compute::Compute;
use crate::model::{ByType, Data, Description, Network, Task, WEIGHTS};
use attention::Attention;

/// Classify nodes or graphs with a trained model
#[derive(clap::Args)]
pub struct Args {
    /// The folder that `train --out` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A graph file, folder or named data set [default: the built-in Cora]
    file: Option<PathBuf>,
    /// Where to write each id, its class and that class's probability [default: standard output]
    #[arg(long, value_name = "FILE.csv")]
    out: Option<PathBuf>,
    /// Where to write the attention weight of each layer, edge and head
    #[arg(long, value_name = "FILE.csv")]
    attention: Option<PathBuf>,
    /// Where to draw the last layer's attention around --node
    #[arg(long, value_name = "FILE.svg", requires = "node")]
    picture: Option<PathBuf>,
    /// The id of the node to draw
    #[arg(long, value_name = "ID", requires = "picture")]
    node: Option<String>,
    /// The input feature, or a .npy file to map from disk [default: as in training]
    #[arg(long, value_name = "NAME")]
    feature: Option<String>,
    #[command(flatten)]
    compute: Compute,
}

/// A row's id in the user's file.
fn name(nodes: &Features, row: usize) -> String {
    nodes.row_names().map_or_else(|| row.to_string(), |names| names[row].clone())
}

/// Text as a CSV cell. What a spreadsheet would run as a formula goes after an apostrophe, as in
/// the CSV folders that the library writes.
fn cell(text: &str) -> String {
    if io::is_formula(text) && text.parse::<f64>().is_err() {
        format!("'{text}")
    } else {
        text.into()
    }
}

pub fn run(args: Args) -> Result {
    let device = args.compute.open(0, true)?;
    let description = Description::read(&args.folder)?;
    check_outputs(&args, &description)?;
    let wants_attention = args.attention.is_some() || args.picture.is_some();
    if wants_attention && !description.settings.model.attends() {
        return Err("--attention and --picture need a gat, gatv2 or transformer model".into());
    }
    let data = read(&args, &description)?;
    let mut params = Params::new(&device, 0)?;
    let network = Network::new(&description, data.graph.relations(), &mut params)?;
    let weights = &args.folder.join(WEIGHTS);
    params.load(&io::load_tensors(weights)?).map_err(|error| Error::format(weights, error))?;

    let node_type = if description.task == Task::HeteroNode {
        &description.node_type
    } else {
        &data.graph.node_types()[0]
    };
    let (nodes, mut attention) =
        (data.graph.nodes(node_type)?, Attention::new(&data.graph, wants_attention));
    let find = |id: &String| {
        (0..nodes.rows())
            .find(|&row| name(nodes, row) == *id)
            .ok_or_else(|| format!("--node: there is no node `{id}`"))
    };
    let drawn = args.node.as_ref().map(find).transpose()?;
    let model = Model { network, params, data: &data, device };
    let logits = match description.task {
        Task::Graph => model.graph_logits(node_type, &mut attention)?,
        _ => model.node_logits(node_type, &mut attention)?,
    };
    let (heading, names) = match description.task {
        Task::Graph => ("graph_id", data.graph_names.as_deref()),
        _ => ("node_id", nodes.row_names()),
    };
    write_predictions(args.out.as_deref(), &logits, heading, names)?;
    args.attention.iter().try_for_each(|path| {
        Ok::<_, Box<dyn std::error::Error>>(io::write_atomically(path, &attention.table()?)?)
    })?;
    args.picture.iter().zip(drawn).try_for_each(|(path, node)| {
        Ok(io::write_atomically(path, attention.picture(node_type, node)?.as_bytes())?)
    })
}

/// No output may replace another, or what the command reads.
fn check_outputs(args: &Args, description: &Description) -> Result {
    let feature = Path::new(args.feature.as_ref().unwrap_or(&description.feature));
    let inputs = args.file.as_deref().into_iter().chain([&*args.folder, feature]);
    let inputs: Vec<PathBuf> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    let mut taken = Vec::new();
    for path in [&args.out, &args.attention, &args.picture].into_iter().flatten() {
        let place = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let problem = if taken.contains(&place) {
            "two outputs have this name"
        } else if inputs.iter().any(|input| place.starts_with(input)) && !is_replaceable(&place) {
            "this is the input; write to another file"
        } else {
            taken.push(place);
            continue;
        };
        return Err(format!("{}: {problem}", path.display()).into());
    }
    Ok(())
}

/// Whether there is no such file, or it starts like an output of this command.
fn is_replaceable(path: &Path) -> bool {
    let Ok(file) = std::fs::File::open(path) else { return true };
    let mut start = Vec::new();
    let starts = ["node_id,prediction,", "graph_id,prediction,", "layer,src_type,", "<svg"];
    file.take(32).read_to_end(&mut start).is_ok()
        && starts.iter().any(|own| start.starts_with(own.as_bytes()))
}

fn read(args: &Args, description: &Description) -> Result<Data> {
    let dataset = crate::input::open(args.file.as_deref())?;
    let read = || -> Result<Data> {
        let mut data = Data::new(dataset, description.task, description.settings.model)?;
        if description.task == Task::HeteroNode {
            description.relations.iter().try_for_each(|[src, name, dst]| {
                data.graph.relation((&**src, &**name, &**dst)).map(drop)
            })?;
        }
        if data.graph.relations().len() != description.relations.len() {
            return Err(format!(
                "the graph has {} relations, and the model {}",
                data.graph.relations().len(),
                description.relations.len()
            )
            .into());
        }
        data.load_features(description, args.feature.as_ref().unwrap_or(&description.feature))?;
        Ok(data)
    };
    Ok(read().map_err(crate::input::blame(args.file.as_deref()))?)
}

struct Model<'a> {
    network: Network,
    params: Params,
    data: &'a Data,
    device: Device,
}

impl Model<'_> {
    fn graph_logits(&self, node_type: &str, attention: &mut Attention) -> Result<Tensor> {
        let features = self.data.features[node_type].to(&self.device)?;
        let (logits, weights) = self.network.graph_logits(
            &self.params.eval(),
            &self.data.graph,
            &features,
            attention.wanted,
        )?;
        weights
            .into_iter()
            .enumerate()
            .try_for_each(|(layer, weights)| attention.store(layer, None, &[Some(weights)]))?;
        Ok(logits)
    }

    fn node_logits(&self, node_type: &str, attention: &mut Attention) -> Result<Tensor> {
        let mut rows = match self.whole_graph(attention) {
            Err(Error::OutOfMemory { .. }) => {
                eprintln!(
                    "the graph does not fit the memory of {}: predicting layer by layer",
                    self.device
                );
                self.layer_by_layer(attention)?
            }
            rows => rows?,
        };
        Ok(rows.remove(node_type).ok_or_else(|| format!("the graph has no `{node_type}` node"))?)
    }

    fn whole_graph(&self, attention: &mut Attention) -> fusegraph::Result<ByType> {
        // Relations of their own, whose device copies are freed if this attempt fails.
        let mut view = self.data.whole_view(&self.device)?;
        view.relations.iter_mut().for_each(|relation| *relation = relation.reverse().reverse());
        (0..self.network.stages()).try_fold(self.data.features_on(&self.device)?, |rows, stage| {
            let (rows, weights) =
                self.network.stage(stage, &self.params.eval(), &view, &rows, attention.wanted)?;
            attention.store(stage, None, &weights).map(|()| rows)
        })
    }

    fn layer_by_layer(&self, attention: &mut Attention) -> fusegraph::Result<ByType> {
        (0..self.network.stages()).try_fold(self.data.features.clone(), |rows, stage| {
            layerwise(&self.data.graph, &rows, &self.device, |block, rows| {
                let view = self.data.block_view(block, &self.device)?;
                let (rows, weights) = self.network.stage(
                    stage,
                    &self.params.eval(),
                    &view,
                    rows,
                    attention.wanted,
                )?;
                attention.store(stage, Some(block), &weights).map(|()| rows)
            })
        })
    }
}

fn write_predictions(
    path: Option<&Path>,
    logits: &Tensor,
    heading: &str,
    names: Option<&[String]>,
) -> Result {
    let logits = logits.to(&Device::cpu())?;
    let (classes, probabilities) =
        (logits.argmax(1)?.to_vec::<i64>()?, logits.softmax()?.max(1)?.to_vec::<f32>()?);
    if let Some(row) = probabilities.iter().position(|probability| probability.is_nan()) {
        return Err(
            format!("the prediction for row {row} is NaN; look for NaN in the features").into()
        );
    }
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record([heading, "prediction", "probability"])?;
    for (row, (class, probability)) in classes.iter().zip(probabilities).enumerate() {
        table.write_record([
            names.map_or_else(|| row.to_string(), |names| cell(&names[row])),
            class.to_string(),
            probability.to_string(),
        ])?;
    }
    match path {
        Some(path) => Ok(io::write_atomically(path, &table.into_inner()?)?),
        None => Ok(std::io::Write::write_all(&mut std::io::stdout(), &table.into_inner()?)?),
    }
}
