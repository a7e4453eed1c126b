//! The `fusegraph` command.

mod bench;
mod completions;
mod compute;
mod console;
mod convert;
mod doctor;
mod info;
mod input;
mod predict;
mod tables;
mod train;
mod wording;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Fused message passing for graph neural networks, on CPU and CUDA.
#[derive(Parser)]
#[command(version)]
enum Command {
    Bench(bench::Args),
    Train(Box<train::Args>),
    Predict(Box<predict::Args>),
    Info(info::Args),
    Convert(convert::Args),
    Doctor(doctor::Args),
    Completions(completions::Args),
}

/// Any failure of a command. Its text names the file or the argument.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Bench(args) => bench::run(args),
        Command::Train(args) => train::run(*args),
        Command::Predict(args) => predict::run(*args),
        Command::Info(args) => info::run(args),
        Command::Convert(args) => convert::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Completions(args) => completions::run(args, Command::command()),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // A reader that has seen enough, such as `head`, is no failure.
    if error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    console::say(format!("error: {error}"));
    if let Some(fusegraph::Error::OutOfMemory { .. }) = error.downcast_ref() {
        console::say(
            "the limit is set by --memory-limit, and `train --fanout 10,10` samples batches",
        );
    }
    ExitCode::FAILURE
}
