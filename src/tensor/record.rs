//! How operations put themselves on a tape.
//!
//! A backward function is written with tensor operations on the tensors that it saved. A plain
//! backward pass closes the tape first, so they record nothing. For a gradient that stays on the
//! tape they are recorded like any others, which gives derivatives of every order.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use smallvec::SmallVec;

use super::Tensor;
use crate::shape::Shape;
use crate::{DType, Device, Error, Result};

/// A gradient for each of some tensors; `None` stands for zeros.
pub(crate) type Grads = Vec<Option<Tensor>>;

/// From the gradient of each output and the demand of each input, to the inputs' gradients. One
/// for a 16-bit input may be in `f32`, and is rounded by the tape.
type Backward = dyn Fn(&[Option<Tensor>], &[Demand]) -> Result<Grads> + Send + Sync;

/// What an input asks of a backward function.
#[derive(Clone, Copy)]
pub(crate) struct Demand<'a> {
    pub wanted: bool,
    /// The input's gradient so far, if nothing else reads its memory and the tape is closed. The
    /// function may add to it in place instead of returning a gradient.
    pub so_far: Option<&'a Tensor>,
}

#[derive(Clone)]
pub(super) struct Entry {
    /// The variable and the type of each input that is on the tape.
    pub inputs: SmallVec<[Option<(usize, DType)>; 4]>,
    pub outputs: Range<usize>,
    pub backward: Arc<Backward>,
}

#[derive(Default)]
pub(super) struct History {
    pub entries: Vec<Entry>,
    pub variables: usize,
    pub watched: Vec<(usize, Shape, DType, Device)>,
}

#[derive(Default)]
pub(super) struct Recorder {
    history: Mutex<History>,
    /// Set by the first plain backward pass.
    pub closed: AtomicBool,
}

impl Recorder {
    pub fn lock(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A tensor's place on a tape. It is weak, so keeping a loss does not keep a step's activations.
#[derive(Clone)]
pub(super) struct Track {
    pub tape: Weak<Recorder>,
    pub variable: usize,
    /// Whether the values come from a plain backward pass. That is not recorded, so a loss with
    /// this mark cannot be differentiated in full.
    pub from_gradient: bool,
}

impl PartialEq for Track {
    fn eq(&self, other: &Self) -> bool {
        (self.variable, self.from_gradient) == (other.variable, other.from_gradient)
            && self.tape.ptr_eq(&other.tape)
    }
}

impl Tensor {
    /// The tape that this tensor is on, if that is still recording.
    pub(super) fn recorder(&self) -> Option<Arc<Recorder>> {
        self.track.as_ref()?.tape.upgrade().filter(|tape| !tape.closed.load(Ordering::Relaxed))
    }

    /// Its number on `tape`.
    pub(super) fn variable(&self, tape: &Weak<Recorder>) -> Option<usize> {
        self.track.as_ref().filter(|track| track.tape.ptr_eq(tape)).map(|track| track.variable)
    }

    /// Whether an operation must pass this input to [`record`]: it is on a tape, or it comes from a
    /// gradient and the results must be marked so.
    pub(crate) fn is_tracked(&self) -> bool {
        self.is_from_gradient() || self.recorder().is_some()
    }

    pub(super) fn is_from_gradient(&self) -> bool {
        self.track.as_ref().is_some_and(|track| track.from_gradient)
    }

    /// The same values on no tape, which `backward` refuses to find in a loss.
    pub(crate) fn marked_as_gradient(self) -> Self {
        Self { track: Some(Track { tape: Weak::new(), variable: 0, from_gradient: true }), ..self }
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

/// Puts `outputs` on the tape of `inputs`, if they are on one. `make` then gets them, so that the
/// backward function which it returns can save them.
pub(crate) fn record_saving<B>(
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    make: impl FnOnce(&[Tensor]) -> B,
) -> Result<()>
where
    B: Fn(&[Option<Tensor>], &[Demand]) -> Result<Grads> + Send + Sync + 'static,
{
    let from_gradient = inputs.iter().any(|input| input.is_from_gradient());
    let mut tapes = inputs.iter().filter_map(|input| input.recorder());
    let Some(tape) = tapes.next() else {
        if from_gradient {
            outputs.iter_mut().for_each(|output| *output = output.detach().marked_as_gradient());
        }
        return Ok(());
    };
    if tapes.any(|other| !Arc::ptr_eq(&tape, &other)) {
        return Err(Error::invalid(
            "tape",
            "the operands are on two different tapes; `detach` one of them",
        ));
    }
    let (weak, mut history) = (Arc::downgrade(&tape), tape.lock());
    let variables = history.variables..history.variables + outputs.len();
    for (output, variable) in outputs.iter_mut().zip(variables.clone()) {
        output.track = Some(Track { tape: weak.clone(), variable, from_gradient });
    }
    history.variables = variables.end;
    let inputs = inputs.iter().map(|input| Some((input.variable(&weak)?, input.dtype))).collect();
    history.entries.push(Entry { inputs, outputs: variables, backward: Arc::new(make(outputs)) });
    Ok(())
}

/// [`record_saving`] for a backward function that needs no output.
pub(crate) fn record_demands(
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    backward: impl Fn(&[Option<Tensor>], &[Demand]) -> Result<Grads> + Send + Sync + 'static,
) -> Result<()> {
    record_saving(inputs, outputs, |_| backward)
}

fn wanted(demands: &[Demand]) -> SmallVec<[bool; 8]> {
    demands.iter().map(|demand| demand.wanted).collect()
}

/// [`record_demands`] for a backward function that is only told which gradients are wanted.
pub(crate) fn record(
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    backward: impl Fn(&[Option<Tensor>], &[bool]) -> Result<Grads> + Send + Sync + 'static,
) -> Result<()> {
    record_demands(inputs, outputs, move |grads, demands| backward(grads, &wanted(demands)))
}

/// [`record_saving`] for one output, and a function that is told which gradients are wanted.
pub(crate) fn record_result_saving<B>(
    inputs: &[&Tensor],
    output: Tensor,
    make: impl FnOnce(&Tensor) -> B,
) -> Result<Tensor>
where
    B: Fn(&Tensor, &[bool]) -> Result<Grads> + Send + Sync + 'static,
{
    let mut outputs = [output];
    record_saving(inputs, &mut outputs, |outputs| {
        let backward = make(&outputs[0]);
        move |grads: &[Option<Tensor>], demands: &[Demand]| {
            grads[0].as_ref().map_or(Ok(vec![]), |grad| backward(grad, &wanted(demands)))
        }
    })?;
    let [output] = outputs;
    Ok(output)
}

/// [`record`] for one output.
pub(crate) fn record_result(
    inputs: &[&Tensor],
    output: Tensor,
    backward: impl Fn(&Tensor, &[bool]) -> Result<Grads> + Send + Sync + 'static,
) -> Result<Tensor> {
    record_result_saving(inputs, output, |_| backward)
}

/// [`record`] for one input and one output.
pub(crate) fn record_one(
    input: &Tensor,
    output: Tensor,
    backward: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Tensor> {
    record_result(&[input], output, move |grad, _| Ok(vec![Some(backward(grad)?)]))
}
