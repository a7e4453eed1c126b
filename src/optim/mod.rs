//! Optimizers.

use std::collections::BTreeMap;

use crate::backend::calls::Update;
use crate::nn::{ParamGradients, Params};
use crate::{DType, Device, Error, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Sgd,
    Adam,
    AdamW,
}

/// SGD, Adam or AdamW, with PyTorch's formulas and defaults. It belongs to the [`Params`] that it
/// first sees.
#[derive(Debug)]
pub struct Optimizer {
    rule: Rule,
    learning_rate: f64,
    momentum: f64,
    betas: (f64, f64),
    epsilon: f64,
    weight_decay: f64,
    state: Option<State>,
}

#[derive(Debug)]
struct State {
    owner: u64,
    /// The learning rate and the step, on the device so that a replayed step sees them change.
    clock: Tensor,
    /// The moments of each parameter: none for a buffer, one for SGD and two for Adam.
    moments: Vec<Vec<Tensor>>,
}

const CLOCK: &str = "clock";
/// An `f16` model's state also has this. It may be absent or left over, if the type has changed.
const LOSS_SCALE: &str = "loss_scale";

fn moment_name(param: &str, order: usize) -> String {
    format!("{param}.moment{}", order + 1)
}

impl Optimizer {
    /// Stochastic gradient descent, with this momentum (0 for none).
    pub fn sgd(learning_rate: f64, momentum: f64) -> Self {
        Self { rule: Rule::Sgd, momentum, ..Self::adam(learning_rate) }
    }

    /// Adam. Its weight decay, 0 by default, is added to the gradient.
    pub fn adam(learning_rate: f64) -> Self {
        Self {
            rule: Rule::Adam,
            learning_rate,
            momentum: 0.0,
            betas: (0.9, 0.999),
            epsilon: 1e-8,
            weight_decay: 0.0,
            state: None,
        }
    }

    /// AdamW. Its weight decay, 0.01 by default, shrinks the parameters directly.
    pub fn adamw(learning_rate: f64) -> Self {
        Self { rule: Rule::AdamW, weight_decay: 0.01, ..Self::adam(learning_rate) }
    }

