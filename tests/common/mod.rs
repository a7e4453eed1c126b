//! Helpers for all test programs. `FUSEGRAPH_DEVICE=cuda` moves the tests to the GPU.

#![allow(dead_code, reason = "each test program uses some of these")]

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fusegraph::{DType, Device, Relation, Rng, Tensor};

pub fn on_cuda() -> bool {
    match std::env::var("FUSEGRAPH_DEVICE").as_deref() {
        Ok("cuda") => true,
        Ok("cpu") | Err(_) => false,
        Ok(other) => panic!("FUSEGRAPH_DEVICE is cpu or cuda, not {other}"),
    }
}

/// A device that nothing else uses, for tests that count its memory.
pub fn fresh_device() -> Device {
    if on_cuda() { Device::cuda(0) } else { Device::cpu_builder().build() }.unwrap()
}

/// This thread's device. Its pool is off, so that the simulator and the sanitizer see overruns.
pub fn device() -> Device {
    thread_local! {
        static DEVICE: Device = fresh_device();
    }
    DEVICE.with(|device| {
        device.set_pooling(false);
        device.clone()
    })
}

/// Runs `work` on `0..count` from all cores, since compiling kernels is most of a CUDA test.
pub fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    let next = AtomicUsize::new(0);
    let worker = || {
        std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&index| index < count)
            .for_each(&work)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..rayon::current_num_threads()).map(|_| scope.spawn(worker)).collect();
        // Only a join waits for a thread to drop its device, which must not overlap the exit.
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
}

/// A count from the environment, for longer runs of a seeded test.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

pub fn on_simulator() -> bool {
    device().to_string().contains("simulator")
}

/// The simulator and racecheck are too slow for the full sizes.
pub fn small_sizes() -> bool {
    setting("FUSEGRAPH_SMALL", 0) > 0 || on_simulator()
}

pub fn shared_path(relative: &str) -> PathBuf {
    let root = std::env::var_os("FUSEGRAPH_SHARED");
    let path = root
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared"), PathBuf::from)
        .join(relative);
    assert!(path.exists(), "{} is missing; set FUSEGRAPH_SHARED", path.display());
    path
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.detach().to(&Device::cpu()).unwrap().cast(DType::F64).unwrap().to_vec().unwrap()
}

pub fn tensor(values: &[f32], shape: &[usize]) -> Tensor {
    Tensor::from_vec(values.to_vec(), shape, &device()).unwrap()
}

pub fn randn(shape: &[usize], seed: u64) -> Tensor {
    Tensor::randn(shape, seed, &device()).unwrap()
}

/// `|got - want| / max(|want|, 1)`; NaN if either holds one.
pub fn error(got: &Tensor, want: &Tensor) -> f64 {
    assert_eq!(got.shape(), want.shape());
    let (got, want) = (values(got), values(want));
    let squares =
        got.iter().zip(&want).map(|(a, b)| if a == b { 0.0 } else { (a - b).powi(2) }).sum::<f64>();
    (squares / want.iter().filter(|b| b.is_finite()).map(|b| b * b).sum::<f64>().max(1.0)).sqrt()
}

#[track_caller]
pub fn assert_close(got: &Tensor, want: &Tensor, limit: f64, what: &str) {
    let error = error(got, want);
    assert!(error <= limit, "{what}: error {error:e} is above {limit:e}");
}

#[track_caller]
pub fn assert_fails<T>(result: fusegraph::Result<T>, cause: &str) {
    let message =
        result.err().unwrap_or_else(|| panic!("expected an error about `{cause}`")).to_string();
    assert!(message.contains(cause), "`{message}` does not mention `{cause}`");
}

pub fn random_relation(num_src: usize, num_dst: usize, edges: usize, seed: u64) -> Relation {
    let mut rng = Rng::new(seed);
    let (src, dst): (Vec<_>, Vec<_>) =
        (0..edges).map(|_| (rng.below(num_src), rng.below(num_dst))).unzip();
    Relation::new(num_src, num_dst, &src, &dst).unwrap()
}
