//! The `predict` command.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use fusegraph::io;
use fusegraph::task::Model;

use crate::compute::Compute;
use crate::{Result, input, wording};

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
    #[command(flatten)]
    reading: input::Reading,
}

pub fn run(args: Args) -> Result {
    let device = args.compute.open(0, true)?;
    let mut model = Model::load(&args.folder, &device)?;
    if let Some(feature) = &args.feature {
        model = model.with_feature(feature);
    }
    check_outputs(&args, Path::new(model.feature()))?;
    if args.attention.is_some() || args.picture.is_some() {
        let refusal = "--attention and --picture need a gat, gatv2 or transformer model";
        model = model.with_attention().map_err(|_| refusal)?;
    }
    let for_user = wording::for_user(args.file.as_deref());
    let prediction = model.predict(args.reading.open(args.file.as_deref())?).map_err(for_user)?;
    input::tell(prediction.warnings(), prediction.notes());

    // The picture is drawn first, so that an unknown node leaves no output.
    let picture = args.node.as_deref().map(|node| prediction.attention_svg(node)).transpose();
    let picture = picture.map_err(|error| format!("--node: {}", for_user(error)))?;
    match &args.out {
        Some(path) => io::write_atomically(path, prediction.to_csv()?.as_bytes())?,
        None => std::io::stdout().write_all(prediction.to_csv()?.as_bytes())?,
    }
    if let Some(path) = &args.attention {
        io::write_atomically(path, prediction.attention_csv()?.as_bytes())?;
    }
    if let Some((path, picture)) = args.picture.as_ref().zip(picture) {
        io::write_atomically(path, picture.as_bytes())?;
    }
    Ok(())
}

/// No output may replace another, or what the command reads.
fn check_outputs(args: &Args, feature: &Path) -> Result {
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
