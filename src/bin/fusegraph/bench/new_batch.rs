//! The loop of a user who batches sentences from a corpus anew on every step.

use fusegraph::{HeteroGraph, Rng};

use super::operators::Problem;
use super::report::{Costs, NEW_BATCH, NewBatch};
use super::timer::Timer;
use super::workloads::{self, SENTENCES};
use crate::Result;

/// How many stages [`measure`] begins.
pub const STAGES: u64 = 5;

/// Times `problem`, which has the nodes of the `sentences` workload.
pub fn measure(timer: &Timer, problem: &Problem, seed: u64) -> Result<NewBatch> {
    let rng = &mut Rng::new(seed);
    let train = |batch: &HeteroGraph| Ok(problem.train(batch.relations()).map(drop)?);

    timer.stage(NEW_BATCH, "warming up");
    // Twice the sentences of a batch. Every pair has as many words, so the inputs fit any batch.
    let corpus = (0..SENTENCES).map(|_| workloads::sentence_pair(rng));
    let corpus = corpus.collect::<fusegraph::Result<Vec<_>>>()?;
    for pairs in corpus.chunks(SENTENCES / 2) {
        train(&HeteroGraph::batch(pairs.iter().flatten())?)?;
    }
    let mut draw = || -> Result<HeteroGraph> {
        let mut drawn: Vec<_> =
            (0..SENTENCES / 2).flat_map(|_| &corpus[rng.below(corpus.len())]).collect();
        rng.shuffle(&mut drawn);
        Ok(HeteroGraph::batch(drawn)?)
    };

    timer.stage(NEW_BATCH, "preparing");
    let (prepare_ms, fixed) = timer.time_preparing(&mut draw, train)?;
    timer.stage(NEW_BATCH, "training on a fixed batch");
    let (fixed_train_ms, ()) = timer.time(|| train(&fixed))?;
    drop(fixed);
    timer.stage(NEW_BATCH, "forward");
    let (forward_ms, ()) = timer.time(|| Ok(problem.forward(draw()?.relations()).map(drop)?))?;
    timer.stage(NEW_BATCH, "training");
    timer.device.reset_peak();
    let (train_ms, ()) = timer.time(|| train(&draw()?))?;
    let peak_bytes = timer.device.memory_stats().peak;
    let costs = Costs { prepare_ms, forward_ms, train_ms, peak_bytes };
    Ok(NewBatch { costs, fixed_train_ms, ratio: train_ms / fixed_train_ms })
}
