//! One forward pass through a model, and the gradients that it ends in.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::{Param, Params};
use crate::tensor::{Dropout, accumulate};
use crate::{DType, Error, Expr, Gradients, Result, Tape, Tensor, rng};

/// The parameters, the mode and the tape of one forward pass, from [`Params::train`] or
/// [`Params::eval`]. Dropping it, or calling [`backward`](Self::backward), frees the activations.
#[derive(Debug)]
pub struct Pass {
    owner: u64,
    tensors: Vec<Tensor>,
    /// For each parameter that is not of `dtype`, its rounded copy, which is made on first use.
    rounded: Vec<Option<OnceLock<Tensor>>>,
    dtype: DType,
    /// The factor of the loss, if it is scaled.
    scale: Option<Tensor>,
    tape: Option<Tape>,
    /// `None` outside training.
    step: Option<Tensor>,
    key: u64,
    /// How many dropout masks have been drawn.
    masks: AtomicU64,
    /// New values of buffers, which the optimizer's step stores.
    buffers: Mutex<Vec<(usize, Tensor)>>,
}

impl Params {
    /// Starts the next training step: dropout is on, and gradients are recorded.
    pub fn train(&mut self) -> Result<Pass> {
        let step = self.step.copy()?;
        self.step.advance(1.0)?;
        let scale = self.scale.as_ref().map(|scale| scale.factor()).transpose()?;
        Ok(Pass { scale, ..Pass::new(self, Some(step), true) })
    }

    /// Starts an inference: no dropout, and nothing is recorded.
    pub fn eval(&self) -> Pass {
        Pass::new(self, None, false)
    }

    /// Like [`eval`](Self::eval), but with gradients.
    pub fn eval_with_gradients(&self) -> Pass {
        Pass::new(self, None, true)
    }
}

impl Pass {
    fn new(params: &Params, step: Option<Tensor>, records: bool) -> Self {
        let tape = records.then(Tape::new);
        let tensors = params.entries.iter().map(|entry| match &tape {
            Some(tape) if entry.trainable && !entry.frozen => tape.watch(&entry.tensor),
            _ => entry.tensor.clone(),
        });
        let key = rng::derive(params.seed, params.stream);
        Self {
            owner: params.id,
            tensors: tensors.collect(),
            rounded: Vec::from_iter(
                params
                    .entries
                    .iter()
                    .map(|entry| (entry.trainable && params.dtype.is_half()).then(OnceLock::new)),
            ),
            dtype: params.dtype,
            scale: None,
            tape,
            step,
            key,
            masks: 0.into(),
            buffers: Mutex::default(),
        }
    }

    /// A parameter's value, in the type that the model computes in. A buffer is never rounded.
    pub fn get(&self, param: Param) -> Result<&Tensor> {
        let tensor = self.tensors.get(param.index).filter(|_| param.owner == self.owner);
        let tensor = tensor.ok_or_else(|| {
            Error::invalid(
                "pass",
                "the layer was built on other `Params`, or after this pass began",
            )
        })?;
        let Some(rounded) = &self.rounded[param.index] else { return Ok(tensor) };
        match rounded.get() {
            Some(known) => Ok(known),
            None => tensor.cast(self.dtype).map(|copy| rounded.get_or_init(|| copy)),
        }
    }

    /// Whether this is a training step.
    pub fn is_training(&self) -> bool {
        self.step.is_some()
    }

    /// The same values as an input whose gradient [`ParamGradients::get`] will give.
    pub fn watch(&self, tensor: &Tensor) -> Tensor {
        self.tape.as_ref().map_or_else(|| tensor.clone(), |tape| tape.watch(tensor))
    }

    /// As [`Tape::gradient`]: the gradient of the sum of `output` with respect to an `input` that
    /// [`watch`](Self::watch) returned, in a form that the loss may use.
    pub fn gradient(&self, output: &Tensor, input: &Tensor) -> Result<Tensor> {
        self.tape.as_ref().ok_or_else(|| records_nothing("gradient"))?.gradient(output, input)
    }

    /// A new mask, if one applies.
    fn mask(&self, probability: f64) -> Result<Option<Dropout>> {
        Dropout::check(probability)?;
        Ok((self.is_training() && probability > 0.0).then(|| {
            let salt = rng::derive(self.key, self.masks.fetch_add(1, Ordering::Relaxed));
            Dropout { probability, salt, step: self.step.clone() }
        }))
    }

    /// In training, zeroes each element with this probability and scales the others up.
    pub fn dropout(&self, input: &Tensor, probability: f64) -> Result<Tensor> {
        self.mask(probability)?.map_or_else(|| Ok(input.clone()), |mask| mask.apply(input, None))
    }

