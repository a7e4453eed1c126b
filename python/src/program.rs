//! An operation and its expressions without their tensors: parsed once, and run many times.

use fusegraph::nn::BiaffineAttention;
use fusegraph::{
    DType, End, Error, Expr, Ids, Plan, Reduce, Relation, Result, Tensor, attend_each, explain_each,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

use crate::types::Types;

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
    Select([usize; 3]),
    WithNumber(fn(Expr, f64) -> Expr, usize, f64),
    SumOver { value: usize, axis: usize },
    Narrow { value: usize, start: usize, len: usize },
    Reshape(usize, Vec<usize>),
    Dropout { value: usize, probability: f64, seed: usize },
    Matmul { value: usize, tensor: usize, transposed: bool },
    Lookup { tensor: usize, types: Ids },
    Concat(Vec<usize>),
}

enum Task {
    Attend { score: usize, message: usize },
    Edges(usize),
    Reduce(usize, Reduce),
    Softmax(usize, End),
    Many(Vec<(usize, Option<Reduce>)>),
}

/// What a call brings beside its tensors.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub seeds: &'a [u64],
    pub autocast: Option<DType>,
}

impl Setting<'_> {
    fn root(&self, value: &Expr) -> Expr {
        self.autocast.into_iter().fold(value.clone(), Expr::autocast)
    }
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
        ("leaky_relu", &[x], []) => Step::WithNumber(Expr::leaky_relu, x, setting.extract()?),
        ("reshape", &[x], []) => Step::Reshape(x, setting.extract()?),
        ("dropout", &[value], []) => {
            *seeds += 1;
            Step::Dropout { value, probability: setting.extract()?, seed: *seeds - 1 }
        }
        ("matmul", &[value], &[tensor]) => Step::Matmul { value, tensor, transposed: false },
        ("add", &[x, y], []) => Step::Binary(|x, y| x + y, x, y),
        ("sub", &[x, y], []) => Step::Binary(|x, y| x - y, x, y),
        ("mul", &[x, y], []) => Step::Binary(|x, y| x * y, x, y),
        ("div", &[x, y], []) => Step::Binary(|x, y| x / y, x, y),
        ("dot", &[x, y], []) => Step::Binary(Expr::dot, x, y),
        ("mask", &[x, y], []) => Step::Binary(Expr::mask, x, y),
        ("concat", parts, []) => Step::Concat(parts.into()),
        ("linear", &[value], &[tensor]) => Step::Matmul { value, tensor, transposed: true },
        ("sin", &[x], []) => Step::Unary(Expr::sin, x),
        ("cos", &[x], []) => Step::Unary(Expr::cos, x),
        ("silu", &[x], []) => Step::Unary(Expr::silu, x),
        ("gelu", &[x], []) => Step::Unary(Expr::gelu, x),
        ("softplus", &[x], []) => Step::Unary(Expr::softplus, x),
        ("log1p", &[x], []) => Step::Unary(Expr::log1p, x),
        ("norm", &[x], []) => Step::Unary(Expr::norm, x),
        ("mean", &[x], []) => Step::Unary(Expr::mean, x),
        ("softmax", &[x], []) => Step::Unary(Expr::softmax, x),
        ("log_softmax", &[x], []) => Step::Unary(Expr::log_softmax, x),
        ("pow", &[x, y], []) => Step::Binary(Expr::pow, x, y),
        ("maximum", &[x, y], []) => Step::Binary(Expr::maximum, x, y),
        ("minimum", &[x, y], []) => Step::Binary(Expr::minimum, x, y),
        ("lt", &[x, y], []) => Step::Binary(Expr::lt, x, y),
        ("le", &[x, y], []) => Step::Binary(Expr::le, x, y),
        ("gt", &[x, y], []) => Step::Binary(Expr::gt, x, y),
        ("ge", &[x, y], []) => Step::Binary(Expr::ge, x, y),
        ("eq", &[x, y], []) => Step::Binary(Expr::eq, x, y),
        ("ne", &[x, y], []) => Step::Binary(Expr::ne, x, y),
        ("outer", &[x, y], []) => Step::Binary(Expr::outer, x, y),
        ("matmul_each", &[x, y], []) => Step::Binary(Expr::matmul_each, x, y),
        ("where", &[condition, x, y], []) => Step::Select([condition, x, y]),
        ("layer_norm", &[x], []) => Step::WithNumber(Expr::layer_norm, x, setting.extract()?),
        ("sum_over", &[value], []) => Step::SumOver { value, axis: setting.extract()? },
        ("narrow", &[value], []) => {
            let (start, len) = setting.extract()?;
            Step::Narrow { value, start, len }
        }
        ("lookup", [], &[tensor]) => {
            Step::Lookup { tensor, types: setting.cast::<Types>()?.get().0.clone() }
        }
        _ => return Err(PyValueError::new_err(format!("no step `{name}` has these operands"))),
    })
}

