//! An operation and its expressions without their tensors: parsed once, and run many times.

use fusegraph::nn::BiaffineAttention;
use fusegraph::{
    End, Error, Expr, Plan, Reduce, Relation, Result, Tensor, attend_each, explain_each,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

/// An operation's name, the earlier steps and the tensors that it reads, and its setting.
type Written<'py> = (PyBackedStr, Vec<usize>, Vec<usize>, Bound<'py, PyAny>);

/// The number of a tensor, how many of its last axes to replace, and the sizes to put there.
type View = (usize, usize, Vec<usize>);

/// Its numbers are those of earlier steps, unless their names say otherwise.
enum Step {
    Read { side: fn(&Tensor) -> Expr, tensor: usize },
    Number(f64),
    Biaffine { tensors: [usize; 3] },
    Unary(fn(Expr) -> Expr, usize),
    Binary(fn(Expr, Expr) -> Expr, usize, usize),
    LeakyRelu(usize, f64),
    Reshape(usize, Vec<usize>),
    Dropout { value: usize, probability: f64, seed: usize },
    Matmul { value: usize, tensor: usize },
    Concat(Vec<usize>),
}

#[derive(Clone, Copy)]
enum Task {
    Attend { score: usize, message: usize },
    Edges(usize),
    Reduce(usize, Reduce),
    Softmax(usize, End),
}

#[pyclass(frozen, module = "fusegraph._native")]
pub struct Program {
    task: Task,
    steps: Vec<Step>,
    views: Vec<View>,
    /// How many of each a call must bring.
    tensors: usize,
    seeds: usize,
}

/// Each dropout takes the next seed.
fn parse((name, children, reads, setting): &Written, seeds: &mut usize) -> PyResult<Step> {
    Ok(match (&**name, &children[..], &reads[..]) {
        ("u", [], &[tensor]) => Step::Read { side: fusegraph::u, tensor },
        ("v", [], &[tensor]) => Step::Read { side: fusegraph::v, tensor },
        ("e", [], &[tensor]) => Step::Read { side: fusegraph::e, tensor },
        ("shared", [], &[tensor]) => Step::Read { side: fusegraph::shared, tensor },
        ("number", [], []) => Step::Number(setting.extract()?),
        ("biaffine", [], &[src, dst, a]) => Step::Biaffine { tensors: [src, dst, a] },
        ("neg", &[x], []) => Step::Unary(|x| -x, x),
        ("exp", &[x], []) => Step::Unary(Expr::exp, x),
        ("log", &[x], []) => Step::Unary(Expr::log, x),
        ("sqrt", &[x], []) => Step::Unary(Expr::sqrt, x),
        ("abs", &[x], []) => Step::Unary(Expr::abs, x),
        ("relu", &[x], []) => Step::Unary(Expr::relu, x),
        ("elu", &[x], []) => Step::Unary(Expr::elu, x),
        ("sigmoid", &[x], []) => Step::Unary(Expr::sigmoid, x),
        ("tanh", &[x], []) => Step::Unary(Expr::tanh, x),
        ("sum", &[x], []) => Step::Unary(Expr::sum, x),
        ("leaky_relu", &[x], []) => Step::LeakyRelu(x, setting.extract()?),
        ("reshape", &[x], []) => Step::Reshape(x, setting.extract()?),
        ("dropout", &[value], []) => {
            *seeds += 1;
            Step::Dropout { value, probability: setting.extract()?, seed: *seeds - 1 }
        }
        ("matmul", &[value], &[tensor]) => Step::Matmul { value, tensor },
        ("add", &[x, y], []) => Step::Binary(|x, y| x + y, x, y),
        ("sub", &[x, y], []) => Step::Binary(|x, y| x - y, x, y),
        ("mul", &[x, y], []) => Step::Binary(|x, y| x * y, x, y),
        ("div", &[x, y], []) => Step::Binary(|x, y| x / y, x, y),
        ("dot", &[x, y], []) => Step::Binary(Expr::dot, x, y),
        ("mask", &[x, y], []) => Step::Binary(Expr::mask, x, y),
        ("concat", parts, []) => Step::Concat(parts.into()),
        _ => return Err(PyValueError::new_err(format!("no step `{name}` has these operands"))),
    })
}

