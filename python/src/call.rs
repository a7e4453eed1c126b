//! One call of a program: forward, backward, or only planned. Each releases the GIL once.

use std::sync::Arc;

use fusegraph::{Relation, Tape, Tensor, interop};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::context::Context;
use crate::error::detached;
use crate::graph::Structure;
use crate::input::{Input, Location};
use crate::output::{Block, Output};
use crate::plan::Plan;
use crate::program::Program;

/// All of a call but its tensors: the program, the graph, the numbers of the relations, and a seed
/// for each dropout.
type Call<'py> = (Bound<'py, Program>, Bound<'py, Structure>, Vec<usize>, Vec<u64>);

/// A call's relations and tensors, as the engine takes them.
struct Operands {
    relations: Vec<Relation>,
    inputs: Vec<Tensor>,
    tape: Tape,
    /// The inputs whose gradients are wanted.
    watched: Vec<Tensor>,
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
    ) -> PyResult<Self> {
        let all = structure.get().0.relations();
        let relations = relations.iter().map(|&index| all.get(index).cloned());
        let relations = relations.collect::<Option<Vec<_>>>();
        let relations =
            relations.ok_or_else(|| PyValueError::new_err("there is no such relation"))?;

        let (tape, mut inputs, mut watched, mut locations) = (Tape::new(), vec![], vec![], vec![]);
        for (tensor, &wanted) in tensors.iter().zip(wanted) {
            let input = Input::new(tensor, place)?;
            // SAFETY: the place is the context's, and the caller answers for later calls.
            let mut tensor = unsafe { input.borrow(device)? };
            if wanted {
                tensor = tape.watch(&tensor);
                watched.push(tensor.clone());
            }
            inputs.push(tensor);
            locations.push(input.location());
        }
        Ok(Self { relations, inputs, tape, watched, locations })
    }
}

/// The plan of [`run`] with the same arguments.
#[pyfunction]
pub fn explain<'py>(
    context: &Bound<'py, Context>,
    call: Call<'py>,
    tensors: Vec<Bound<'py, PyAny>>,
    wanted: Vec<bool>,
) -> PyResult<Plan> {
    // SAFETY: a plan holds no tensor, so they end with this call.
    let operands = unsafe { Operands::borrow(context.get(), &call, &tensors, &wanted)? };
    let (program, seeds) = (call.0.get(), &call.3);
    detached(context.py(), || program.explain(&operands.relations, operands.inputs, seeds))
        .map(Plan)
}

/// The result on each relation, and what gives the gradients of the tensors that are `wanted`.
#[pyfunction]
pub fn run<'py>(
    context: &Bound<'py, Context>,
    call: Call<'py>,
    tensors: Vec<Bound<'py, PyAny>>,
    wanted: Vec<bool>,
) -> PyResult<(Vec<Output>, Recording)> {
    // SAFETY: `backward` compares the locations first.
    let operands = unsafe { Operands::borrow(context.get(), &call, &tensors, &wanted)? };
    let Operands { relations, inputs, tape, watched, locations } = operands;
    let (program, seeds) = (call.0.get(), &call.3);
    let (results, outputs) = detached(context.py(), || {
        let outputs = program.run(&relations, inputs, seeds)?;
        Ok((outputs.iter().map(Output::new).collect::<fusegraph::Result<Vec<_>>>()?, outputs))
    })?;
    let blocks = results.iter().map(|result| result.block.clone()).collect();
    let context = context.clone().unbind();
    Ok((results, Recording { context, tape, wanted, watched, outputs, locations, blocks }))
}

/// One forward call's tape, and the memory in Python's reach that it reads.
#[pyclass(frozen, module = "fusegraph._native")]
pub struct Recording {
    context: Py<Context>,
    tape: Tape,
    wanted: Vec<bool>,
    watched: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// Of the inputs.
    locations: Vec<Option<Location>>,
    /// Of the results.
    blocks: Vec<Arc<Block>>,
}

#[pymethods]
impl Recording {
    /// The gradient of each input that wants one, from that of each output that has one. `saved`
    /// is the inputs as they are now, and then the outputs that backward reads.
    ///
    /// `None` if the tape cannot be used, because it is of another context or its memory has
    /// moved. A saved tensor whose storage is freed is an error.
    fn backward(
        &self,
        context: &Bound<Context>,
        saved: Vec<Bound<PyAny>>,
        upstream: Vec<Option<Bound<PyAny>>>,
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
            let mut gradients = interop::backward(&self.tape, &seeds, &self.watched)?.into_iter();
            let each = self.wanted.iter().map(|&wanted| wanted.then(|| gradients.next()).flatten());
            each.map(|own| own.as_ref().map(Output::new).transpose()).collect()
        })
        .map(Some)
    }
}