impl Task {
    /// `many:` is followed by the task of each root, with commas between them.
    fn parse(name: &str, roots: &[usize]) -> Option<Self> {
        Some(match (name, roots) {
            ("attend", &[score, message]) => Self::Attend { score, message },
            ("edges", &[value]) => Self::Edges(value),
            ("sum", &[value]) => Self::Reduce(value, Reduce::Sum),
            ("mean", &[value]) => Self::Reduce(value, Reduce::Mean),
            ("max", &[value]) => Self::Reduce(value, Reduce::Max),
            ("min", &[value]) => Self::Reduce(value, Reduce::Min),
            ("std", &[value]) => Self::Reduce(value, Reduce::Std),
            ("src", &[score]) => Self::Softmax(score, End::Src),
            ("dst", &[score]) => Self::Softmax(score, End::Dst),
            _ => {
                let names = name.strip_prefix("many:")?.split(',');
                if names.clone().count() != roots.len() {
                    return None;
                }
                let each =
                    names.zip(roots).map(|(name, &root)| match Self::parse(name, &[root])? {
                        Self::Edges(value) => Some((value, None)),
                        Self::Reduce(value, how) => Some((value, Some(how))),
                        _ => None,
                    });
                Self::Many(each.collect::<Option<_>>()?)
            }
        })
    }
}

/// The relation of a call that takes no more than one.
fn sole<'a>(op: &'static str, relations: &'a [Relation]) -> Result<&'a Relation> {
    match relations {
        [relation] => Ok(relation),
        _ => Err(Error::invalid(op, "only attention has one plan for several relations")),
    }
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
        let unknown = || PyValueError::new_err(format!("no task `{task}` has these roots"));
        let task = Task::parse(task, &roots).ok_or_else(unknown)?;
        let reads = steps.iter().flat_map(|step| &step.2).chain(views.iter().map(|view| &view.0));
        let (tensors, mut seeds) = (reads.max().map_or(0, |last| last.saturating_add(1)), 0);
        let steps = steps.iter().map(|step| parse(step, &mut seeds)).collect::<PyResult<_>>()?;
        Ok(Self { task, steps, views, tensors, seeds })
    }

    /// Whether backward reads the results.
    #[getter]
    fn reads_outputs(&self) -> bool {
        match &self.task {
            Task::Attend { .. } | Task::Softmax(..) => true,
            Task::Edges(_) => false,
            Task::Reduce(_, how) => *how == Reduce::Std,
            Task::Many(messages) => messages.iter().any(|own| own.1 == Some(Reduce::Std)),
        }
    }
}

impl Program {
    /// The result on each relation, or of each message.
    pub fn run(
        &self,
        relations: &[Relation],
        tensors: Vec<Tensor>,
        setting: Setting,
    ) -> Result<Vec<Tensor>> {
        let values = self.expressions(tensors, setting)?;
        let at = |step: usize| setting.root(&values[step]);
        let each = relations.iter();
        match self.task {
            Task::Attend { score, message } => attend_each(relations, at(score), at(message)),
            Task::Edges(value) => each.map(|own| own.apply_edges(at(value))).collect(),
            Task::Reduce(value, how) => each.map(|own| own.update_all(at(value), how)).collect(),
            Task::Softmax(score, by) => each.map(|own| own.edge_softmax(at(score), by)).collect(),
            Task::Many(ref messages) => sole("update_many", relations)?
                .update_many(messages.iter().map(|&(value, how)| (at(value), how))),
        }
    }

    /// The plan that [`run`](Self::run) follows.
    pub fn explain(
        &self,
        relations: &[Relation],
        tensors: Vec<Tensor>,
        setting: Setting,
    ) -> Result<Plan> {
        let values = self.expressions(tensors, setting)?;
        let at = |step: usize| setting.root(&values[step]);
        let sole = || sole("explain", relations);
        match self.task {
            Task::Attend { score, message } => explain_each(relations, at(score), at(message)),
            Task::Edges(value) => sole()?.explain_apply_edges(at(value)),
            Task::Reduce(value, how) => sole()?.explain_update_all(at(value), how),
            Task::Softmax(score, by) => sole()?.explain_edge_softmax(at(score), by),
            Task::Many(ref messages) => {
                sole()?.explain_update_many(messages.iter().map(|&(value, how)| (at(value), how)))
            }
        }
    }

    /// The value of each step.
    fn expressions(
        &self,
        mut tensors: Vec<Tensor>,
        Setting { seeds, .. }: Setting,
    ) -> Result<Vec<Expr>> {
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
                Step::Select([condition, x, y]) => at(condition).select(at(x), at(y)),
                Step::WithNumber(function, x, number) => function(at(x), number),
                Step::SumOver { value, axis } => at(value).sum_over(axis),
                Step::Narrow { value, start, len } => at(value).narrow_last(start, len),
                Step::Reshape(x, ref shape) => at(x).reshape(shape),
                Step::Dropout { value, probability, seed } => {
                    at(value).dropout(probability, seeds[seed])
                }
                Step::Matmul { value, tensor, transposed: false } => {
                    at(value).matmul(&tensors[tensor])
                }
                Step::Matmul { value, tensor, transposed: true } => {
                    at(value).matmul(&tensors[tensor].t()?)
                }
                Step::Lookup { tensor, ref types } => fusegraph::lookup(&tensors[tensor], types),
                Step::Concat(ref parts) => fusegraph::concat(parts.iter().map(|&part| at(part))),
            });
        }
        Ok(values)
    }
}
