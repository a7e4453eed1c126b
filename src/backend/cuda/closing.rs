//! Keeps the closing of devices apart from captures. Destroying a cuBLAS handle waits for the whole
//! GPU, which breaks a capture on any stream and in any thread.

use std::sync::{Mutex, MutexGuard, PoisonError};

struct State {
    captures: usize,
    /// Put off rather than waited for, since the capturing thread itself may drop a device.
    postponed: Vec<Box<dyn FnOnce() + Send>>,
}

static STATE: Mutex<State> = Mutex::new(State { captures: 0, postponed: Vec::new() });

fn lock() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `close` now, or else when the last capture ends. No capture begins while it runs.
pub(super) fn between_captures(close: impl FnOnce() + Send + 'static) {
    let mut state = lock();
    if state.captures == 0 { close() } else { state.postponed.push(Box::new(close)) }
}

/// Stands for a capture, from before it begins until after it ends.
pub(super) struct Capturing(());

impl Capturing {
    pub fn begin() -> Self {
        lock().captures += 1;
        Self(())
    }
}

impl Drop for Capturing {
    fn drop(&mut self) {
        let mut state = lock();
        state.captures -= 1;
        if state.captures == 0 {
            state.postponed.drain(..).for_each(|close| close());
        }
    }
}
