//! Runs a step as a CUDA graph.

use std::collections::HashSet;

use super::{Device, Ptr, Recording};
use crate::{Error, Result};

/// Repeats one step with a single launch.
///
/// On a GPU, the first [`run`](Self::run) is an ordinary call, the second records the step's
/// kernels, and from then on the recording runs and the closure is not called. So the step must do
/// the same work on the same tensors each time, and may not move data to or from the host.
/// Dropout and optimizers keep their counters on the device and do advance. On the CPU the closure
/// runs every time.
#[derive(Debug)]
pub struct Replay<T> {
    device: Device,
    result: Option<T>,
    recording: Option<Recording>,
    /// Memory that the recording uses, which stays reserved even if its tensors are dropped.
    pinned: HashSet<Ptr>,
}

impl<T> Replay<T> {
    /// A step that has not run yet.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), result: None, recording: None, pinned: HashSet::new() }
    }

    /// Runs the step once. Tensors in the result are overwritten by the next run.
    pub fn run(&mut self, step: impl FnOnce() -> Result<T>) -> Result<&T> {
        if self.recording.is_none() {
            match self.result.take() {
                Some(_) if self.device.is_cuda() => self.record(step)?,
                _ => self.result = Some(step()?),
            }
        }
        if let Some(recording) = &self.recording {
            self.device.backend().replay(recording)?;
        }
        self.result.as_ref().ok_or_else(|| Error::invalid("replay", "the step was not run"))
    }

    fn record(&mut self, step: impl FnOnce() -> Result<T>) -> Result<()> {
        /// Ends the capture even if the step panics.
        struct Pinning<'a>(&'a Device, &'a mut HashSet<Ptr>);
        impl Drop for Pinning<'_> {
            fn drop(&mut self) {
                let earlier = std::mem::replace(self.1, self.0.allocator().end_capture());
                self.0.allocator().unpin(self.0.backend(), &earlier);
            }
        }

        if !self.device.allocator().begin_capture() {
            return Err(Error::invalid("replay", "this device is already recording a step"));
        }
        let _pinning = Pinning(&self.device, &mut self.pinned);
        let mut step = Some(step);
        self.recording = self.device.backend().capture(&mut || {
            self.result = step.take().map(|step| step()).transpose()?;
            Ok(())
        })?;
        Ok(())
    }
}

impl<T> Drop for Replay<T> {
    fn drop(&mut self) {
        self.device.allocator().unpin(self.device.backend(), &self.pinned);
    }
}
