//! Fits a job to what a fused kernel can do: independent heads, each with scalars and vectors.

use super::job::{Job, Task, is_operand};
use super::terms::{Form, TermId};
use crate::backend::calls::Fold;
use crate::plan::{
    Formula, MAX_CONSTANTS, MAX_OUTPUTS, MAX_WIDTHS, Operand, Side, Step, Storage, Value,
};
use crate::shape::{Shape, elements, padded};
use crate::tensor::Dropout;
use crate::{DType, Device};

/// Wider vectors do not fit the registers and local memory of a GPU's lanes.
const MAX_VECTOR: usize = 8192;
/// Constants that derivatives may add.
const SPARE_CONSTANTS: usize = 6;

/// How a term becomes an operand.
pub(super) struct Binding {
    pub term: TermId,
    /// The row shape to broadcast it to first, if only some of its head axes are 1.
    pub expand: Option<Shape>,
}

pub(super) struct Kernel {
    pub op: &'static str,
    pub task: Task,
    pub formula: Formula,
    /// One for each of the formula's operands.
    pub bindings: Vec<Binding>,
    pub value: Value,
    pub control: Option<Value>,
    pub heads: usize,
    pub dropout: Option<Dropout>,
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
}

impl Kernel {
    /// `None` if the job does not fit.
    pub fn new(job: &Job) -> Option<Self> {
        let terms = job.edge_terms();
        let inner = || terms.clone().map(|id| &job.terms[id]).filter(|term| !is_operand(term));
        let fits = |form: &Form| {
            matches!(form, Form::Constant(_) | Form::Map(_) | Form::Sum | Form::Keep(_))
        };
        if !inner().all(|term| fits(&term.form))
            || terms.clone().any(|id| elements(&job.terms[id].shape) == 0)
        {
            return None;
        }
        // The first `split` axes are heads, and the others are a head's vector.
        let rank = job.shape.len().max(1);
        let splits = if inner().any(|term| matches!(term.form, Form::Sum)) {
            rank - 1..rank
        } else {
            0..rank + 1
        };
        splits.into_iter().find_map(|split| Self::with_heads(job, terms.clone(), rank, split))
    }

    fn with_heads(
        job: &Job,
        terms: impl Iterator<Item = TermId>,
        rank: usize,
        split: usize,
    ) -> Option<Self> {
        let whole = padded(&job.shape, rank);
        let mut kernel = Self {
            op: job.terms.op,
            task: job.task,
            formula: Formula::default(),
            bindings: Vec::new(),
            value: 0,
            control: None,
            heads: elements(&whole[..split]),
            dropout: None,
            shape: job.shape.clone(),
            dtype: job.dtype,
            device: job.device.clone(),
        };
        let mut values: Vec<Value> = vec![0; job.terms.len()];
        for id in terms {
            let (term, formula) = (&job.terms[id], &mut kernel.formula);
            let shape = padded(&term.shape, rank);
            let (heads, width) = (elements(&shape[..split]), elements(&shape[split..]));
            if width > 1 && split + 1 < rank && shape[split..] != whole[split..] {
                return None;
            }
            let args: smallvec::SmallVec<[Value; 3]> =
                term.args.iter().map(|&arg| values[arg]).collect();
            values[id] = match &term.form {
                _ if is_operand(term) => {
                    let (side, partial) = (job.side(id), heads > 1 && heads < kernel.heads);
                    // Copying it for each head, or its gradient, would be a wide tensor on edges.
                    let tracked =
                        matches!(&term.form, Form::Read(_, tensor) if tensor.is_tracked());
                    if side == Side::Edge
                        && width > 1
                        && (partial || (heads < kernel.heads && tracked))
                    {
                        return None;
                    }
                    let expand = partial
                        .then(|| whole[..split].iter().chain(&shape[split..]).copied().collect());
                    kernel.bindings.push(Binding { term: id, expand });
                    let storage = if term.is_flags() { Storage::Bytes } else { Storage::Real };
                    formula.read(Operand {
                        side,
                        storage,
                        per_head: heads > 1 || kernel.heads == 1,
                        width,
                    })
                }
                Form::Constant(value) => formula.parameter(*value),
                Form::Map(op) => formula.map(*op, &args),
                Form::Sum => formula.sum(args[0]),
                Form::Keep(dropout)
                    if heads == kernel.heads && width == 1 && kernel.dropout.is_none() =>
                {
                    kernel.dropout = Some(dropout.clone());
                    formula.push(Step::Keep, 0)
                }
                _ => return None,
            };
            if formula.widths.len() > MAX_WIDTHS || formula.nodes.len() > 256 {
                return None;
            }
        }
        (kernel.value, kernel.control) = (values[job.value], job.control.map(|id| values[id]));
        kernel.is_within_limits().then_some(kernel)
    }

    fn is_within_limits(&self) -> bool {
        let formula = &self.formula;
        let scalar =
            if matches!(self.task, Task::Softmax(_)) { Some(self.value) } else { self.control };
        // Without scalars that vary, no step of either direction couples the columns.
        let columns_only = matches!(self.task, Task::Edges | Task::Reduce(_))
            && formula.operands.iter().all(|operand| operand.width > 1)
            && formula.nodes.iter().all(|node| !matches!(node.step, Step::Sum(_)));
        let widest = formula.widths.iter().copied().max().unwrap_or(1);
        scalar.is_none_or(|node| formula.width(node) == 0)
            && formula.operands.len() <= MAX_OUTPUTS
            && formula.constants.len() + SPARE_CONSTANTS <= MAX_CONSTANTS
            && (widest <= MAX_VECTOR || columns_only)
            && self.heads.saturating_mul(widest.max(4)) < 1 << 31
    }

    pub fn is_extremum(&self) -> bool {
        matches!(self.task, Task::Reduce(Fold::Max | Fold::Min))
    }
}
