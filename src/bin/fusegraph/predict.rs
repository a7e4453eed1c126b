//! The `predict` command.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use fusegraph::task::{Model, Task};
use fusegraph::{Error, io};

use crate::compute::{Compute, Format, positive};
use crate::tables::TableFlags;
use crate::{Result, console, input, wording};

/// Predict nodes, graphs or new links with a trained model
#[derive(clap::Args)]
pub struct Args {
    /// The folder that `train --out` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A graph file, folder or named data set [default: the data of training]
    file: Option<PathBuf>,
    /// Where to write each id and its prediction [default: standard output]
    #[arg(long, value_name = "FILE.csv")]
    out: Option<PathBuf>,
    /// For a model of links, how many new ones to list for each node [default: 10]
    #[arg(long, value_name = "K", value_parser = positive)]
    top: Option<usize>,
    /// Where to write each row's last hidden vector: a table with ids, or a .npy matrix
    #[arg(long, value_name = "FILE")]
    embeddings: Option<PathBuf>,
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
    /// The number format to compute in [default: f32]
    #[arg(long, value_enum)]
    precision: Option<Format>,
    #[command(flatten)]
    tables: TableFlags,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    reading: input::Reading,
}

pub fn run(args: Args) -> Result {
    let device = args.compute.open(0, true)?;
    let mut model = Model::load(&args.folder, &device)?;
    if let Some(feature) = &args.feature {
        model = model
            .with_feature(feature)
            .map_err(|error| format!("--feature: {}", wording::for_user("")(error)))?;
    }
    if let Some(precision) = args.precision {
        model = model.with_precision(precision.into())?;
    }
    if args.top.is_some() && model.task() != Task::Links {
        return Err(format!(
            "--top needs a model of links, and this one has the task {}",
            model.task()
        )
        .into());
    }
    check_outputs(&args, &model)?;
    if args.attention.is_some() || args.picture.is_some() {
        let refusal =
            "--attention and --picture need a gat, gatv2 or transformer model of nodes or graphs";
        model = model.with_attention().map_err(|_| refusal)?;
    }
    let given = (args.file.as_deref(), &args.tables);
    let (mut dataset, name) =
        args.reading.open_or_stored(given, model.tables(), || model.stored_data())?;
    let for_user = wording::for_user(&name);
    if args.tables.undirected {
        dataset = dataset.undirected()?;
    }
    let prediction = model.predict(dataset).map_err(for_user)?;
    console::tell(prediction.warnings(), prediction.notes());

    // The picture is drawn first, so that an unknown node leaves no output.
    let picture = args.node.as_deref().map(|node| prediction.attention_svg(node)).transpose();
    let picture = picture.map_err(|error| format!("--node: {}", for_user(error)))?;
    args.embeddings.iter().try_for_each(|path| prediction.save_embeddings(path))?;
    if let Some(path) = &args.attention {
        io::write_with(path, |out| prediction.write_attention(out).map_err(at(path)))?;
    }
    if let Some((path, picture)) = args.picture.as_ref().zip(picture) {
        io::write_atomically(path, picture.as_bytes())?;
    }
    // This comes last, since a reader of standard output may leave early.
    let top = (model.task() == Task::Links).then(|| args.top.unwrap_or(10));
    let table = |out: &mut dyn Write| match top {
        Some(top) => prediction.write_links(top, out),
        None => prediction.write_csv(out),
    };
    let written = match &args.out {
        Some(path) => io::write_with(path, |out| table(out).map_err(at(path))),
        None => table(&mut std::io::stdout().lock()).map_err(at(Path::new("standard output"))),
    };
    match written {
        Err(Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        other => Ok(other?),
    }
}

/// For `map_err`: gives a failed write the name of its file.
fn at(path: &Path) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Io { cause, .. } => Error::io(path, cause),
        other => other,
    }
}

/// No output may replace another, or what the command reads.
fn check_outputs(args: &Args, model: &Model) -> Result {
    let stored = model.stored_paths();
    let data = args.file.iter().chain(&stored).map(|own| &**own).chain(args.tables.paths());
    let inputs = data.chain([&*args.folder, Path::new(model.feature())]);
    let inputs: Vec<PathBuf> = inputs.filter_map(|path| path.canonicalize().ok()).collect();
    let mut taken = Vec::new();
    for path in [&args.out, &args.embeddings, &args.attention, &args.picture].into_iter().flatten()
    {
        let place = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let problem = if taken.contains(&place) {
            "two outputs have this name"
        } else if inputs.contains(&place)
            || (inputs.iter().any(|input| place.starts_with(input)) && !is_replaceable(&place))
        {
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
    let is_read = file.take(64).read_to_end(&mut start).is_ok();
    let start = String::from_utf8_lossy(&start);
    let heading = start.lines().next().unwrap_or_default();
    let marks =
        ["_id,prediction", "_id,embedding_0", "src_id,dst_id,rank,score", "layer,src_type,"];
    is_read && (heading.starts_with("<svg") || marks.iter().any(|own| heading.contains(own)))
}
