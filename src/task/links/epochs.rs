//! Trains on links that are hidden from the messages, as the held-out ones are.
//!
//! An epoch has a few rounds. Each hides a share of the training links from the graph, and asks the
//! model to tell them from random pairs. The links of a step share their random nodes, so that one
//! dense product scores all the negatives.

use std::ops::Range;

use super::held_out::Links;
use super::ranks::Vectors;
use crate::graph::NODES;
use crate::nn::Pass;
use crate::sample::{NeighborSampler, overlap};
use crate::task::Metric;
use crate::task::batches::Batches;
use crate::task::data::{Data, Input, Structure};
use crate::task::description::Description;
use crate::task::joined::{Edge, graph_of};
use crate::task::learner::{Epochs, Learner, epoch_rng};
use crate::task::network::Network;
use crate::task::outcome::Outcome;
use crate::{Error, Ids, Result, Rng, Tensor, rng};

const ROUNDS: u64 = 4;
/// The random nodes of a step: for a dot product, and for DistMult.
const NEGATIVES: [usize; 2] = [256, 1024];
/// At most so many links of a part are ranked against all nodes.
pub const MOST_RANKED: usize = 10_000;

pub struct LinkEpochs {
    data: Data,
    links: Links,
    /// The training links. The structure has them in this order, and then their reverses.
    train: Vec<Edge>,
    feed: Feed,
}

enum Feed {
    Whole(Input),
    Sampled(NeighborSampler, Batches),
}

/// Some links, with random nodes for each span of nodes that their ends are in.
struct Step {
    /// With the unknown end as `dst`, grouped by its span.
    groups: Vec<(Vec<Edge>, Vec<u32>)>,
    count: usize,
    seed: u64,
}

impl Step {
    /// Numbers the step's nodes from 0, and returns their former numbers.
    fn renumber(&mut self) -> Ids {
        let (mut places, mut nodes) = (foldhash::HashMap::default(), Vec::new());
        for (links, negatives) in &mut self.groups {
            for node in
                links.iter_mut().flat_map(|own| [&mut own.src, &mut own.dst]).chain(negatives)
            {
                *node = *places.entry(*node).or_insert_with(|| {
                    nodes.push(*node);
                    nodes.len() as u32 - 1
                });
            }
        }
        Ids::trusted(nodes)
    }

    /// A softmax over each link and its negatives, which trains the ranks. A dot product also gets
    /// the logistic loss, which makes the scores of different nodes comparable.
    fn loss(&self, vectors: &Vectors) -> Result<Tensor> {
        let total: usize = self.groups.iter().map(|own| own.0.len()).sum();
        let mut sum: Option<Tensor> = None;
        for (links, negatives) in &self.groups {
            let rows = |nodes: Vec<u32>| vectors.nodes.gather(&Ids::trusted(nodes));
            let queries = vectors.queries(links.iter().map(|own| (own.src, own.kind)))?;
            let against = |end: fn(&Edge) -> u32| {
                queries.mul(&rows(links.iter().map(end).collect())?)?.sum_over(1)
            };
            let (right, wrong) =
                (against(|own| own.dst)?, queries.matmul(&rows(negatives.clone())?.t()?)?);
            let first = Ids::trusted(vec![0; links.len()]);
            let loss = match vectors.relations {
                // DistMult would otherwise rank each node first for itself.
                Some(_) => Tensor::concat(&[&right, &against(|own| own.src)?, &wrong], 1)?
                    .cross_entropy(&first)?,
                None => {
                    let logistic =
                        right.neg()?.softplus()?.mean_all()?.add(&wrong.softplus()?.mean_all()?)?;
                    Tensor::concat(&[&right, &wrong], 1)?.cross_entropy(&first)?.add(&logistic)?
                }
            };
            let share = loss.mul(links.len() as f64 / total as f64)?;
            sum = Some(sum.iter().try_fold(share, |share, sum| share.add(sum))?);
        }
        sum.ok_or_else(|| Error::invalid("train", "the batch is empty"))
    }
}

fn vectors(network: &Network, pass: &Pass, input: &Input) -> Result<Vectors> {
    Ok(Vectors {
        nodes: network.run(pass, input, None, None)?.outputs,
        relations: network.relations(pass)?,
    })
}

impl LinkEpochs {
    pub fn new(
        description: &Description,
        (data, links, train): (Data, Links, Vec<Edge>),
        learner: &Learner,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let (settings, device) = (&description.settings, learner.params.device());
        if links.held_out.iter().any(|part| part.len() > MOST_RANKED) {
            notes.push(format!("ranks are measured on {MOST_RANKED} random links of each part"));
        }
        let feed = match settings.fanout.is_empty() {
            true => Feed::Whole(data.whole(&data.structure, device, settings.precision.dtype())?),
            false => {
                let batches =
                    Batches::new(&data, settings, learner.network.stages(), device, notes)?;
                Feed::Sampled(batches.sampler(&data.structure)?, batches)
            }
        };
        Ok(Self { data, links, train, feed })
    }

    /// The links that a round hides, and the graph without them. Repeats of a link hide together.
    fn round(&self, key: u64, round: u64) -> Result<(Vec<Edge>, Structure)> {
        let is_hidden = |own: &Edge| {
            let bits = rng::derive(
                rng::derive(key, u64::from(own.src) << 32 | u64::from(own.dst)),
                own.kind.into(),
            );
            self.links.is_predicted[own.kind as usize] && bits % ROUNDS == round
        };
        let kept =
            Vec::from_iter((0..).zip(&self.train).filter(|own| !is_hidden(own.1)).map(|own| own.0));
        let forward = kept.iter().map(|&at: &u32| self.train[at as usize]);
        let graph = graph_of(
            self.data.structure.graph.num_nodes(),
            forward.clone().chain(forward.map(Edge::turned)),
        )?;
        let edges = Vec::from_iter(
            kept.iter().copied().chain(kept.iter().map(|at| at + self.train.len() as u32)),
        );
        let structure = self.data.structure.part(graph, &Ids::trusted(edges))?;
        Ok((self.train.iter().copied().filter(is_hidden).collect(), structure))
    }