    /// In training, [`Expr::dropout`] with a fresh mask for each step.
    pub fn edge_dropout(&self, message: Expr, probability: f64) -> Result<Expr> {
        Ok(self.mask(probability)?.into_iter().fold(message, Expr::dropout_with))
    }

    /// Gives a [buffer](super::Scope::buffer) a new value, which `update` computes from the latest
    /// one. The optimizer's step stores it; until then [`get`](Self::get) gives the old value.
    pub fn update_buffer(
        &self,
        buffer: Param,
        update: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<()> {
        let pending = || self.buffers.lock().unwrap_or_else(PoisonError::into_inner);
        let stored = self.get(buffer)?;
        if stored.is_tracked() {
            return Err(Error::invalid("update_buffer", "this is a trainable parameter"));
        }
        let latest = pending().iter().rfind(|own| own.0 == buffer.index).map(|own| own.1.clone());
        let value = update(latest.as_ref().unwrap_or(stored))?;
        stored.narrower("update_buffer", &value)?;
        if value.shape() != stored.shape() {
            let problem = format!("shape {:?} cannot replace {:?}", value.shape(), stored.shape());
            return Err(Error::shape("update_buffer", problem));
        }
        pending().push((buffer.index, value.detach().cast(stored.dtype())?.copy()?));
        Ok(())
    }

    /// Zero gradients, for a process whose share of a batch is empty.
    pub fn zero_gradients(self) -> Result<ParamGradients> {
        let any = self.tensors.iter().find(|tensor| tensor.is_tracked());
        let any = any.ok_or_else(|| Error::invalid("backward", "the pass records no parameter"))?;
        let nothing = any.reshape(&[any.len()])?.narrow(0, 0, 0)?.sum_all()?;
        self.backward(&nothing)
    }

    /// The gradients of a single number. It may have been computed from a
    /// [`gradient`](Self::gradient), but not from the result of an earlier `backward`.
    pub fn backward(self, loss: &Tensor) -> Result<ParamGradients> {
        let tape = self.tape.ok_or_else(|| records_nothing("backward"))?;
        let tracked: Vec<bool> = self.tensors.iter().map(Tensor::is_tracked).collect();
        let all = match &self.scale {
            None => tape.backward(loss)?,
            Some(scale) => {
                let mut all = tape.backward_times(loss, scale)?;
                all.divide(scale).map(|()| all)?
            }
        };
        let values = self
            .tensors
            .iter()
            .zip(tracked)
            .map(|(tensor, tracked)| tracked.then(|| all.get(tensor).cloned()).transpose());
        let buffers = self.buffers.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(ParamGradients {
            owner: self.owner,
            values: values.collect::<Result<_>>()?,
            buffers,
            all,
        })
    }
}

fn records_nothing(op: &'static str) -> Error {
    Error::invalid(op, "`Params::eval` records nothing; use `train` or `eval_with_gradients`")
}

/// What an optimizer's step consumes: each parameter's gradient, and new running statistics.
#[derive(Debug)]
pub struct ParamGradients {
    owner: u64,
    pub(crate) values: Vec<Option<Tensor>>,
    pub(crate) buffers: Vec<(usize, Tensor)>,
    all: Gradients,
}

impl ParamGradients {
    pub(crate) fn check_owner(&self, params: &Params) -> Result<()> {
        if self.owner == params.id {
            return Ok(());
        }
        Err(Error::invalid("gradients", "they were computed for other `Params`"))
    }

    /// The gradient of the trainable parameter called `name`.
    pub fn named(&self, params: &Params, name: &str) -> Result<&Tensor> {
        self.check_owner(params)?;
        let mut known =
            params.names().filter_map(|(name, at)| Some((name, self.values.get(at)?.as_ref()?)));
        let names = known.clone().map(|pair| pair.0);
        known
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1)
            .ok_or_else(|| Error::not_found("trainable parameter", name, names))
    }

    /// The gradient of an input that [`Pass::watch`] returned.
    pub fn get(&self, watched: &Tensor) -> Result<&Tensor> {
        self.all.get(watched)
    }

    /// Scales the parameters' gradients down so that their joint Euclidean norm is at most `most`.
    pub fn clip_norm(mut self, most: f64) -> Result<Self> {
        if most.is_nan() || most <= 0.0 {
            return Err(Error::invalid(
                "clip_norm",
                format!("the norm must be above zero, not {most}"),
            ));
        }
        let mut squares = None;
        self.values
            .iter()
            .flatten()
            .try_for_each(|value| accumulate(&mut squares, value.mul(value)?.sum_all()?))?;
        if let Some(squares) = squares {
            let excess = squares.sqrt()?.div(most)?.maximum(1.0)?;
            self.values
                .iter_mut()
                .flatten()
                .try_for_each(|value| value.div(&excess).map(|new| *value = new))?;
        }
        Ok(self)
    }
}
