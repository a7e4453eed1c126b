//! The flags of every command that computes.

use clap::ValueEnum;
use fusegraph::task::Precision;
use fusegraph::{Device, MemoryLimit, Simd};

use crate::Result;
use crate::console::say;

#[derive(Clone, Copy, PartialEq)]
enum Choice {
    Auto,
    Cpu,
    /// With the GPU's number, if one is named.
    Cuda(Option<usize>),
}

fn choice(text: &str) -> std::result::Result<Choice, String> {
    match (text, text.strip_prefix("cuda:").and_then(|number| number.parse().ok())) {
        ("auto", _) => Ok(Choice::Auto),
        ("cpu", _) => Ok(Choice::Cpu),
        ("cuda", number) | (_, number @ Some(_)) => Ok(Choice::Cuda(number)),
        _ => Err("expected auto, cpu, cuda or cuda:N".into()),
    }
}

/// The values of `--precision`.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    F32,
    Tf32,
    Bf16,
    F16,
}

impl From<Format> for Precision {
    fn from(format: Format) -> Self {
        match format {
            Format::F32 => Self::F32,
            Format::Tf32 => Self::Tf32,
            Format::Bf16 => Self::Bf16,
            Format::F16 => Self::F16,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Baseline,
    Avx2,
    Avx512,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Device")]
pub struct Compute {
    /// Where to compute; auto is the first GPU if there is one, and else the CPU
    #[arg(long, value_name = "auto|cpu|cuda|cuda:N", value_parser = choice, default_value = "auto")]
    device: Choice,
    /// CPU threads [default: all cores]
    #[arg(long, value_name = "N", value_parser = positive)]
    threads: Option<usize>,
    /// The most memory that tensors may take, such as 500MiB [default: what is free]
    #[arg(long, value_name = "SIZE")]
    memory_limit: Option<MemoryLimit>,
    /// The CPU kernels' vector instructions [default: the best available]
    #[arg(long, value_enum)]
    simd: Option<Level>,
}

/// Parses a count of at least 1.
pub fn positive(text: &str) -> std::result::Result<usize, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&count| count > 0)
        .ok_or_else(|| "expected a whole number of at least 1".into())
}

/// Parses a finite number of at least 0.
pub fn non_negative(text: &str) -> std::result::Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
    number.ok_or_else(|| "expected a number of at least 0".into())
}

impl Compute {
    /// Opens the device, which must come before anything else uses threads. Process number
    /// `local_rank` on this machine takes that GPU, counting round.
    pub fn open(&self, local_rank: usize, announce: bool) -> Result<Device> {
        if let Some(threads) = self.threads {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build_global();
            pool.map_err(|error| format!("--threads {threads}: {error}"))?;
        }
        let gpu = || Device::cuda(local_rank % Device::cuda_count().max(1));
        let device = match self.device {
            Choice::Cuda(Some(number)) => {
                Device::cuda(number).map_err(|error| format!("--device cuda:{number}: {error}"))?
            }
            Choice::Cuda(None) => gpu().map_err(|error| format!("--device cuda: {error}"))?,
            Choice::Auto if Device::cuda_count() > 0 => gpu()?,
            _ => self.cpu()?,
        };
        if self.device == Choice::Auto && announce {
            let why = (!device.is_cuda()).then(gpu).and_then(|opened| opened.err());
            say(format!("using {device}{}", why.map_or(String::new(), |why| format!("; {why}"))));
        }
        device.set_memory_limit(self.memory_limit.clone());
        Ok(device)
    }

    /// A device of its own, so that a limit applies to the computation and not to loaded files.
    fn cpu(&self) -> Result<Device> {
        let builder = Device::cpu_builder();
        Ok(match self.simd {
            None => builder.build()?,
            Some(Level::Baseline) => builder.simd(Simd::Baseline).build()?,
            Some(Level::Avx2) => builder.simd(Simd::Avx2).build()?,
            Some(Level::Avx512) => builder.simd(Simd::Avx512).build()?,
        })
    }
}

/// The `device` field of the JSON lines.
pub fn kind(device: &Device) -> &'static str {
    if device.is_cuda() { "cuda" } else { "cpu" }
}

/// The middle value; 0 if there is none.
pub fn median(values: &mut [f64]) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
