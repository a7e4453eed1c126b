//! Reverse-mode differentiation.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use smallvec::SmallVec;

use super::Tensor;
use crate::shape::Shape;
use crate::{DType, Device, Error, Result};

/// From the gradient of each output and the demand of each input, to the inputs' gradients. It may
/// hold only detached tensors.
type Backward = Box<dyn Fn(&[Option<Tensor>], &[Demand]) -> Result<Vec<Option<Tensor>>> + Send>;

/// What an input asks of a backward function.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub wanted: bool,
    /// The input's gradient so far, if nothing else reads its memory. The function may add to it
    /// in place instead of returning a gradient.
    pub so_far: Option<&'a Tensor>,
}

struct Entry {
    inputs: SmallVec<[Option<usize>; 4]>,
    outputs: std::ops::Range<usize>,
    backward: Backward,
}

#[derive(Default)]
struct History {
    entries: Vec<Entry>,
    variables: usize,
    watched: Vec<(usize, Shape, DType, Device)>,
}

/// A tensor's place on a tape. It is weak, so keeping a loss does not keep a step's activations.
#[derive(Clone)]
pub(super) struct Track {
    tape: Weak<Mutex<History>>,
    variable: usize,
    /// Whether the values are a gradient or were computed from one. Backward passes are not
    /// recorded, so a loss with this mark cannot be differentiated in full.
    from_gradient: bool,
}

impl Track {
    fn is_on_a_tape(&self) -> bool {
        self.tape.strong_count() > 0
    }
}

impl PartialEq for Track {
    fn eq(&self, other: &Self) -> bool {
        (self.variable, self.from_gradient) == (other.variable, other.from_gradient)
            && self.tape.ptr_eq(&other.tape)
    }
}

fn lock(history: &Mutex<History>) -> MutexGuard<'_, History> {
    history.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Records what is computed from watched tensors, until [`backward`](Self::backward) consumes it.
///
/// ```
/// use fusegraph::{Device, Tape, Tensor};
///
/// let tape = Tape::new();
/// let x = tape.watch(&Tensor::from_vec(vec![3.0f32], &[1], &Device::cpu())?);
/// let gradients = tape.backward(&x.mul(&x)?)?;
/// assert_eq!(gradients.get(&x)?.item()?, 6.0);
/// # Ok::<(), fusegraph::Error>(())
/// ```
#[derive(Default)]
pub struct Tape(Arc<Mutex<History>>);

impl Tape {
    /// An empty tape.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same values, as a tensor whose gradient will be computed. If they were computed on this
    /// tape, the gradient also flows on to their inputs. Otherwise they are a new starting point,
    /// whatever they were computed from, as a weight is after a step of gradient descent.
    pub fn watch(&self, tensor: &Tensor) -> Tensor {
        let mut history = lock(&self.0);
        let variable = history.variables;
        history.variables += 1;
        history.watched.push((
            variable,
            tensor.shape.clone(),
            tensor.dtype,
            tensor.device().clone(),
        ));
        let tape = Arc::downgrade(&self.0);
        let earlier = tensor.track.as_ref().filter(|track| track.tape.ptr_eq(&tape));
        if let Some(earlier) = earlier {
            // The entry takes the variable's gradient, so it hands one copy back.
            history.entries.push(Entry {
                inputs: smallvec::smallvec![Some(earlier.variable), Some(variable)],
                outputs: variable..variable + 1,
                backward: Box::new(|grads, _| Ok(vec![grads[0].clone(); 2])),
            });
        }
        let from_gradient = earlier.is_some_and(|track| track.from_gradient);
        Tensor { track: Some(Track { tape, variable, from_gradient }), ..tensor.clone() }
    }

    /// The gradients of a single number.
    ///
    /// There are no second derivatives, so a loss that was computed from a gradient is an error.
    /// [`Tensor::detach`] turns a gradient into a constant that a loss may use.
    pub fn backward(self, loss: &Tensor) -> Result<Gradients> {
        if loss.len() != 1 {
            let problem = format!(
                "the loss has shape {:?}; reduce it to one number, as with `mean_all`",
                loss.shape
            );
            return Err(Error::shape("backward", problem));
        }
        self.backward_from(&[(loss, &Tensor::full(loss.shape(), 1.0, loss.dtype, loss.device())?)])
    }

