//! The `convert` command.

use std::path::PathBuf;

/// Write a graph file in DGL's binary format.
#[derive(clap::Args)]
pub struct Args {
    input: PathBuf,
    output: PathBuf,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
}

pub fn run(args: Args) -> crate::Result {
    if args.output.exists() && !args.force {
        return Err(format!("{} exists; replace it with --force", args.output.display()).into());
    }
    for warning in fusegraph::io::save_dgl(&args.output, &crate::input::open(Some(&args.input))?)? {
        eprintln!("warning: {warning}");
    }
    Ok(())
}
