//! The `doctor` command.

use fusegraph::{Device, Error, Reduce, Relation, Tensor, u};

use crate::Result;
use crate::console::print;

/// Show the CPU, the GPUs and the CUDA libraries that are found, and run a kernel on each device
#[derive(clap::Args)]
pub struct Args {}

/// Sums along three edges, and describes the device.
fn check(device: std::result::Result<Device, Error>) -> Result<String> {
    let device = device?;
    let relation = Relation::new(3, 2, &[0, 1, 2], &[1, 1, 0])?;
    let rows = Tensor::from_vec(vec![1f32, 2.0, 4.0], &[3, 1], &device)?;
    let products = rows.matmul(&Tensor::from_vec(vec![10f32], &[1, 1], &device)?)?;
    let sums = relation.update_all(u(&products), Reduce::Sum)?.to_vec::<f32>()?;
    if sums != [40.0, 30.0] {
        return Err(format!("the test kernel on {device} gave {sums:?}, not [40.0, 30.0]").into());
    }
    let free = bytesize::ByteSize(device.memory_stats().budget as u64);
    Ok(format!("{device}: {free} free; the test kernel ran"))
}

/// A machine without a GPU is healthy. One whose GPU cannot be used is not.
pub fn run(_: Args) -> Result {
    print(format!(
        "fusegraph {}, with {} threads",
        env!("CARGO_PKG_VERSION"),
        rayon::current_num_threads()
    ))?;
    print(check(Ok(Device::cpu()))?)?;
    let (lines, gpus) = Device::cuda_findings();
    lines.iter().try_for_each(|line| print(line).map(drop))?;
    let mut failures = 0;
    for ordinal in 0..gpus {
        let found = check(Device::cuda(ordinal));
        failures += usize::from(found.is_err());
        print(found.unwrap_or_else(|error| format!("cuda:{ordinal}: {error}")))?;
    }
    if failures > 0 {
        Err(format!("{failures} of the {gpus} GPUs cannot be used").into())
    } else {
        Ok(())
    }
}