    /// The gradients of the sum of `output * upstream` over the given pairs.
    pub fn backward_from(self, seeds: &[(&Tensor, &Tensor)]) -> Result<Gradients> {
        let history = std::mem::take(&mut *lock(&self.0));
        let mut values = self.seed(history.variables, seeds)?;
        // Each entry is dropped once it has run, and with it the activations that it saved.
        history.entries.into_iter().rev().try_for_each(|entry| entry.run(&mut values))?;
        self.finish(values, &history.watched)
    }

    /// Like [`backward_from`](Self::backward_from), and the tape can run again.
    #[cfg(feature = "interop")]
    pub(super) fn backward_retaining(&self, seeds: &[(&Tensor, &Tensor)]) -> Result<Gradients> {
        let history = lock(&self.0);
        let mut values = self.seed(history.variables, seeds)?;
        history.entries.iter().rev().try_for_each(|entry| entry.run(&mut values))?;
        self.finish(values, &history.watched)
    }

    fn seed(&self, variables: usize, seeds: &[(&Tensor, &Tensor)]) -> Result<Vec<Option<Tensor>>> {
        let (mut values, tape) = (vec![None; variables], Arc::downgrade(&self.0));
        let mut connected = false;
        for &(output, upstream) in seeds {
            output.require_like("backward", upstream)?;
            if output.shape != upstream.shape {
                let problem = format!(
                    "an output has shape {:?}, and its gradient {:?}",
                    output.shape, upstream.shape
                );
                return Err(Error::shape("backward", problem));
            }
            if output.is_from_gradient() {
                return Err(Error::invalid(
                    "backward",
                    "the loss was computed from a gradient, and second derivatives are not \
                     supported; `detach` the gradient if it is meant as a constant",
                ));
            }
            if let Some(track) = output.track.as_ref().filter(|track| track.tape.ptr_eq(&tape)) {
                accumulate(&mut values[track.variable], upstream.detach())?;
                connected = true;
            }
        }
        if !connected {
            return Err(Error::invalid(
                "backward",
                "the result was not computed from any tensor that this tape watches",
            ));
        }
        Ok(values)
    }

    fn finish(
        &self,
        mut values: Vec<Option<Tensor>>,
        watched: &[(usize, Shape, DType, Device)],
    ) -> Result<Gradients> {
        let values = watched.iter().map(|(variable, shape, dtype, device)| {
            let gradient = values[*variable]
                .take()
                .map_or_else(|| Tensor::zeros(shape, *dtype, device), Ok)?;
            Ok((*variable, gradient.marked_as_gradient()))
        });
        Ok(Gradients { tape: Arc::downgrade(&self.0), values: values.collect::<Result<_>>()? })
    }
}

impl Entry {
    fn run(&self, values: &mut [Option<Tensor>]) -> Result<()> {
        let upstream: SmallVec<[_; 1]> =
            values[self.outputs.clone()].iter_mut().map(Option::take).collect();
        if upstream.iter().all(Option::is_none) {
            return Ok(());
        }
        let demand = |(index, input): (usize, &Option<usize>)| {
            let so_far = input.and_then(|variable| values[variable].as_ref());
            let alone = |sum: &&Tensor| sum.is_exclusive() && !self.inputs[..index].contains(input);
            Demand { wanted: input.is_some(), so_far: so_far.filter(alone) }
        };
        let gradients = {
            let demands: SmallVec<[_; 8]> = self.inputs.iter().enumerate().map(demand).collect();
            (self.backward)(&upstream, &demands)?
        };
        drop(upstream);
        for (variable, gradient) in self.inputs.iter().zip(gradients) {
            if let (Some(variable), Some(gradient)) = (variable, gradient) {
                // A backward function that runs a tape of its own returns marked gradients.
                let gradient = Tensor { track: None, ..gradient };
                accumulate(&mut values[*variable], gradient)?;
            }
        }
        Ok(())
    }
}

pub(crate) fn accumulate(total: &mut Option<Tensor>, part: Tensor) -> Result<()> {
    *total = Some(match total.take() {
        None => part,
        Some(earlier) if earlier.is_exclusive() => earlier.add_reusing(&part)?,
        Some(earlier) => part.add_reusing(&earlier)?,
    });
    Ok(())
}

