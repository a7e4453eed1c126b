//! What training changes, and the one step that changes it for every task.

use super::description::Description;
use super::network::Network;
use super::outcome::Outcome;
use super::team::Team;
use crate::nn::{Params, Pass};
use crate::optim::Optimizer;
use crate::{Device, Result, Rng, Tensor};

pub struct Learner {
    pub network: Network,
    pub params: Params,
    pub optimizer: Optimizer,
    pub team: Team,
}

/// The described network, with fresh parameters on `device`.
pub fn build(description: &Description, device: &Device) -> Result<(Network, Params)> {
    let mut params = description.settings.precision.params(device, description.settings.seed)?;
    Ok((Network::new(description, &mut params)?, params))
}

impl Learner {
    /// One update from the mean `loss` of this process's `count` examples. Returns that loss, if
    /// there are any.
    pub fn step(
        &mut self,
        count: usize,
        loss: impl FnOnce(&Network, &Pass) -> Result<Tensor>,
    ) -> Result<Option<Tensor>> {
        let pass = self.params.train()?;
        let loss = (count > 0).then(|| loss(&self.network, &pass)).transpose()?;
        let gradients = match &loss {
            Some(loss) => pass.backward(loss)?,
            None => pass.zero_gradients()?,
        };
        self.optimizer.step(&mut self.params, self.team.average(gradients, count)?)?;
        Ok(loss)
    }
}

/// A way of going through the data. The outcomes are those of validation and test, in all processes.
pub trait Epochs {
    /// Trains once. Returns the mean loss, and outcomes that suffice for the run's own metric.
    fn run(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        epoch: usize,
    ) -> Result<(f64, [Outcome; 2])>;

    /// Outcomes for every metric, with the random draws of `epoch`.
    fn evaluate(
        &mut self,
        description: &Description,
        learner: &mut Learner,
        epoch: usize,
    ) -> Result<[Outcome; 2]>;
}

/// A seed for one epoch, so that a resumed run draws what an unbroken one would.
pub fn epoch_rng(description: &Description, epoch: usize) -> Rng {
    Rng::new(Rng::new(description.settings.seed).bits().wrapping_add(epoch as u64))
}
