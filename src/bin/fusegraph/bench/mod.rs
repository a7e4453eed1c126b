//! The `bench` command: fused against materialized message passing.

mod operators;
mod workloads;

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use clap::ValueEnum;
use fusegraph::{Device, Error, Tensor};
use rayon::prelude::*;
use serde::Serialize;

use crate::Result;
use crate::compute::{self, Compute, median, non_negative, positive};
use operators::{Op, Problem, Step};
use workloads::{Name, Workload};

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Fused,
    Materialized,
    Both,
}

/// Time a layer's forward and backward pass, fused and with per-edge tensors
#[derive(clap::Args)]
pub struct Args {
    /// A built-in graph
    #[arg(long, value_enum, value_name = "NAME", default_value_t = Name::Sentences)]
    workload: Name,
    /// A graph file instead
    #[arg(long, value_name = "FILE", conflicts_with = "workload")]
    graph: Option<PathBuf>,
    /// The layer [default: biaffine on several relations, and else gat]
    #[arg(long, value_enum)]
    op: Option<Op>,
    /// Which ways to run it
    #[arg(long, value_enum, default_value_t = Mode::Both)]
    mode: Mode,
    /// Attention heads; biaffine has one
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = positive)]
    heads: usize,
    /// Features a head [default: 300 for biaffine, and else 32]
    #[arg(long, value_name = "N", value_parser = positive)]
    width: Option<usize>,
    /// Inputs and upstream gradients, as `benches/peers.py --save-inputs` writes them
    #[arg(long, value_name = "FILE.npz")]
    inputs: Option<PathBuf>,
    /// How long to repeat each timing, which runs at least three times
    #[arg(long, default_value_t = 0.5, value_parser = non_negative)]
    seconds: f64,
    /// Seeds the built-in graph and the inputs
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    /// Print a JSON line for each mode
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: Compute,
}

#[derive(Serialize)]
struct Figures {
    prepare_ms: f64,
    forward_ms: f64,
    train_ms: f64,
    peak_bytes: usize,
    output_norm: f64,
    gradient_norm: f64,
    /// The largest difference from the fused mode's outputs and gradients, relative to the largest
    /// element of the same tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    difference: Option<f64>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Measured(Figures),
    TooLarge { error: String, needed_bytes: u64 },
}

#[derive(Serialize)]
struct Line {
    mode: Mode,
    device: &'static str,
    #[serde(flatten)]
    outcome: Outcome,
}

struct Bench {
    device: Device,
    workload: Workload,
    problem: Problem,
    seconds: f64,
}

pub fn run(args: Args) -> Result {
    let device = args.compute.open(0, true)?;
    let workload = args
        .graph
        .as_deref()
        .map_or_else(|| Ok(Workload::draw(args.workload, args.seed)), Workload::read)?;
    let op = args.op.unwrap_or(if workload.relations.len() > 1 { Op::Biaffine } else { Op::Gat });
    let sizes = [args.heads, args.width.unwrap_or(if op == Op::Biaffine { 300 } else { 32 })];
    if sizes[0].checked_mul(sizes[1]).is_none_or(|total| total >= 1 << 30) {
        return Err("--heads times --width must be below 2^30".into());
    }
    let problem = Problem::new(op, &workload, sizes, args.inputs.as_deref(), args.seed, &device)?;
    let mut out = std::io::stdout();
    if !args.json {
        let (op, relations) =
            (op.to_possible_value().unwrap_or_default(), workload.relations.len());
        writeln!(
            out,
            "{} on {} nodes and {} edges in {relations} relation(s), {device}\n",
            op.get_name(),
            workload.num_nodes,
            workload.num_edges()
        )?;
        writeln!(
            out,
            "{:<13}{:>12}{:>12}{:>12}{:>10}",
            "mode", "prepare ms", "forward ms", "train ms", "peak MB"
        )?;
    }

    let (bench, mut fused) = (
        Bench { device, workload, problem, seconds: args.seconds },
        None::<(f64, usize, Vec<Vec<f32>>)>,
    );
    for mode in [Mode::Fused, Mode::Materialized]
        .into_iter()
        .filter(|&mode| [mode, Mode::Both].contains(&args.mode))
    {
        let outcome = match bench.measure(mode) {
            Ok((mut figures, step)) => {
                let tensors = step.outputs.iter().chain(&step.gradients).map(Tensor::to_vec::<f32>);
                if let Some((.., earlier)) = &fused {
                    figures.difference =
                        Some(difference(earlier, &tensors.collect::<fusegraph::Result<Vec<_>>>()?));
                } else if args.mode == Mode::Both {
                    fused = Some((
                        figures.train_ms,
                        figures.peak_bytes,
                        tensors.collect::<fusegraph::Result<_>>()?,
                    ));
                }
                Outcome::Measured(figures)
            }
            Err(error)
                if fused.is_some()
                    && matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. })) =>
            {
                let needed_bytes =
                    bench.problem.materialized_bytes(&bench.workload.build(true)?)?;
                Outcome::TooLarge { error: error.to_string(), needed_bytes }
            }
            Err(error) => return Err(error),
        };
        if args.json {
            writeln!(
                out,
                "{}",
                serde_json::to_string(&Line {
                    mode,
                    device: compute::kind(&bench.device),
                    outcome
                })?
            )?;
        } else {
            print_row(&mut out, mode, &outcome, fused.as_ref().map(|fused| (fused.0, fused.1)))?;
        }
    }
    Ok(())
}

