//! Runs an expression that Python has flattened into steps, forward and backward.

use fusegraph::nn::BiaffineAttention;
use fusegraph::{End, Error, Expr, Reduce, Relation, Tape, Tensor, attend_each, interop};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::context::{Context, Output};
use crate::error::detached;
use crate::graph::Structure;

/// An operation's name, the earlier steps and the tensors that it reads, and its setting.
type Step<'py> = (PyBackedStr, Vec<usize>, Vec<usize>, Bound<'py, PyAny>);

fn pick<T: Clone>(items: &[T], indices: &[usize]) -> PyResult<Vec<T>> {
    let picked = indices.iter().map(|&index| items.get(index).cloned()).collect::<Option<_>>();
    picked.ok_or_else(|| PyValueError::new_err("a step refers to something that is not there"))
}

fn build(py: Python, step: &Step, earlier: &[Expr], tensors: &[Tensor]) -> PyResult<Expr> {
    let (name, children, reads, setting) = step;
    let (children, reads) = (pick(earlier, children)?, pick(tensors, reads)?);
    let child = |index: usize| children[index].clone();
    Ok(match (&**name, children.len(), &reads[..]) {
        ("u", 0, [tensor]) => fusegraph::u(tensor),
        ("v", 0, [tensor]) => fusegraph::v(tensor),
        ("e", 0, [tensor]) => fusegraph::e(tensor),
        ("shared", 0, [tensor]) => fusegraph::shared(tensor),
        ("number", 0, []) => setting.extract::<f64>()?.into(),
        ("biaffine", 0, [src, dst, a]) => detached(py, || BiaffineAttention::score(src, dst, a))?,
        ("neg", 1, []) => -child(0),
        ("exp", 1, []) => child(0).exp(),
        ("log", 1, []) => child(0).log(),
        ("sqrt", 1, []) => child(0).sqrt(),
        ("abs", 1, []) => child(0).abs(),
        ("relu", 1, []) => child(0).relu(),
        ("elu", 1, []) => child(0).elu(),
        ("sigmoid", 1, []) => child(0).sigmoid(),
        ("tanh", 1, []) => child(0).tanh(),
        ("sum", 1, []) => child(0).sum(),
        ("leaky_relu", 1, []) => child(0).leaky_relu(setting.extract()?),
        ("reshape", 1, []) => child(0).reshape(&setting.extract::<Vec<usize>>()?),
        ("dropout", 1, []) => {
            let (probability, seed) = setting.extract()?;
            child(0).dropout(probability, seed)
        }
        ("matmul", 1, [weight]) => child(0).matmul(weight),
        ("add", 2, []) => child(0) + child(1),
        ("sub", 2, []) => child(0) - child(1),
        ("mul", 2, []) => child(0) * child(1),
        ("div", 2, []) => child(0) / child(1),
        ("dot", 2, []) => child(0).dot(child(1)),
        ("mask", 2, []) => child(0).mask(child(1)),
        ("concat", _, []) => fusegraph::concat(children),
        _ => return Err(PyValueError::new_err(format!("no step `{name}` has these operands"))),
    })
}

fn execute(task: &str, relations: &[Relation], roots: &[Expr]) -> fusegraph::Result<Vec<Tensor>> {
    if let ("attend", [score, message]) = (task, roots) {
        return attend_each(relations, score.clone(), message.clone());
    }
    let run = |relation: &Relation| match (task, roots) {
        ("edges", [value]) => relation.apply_edges(value.clone()),
        ("sum", [value]) => relation.update_all(value.clone(), Reduce::Sum),
        ("mean", [value]) => relation.update_all(value.clone(), Reduce::Mean),
        ("max", [value]) => relation.update_all(value.clone(), Reduce::Max),
        ("min", [value]) => relation.update_all(value.clone(), Reduce::Min),
        ("src", [score]) => relation.edge_softmax(score.clone(), End::Src),
        ("dst", [score]) => relation.edge_softmax(score.clone(), End::Dst),
        _ => Err(Error::invalid("run", format!("no task `{task}` has these expressions"))),
    };
    relations.iter().map(run).collect()
}

/// The task, the numbers of the relations, the steps, and which steps are the task's arguments.
type Program<'py> = (String, Vec<usize>, Vec<Step<'py>>, Vec<usize>);

/// The result on each relation, and what gives the gradients of the tensors that are `wanted`.
#[pyfunction]
pub fn run<'py>(
    context: &Bound<'py, Context>,
    structure: &Structure,
    program: Program<'py>,
    capsules: Vec<Bound<'py, PyAny>>,
    wanted: Vec<bool>,
) -> PyResult<(Vec<Output>, Recording)> {
    let (py, (task, relations, steps, roots)) = (context.py(), program);
    let (tape, mut tensors, mut watched) = (Tape::new(), Vec::new(), Vec::new());
    for (capsule, wanted) in capsules.iter().zip(wanted) {
        let mut tensor = context.get().borrow(capsule)?;
        if wanted {
            tensor = tape.watch(&tensor);
            watched.push(tensor.clone());
        }
        tensors.push(tensor);
    }
    let mut exprs = Vec::with_capacity(steps.len());
    for step in &steps {
        exprs.push(build(py, step, &exprs, &tensors)?);
    }
    let (relations, roots) = (pick(structure.0.relations(), &relations)?, pick(&exprs, &roots)?);
    let (results, outputs) = detached(py, || {
        let outputs = execute(&task, &relations, &roots)?;
        Ok((outputs.iter().map(Output::new).collect::<fusegraph::Result<_>>()?, outputs))
    })?;
    Ok((results, Recording { context: context.clone().unbind(), tape, watched, outputs }))
}

/// One forward call's tape.
#[pyclass(frozen, module = "fusegraph._native")]
pub struct Recording {
    #[pyo3(get)]
    context: Py<Context>,
    tape: Tape,
    watched: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

#[pymethods]
impl Recording {
    /// The gradient of each wanted tensor, from that of each output that has one.
    fn backward(&self, py: Python, upstream: Vec<Option<Bound<PyAny>>>) -> PyResult<Vec<Output>> {
        let borrow = |capsule: &Option<_>| {
            capsule.as_ref().map(|own| self.context.get().borrow(own)).transpose()
        };
        let upstream = upstream.iter().map(borrow).collect::<PyResult<Vec<_>>>()?;
        let pairs = self.outputs.iter().zip(&upstream);
        let seeds: Vec<_> = pairs.filter_map(|(out, grad)| Some((out, grad.as_ref()?))).collect();
        detached(py, || {
            interop::backward(&self.tape, &seeds, &self.watched)?.iter().map(Output::new).collect()
        })
    }
}
