//! One call of a program: forward, backward, or only planned. Each releases the GIL once.

use std::sync::Arc;

use fusegraph::{DType, Error, Relation, Tape, Tensor, interop};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::detached;
use crate::graph::Structure;
use crate::input::{Input, Location};
use crate::output::{Block, Output};
use crate::plan::Plan;
use crate::program::{Program, Setting};
use crate::torch::Torch;

/// All of a call but its tensors: the program, the graph, the numbers of the relations, and a seed
/// for each dropout.
type Call<'py> = (Bound<'py, Program>, Bound<'py, Structure>, Vec<usize>, Vec<u64>);

/// One differentiation: which of the results so far have a gradient, and which of the tensors so far
/// want one. Those gradients are the next tensors of the call, and the wanted ones its results.
type Order = (Vec<bool>, Vec<bool>);

/// Autocast's type, if it is on, and the differentiations that follow the program.
type Mode<'py> = (Option<Bound<'py, PyAny>>, Vec<Order>);

fn autocast((dtype, _): &Mode) -> PyResult<Option<DType>> {
    dtype.as_ref().map_or(Ok(None), |dtype| Ok(Torch::get(dtype.py())?.engine_dtype(dtype)))
}

fn chosen<'a>(tensors: &'a [Tensor], flags: &[bool]) -> Vec<&'a Tensor> {
    tensors.iter().zip(flags).filter(|own| *own.1).map(|own| own.0).collect()
}

/// A call's relations and tensors, as the engine takes them.
struct Operands {
    relations: Vec<Relation>,
    inputs: Vec<Tensor>,
    tape: Tape,
    locations: Vec<Option<Location>>,
}

impl Operands {
    /// # Safety
    /// A later call reads the tensors only if it finds them at the same `locations`.
    unsafe fn borrow(
        Context { device, place }: &Context,
        (_, structure, relations, _): &Call,
        tensors: &[Bound<PyAny>],
        wanted: &[bool],
        orders: &[Order],
    ) -> PyResult<Self> {
        let all = structure.get().0.relations();
        let relations = relations.iter().map(|&index| all.get(index).cloned());
        let relations = relations.collect::<Option<Vec<_>>>();
        let relations =
            relations.ok_or_else(|| PyValueError::new_err("there is no such relation"))?;

        let (tape, mut inputs, mut locations) = (Tape::new(), vec![], vec![]);
        for (index, (tensor, &wanted)) in tensors.iter().zip(wanted).enumerate() {
            let input = Input::new(tensor, place)?;
            // SAFETY: the place is the context's, and the caller answers for later calls.
            let mut tensor = unsafe { input.borrow(device)? };
            if wanted || orders.iter().any(|order| order.1.get(index) == Some(&true)) {
                tensor = tape.watch(&tensor);
            }
            inputs.push(tensor);
            locations.push(input.location());
        }
        Ok(Self { relations, inputs, tape, locations })
    }

    fn run(
        &self,
        program: &Program,
        setting: Setting,
        orders: &[Order],
    ) -> fusegraph::Result<Vec<Tensor>> {
        let unfit = || Error::invalid("run", "the tensors are not those of the differentiations");
        let own =
            self.inputs.get(..orders.first().map_or(self.inputs.len(), |first| first.1.len()));
        let mut results = program.run(&self.relations, own.ok_or_else(unfit)?.into(), setting)?;
        for (present, wanted) in orders {
            let upstream = self.inputs.get(wanted.len()..).ok_or_else(unfit)?;
            let seeds: Vec<_> = chosen(&results, present).into_iter().zip(upstream).collect();
            results = interop::gradients(&self.tape, &seeds, &chosen(&self.inputs, wanted), true)?;
        }
        Ok(results)
    }
}

/// The plan of [`run`] with the same arguments.
#[pyfunction]
pub fn explain<'py>(
    context: &Bound<'py, Context>,
    call: Call<'py>,
    tensors: Vec<Bound<'py, PyAny>>,
    wanted: Vec<bool>,
    mode: Mode<'py>,
) -> PyResult<Plan> {
    // SAFETY: a plan holds no tensor, so they end with this call.
    let operands = unsafe { Operands::borrow(context.get(), &call, &tensors, &wanted, &mode.1)? };
    let (program, setting) = (call.0.get(), Setting { seeds: &call.3, autocast: autocast(&mode)? });
    detached(context.py(), || program.explain(&operands.relations, operands.inputs, setting))
        .map(Plan)
}