#[pymethods]
impl Program {
    /// `roots` are the steps that the task takes. `views` reshape tensors before any step reads
    /// them, which spares PyTorch an operation and its derivative.
    #[new]
    fn new(task: &str, steps: Vec<Written>, roots: Vec<usize>, views: Vec<View>) -> PyResult<Self> {
        let in_order = |(index, step): (usize, &Written)| step.1.iter().all(|&own| own < index);
        if !steps.iter().enumerate().all(in_order) || roots.iter().any(|&own| own >= steps.len()) {
            return Err(PyValueError::new_err("a step refers to something that is not there"));
        }
        let task = match (task, &roots[..]) {
            ("attend", &[score, message]) => Task::Attend { score, message },
            ("edges", &[value]) => Task::Edges(value),
            ("sum", &[value]) => Task::Reduce(value, Reduce::Sum),
            ("mean", &[value]) => Task::Reduce(value, Reduce::Mean),
            ("max", &[value]) => Task::Reduce(value, Reduce::Max),
            ("min", &[value]) => Task::Reduce(value, Reduce::Min),
            ("src", &[score]) => Task::Softmax(score, End::Src),
            ("dst", &[score]) => Task::Softmax(score, End::Dst),
            _ => return Err(PyValueError::new_err(format!("no task `{task}` has these roots"))),
        };
        let reads = steps.iter().flat_map(|step| &step.2).chain(views.iter().map(|view| &view.0));
        let (tensors, mut seeds) = (reads.max().map_or(0, |last| last.saturating_add(1)), 0);
        let steps = steps.iter().map(|step| parse(step, &mut seeds)).collect::<PyResult<_>>()?;
        Ok(Self { task, steps, views, tensors, seeds })
    }

    /// Whether backward reads the results.
    #[getter]
    fn reads_outputs(&self) -> bool {
        matches!(self.task, Task::Attend { .. } | Task::Softmax(..))
    }
}

impl Program {
    /// The result on each relation.
    pub fn run(
        &self,
        relations: &[Relation],
        tensors: Vec<Tensor>,
        seeds: &[u64],
    ) -> Result<Vec<Tensor>> {
        let values = self.expressions(tensors, seeds)?;
        let at = |step: usize| values[step].clone();
        let each = relations.iter();
        match self.task {
            Task::Attend { score, message } => attend_each(relations, at(score), at(message)),
            Task::Edges(value) => each.map(|own| own.apply_edges(at(value))).collect(),
            Task::Reduce(value, how) => each.map(|own| own.update_all(at(value), how)).collect(),
            Task::Softmax(score, by) => each.map(|own| own.edge_softmax(at(score), by)).collect(),
        }
    }

    /// The plan that [`run`](Self::run) follows.
    pub fn explain(
        &self,
        relations: &[Relation],
        tensors: Vec<Tensor>,
        seeds: &[u64],
    ) -> Result<Plan> {
        let values = self.expressions(tensors, seeds)?;
        let at = |step: usize| values[step].clone();
        let sole = || match relations {
            [relation] => Ok(relation),
            _ => {
                Err(Error::invalid("explain", "only attention has one plan for several relations"))
            }
        };
        match self.task {
            Task::Attend { score, message } => explain_each(relations, at(score), at(message)),
            Task::Edges(value) => sole()?.explain_apply_edges(at(value)),
            Task::Reduce(value, how) => sole()?.explain_update_all(at(value), how),
            Task::Softmax(score, by) => sole()?.explain_edge_softmax(at(score), by),
        }
    }

    /// The value of each step.
    fn expressions(&self, mut tensors: Vec<Tensor>, seeds: &[u64]) -> Result<Vec<Expr>> {
        if (tensors.len(), seeds.len()) != (self.tensors, self.seeds) {
            let problem = format!("needs {} tensors and {} seeds", self.tensors, self.seeds);
            return Err(Error::invalid("run", problem));
        }
        for (index, replaced, sizes) in &self.views {
            let shape = tensors[*index].shape();
            let kept = &shape[..shape.len().saturating_sub(*replaced)];
            tensors[*index] = tensors[*index].reshape(&[kept, sizes].concat())?;
        }
        let mut values: Vec<Expr> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            let at = |step: usize| values[step].clone();
            values.push(match *step {
                Step::Read { side, tensor } => side(&tensors[tensor]),
                Step::Number(number) => number.into(),
                Step::Biaffine { tensors: [src, dst, a] } => {
                    BiaffineAttention::score(&tensors[src], &tensors[dst], &tensors[a])?
                }
                Step::Unary(function, x) => function(at(x)),
                Step::Binary(function, x, y) => function(at(x), at(y)),
                Step::LeakyRelu(x, slope) => at(x).leaky_relu(slope),
                Step::Reshape(x, ref shape) => at(x).reshape(shape),
                Step::Dropout { value, probability, seed } => {
                    at(value).dropout(probability, seeds[seed])
                }
                Step::Matmul { value, tensor } => at(value).matmul(&tensors[tensor]),
                Step::Concat(ref parts) => fusegraph::concat(parts.iter().map(|&part| at(part))),
            });
        }
        Ok(values)
    }
}