    /// Sets the weight decay of every parameter that is not [frozen](Params::freeze).
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    /// Sets the decay of Adam's two moments, 0.9 and 0.999 by default. SGD has none.
    #[must_use]
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: (first, second), ..self }
    }

    /// Sets what Adam adds to its denominator, 1e-8 by default.
    #[must_use]
    pub fn epsilon(self, epsilon: f64) -> Self {
        Self { epsilon, ..self }
    }

    /// The current learning rate.
    pub fn learning_rate(&self) -> f64 {
        self.learning_rate
    }

    /// Changes the learning rate, also for a step that is replayed.
    pub fn set_learning_rate(&mut self, learning_rate: f64) -> Result<()> {
        check("the learning rate", learning_rate, f64::INFINITY)?;
        self.learning_rate = learning_rate;
        let Some(State { clock, .. }) = &self.state else { return Ok(()) };
        Tensor::full(&[1], learning_rate, DType::F64, clock.device())?
            .copy_into(&clock.narrow(0, 0, 1)?)
    }

    fn state_for(&mut self, params: &Params) -> Result<&mut State> {
        check("the learning rate", self.learning_rate, f64::INFINITY)?;
        check("the weight decay", self.weight_decay, f64::INFINITY)?;
        check("epsilon", self.epsilon, f64::INFINITY)?;
        [self.momentum, self.betas.0, self.betas.1]
            .into_iter()
            .try_for_each(|beta| check("a momentum", beta, 1.0))?;
        let state = match &mut self.state {
            Some(state) => state,
            empty => {
                let clock = Tensor::from_vec(vec![self.learning_rate, 0.0], &[2], params.device())?
                    .copy()?;
                empty.insert(State { owner: params.id, clock, moments: Vec::new() })
            }
        };
        if state.owner != params.id {
            return Err(Error::invalid("optimizer", "it has been used with other `Params`"));
        }
        for entry in &params.entries[state.moments.len()..] {
            let count = usize::from(entry.trainable) * if self.rule == Rule::Sgd { 1 } else { 2 };
            let zeros =
                |_| Tensor::zeros(entry.tensor.shape(), entry.tensor.dtype(), params.device());
            state.moments.push((0..count).map(zeros).collect::<Result<_>>()?);
        }
        Ok(state)
    }

    /// Updates the parameters, and stores the pass's running statistics. For an `f16` model, a
    /// step whose gradients overflowed changes no parameter.
    pub fn step(&mut self, params: &mut Params, gradients: ParamGradients) -> Result<()> {
        gradients.check_owner(params)?;
        let Self { rule, epsilon, weight_decay, .. } = *self;
        let (beta1, beta2) = if rule == Rule::Sgd { (self.momentum, 0.0) } else { self.betas };
        let (coupled_decay, decoupled_decay) =
            if rule == Rule::AdamW { (0.0, weight_decay) } else { (weight_decay, 0.0) };
        let state = self.state_for(params)?;
        // All that can run out of memory comes first, so that a failed step changes nothing.
        let dense = gradients.values.iter().zip(&params.entries).map(|(grad, entry)| {
            grad.as_ref().filter(|_| !entry.frozen).map(Tensor::contiguous).transpose()
        });
        let dense = dense.collect::<Result<Vec<_>>>()?;
        params.entries.iter_mut().try_for_each(|entry| entry.tensor.make_exclusive())?;
        let proceed =
            params.scale.as_ref().map(|scale| scale.judge(dense.iter().flatten())).transpose()?;

        let step = state.clock.narrow(0, 1, 1)?;
        proceed.as_ref().map_or_else(|| step.advance(1.0), |flag| step.add_in_place(flag))?;
        for ((entry, moments), grad) in params.entries.iter().zip(&state.moments).zip(&dense) {
            let Some(grad) = grad.as_ref().filter(|grad| !grad.is_empty()) else { continue };
            grad.device().update(&Update {
                beta1,
                beta2,
                epsilon,
                coupled_decay,
                decoupled_decay,
                clock: state.clock.view(),
                proceed: proceed.as_ref().map(Tensor::view),
                param: entry.tensor.view(),
                grad: grad.view(),
                first: moments[0].view(),
                second: moments.get(1).map(Tensor::view),
            })?;
        }
        gradients.buffers.iter().try_for_each(|(index, value)| {
            let entry = &mut params.entries[*index];
            if entry.frozen { Ok(()) } else { entry.tensor.assign(value) }
        })
    }

    /// A copy of the moments, the step and the learning rate, for a checkpoint.
    pub fn state(&mut self, params: &Params) -> Result<BTreeMap<String, Tensor>> {
        let own = self.state_for(params)?.tensors(params).map(|(name, tensor)| (name, &*tensor));
        let scale = params.scale.iter().map(|scale| (LOSS_SCALE.into(), &scale.0));
        own.chain(scale).map(|(name, tensor)| Ok((name, tensor.copy()?))).collect()
    }

    /// Continues from what [`state`](Self::state) returned.
    pub fn load(&mut self, params: &Params, stored: &BTreeMap<String, Tensor>) -> Result<()> {
        let state = self.state_for(params)?;
        for (name, tensor) in state.tensors(params) {
            if stored.get(&name).is_none_or(|given| given.shape() != tensor.shape()) {
                return Err(Error::invalid(
                    "optimizer",
                    format!("the stored state has no `{name}` of shape {:?}", tensor.shape()),
                ));
            }
        }
        if state.tensors(params).count() + usize::from(stored.contains_key(LOSS_SCALE))
            != stored.len()
        {
            let problem = "the stored state is that of another optimizer or a larger model";
            return Err(Error::invalid("optimizer", problem));
        }
        state.tensors(params).try_for_each(|(name, tensor)| tensor.assign(&stored[&name]))?;
        if let (Some(scale), Some(given)) = (&params.scale, stored.get(LOSS_SCALE)) {
            given.cast(DType::F64)?.to(params.device())?.reshape(&[2])?.copy_into(&scale.0)?;
        }
        self.learning_rate = stored[CLOCK].to(&Device::cpu())?.narrow(0, 0, 1)?.item()?;
        Ok(())
    }
}

impl State {
    fn tensors(&mut self, params: &Params) -> impl Iterator<Item = (String, &mut Tensor)> {
        let moments = params.entries.iter().zip(&mut self.moments).flat_map(|(entry, moments)| {
            moments
                .iter_mut()
                .enumerate()
                .map(|(order, moment)| (moment_name(&entry.name, order), moment))
        });
        moments.chain([(CLOCK.into(), &mut self.clock)])
    }
}

fn check(what: &str, value: f64, bound: f64) -> Result<()> {
    if (0.0..bound).contains(&value) {
        return Ok(());
    }
    Err(Error::invalid(
        "optimizer",
        format!("{what} must be at least 0 and below {bound}, not {value}"),
    ))
}
