//! Reverse-mode differentiation: runs what `record.rs` has put on a tape.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::record::{Demand, Entry, Grads, History, Recorder, Track, accumulate};
use super::{Tensor, record, record_one};
use crate::{Error, Result};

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
pub struct Tape(Arc<Recorder>);

/// Outputs, each with its gradient.
type Seeds<'a> = [(&'a Tensor, &'a Tensor)];

impl Tape {
    /// An empty tape.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same values, as a tensor whose gradient will be computed. If they were computed on this
    /// tape, the gradient also flows on to their inputs. Otherwise they are a new starting point,
    /// whatever they were computed from, as a weight is after a step of gradient descent.
    pub fn watch(&self, tensor: &Tensor) -> Tensor {
        let (mut history, dtype) = (self.0.lock(), tensor.dtype);
        let (variable, tape) = (history.variables, Arc::downgrade(&self.0));
        history.variables += 1;
        history.watched.push((variable, tensor.shape.clone(), dtype, tensor.device().clone()));
        let earlier = tensor.variable(&tape);
        if let Some(earlier) = earlier {
            // The entry takes the variable's gradient, so it hands one copy back.
            history.entries.push(Entry {
                inputs: smallvec::smallvec![Some((earlier, dtype)), Some((variable, dtype))],
                outputs: variable..variable + 1,
                backward: Arc::new(|grads, _| Ok(vec![grads[0].clone(); 2])),
            });
        }
        let from_gradient = earlier.is_some() && tensor.is_from_gradient();
        Tensor { track: Some(Track { tape, variable, from_gradient }), ..tensor.clone() }
    }

    /// The gradient of the sum of `output`'s elements with respect to `input`, which is any tensor
    /// on this tape. The gradient stays on the tape, so a loss may use it, as one on forces does,
    /// and it can be differentiated again.
    ///
    /// ```
    /// use fusegraph::{Device, Tape, Tensor};
    ///
    /// let tape = Tape::new();
    /// let x = tape.watch(&Tensor::from_vec(vec![2.0f32], &[1], &Device::cpu())?);
    /// let slope = tape.gradient(&x.pow(3.0)?, &x)?;
    /// assert!((tape.backward(&slope)?.get(&x)?.item()? - 12.0).abs() < 1e-4);
    /// # Ok::<(), fusegraph::Error>(())
    /// ```
    pub fn gradient(&self, output: &Tensor, input: &Tensor) -> Result<Tensor> {
        let ones = Tensor::full(&[], 1.0, output.dtype, output.device())?;
        let seeds = [(output, &ones.broadcast_to(output.shape())?)];
        Ok(self.gradient_from(&seeds, &[input])?.swap_remove(0))
    }

    /// Like [`gradient`](Self::gradient), of the sum of `output * upstream` over the given pairs,
    /// and for each of several inputs in one pass. An `upstream` may be on the tape too.
    pub fn gradient_from(&self, seeds: &Seeds, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        self.require_connected(seeds)?;
        let or_zeros = |(found, input): (Option<Tensor>, &&Tensor)| {
            let gradient = found
                .map_or_else(|| Tensor::zeros(input.shape(), input.dtype, input.device()), Ok)?;
            // A constant one is put on the tape too, so that a loss of it has gradients of zero.
            if gradient.is_tracked() {
                return Ok(gradient);
            }
            super::record_result(&[input], gradient, |_, _| Ok(vec![]))
        };
        self.between(seeds, inputs, true)?.into_iter().zip(inputs).map(or_zeros).collect()
    }

