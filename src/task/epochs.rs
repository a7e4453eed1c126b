//! One epoch of training and evaluation: on the whole graph, on sampled blocks, or on graphs.

use super::ByType;
use super::batches::Batches;
use super::data::{Data, View};
use super::description::{Description, Task};
use super::examples::Examples;
use super::network::Network;
use super::team::Team;
use crate::nn::{Params, Pass};
use crate::optim::Optimizer;
use crate::sample::{GraphLoader, overlap, shuffled_batches};
use crate::{HeteroGraph, Ids, Replay, Result, Rng, Tensor};

/// What training leaves as it is.
pub struct Problem {
    pub description: Description,
    pub data: Data,
    pub examples: Examples,
}

/// What training changes.
pub struct Learner {
    pub network: Network,
    pub params: Params,
    pub optimizer: Optimizer,
    pub team: Team,
}

/// The summed training loss, and how many validation and test examples were right, in this process.
pub type Tally = (f64, [usize; 2]);

pub trait Epochs {
    fn run(&mut self, problem: &Problem, learner: &mut Learner, epoch: usize) -> Result<Tally>;
}

/// `notes` get what was chosen on the user's behalf.
pub fn new(
    problem: &Problem,
    learner: &Learner,
    notes: &mut Vec<String>,
) -> Result<Box<dyn Epochs>> {
    let Problem { description, data, examples } = problem;
    let (settings, device) = (&description.settings, learner.params.device());
    Ok(if description.task == Task::Graph {
        Box::new(Graphs::new(problem, learner)?)
    } else if settings.fanout.is_empty() {
        let parts = examples.parts.each_ref().map(|part| learner.team.shard(part));
        let (labels, view, features) = (
            examples.labels.gather(&parts[0])?,
            [View::of(&data.graph)?],
            data.features_on(device)?,
        );
        Box::new(WholeGraph { parts, labels, view, features, replay: Replay::new(device) })
    } else {
        let most = |&count: &i64| count.try_into().unwrap_or(u32::MAX as usize);
        let fanout: Vec<usize> = settings.fanout.iter().map(most).collect();
        let extra = learner.network.stages() - fanout.len();
        let fanouts = [&fanout[..extra], &fanout].concat();
        Box::new(Sampled(Batches::new(data, &fanouts, device, notes)?))
    })
}

impl Learner {
    /// One update from this process's examples. Returns their mean loss, if there are any.
    fn step(
        &mut self,
        labels: &Ids,
        logits: impl FnOnce(&Network, &Pass) -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        let pass = self.params.train()?;
        let loss = (!labels.is_empty())
            .then(|| logits(&self.network, &pass)?.cross_entropy(labels))
            .transpose()?;
        let gradients = match &loss {
            Some(loss) => pass.backward(loss)?,
            None => pass.zero_gradients()?,
        };
        self.optimizer.step(&mut self.params, self.team.average(gradients, labels.len())?)?;
        Ok(loss)
    }
}

/// The sum of the losses of `labels`.
fn summed(loss: &Option<Tensor>, labels: &Ids) -> Result<f64> {
    loss.as_ref().map_or(Ok(0.0), |loss| Ok(loss.item()? * labels.len() as f64))
}

fn predicted(logits: &Tensor) -> Result<Ids> {
    Ids::from_tensor(&logits.argmax(1)?)
}

fn matches(predicted: &Ids, labels: &Ids) -> usize {
    predicted.iter().zip(labels.iter()).filter(|(a, b)| a == b).count()
}

/// A seed for one epoch, so that a resumed run draws what an unbroken one would.
fn epoch_rng(description: &Description, epoch: usize) -> Rng {
    Rng::new(Rng::new(description.settings.seed).bits().wrapping_add(epoch as u64))
}

struct WholeGraph {
    parts: [Ids; 3],
    labels: Ids,
    view: [View; 1],
    features: ByType,
    replay: Replay<(Option<Tensor>, Tensor)>,
}

impl Epochs for WholeGraph {
    fn run(&mut self, problem: &Problem, learner: &mut Learner, _: usize) -> Result<Tally> {
        let alone = learner.team.is_alone();
        let mut epoch = || {
            let loss = learner.step(&self.labels, |network, pass| {
                network.node_logits(pass, &self.view, &self.features)?.gather(&self.parts[0])
            })?;
            Ok((
                loss,
                learner
                    .network
                    .node_logits(&learner.params.eval(), &self.view, &self.features)?
                    .argmax(1)?,
            ))
        };
        // An all-reduce passes through the host, so only a single process replays its epoch.
        let (loss, classes) = if alone { self.replay.run(epoch)?.clone() } else { epoch()? };
        let classes = Ids::from_tensor(&classes)?;
        let right = |part| {
            Ok::<_, crate::Error>(matches(
                &classes.gather(part)?,
                &problem.examples.labels.gather(part)?,
            ))
        };
        Ok((summed(&loss, &self.labels)?, [right(&self.parts[1])?, right(&self.parts[2])?]))
    }
}

