//! Training and evaluation of nodes and graphs: on the whole graph, on sampled blocks, or on batches.

use super::batches::Batches;
use super::data::{Data, Input, Members};
use super::description::{Description, Level};
use super::examples::{Examples, Wanted, download};
use super::learner::{Epochs, Learner, epoch_rng};
use super::outcome::Outcome;
use crate::sample::{overlap, shuffled_batches};
use crate::{Device, Ids, Replay, Result, Tensor};

/// `notes` get what was chosen on the user's behalf.
pub fn new(
    description: &Description,
    data: Data,
    examples: Examples,
    learner: &Learner,
    notes: &mut Vec<String>,
) -> Result<Box<dyn Epochs>> {
    let (settings, device) = (&description.settings, learner.params.device());
    let feed = if description.level == Level::Graph {
        Feed::Graphs(Members::new(&data)?)
    } else if settings.fanout.is_empty() {
        let own = examples.parts.each_ref().map(|part| learner.team.shard(part));
        let held_out = Ids::new(&Vec::from_iter(own[1].iter().chain(own[2].iter())))?;
        let picked = [&own[0], &held_out].map(|rows| data.nodes_of(&description.node_type, rows).1);
        let wanted = examples.wanted(&description.target, &own[0], device)?;
        let input = data.whole(&data.structure, device, settings.precision.dtype())?;
        return Ok(Box::new(WholeGraph {
            examples,
            input,
            picked,
            wanted,
            replay: Replay::new(device),
        }));
    } else {
        let batches = Batches::new(&data, settings, learner.network.stages(), device, notes)?;
        Feed::Sampled(batches.sampler(&data.structure)?, batches)
    };
    Ok(Box::new(InBatches { data, examples, feed }))
}

/// The sum of the losses of `count` examples.
fn summed(loss: &Option<Tensor>, count: usize) -> Result<f64> {
    loss.as_ref().map_or(Ok(0.0), |loss| Ok(loss.item()? * count as f64))
}

fn positions(count: usize) -> Ids {
    Ids::trusted(Vec::from_iter(0..count as u32))
}

/// Copies rows of `width` values to their `places` in `all`.
fn deal(all: &mut [f64], places: &Ids, values: &[f64], width: usize) {
    places
        .iter()
        .zip(values.chunks(width))
        .for_each(|(at, own)| all[at * width..][..width].copy_from_slice(own));
}

struct WholeGraph {
    examples: Examples,
    input: Input,
    /// This process's training nodes, and its validation and test nodes.
    picked: [Ids; 2],
    wanted: Wanted,
    replay: Replay<(Option<Tensor>, Tensor)>,
}

impl WholeGraph {
    fn outcomes(
        &self,
        description: &Description,
        learner: &Learner,
        summary: &Tensor,
        whole: bool,
    ) -> Result<[Outcome; 2]> {
        let (values, width) = (download(summary)?, self.examples.summary_width(whole));
        let mut rest = &values[..];
        Ok([1, 2].map(|part| {
            let count = self.examples.parts[part].len();
            let (mut all, places) =
                (vec![0.0; count * width], learner.team.shard(&positions(count)));
            deal(
                &mut all,
                &places,
                rest.split_off(..places.len() * width).unwrap_or_default(),
                width,
            );
            self.examples.outcome(&description.target, part, learner.team.sum_each(all), whole)
        }))
    }
}

impl Epochs for WholeGraph {
    fn run(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        _: usize,
    ) -> Result<(f64, [Outcome; 2])> {
        let (target, alone) = (&description.target, learner.team.is_alone());
        let ([train, held_out], whole) = (&self.picked, target.metric.ranks());
        let mut epoch = || {
            let loss = learner.step(train.len(), |network, pass| {
                self.wanted
                    .loss(target, &network.run(pass, &self.input, Some(train), None)?.outputs)
            })?;
            let outputs = learner
                .network
                .run(&learner.params.eval(), &self.input, Some(held_out), None)?
                .outputs;
            Ok((loss, self.examples.summary(outputs, whole)?))
        };
        // An all-reduce passes through the host, so only a single process replays its epoch.
        let (loss, summary) = if alone { self.replay.run(epoch)?.clone() } else { epoch()? };
        let loss =
            learner.team.sum(summed(&loss, train.len())?) / self.examples.parts[0].len() as f64;
        Ok((loss, self.outcomes(description, learner, &summary, whole)?))
    }

