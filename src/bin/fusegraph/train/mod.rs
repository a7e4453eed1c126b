//! The `train` command.

mod flags;

use std::io::Write;

use fusegraph::Device;
use fusegraph::task::{Metrics, TrainingBuilder};
use indicatif::{ProgressBar, ProgressStyle};

pub use flags::Args;

use crate::compute::{self, median};
use crate::{Result, input, wording};

pub fn run(args: Args) -> Result {
    let (settings, process) = join_job(args.settings()?)?;
    let device = args.compute.open(process.local_rank, process.leads)?;
    let for_user = wording::for_user(args.file.as_deref());
    settings.check_folder().map_err(for_user)?;
    let dataset = args.reading.open(args.file.as_deref())?;
    let mut training = settings.start(dataset, &device).map_err(for_user)?;
    if process.leads {
        input::tell(training.warnings(), training.notes());
    }

    let bar = match process.leads && !args.json {
        true => ProgressBar::new(training.epochs() as u64),
        false => ProgressBar::hidden(),
    };
    bar.set_style(ProgressStyle::with_template("{bar:30} epoch {pos}/{len}  {msg}  {eta} left")?);
    while let Some(metrics) = training.next_epoch().map_err(for_user)? {
        if args.json && process.leads {
            writeln!(std::io::stdout(), "{}", serde_json::to_string(&metrics)?)?;
        }
        let validation = percent(metrics.val_accuracy());
        bar.set_message(format!("loss {:.3}  validation {validation}", metrics.loss()));
        bar.set_position(metrics.epoch() as u64);
    }
    bar.finish_and_clear();
    let history = training.history().to_vec();
    let best = training.finish().map_err(for_user)?;
    if process.leads { report(&args, &best, &history, &device) } else { Ok(()) }
}

/// This process's place in its job.
struct Process {
    /// Its number on this machine.
    local_rank: usize,
    /// Whether it prints.
    leads: bool,
}

/// Joins the other processes, if `mpirun` or the like started several.
fn join_job(settings: TrainingBuilder) -> Result<(TrainingBuilder, Process)> {
    let size = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    let variables = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    if variables.into_iter().filter_map(size).all(|size| size < 2) {
        return Ok((settings, Process { local_rank: 0, leads: true }));
    }
    #[cfg(feature = "mpi")]
    {
        let cluster = fusegraph::cluster::Cluster::join()?;
        let process = Process { local_rank: cluster.local_rank(), leads: cluster.rank() == 0 };
        Ok((settings.cluster(cluster), process))
    }
    #[cfg(not(feature = "mpi"))]
    Err("this is one of several processes, but fusegraph was built without `--features mpi`".into())
}

fn report(args: &Args, best: &Metrics, history: &[Metrics], device: &Device) -> Result {
    let last = history.last().unwrap_or(best);
    let durations = history.iter().filter_map(Metrics::duration);
    let mut times: Vec<f64> = durations.map(|time| time.as_secs_f64() * 1e3).collect();
    let (epoch_ms, peak_bytes) = (median(&mut times), device.memory_stats().peak);
    let mut out = std::io::stdout();
    if args.json {
        let line = serde_json::json!({
            "best_epoch": best.epoch(),
            "val_accuracy": best.val_accuracy(),
            "test_accuracy": best.test_accuracy(),
            "last_test_accuracy": last.test_accuracy(),
            "epoch_ms": epoch_ms,
            "peak_bytes": peak_bytes,
            "device": compute::kind(device),
        });
        return Ok(writeln!(out, "{line}")?);
    }
    let (validation, test) = (percent(best.val_accuracy()), percent(best.test_accuracy()));
    writeln!(
        out,
        "best epoch {} of {}: validation accuracy {validation}, test accuracy {test}",
        best.epoch(),
        last.epoch()
    )?;
    let megabytes = peak_bytes as f64 / 1e6;
    writeln!(out, "{epoch_ms:.2} ms an epoch and {megabytes:.1} MB at the peak, on {device}")?;
    Ok(args.out.iter().try_for_each(|folder| writeln!(out, "saved in {}", folder.display()))?)
}

fn percent(accuracy: Option<f64>) -> String {
    accuracy.map_or("not measured".into(), |accuracy| format!("{:.1}%", 100.0 * accuracy))
}