    /// Runs only the entries that lie between `inputs` and the seeds. What they compute is
    /// `recorded`, or else the tape is closed. It can run again either way.
    pub(super) fn between(
        &self,
        seeds: &Seeds,
        inputs: &[&Tensor],
        recorded: bool,
    ) -> Result<Grads> {
        self.0.closed.fetch_or(!recorded, Ordering::Relaxed);
        let tape = Arc::downgrade(&self.0);
        let targets = inputs.iter().map(|input| input.variable(&tape)).collect::<Option<Vec<_>>>();
        let targets = targets.ok_or_else(|| {
            Error::invalid("gradient", "the input is not on this tape; pass what `watch` returned")
        })?;
        let (history, mut entries) = (self.0.lock(), Vec::new());
        let mut sums = Sums::new(targets.iter().copied().min().unwrap_or(0), history.variables);
        let (first, mut depends) = (sums.first, vec![false; sums.values.len()]);
        targets.iter().for_each(|target| depends[target - first] = true);
        let later = history.entries.partition_point(|entry| entry.outputs.start <= first);
        for mut entry in history.entries[later..].iter().cloned() {
            for input in &mut entry.inputs {
                *input = input.filter(|own| own.0 >= first && depends[own.0 - first]);
            }
            if entry.inputs.iter().any(Option::is_some) {
                entry.outputs.clone().for_each(|output| depends[output - first] = true);
                entries.push(entry);
            }
        }
        drop(history);

        sums.seed(&tape, seeds, recorded)?;
        let mut found = vec![None; targets.len()];
        for entry in entries.iter().rev() {
            // An input that was computed from another hands its gradient on.
            for (found, target) in found.iter_mut().zip(&targets) {
                if entry.outputs.contains(target) {
                    found.clone_from(sums.at(*target));
                }
            }
            sums.run(entry, recorded)?;
        }
        Ok(found.into_iter().zip(targets).map(|(own, at)| own.or(sums.at(at).clone())).collect())
    }

    /// The gradients of a single number.
    ///
    /// They are on no tape, so a later loss that is computed from one is an error. Take a gradient
    /// that a loss needs with [`gradient`](Self::gradient), or make it a constant with
    /// [`Tensor::detach`].
    pub fn backward(self, loss: &Tensor) -> Result<Gradients> {
        self.backward_times(loss, &Tensor::full(&[], 1.0, loss.dtype, loss.device())?)
    }

    /// The gradients of a single number times `factor`.
    pub(crate) fn backward_times(self, loss: &Tensor, factor: &Tensor) -> Result<Gradients> {
        if loss.len() != 1 {
            let problem = format!(
                "the loss has shape {:?}; reduce it to one number, as with `mean_all`",
                loss.shape
            );
            return Err(Error::shape("backward", problem));
        }
        self.backward_from(&[(loss, &factor.cast(loss.dtype)?.reshape(loss.shape())?)])
    }

    /// The gradients of the sum of `output * upstream` over the given pairs.
    pub fn backward_from(self, seeds: &[(&Tensor, &Tensor)]) -> Result<Gradients> {
        self.require_connected(seeds)?;
        self.0.closed.store(true, Ordering::Relaxed);
        let History { entries, variables, watched } = std::mem::take(&mut *self.0.lock());
        let (mut sums, tape) = (Sums::new(0, variables), Arc::downgrade(&self.0));
        sums.seed(&tape, seeds, false)?;
        // Each entry is dropped once it has run, and with it the activations that it saved.
        entries.into_iter().rev().try_for_each(|entry| sums.run(&entry, false))?;
        let values = watched.into_iter().map(|(variable, shape, dtype, device)| {
            let gradient = sums
                .at(variable)
                .take()
                .map_or_else(|| Tensor::zeros(&shape, dtype, &device), Ok)?;
            Ok((variable, gradient.marked_as_gradient()))
        });
        Ok(Gradients { values: values.collect::<Result<_>>()?, tape })
    }

    fn require_connected(&self, seeds: &Seeds) -> Result<()> {
        for &(output, _) in seeds {
            if output.is_from_gradient() {
                return Err(Error::invalid(
                    "backward",
                    "the loss was computed from a gradient that `backward` gave, which has no \
                     second derivatives; take it with `gradient`, or `detach` it if it is meant \
                     as a constant",
                ));
            }
        }
        let tape = Arc::downgrade(&self.0);
        if seeds.iter().any(|(output, _)| output.variable(&tape).is_some()) {
            return Ok(());
        }
        Err(Error::invalid(
            "backward",
            "the result was not computed from any tensor that this tape watches",
        ))
    }
}

/// The gradient so far of each variable from `first` on.
struct Sums {
    first: usize,
    values: Grads,
}

impl Sums {
    fn new(first: usize, end: usize) -> Self {
        Self { first, values: vec![None; end - first] }
    }

    fn at(&mut self, variable: usize) -> &mut Option<Tensor> {
        &mut self.values[variable - self.first]
    }

    fn seed(&mut self, tape: &Weak<Recorder>, seeds: &Seeds, recorded: bool) -> Result<()> {
        for &(output, upstream) in seeds {
            output.narrower("backward", upstream)?;
            if output.shape != upstream.shape {
                let problem = format!(
                    "an output has shape {:?}, and its gradient {:?}",
                    output.shape, upstream.shape
                );
                return Err(Error::shape("backward", problem));
            }
            if let Some(variable) = output.variable(tape).filter(|&own| own >= self.first) {
                let upstream = if recorded { upstream.clone() } else { upstream.detach() };
                accumulate(self.at(variable), upstream.cast(output.dtype)?)?;
            }
        }
        Ok(())
    }

