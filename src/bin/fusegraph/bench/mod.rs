//! The `bench` command: fused against materialized message passing.

mod new_batch;
mod operators;
mod report;
mod timer;
mod workloads;

use std::io::Write;
use std::path::PathBuf;

use clap::ValueEnum;
use fusegraph::{DType, Error, Tensor};
use rayon::prelude::*;

use crate::Result;
use crate::compute::{self, Compute, Format, non_negative, positive};
use operators::{Op, Problem, Step};
use report::{Costs, Figures, Line, Outcome};
use timer::Timer;
use workloads::{Name, Workload};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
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
    /// The type of the rows; tf32 is f32 with rougher products on a GPU
    #[arg(long, value_enum, default_value_t = Format::F32)]
    precision: Format,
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

struct Bench {
    timer: Timer,
    workload: Workload,
    problem: Problem,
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
    device.set_tf32(matches!(args.precision, Format::Tf32))?;
    let dtype = match args.precision {
        Format::F32 | Format::Tf32 => DType::F32,
        Format::Bf16 => DType::BF16,
        Format::F16 => DType::F16,
    };
    let file = args.inputs.as_deref();
    let problem = Problem::new(op, &workload, sizes, file, args.seed, dtype, &device)?;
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
        writeln!(out, "{}", report::header())?;
    }

    let modes = [(Mode::Fused, "fused"), (Mode::Materialized, "materialized")];
    let modes: Vec<_> =
        modes.into_iter().filter(|own| [own.0, Mode::Both].contains(&args.mode)).collect();
    let has_corpus = args.graph.is_none() && args.workload == Name::Sentences;
    let draws = |mode| has_corpus && mode == Mode::Fused;
    let stages =
        modes.iter().map(|own| Bench::STAGES + u64::from(draws(own.0)) * new_batch::STAGES);
    let bench = Bench { timer: Timer::new(device, args.seconds, stages.sum())?, workload, problem };
    let mut fused = None::<(Costs, Vec<Vec<f32>>)>;
    for (mode, name) in modes {
        let outcome = match bench.measure(mode, name) {
            Ok((mut figures, step)) => {
                let tensors = step.outputs.iter().chain(&step.gradients).map(numbers);
                if let Some((_, earlier)) = &fused {
                    figures.difference =
                        Some(difference(earlier, &tensors.collect::<fusegraph::Result<Vec<_>>>()?));
                } else if args.mode == Mode::Both {
                    fused = Some((figures.costs, tensors.collect::<fusegraph::Result<_>>()?));
                }
                Outcome::Measured(figures)
            }
            Err(error) if fused.is_some() && is_out_of_memory(&*error) => {
                let bytes = bench.problem.materialized_bytes(&bench.workload.build(true)?)?;
                Outcome::TooLarge { error: error.to_string(), needed_bytes: Some(bytes) }
            }
            Err(error) => return Err(error),
        };
        let new_batch = draws(mode).then(|| bench.measure_new_batches(args.seed)).transpose()?;
        let line =
            Line { mode: name, device: compute::kind(&bench.timer.device), outcome, new_batch };
        let text = match args.json {
            true => serde_json::to_string(&line)?,
            false => line.rows(fused.as_ref().map(|fused| fused.0)),
        };
        bench.timer.bar.suspend(|| writeln!(out, "{text}"))?;
    }
    Ok(())
}

fn is_out_of_memory(error: &(dyn std::error::Error + 'static)) -> bool {
    matches!(error.downcast_ref(), Some(Error::OutOfMemory { .. }))
}

impl Bench {
    /// How many stages [`measure`](Self::measure) begins.
    const STAGES: u64 = 4;

    fn measure(&self, mode: Mode, row: &str) -> Result<(Figures, Step)> {
        let Self { timer, workload, problem } = self;
        let build = || workload.build(mode == Mode::Materialized);
        timer.stage(row, "warming up");
        problem.train(&build()?)?;
        timer.stage(row, "preparing");
        let (prepare_ms, relations) =
            timer.time_preparing(build, |relations| Ok(problem.train(relations).map(drop)?))?;
        timer.stage(row, "forward");
        let (forward_ms, _) = timer.time(|| Ok(problem.forward(&relations)?))?;
        timer.stage(row, "training");
        timer.device.reset_peak();
        let (train_ms, step) = timer.time(|| Ok(problem.train(&relations)?))?;
        let peak_bytes = timer.device.memory_stats().peak;
        let costs = Costs { prepare_ms, forward_ms, train_ms, peak_bytes };
        let (output_norm, gradient_norm) = (norm(&step.outputs)?, norm(&step.gradients)?);
        Ok((Figures { costs, output_norm, gradient_norm, difference: None }, step))
    }

    /// A limit that only the fixed graph fits does not fail the command.
    fn measure_new_batches(&self, seed: u64) -> Result<Outcome<report::NewBatch>> {
        match new_batch::measure(&self.timer, &self.problem, seed) {
            Err(error) if is_out_of_memory(&*error) => {
                Ok(Outcome::TooLarge { error: error.to_string(), needed_bytes: None })
            }
            other => other.map(Outcome::Measured),
        }
    }
}

/// Widened on the host, where that takes none of the device's budget.
fn numbers(tensor: &Tensor) -> fusegraph::Result<Vec<f32>> {
    match tensor.dtype().size() {
        2 => tensor.to(&fusegraph::Device::cpu())?.cast(DType::F32)?.to_vec(),
        _ => tensor.to_vec(),
    }
}

/// The sum of the tensors' Euclidean norms.
fn norm(tensors: &[Tensor]) -> Result<f64> {
    let squares = |part: &[f32]| part.iter().map(|&x| f64::from(x).powi(2)).sum::<f64>();
    let norm = |tensor: &Tensor| {
        Ok(numbers(tensor)?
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
