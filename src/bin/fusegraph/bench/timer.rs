//! Repeats and times work on a device, and shows how far the timings have come.

use std::time::{Duration, Instant};

use fusegraph::Device;
use indicatif::{ProgressBar, ProgressStyle};

use crate::Result;
use crate::compute::median;

pub struct Timer {
    pub device: Device,
    /// Counts the stages that have begun. It is drawn on standard error, if that is a terminal.
    pub bar: ProgressBar,
    seconds: f64,
}

impl Timer {
    /// Each timing is repeated for `seconds`.
    pub fn new(device: Device, seconds: f64, stages: u64) -> Result<Self> {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len}  {elapsed}  {msg}")?;
        let bar = ProgressBar::new(stages).with_style(style);
        if !bar.is_hidden() {
            // One materialized step can take many seconds.
            bar.enable_steady_tick(Duration::from_secs(1));
        }
        Ok(Self { device, bar, seconds })
    }

    /// Begins the next stage.
    pub fn stage(&self, row: &str, what: &str) {
        self.bar.inc(1);
        self.bar.set_message(format!("{row}: {what}"));
        self.bar.force_draw();
    }

    /// The median milliseconds until the device has finished `work`, and the last result.
    pub fn time<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<(f64, T)> {
        self.repeat(3, || {
            let start = Instant::now();
            let result = work()?;
            self.device.synchronize()?;
            Ok((start.elapsed(), result))
        })
    }

    /// The median milliseconds of preparing a graph, and the last graph: all of `make`, and the
    /// part of `first_step` in which the library builds the graph's forms. A step on a like graph
    /// must have run before, so that every kernel is compiled.
    pub fn time_preparing<G>(
        &self,
        mut make: impl FnMut() -> Result<G>,
        first_step: impl Fn(&G) -> Result,
    ) -> Result<(f64, G)> {
        self.repeat(1, || {
            let start = Instant::now();
            let graph = make()?;
            let (making, before) = (start.elapsed(), fusegraph::time_spent_preparing());
            first_step(&graph)?;
            Ok((making + (fusegraph::time_spent_preparing() - before), graph))
        })
    }

    /// The median of at least `least` samples, each from an idle device. Only one result is alive.
    fn repeat<T>(
        &self,
        least: usize,
        mut sample: impl FnMut() -> Result<(Duration, T)>,
    ) -> Result<(f64, T)> {
        let (start, mut times) = (Instant::now(), Vec::new());
        loop {
            self.device.synchronize()?;
            let (time, result) = sample()?;
            times.push(time.as_secs_f64() * 1e3);
            if times.len() >= least && start.elapsed().as_secs_f64() >= self.seconds {
                return Ok((median(&mut times), result));
            }
        }
    }
}