/// The gradient of each watched tensor.
#[derive(Debug)]
pub struct Gradients {
    tape: Weak<Mutex<History>>,
    /// By variable, ascending.
    values: Vec<(usize, Tensor)>,
}

impl Gradients {
    /// The gradient of a tensor that [`Tape::watch`] returned: zeros if nothing depended on it.
    pub fn get(&self, watched: &Tensor) -> Result<&Tensor> {
        let track = watched.track.as_ref().filter(|track| track.tape.ptr_eq(&self.tape));
        let index = track.and_then(|track| {
            self.values.binary_search_by_key(&track.variable, |value| value.0).ok()
        });
        let missing =
            || Error::invalid("gradient", "pass the tensor that this tape's `watch` returned");
        index.map(|index| &self.values[index].1).ok_or_else(missing)
    }
}

impl Tensor {
    /// Whether an operation must pass this input to [`record`]: it is on a tape, or it comes from a
    /// gradient and the results must be marked so.
    pub(crate) fn is_tracked(&self) -> bool {
        self.track.as_ref().is_some_and(|track| track.from_gradient || track.is_on_a_tape())
    }

    fn is_from_gradient(&self) -> bool {
        self.track.as_ref().is_some_and(|track| track.from_gradient)
    }

    /// The same values on no tape, which `backward` refuses to find in a loss.
    pub(crate) fn marked_as_gradient(self) -> Self {
        Self { track: Some(Track { tape: Weak::new(), variable: 0, from_gradient: true }), ..self }
    }
}

/// Puts `outputs` on the tape of `inputs`, if they are on one.
pub(crate) fn record(
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    backward: impl Fn(&[Option<Tensor>], &[bool]) -> Result<Vec<Option<Tensor>>> + Send + 'static,
) -> Result<()> {
    record_demands(inputs, outputs, move |grads, demands| {
        let wanted: SmallVec<[bool; 8]> = demands.iter().map(|demand| demand.wanted).collect();
        backward(grads, &wanted)
    })
}

/// [`record`] for a backward function that can add to earlier gradients.
pub(crate) fn record_demands(
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    backward: impl Fn(&[Option<Tensor>], &[Demand]) -> Result<Vec<Option<Tensor>>> + Send + 'static,
) -> Result<()> {
    let from_gradient = inputs.iter().any(|input| input.is_from_gradient());
    let tracks = inputs.iter().map(|input| input.track.as_ref().filter(|own| own.is_on_a_tape()));
    let Some(tape) = tracks.clone().flatten().next().and_then(|track| track.tape.upgrade()) else {
        if from_gradient {
            outputs.iter_mut().for_each(|output| *output = output.detach().marked_as_gradient());
        }
        return Ok(());
    };
    let weak = Arc::downgrade(&tape);
    if tracks.clone().flatten().any(|track| !track.tape.ptr_eq(&weak)) {
        return Err(Error::invalid(
            "tape",
            "the operands are on two different tapes; `detach` one of them",
        ));
    }
    let mut history = lock(&tape);
    let variables = history.variables..history.variables + outputs.len();
    for (output, variable) in outputs.iter_mut().zip(variables.clone()) {
        output.track = Some(Track { tape: weak.clone(), variable, from_gradient });
    }
    history.variables = variables.end;
    let inputs = tracks.map(|track| track.map(|track| track.variable)).collect();
    history.entries.push(Entry { inputs, outputs: variables, backward: Box::new(backward) });
    Ok(())
}

/// [`record`] for one output.
pub(crate) fn record_result(
    inputs: &[&Tensor],
    output: Tensor,
    backward: impl Fn(&Tensor, &[bool]) -> Result<Vec<Option<Tensor>>> + Send + 'static,
) -> Result<Tensor> {
    let mut outputs = [output];
    record(inputs, &mut outputs, move |grads, wanted| {
        grads[0].as_ref().map_or(Ok(vec![]), |grad| backward(grad, wanted))
    })?;
    let [output] = outputs;
    Ok(output)
}

/// [`record`] for one input and one output.
pub(crate) fn record_one(
    input: &Tensor,
    output: Tensor,
    backward: impl Fn(&Tensor) -> Result<Tensor> + Send + 'static,
) -> Result<Tensor> {
    record_result(&[input], output, move |grad, _| Ok(vec![Some(backward(grad)?)]))
}

impl std::fmt::Debug for Tape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tape").finish_non_exhaustive()
    }
}