struct Sampled(Batches);

impl Epochs for Sampled {
    fn run(&mut self, problem: &Problem, learner: &mut Learner, epoch: usize) -> Result<Tally> {
        let (mut rng, mut tally) = (epoch_rng(&problem.description, epoch), Tally::default());
        let prepare = |(seeds, seed): (Ids, u64)| {
            let node_type = &problem.description.node_type;
            let (views, rows) = self.0.prepare(&problem.data, (node_type, &seeds), seed)?;
            Ok((views, rows, problem.examples.labels.gather(&seeds)?))
        };
        for (index, part) in problem.examples.parts.iter().enumerate() {
            let size =
                problem.description.settings.batch_size.max(if index == 0 { 0 } else { 1024 });
            let batches: Vec<_> = shuffled_batches(part, size, rng.bits())?
                .iter()
                .map(|batch| (learner.team.shard(batch), rng.bits()))
                .collect();
            overlap(batches, prepare, |(views, rows, labels)| {
                let logits =
                    |network: &Network, pass: &Pass| network.node_logits(pass, &views, &rows);
                if index == 0 {
                    tally.0 += summed(&learner.step(&labels, logits)?, &labels)?;
                } else if !labels.is_empty() {
                    tally.1[index - 1] += matches(
                        &predicted(&logits(&learner.network, &learner.params.eval())?)?,
                        &labels,
                    );
                }
                Ok(())
            })?;
        }
        Ok(tally)
    }
}

/// The name under which each graph carries the model's input.
const INPUT: &str = "input";

struct Graphs {
    graphs: Vec<HeteroGraph>,
    /// This process's validation and test graphs, with their labels.
    held_out: Vec<(GraphLoader, Ids)>,
}

impl Graphs {
    fn new(problem: &Problem, learner: &Learner) -> Result<Self> {
        let Problem { description, data, examples } = problem;
        let (relation, node_type) = (data.graph.sole_relation()?, &data.graph.node_types()[0]);
        let (src, dst): (Vec<_>, Vec<_>) = relation.edges().unzip();
        let mut all = HeteroGraph::homogeneous(relation.num_dst(), &src, &dst)?
            .into_batch(vec![data.graph.batch_num_nodes(node_type)?])?;
        all.nodes_mut("_N")?.insert(INPUT, data.features[node_type].clone())?;
        let graphs = all.unbatch()?;
        let held_out = examples.parts[1..].iter().map(|part| {
            let own = learner.team.shard(part);
            Ok((
                GraphLoader::new(
                    own.iter().map(|index| graphs[index].clone()).collect(),
                    description.settings.batch_size,
                ),
                examples.labels.gather(&own)?,
            ))
        });
        Ok(Self { held_out: held_out.collect::<Result<_>>()?, graphs })
    }
}

impl Epochs for Graphs {
    fn run(&mut self, problem: &Problem, learner: &mut Learner, epoch: usize) -> Result<Tally> {
        let (device, mut tally) = (learner.params.device().clone(), Tally::default());
        let logits = |network: &Network, pass: &Pass, batch: &HeteroGraph| {
            Ok(network
                .graph_logits(pass, batch, &batch.nodes("_N")?.get(INPUT)?.to(&device)?, false)?
                .0)
        };
        for batch in shuffled_batches(
            &problem.examples.parts[0],
            problem.description.settings.batch_size,
            epoch_rng(&problem.description, epoch).bits(),
        )? {
            let own = learner.team.shard(&batch);
            let (labels, members) = (
                problem.examples.labels.gather(&own)?,
                own.iter().map(|index| &self.graphs[index]),
            );
            tally.0 += summed(
                &learner.step(&labels, |network, pass| {
                    logits(network, pass, &HeteroGraph::batch(members)?)
                })?,
                &labels,
            )?;
        }
        for ((loader, labels), right) in self.held_out.iter().zip(&mut tally.1) {
            for batch in loader.epoch(0)? {
                let (batch, members) = batch?;
                *right += matches(
                    &predicted(&logits(&learner.network, &learner.params.eval(), &batch)?)?,
                    &labels.gather(&members)?,
                );
            }
        }
        Ok(tally)
    }
}