/// The result on each relation, and what gives the gradients of the tensors that are `wanted`.
#[pyfunction]
pub fn run<'py>(
    context: &Bound<'py, Context>,
    call: Call<'py>,
    tensors: Vec<Bound<'py, PyAny>>,
    wanted: Vec<bool>,
    mode: Mode<'py>,
) -> PyResult<(Vec<Output>, Recording)> {
    // SAFETY: `backward` compares the locations first.
    let operands = unsafe { Operands::borrow(context.get(), &call, &tensors, &wanted, &mode.1)? };
    let orders = &mode.1;
    let (program, setting) = (call.0.get(), Setting { seeds: &call.3, autocast: autocast(&mode)? });
    let (results, outputs) = detached(context.py(), || {
        let outputs = operands.run(program, setting, orders)?;
        Ok((outputs.iter().map(Output::new).collect::<fusegraph::Result<Vec<_>>>()?, outputs))
    })?;
    let blocks = results.iter().map(|result| result.block.clone()).collect();
    let (context, Operands { inputs, tape, locations, .. }) = (context.clone().unbind(), operands);
    let inputs =
        inputs.into_iter().zip(wanted).map(|(own, wanted)| wanted.then_some(own)).collect();
    Ok((results, Recording { context, tape, inputs, outputs, locations, blocks }))
}

/// One forward call's tape, and the memory in Python's reach that it reads.
#[pyclass(frozen, module = "fusegraph._native")]
pub struct Recording {
    context: Py<Context>,
    tape: Tape,
    /// Those whose gradients may be asked for.
    inputs: Vec<Option<Tensor>>,
    outputs: Vec<Tensor>,
    /// Of the inputs.
    locations: Vec<Option<Location>>,
    /// Of the results.
    blocks: Vec<Arc<Block>>,
}

#[pymethods]
impl Recording {
    /// The gradient of each input that is `wanted`, from that of each output that has one. `saved`
    /// is the inputs as they are now, and then the outputs that backward reads.
    ///
    /// `None` if the tape cannot be used, because it is of another context or its memory has
    /// moved. A saved tensor whose storage is freed is an error.
    fn backward(
        &self,
        context: &Bound<Context>,
        saved: Vec<Bound<PyAny>>,
        upstream: Vec<Option<Bound<PyAny>>>,
        wanted: Vec<bool>,
    ) -> PyResult<Option<Vec<Option<Output>>>> {
        let (py, Context { device, place }) = (context.py(), context.get());
        let mut usable = context.is(&self.context) && saved.len() >= self.locations.len();
        for (tensor, then) in saved.iter().zip(&self.locations) {
            usable &= Input::new(tensor, place)?.location() == *then;
        }
        for block in &self.blocks {
            usable &= block.is_in_place(py)?;
        }
        if !usable {
            let mut outputs = saved.iter().skip(self.locations.len());
            return outputs.try_for_each(|own| Input::new(own, place).map(drop)).map(|()| None);
        }
        // SAFETY: the place is the context's, and the tensors end with this call.
        let borrow = |grad| unsafe { Input::new(grad, place)?.borrow(device) };
        let upstream = upstream.iter().map(|grad| grad.as_ref().map(borrow).transpose());
        let upstream = upstream.collect::<PyResult<Vec<_>>>()?;
        let pairs = self.outputs.iter().zip(&upstream);
        let seeds: Vec<_> = pairs.filter_map(|(out, grad)| Some((out, grad.as_ref()?))).collect();
        detached(py, || {
            let asked =
                self.inputs.iter().zip(wanted).map(|(own, wanted)| own.as_ref().filter(|_| wanted));
            let inputs: Vec<_> = asked.clone().flatten().collect();
            let mut gradients = interop::gradients(&self.tape, &seeds, &inputs, false)?.into_iter();
            let each = asked.map(|own| own.and_then(|_| gradients.next()));
            each.map(|own| own.as_ref().map(Output::new).transpose()).collect()
        })
        .map(Some)
    }
}