fn print_row(
    out: &mut impl Write,
    mode: Mode,
    outcome: &Outcome,
    fused: Option<(f64, usize)>,
) -> std::io::Result<()> {
    write!(out, "{:<13}", if mode == Mode::Fused { "fused" } else { "materialized" })?;
    let Figures { prepare_ms, forward_ms, train_ms, peak_bytes, difference, .. } = match outcome {
        Outcome::Measured(figures) => figures,
        Outcome::TooLarge { error, needed_bytes } => {
            return writeln!(
                out,
                "does not fit: its per-edge tensors take about {} MB\n\n{error}",
                needed_bytes / 1_000_000
            );
        }
    };
    writeln!(
        out,
        "{prepare_ms:>12.3}{forward_ms:>12.3}{train_ms:>12.3}{:>10.1}",
        *peak_bytes as f64 / 1e6
    )?;
    let Some(((fused_ms, fused_bytes), difference)) = fused.zip(*difference) else { return Ok(()) };
    let (faster, smaller) = (train_ms / fused_ms, *peak_bytes as f64 / fused_bytes as f64);
    writeln!(
        out,
        "\nfused trains {faster:.1} times as fast in 1/{smaller:.1} of the memory; largest relative difference {difference:.1e}"
    )
}

impl Bench {
    /// The milliseconds until the device has finished `work`.
    fn time<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
        self.device.synchronize()?;
        let start = Instant::now();
        let result = work()?;
        self.device.synchronize()?;
        Ok((start.elapsed().as_secs_f64() * 1e3, result))
    }

    /// The median time of at least `least` runs, and the last result. Only one result is alive.
    fn repeat<T>(&self, least: usize, mut work: impl FnMut() -> Result<T>) -> Result<(f64, T)> {
        let (start, mut times) = (Instant::now(), Vec::new());
        loop {
            let (time, result) = self.time(&mut work)?;
            times.push(time);
            if times.len() >= least && start.elapsed().as_secs_f64() >= self.seconds {
                return Ok((median(&mut times), result));
            }
        }
    }

    fn measure(&self, mode: Mode) -> Result<(Figures, Step)> {
        // A graph is prepared by its first step, so preparing is what that takes beyond its second.
        let mut excess = Vec::new();
        let mut prepare = || {
            let (first_ms, relations) = self.time(|| {
                let relations = self.workload.build(mode == Mode::Materialized)?;
                self.problem.train(&relations)?;
                Ok(relations)
            })?;
            excess.push(first_ms - self.time(|| Ok(self.problem.train(&relations)?))?.0);
            Ok(relations)
        };
        self.problem.train(&self.workload.build(mode == Mode::Materialized)?)?;
        let (_, relations) = self.repeat(1, &mut prepare)?;
        let (forward_ms, _) = self.repeat(3, || Ok(self.problem.forward(&relations)?))?;
        self.device.reset_peak();
        let (train_ms, step) = self.repeat(3, || Ok(self.problem.train(&relations)?))?;
        let (prepare_ms, peak_bytes) =
            (median(&mut excess).max(0.0), self.device.memory_stats().peak);
        let (output_norm, gradient_norm) = (norm(&step.outputs)?, norm(&step.gradients)?);
        Ok((
            Figures {
                prepare_ms,
                forward_ms,
                train_ms,
                peak_bytes,
                output_norm,
                gradient_norm,
                difference: None,
            },
            step,
        ))
    }
}

/// The sum of the tensors' Euclidean norms.
fn norm(tensors: &[Tensor]) -> Result<f64> {
    let squares = |part: &[f32]| part.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>();
    let norm = |tensor: &Tensor| {
        Ok(tensor
            .to_vec::<f32>()?
            .par_chunks(1 << 16)
            .map(squares)
            .collect::<Vec<_>>()
            .iter()
            .sum::<f64>()
            .sqrt())
    };
    tensors.iter().map(norm).sum()
}

fn difference(ours: &[Vec<f32>], theirs: &[Vec<f32>]) -> f64 {
    // Ordered so that a NaN is the largest, and shows.
    let largest = |values: &mut dyn Iterator<Item = f32>| {
        values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(0.0)
    };
    let mut relative = ours.iter().zip(theirs).map(|(ours, theirs)| {
        largest(&mut ours.iter().zip(theirs).map(|(a, b)| a - b))
            / largest(&mut theirs.iter().copied()).max(f32::MIN_POSITIVE)
    });
    largest(&mut relative).into()
}