    fn step(&self, links: impl Iterator<Item = Edge>, negatives: usize, rng: &mut Rng) -> Step {
        let (mut groups, mut count) = (std::collections::BTreeMap::<_, Vec<Edge>>::new(), 0);
        for link in links {
            count += 1;
            for (Range { start, end }, own) in
                self.links.known.ends[link.kind as usize].iter().zip([link.turned(), link])
            {
                groups.entry((*start, *end)).or_default().push(own);
            }
        }
        let seed = rng.bits();
        let with_negatives = |((start, end), links): ((u32, u32), Vec<Edge>)| {
            let (mut rng, nodes) =
                (Rng::new(rng::derive(seed, start.into())), (end - start) as usize);
            (links, (0..negatives.min(nodes)).map(|_| start + rng.below(nodes) as u32).collect())
        };
        Step { groups: groups.into_iter().map(with_negatives).collect(), count, seed }
    }

    /// The vectors of all nodes, from all the training links.
    fn all_vectors(
        &self,
        description: &Description,
        learner: &Learner,
        epoch: usize,
    ) -> Result<Vectors> {
        let pass = learner.params.eval();
        let (sampler, batches) = match &self.feed {
            Feed::Whole(input) => return vectors(&learner.network, &pass, input),
            Feed::Sampled(sampler, batches) => (sampler, batches),
        };
        let nodes = Vec::from_iter(0..self.data.structure.graph.num_nodes() as u32);
        let (seed, mut parts) = (epoch_rng(description, epoch).bits(), Vec::new());
        let prepare = |nodes: &[u32]| {
            batches.input(
                &self.data,
                (&self.data.structure, sampler),
                (NODES, &Ids::trusted(nodes.to_vec())),
                seed,
            )
        };
        overlap(nodes.chunks(description.settings.batch_size.max(4096)), prepare, |input| {
            learner.network.run(&pass, &input, None, None).map(|own| parts.push(own.outputs))
        })?;
        Ok(Vectors {
            nodes: Tensor::concat(&Vec::from_iter(&parts), 0)?,
            relations: learner.network.relations(&pass)?,
        })
    }

    fn outcomes(
        &self,
        description: &Description,
        learner: &Learner,
        epoch: usize,
        ranks: bool,
    ) -> Result<[Outcome; 2]> {
        let vectors = self.all_vectors(description, learner, epoch)?;
        let outcome = |part: usize| {
            let links = &self.links.held_out[part];
            let (right, wrong) =
                (vectors.scores(links)?, vectors.scores(&self.links.negatives[part])?);
            let scores =
                right.iter().map(|&own| (own, true)).chain(wrong.iter().map(|&own| (own, false)));
            let ranked = &links[..links.len().min(if ranks { MOST_RANKED } else { 0 })];
            Ok::<_, Error>(Outcome::Links {
                scores: scores.collect(),
                ranks: vectors.ranks(ranked, &self.links.known)?,
            })
        };
        Ok([outcome(0)?, outcome(1)?])
    }
}

impl Epochs for LinkEpochs {
    fn run(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        epoch: usize,
    ) -> Result<(f64, [Outcome; 2])> {
        let (mut rng, device) = (epoch_rng(description, epoch), learner.params.device().clone());
        let (key, negatives) =
            (rng.bits(), NEGATIVES[usize::from(description.relations.len() > 1)]);
        let (mut total, mut count) = (0.0, 0);
        for round in 0..ROUNDS {
            let (mut hidden, structure) = self.round(key, round)?;
            rng.shuffle(&mut hidden);
            count += hidden.len();
            let size = hidden
                .len()
                .div_ceil(hidden.len().div_ceil(description.settings.batch_size).max(1));
            let steps = hidden.chunks(size.max(1)).map(|batch| {
                let own = learner.team.shard(&Ids::trusted(Vec::from_iter(0..batch.len() as u32)));
                self.step(own.iter().map(|at| batch[at]), negatives, &mut rng)
            });
            let steps: Vec<Step> = steps.collect();
            let mut learn = |step: &Step, input: &Input| {
                let loss = learner
                    .step(step.count, |network, pass| step.loss(&vectors(network, pass, input)?))?;
                total += loss.map_or(Ok(0.0), |loss| loss.item())? * step.count as f64;
                Ok(())
            };
            match &self.feed {
                Feed::Whole(whole) => {
                    let input = Input {
                        nodes: whole.nodes.clone(),
                        views: vec![structure.view(&device)?],
                        members: None,
                    };
                    steps.iter().try_for_each(|step| learn(step, &input))?;
                }
                Feed::Sampled(_, batches) => {
                    let sampler = batches.sampler(&structure)?;
                    let prepare = |mut step: Step| {
                        let nodes = step.renumber();
                        batches
                            .input(&self.data, (&structure, &sampler), (NODES, &nodes), step.seed)
                            .map(|input| (step, input))
                    };
                    overlap(steps, prepare, |(step, input)| learn(&step, &input))?;
                }
            }
        }
        let ranks = matches!(description.target.metric, Metric::Mrr | Metric::Hits(_));
        Ok((
            learner.team.sum(total) / count as f64,
            self.outcomes(description, learner, epoch, ranks)?,
        ))
    }

    fn evaluate(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        epoch: usize,
    ) -> Result<[Outcome; 2]> {
        self.outcomes(description, learner, epoch, true)
    }
}
