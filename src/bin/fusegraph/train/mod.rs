//! The `train` command.

mod flags;
mod result;

use fusegraph::io::Tables;
use fusegraph::task::TrainingBuilder;
use indicatif::{ProgressBar, ProgressStyle};

pub use flags::Args;
use result::{Ending, figure, print_columns};

use crate::{Result, console, wording};

pub fn run(args: Args) -> Result {
    let (settings, process) = join_job(args.settings()?)?;
    let device = args.compute.open(process.local_rank, process.leads)?;
    settings.check_folder().map_err(wording::for_user(""))?;
    let given = (args.file.as_deref(), &args.tables);
    let (dataset, name) =
        args.reading.open_or_stored(given, Tables::new(), || settings.stored_data())?;
    let for_user = wording::for_user(&name);
    let mut training = settings.start(dataset, &device).map_err(for_user)?;
    if process.leads {
        print_columns(training.columns());
        console::tell(training.warnings(), training.notes());
    }

    let (task, metric) = (training.task(), training.metric());
    let bar = match process.leads && !args.json {
        true => ProgressBar::new(training.epochs() as u64),
        false => ProgressBar::hidden(),
    };
    bar.set_style(ProgressStyle::with_template("{bar:30} epoch {pos}/{len}  {msg}  {eta} left")?);
    while let Some(epoch) = training.next_epoch().map_err(for_user)? {
        let is_read =
            !(args.json && process.leads) || console::print(serde_json::to_string(&epoch)?)?;
        if !is_read && args.out.is_none() && process.is_alone {
            return Ok(());
        }
        let validation = figure(metric, epoch.val_score());
        bar.set_message(format!("loss {:.3}  validation {validation}", epoch.loss()));
        bar.set_position(epoch.number() as u64);
    }
    bar.finish_and_clear();
    let (history, scores) = (training.history().to_vec(), training.scores().map_err(for_user)?);
    let best = training.finish().map_err(for_user)?;
    let ending = Ending { task, metric, best, history, scores, device: &device };
    let saved = args.out.as_ref().map(|folder| format!("\nsaved in {}", folder.display()));
    if process.leads {
        console::print(if args.json {
            ending.json()
        } else {
            ending.words() + &saved.unwrap_or_default()
        })?;
    }
    Ok(())
}

/// This process's place in its job.
struct Process {
    /// Its number on this machine.
    local_rank: usize,
    /// Whether it prints.
    leads: bool,
    is_alone: bool,
}

/// Joins the other processes, if `mpirun` or the like started several.
fn join_job(settings: TrainingBuilder) -> Result<(TrainingBuilder, Process)> {
    let size = |name| std::env::var(name).ok()?.parse::<usize>().ok();
    // The tasks of a Slurm step are one job only if it starts them through PMI or PMIx.
    let slurm = size("PMIX_RANK").and(size("SLURM_STEP_NUM_TASKS"));
    if [size("OMPI_COMM_WORLD_SIZE"), size("PMI_SIZE"), slurm]
        .into_iter()
        .flatten()
        .all(|size| size < 2)
    {
        return Ok((settings, Process { local_rank: 0, leads: true, is_alone: true }));
    }
    #[cfg(feature = "mpi")]
    {
        let cluster = fusegraph::cluster::Cluster::join()?;
        let process = Process {
            local_rank: cluster.local_rank(),
            leads: cluster.rank() == 0,
            is_alone: false,
        };
        Ok((settings.cluster(cluster), process))
    }
    #[cfg(not(feature = "mpi"))]
    Err("this is one of several processes, but fusegraph was built without `--features mpi`; \
         for separate runs under Slurm, use `srun --mpi=none`"
        .into())
}