    fn evaluate(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        _: usize,
    ) -> Result<[Outcome; 2]> {
        let answer = learner.network.run(
            &learner.params.eval(),
            &self.input,
            Some(&self.picked[1]),
            None,
        )?;
        self.outcomes(description, learner, &answer.outputs, true)
    }
}

#[allow(clippy::large_enum_variant, reason = "a run has one")]
enum Feed {
    Sampled(crate::sample::NeighborSampler, Batches),
    Graphs(Members),
}

struct InBatches {
    data: Data,
    examples: Examples,
    feed: Feed,
}

/// For each batch of a part: this process's positions in the part, and the seed of its draws.
type Plan = Vec<(Ids, u64)>;

impl InBatches {
    fn plans(
        &self,
        description: &Description,
        learner: &Learner,
        epoch: usize,
    ) -> Result<Vec<Plan>> {
        let (mut rng, size) = (epoch_rng(description, epoch), description.settings.batch_size);
        let plan = |(index, part): (usize, &Ids)| {
            let least = if index == 0 || description.level == Level::Graph { 0 } else { 1024 };
            let batches = shuffled_batches(&positions(part.len()), size.max(least), rng.bits())?;
            Ok(batches.iter().map(|batch| (learner.team.shard(batch), rng.bits())).collect())
        };
        self.examples.parts.iter().enumerate().map(plan).collect()
    }

    /// Gives `consume` each batch's positions, rows and input, while the next is prepared.
    fn each(
        &self,
        (description, device): (&Description, &Device),
        (part, plan): (usize, &Plan),
        mut consume: impl FnMut(&Ids, &Ids, Option<Input>) -> Result<()>,
    ) -> Result<()> {
        let prepare = |(places, seed): &(Ids, u64)| {
            let rows = self.examples.parts[part].gather(places)?;
            let input = (!rows.is_empty()).then(|| match &self.feed {
                Feed::Graphs(members) => members.input(&self.data, &rows, device),
                Feed::Sampled(sampler, batches) => {
                    let (node_type, seeds) = self.data.nodes_of(&description.node_type, &rows);
                    batches.input(
                        &self.data,
                        (&self.data.structure, sampler),
                        (&node_type, &seeds),
                        *seed,
                    )
                }
            });
            Ok((places.clone(), rows, input.transpose()?))
        };
        overlap(plan, prepare, |(places, rows, input)| consume(&places, &rows, input))
    }

    fn outcomes(
        &self,
        description: &Description,
        learner: &Learner,
        plans: &[Plan],
        whole: bool,
    ) -> Result<[Outcome; 2]> {
        let width = self.examples.summary_width(whole);
        let outcome = |part: usize| {
            let mut all = vec![0.0; self.examples.parts[part].len() * width];
            self.each(
                (description, learner.params.device()),
                (part, &plans[part]),
                |places, _, input| {
                    let Some(input) = input else { return Ok(()) };
                    let outputs =
                        learner.network.run(&learner.params.eval(), &input, None, None)?.outputs;
                    deal(
                        &mut all,
                        places,
                        &download(&self.examples.summary(outputs, whole)?)?,
                        width,
                    );
                    Ok(())
                },
            )?;
            Ok::<_, crate::Error>(self.examples.outcome(
                &description.target,
                part,
                learner.team.sum_each(all),
                whole,
            ))
        };
        Ok([outcome(1)?, outcome(2)?])
    }
}

impl Epochs for InBatches {
    fn run(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        epoch: usize,
    ) -> Result<(f64, [Outcome; 2])> {
        let (plans, target) = (self.plans(description, learner, epoch)?, &description.target);
        let (device, mut total) = (learner.params.device().clone(), 0.0);
        self.each((description, &device), (0, &plans[0]), |_, rows, input| {
            let loss = learner.step(rows.len(), |network, pass| {
                let input =
                    input.ok_or_else(|| crate::Error::invalid("train", "the batch is empty"))?;
                self.examples
                    .wanted(target, rows, &device)?
                    .loss(target, &network.run(pass, &input, None, None)?.outputs)
            })?;
            total += summed(&loss, rows.len())?;
            Ok(())
        })?;
        let loss = learner.team.sum(total) / self.examples.parts[0].len() as f64;
        Ok((loss, self.outcomes(description, learner, &plans, target.metric.ranks())?))
    }

    fn evaluate(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        epoch: usize,
    ) -> Result<[Outcome; 2]> {
        self.outcomes(description, learner, &self.plans(description, learner, epoch)?, true)
    }
}
