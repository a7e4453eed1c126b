//! Where a device's threads find work.
//!
//! Waking a thread takes as long as many kernels of a small model do. So a helper keeps looking for
//! the next job for a moment, and a caller never waits for a helper that has not started.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::yield_now;
use std::time::{Duration, Instant};

/// How long a helper looks before it goes to sleep.
const PATIENCE: Duration = Duration::from_micros(300);

type Work<'a> = &'a (dyn Fn() + Sync);

/// How the helpers of one job are doing.
#[derive(Default)]
struct Crew {
    working: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct Job {
    /// Valid while the job is on the board or its crew is working.
    work: Work<'static>,
    /// How many more helpers it can use.
    room: usize,
    crew: Arc<Crew>,
}

#[derive(Default)]
pub(super) struct Board {
    /// One for each thread that is calling.
    jobs: Mutex<Vec<Job>>,
    /// How many jobs there have been.
    posted: AtomicUsize,
    awake: AtomicUsize,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Board {
    /// Calls `work`, and lets up to so many `helpers` of the pool call it too.
    pub fn run(self: &Arc<Self>, pool: &rayon::ThreadPool, helpers: usize, work: Work) {
        let crew = Arc::<Crew>::default();
        // SAFETY: a helper joins the crew while the job is on the board, and this function neither
        // returns nor unwinds before the job is off the board and its crew has finished.
        let lasting = unsafe { std::mem::transmute::<Work, Work<'static>>(work) };
        locked(&self.jobs).push(Job { work: lasting, room: helpers, crew: crew.clone() });
        self.posted.fetch_add(1, SeqCst);
        let own = catch_unwind(AssertUnwindSafe(|| {
            for _ in self.awake.load(SeqCst)..helpers {
                let board = self.clone();
                board.awake.fetch_add(1, SeqCst);
                pool.spawn(move || board.help());
            }
            work();
        }));
        locked(&self.jobs).retain(|job| !Arc::ptr_eq(&job.crew, &crew));
        while crew.working.load(SeqCst) > 0 {
            yield_now();
        }
        if let Some(panic) = own.err().or_else(|| locked(&crew.panic).take()) {
            resume_unwind(panic);
        }
    }

    fn help(&self) {
        loop {
            let seen = self.posted.load(SeqCst);
            while let Some((work, crew)) = self.join() {
                if let Err(panic) = catch_unwind(AssertUnwindSafe(work)) {
                    *locked(&crew.panic) = Some(panic);
                }
                crew.working.fetch_sub(1, SeqCst);
            }
            let start = Instant::now();
            while self.posted.load(SeqCst) == seen && start.elapsed() < PATIENCE {
                yield_now();
            }
            // A caller that still counted this helper as awake has posted its job by now.
            self.awake.fetch_sub(1, SeqCst);
            if self.posted.load(SeqCst) == seen {
                return;
            }
            self.awake.fetch_add(1, SeqCst);
        }
    }

    fn join(&self) -> Option<(Work<'static>, Arc<Crew>)> {
        let mut jobs = locked(&self.jobs);
        let job = jobs.iter_mut().find(|job| job.room > 0)?;
        job.room -= 1;
        job.crew.working.fetch_add(1, SeqCst);
        Some((job.work, job.crew.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::super::threads::Threads;
    use super::*;

    #[test]
    fn each_task_runs_once_whoever_calls_and_a_panic_reaches_its_caller() {
        let threads = Threads::new(4);
        std::thread::scope(|scope| {
            for caller in 0..3 {
                let threads = &threads;
                scope.spawn(move || {
                    for len in (0..300).map(|round| (round + caller) % 40) {
                        let sum = AtomicUsize::new(0);
                        threads.ranges(len, 1, |task| _ = sum.fetch_add(task.end, SeqCst));
                        assert_eq!(sum.into_inner(), len * (len + 1) / 2);
                    }
                });
            }
        });
        let fails = || threads.ranges(99, 1, |task| assert!(task.start != 50, "task 50"));
        assert!(catch_unwind(AssertUnwindSafe(fails)).is_err());
    }
}
