//! The `completions` command.

use std::io::Write;

use crate::Result;

/// Print the script that lets a shell complete this command's flags
#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

pub fn run(args: Args, mut command: clap::Command) -> Result {
    // The generator panics if a write fails, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, env!("CARGO_BIN_NAME"), &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