    /// Hands the gradients of an entry's outputs on to its inputs.
    fn run(&mut self, entry: &Entry, recorded: bool) -> Result<()> {
        let upstream: SmallVec<[_; 1]> =
            entry.outputs.clone().map(|output| self.at(output).take()).collect();
        if upstream.iter().all(Option::is_none) {
            return Ok(());
        }
        let demand = |(index, input): (usize, &Option<(usize, _)>)| {
            let so_far = input.and_then(|own| self.values[own.0 - self.first].as_ref());
            let alone = |sum: &&Tensor| {
                !recorded && sum.is_exclusive() && !entry.inputs[..index].contains(input)
            };
            Demand { wanted: input.is_some(), so_far: so_far.filter(alone) }
        };
        let gradients = {
            let demands: SmallVec<[_; 8]> = entry.inputs.iter().enumerate().map(demand).collect();
            (entry.backward)(&upstream, &demands)?
        };
        drop(upstream);
        for (input, gradient) in entry.inputs.iter().zip(gradients) {
            if let (Some((variable, dtype)), Some(mut gradient)) = (*input, gradient) {
                if !recorded {
                    gradient.track = None;
                }
                if gradient.dtype != dtype {
                    gradient = gradient.cast(dtype)?;
                }
                accumulate(self.at(variable), gradient)?;
            }
        }
        Ok(())
    }
}

/// Gives second derivatives to `outputs`, which were recorded with a backward function that has
/// none. For a gradient that stays on the tape, `forward` computes them again from `inputs` with
/// operations that do have them, and those are differentiated instead.
pub(crate) fn record_substitute(
    inputs: &[&Tensor],
    outputs: &mut [Tensor],
    forward: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync + 'static,
) -> Result<()> {
    let (inner, saved): (Vec<_>, Vec<_>) =
        (outputs.into(), inputs.iter().copied().cloned().collect());
    let all: SmallVec<[_; 8]> = inner.iter().chain(inputs.iter().copied()).collect();
    record(&all, outputs, move |grads, wanted| {
        let Some(tape) = saved.iter().find_map(Tensor::recorder) else { return Ok(grads.into()) };
        // New variables keep paths between the inputs themselves out of the gradients.
        let renamed =
            saved.iter().map(|input| record_one(input, input.detach(), |own| Ok(own.clone())));
        let (renamed, wanted) = (renamed.collect::<Result<Vec<_>>>()?, &wanted[grads.len()..]);
        let again = forward(&renamed)?.into_iter().zip(grads);
        let again: Vec<_> = again.filter_map(|(out, grad)| Some((out, grad.as_ref()?))).collect();
        let seeds: Vec<_> = again.iter().map(|(out, grad)| (out, *grad)).collect();
        let targets: Vec<_> =
            renamed.iter().zip(wanted).filter(|own| *own.1).map(|own| own.0).collect();
        let mut found = Tape(tape).between(&seeds, &targets, true)?.into_iter();
        let each = wanted.iter().map(|&wanted| if wanted { found.next().flatten() } else { None });
        Ok(grads.iter().map(|_| None).chain(each).collect())
    })
}

/// The gradient of each watched tensor.
#[derive(Debug)]
pub struct Gradients {
    tape: Weak<Recorder>,
    /// By variable, ascending.
    values: Vec<(usize, Tensor)>,
}

impl Gradients {
    /// The gradient of a tensor that [`Tape::watch`] returned: zeros if nothing depended on it.
    pub fn get(&self, watched: &Tensor) -> Result<&Tensor> {
        let position = |variable| self.values.binary_search_by_key(&variable, |own| own.0).ok();
        let missing =
            || Error::invalid("gradient", "pass the tensor that this tape's `watch` returned");
        let index = watched.variable(&self.tape).and_then(position);
        index.map(|index| &self.values[index].1).ok_or_else(missing)
    }

    /// Divides each gradient by a single number.
    pub(crate) fn divide(&mut self, divisor: &Tensor) -> Result<()> {
        self.values.iter_mut().try_for_each(|(_, own)| own.div(divisor).map(|new| *own = new))
    }
}

impl std::fmt::Debug for Tape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tape").finish_non_exhaustive()
    }
}
