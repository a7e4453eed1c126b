//! Fits a goal to what a fused kernel can do: independent heads, each with scalars and vectors.

use smallvec::SmallVec;

use super::goal::{Goal, Task};
use crate::ir::{
    Form, Formula, MAX_CONSTANTS, MAX_OUTPUTS, MAX_WIDTHS, Operand, Side, Step, Storage, TermId,
    Terms, Value,
};
use crate::shape::{Shape, elements, padded};

/// Wider vectors do not fit the registers and local memory of a GPU's lanes.
const MAX_VECTOR: usize = 8192;
/// Constants that derivatives may add.
const SPARE_CONSTANTS: usize = 6;
const MAX_NODES: usize = 256;

/// How a term becomes an operand.
#[derive(Debug)]
pub(crate) struct Binding {
    pub term: TermId,
    pub tracked: bool,
    /// The row shape to broadcast it to first, if only some of its head axes are 1.
    pub expand: Option<Shape>,
}

#[derive(Default)]
pub(super) struct Fusion {
    pub formula: Formula,
    /// One for each of the formula's operands.
    pub bindings: Vec<Binding>,
    pub value: Value,
    pub control: Option<Value>,
    pub heads: usize,
    pub dropout: Option<usize>,
}

fn require(holds: bool, limit: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(limit()) }
}

impl Fusion {
    /// The error names the limit that the goal is past.
    pub fn new(terms: &Terms, goal: &Goal) -> Result<Self, String> {
        let ids = terms.on_edges(&goal.roots());
        require(ids.iter().all(|&id| elements(&terms[id].shape) > 0), || {
            "the values are empty".into()
        })?;
        // The first `split` axes are heads, and the others are a head's vector.
        let rank = goal.shape.len().max(1);
        let sums = ids.iter().any(|&id| terms[id].form == Form::Sum && !terms[id].is_operand());
        let attempt = |split| Self::with_heads(terms, goal, &ids, rank, split);
        let first = attempt(if sums { rank - 1 } else { 0 });
        (1..=if sums { 0 } else { rank })
            .fold(first, |found, split| found.or_else(|because| attempt(split).or(Err(because))))
    }

    fn with_heads(
        terms: &Terms,
        goal: &Goal,
        ids: &[TermId],
        rank: usize,
        split: usize,
    ) -> Result<Self, String> {
        let whole = padded(&goal.shape, rank);
        let mut fusion = Self { heads: elements(&whole[..split]), ..Self::default() };
        let mut values: Vec<Value> = vec![0; terms.len()];
        let unfused = |what| Err(format!("a fused kernel has no {what} on the edges"));
        // The operation that stops fusion tells more than a shape that follows from it.
        for term in ids.iter().map(|&id| &terms[id]).filter(|term| !term.is_operand()) {
            match term.form {
                Form::Matmul => return unfused("matrix product"),
                Form::SumOver(_) => return unfused("sum over an inner axis"),
                Form::Shift => return unfused("softmax of a vector"),
                Form::Lookup(_) => return unfused("table to look up"),
                Form::Concat => return unfused("concatenation"),
                Form::Won => return unfused("winner to test"),
                Form::Reshape
                | Form::Slice { .. }
                | Form::Pad { .. }
                | Form::Expand
                | Form::Transpose => {
                    return unfused("change of shape");
                }
                Form::Constant(_) | Form::Map(_) | Form::Sum | Form::Keep(_) => {}
                Form::Read(_) | Form::InverseDegree | Form::Stored { .. } => {}
            }
        }
        for &id in ids {
            let (term, formula) = (&terms[id], &mut fusion.formula);
            let shape = padded(&term.shape, rank);
            let (heads, width) = (elements(&shape[..split]), elements(&shape[split..]));
            require(width == 1 || split + 1 >= rank || shape[split..] == whole[split..], || {
                format!("shape {:?} does not divide into the heads of {whole:?}", term.shape)
            })?;
            let args: SmallVec<[Value; 3]> = term.args.iter().map(|&arg| values[arg]).collect();
            values[id] = if term.is_operand() {
                let (side, partial) = (term.rows(), heads > 1 && heads < fusion.heads);
                let copied = partial || (heads < fusion.heads && term.tracked);
                require(side != Side::Edge || width == 1 || !copied, || {
                    "an edge's vector, or its gradient, would be copied for each head".into()
                })?;
                let expand = partial
                    .then(|| whole[..split].iter().chain(&shape[split..]).copied().collect());
                fusion.bindings.push(Binding { term: id, tracked: term.tracked, expand });
                let storage = if term.is_flags() { Storage::Bytes } else { Storage::Real };
                let per_head = heads > 1 || fusion.heads == 1;
                formula.read(Operand { side, storage, per_head, width })
            } else if let Some(number) = term.number() {
                formula.parameter(number)
            } else if let Form::Map(op) = term.form {
                formula.map(op, &args)
            } else if let Form::Keep(dropout) = term.form {
                require(heads == fusion.heads && width == 1 && fusion.dropout.is_none(), || {
                    "a fused kernel draws one dropout, with a factor for each head".into()
                })?;
                fusion.dropout = Some(dropout);
                formula.push(Step::Keep, 0)
            } else {
                formula.sum(args[0])
            };
            require(formula.widths.len() <= MAX_WIDTHS, || {
                format!("a fused kernel has at most {} vector widths", MAX_WIDTHS - 1)
            })?;
            require(formula.nodes.len() <= MAX_NODES, || {
                format!("a fused kernel has at most {MAX_NODES} steps")
            })?;
        }
        (fusion.value, fusion.control) = (values[goal.value], goal.control.map(|id| values[id]));
        fusion.check_limits(goal.task).map(|()| fusion)
    }

    fn check_limits(&self, task: Task) -> Result<(), String> {
        let formula = &self.formula;
        let scalar = if matches!(task, Task::Softmax(_)) { Some(self.value) } else { self.control };
        require(scalar.is_none_or(|node| formula.width(node) == 0), || {
            "a fused kernel takes one score or mask value for each head".into()
        })?;
        require(formula.operands.len() <= MAX_OUTPUTS, || {
            format!("a fused kernel reads at most {MAX_OUTPUTS} tensors")
        })?;
        require(formula.constants.len() + SPARE_CONSTANTS <= MAX_CONSTANTS, || {
            format!("a fused kernel holds at most {} numbers", MAX_CONSTANTS - SPARE_CONSTANTS)
        })?;
        // Without scalars that vary, no step of either direction couples the columns.
        let columns_only = !matches!(task, Task::Softmax(_) | Task::Attend)
            && formula.operands.iter().all(|operand| operand.width > 1)
            && formula.nodes.iter().all(|node| !matches!(node.step, Step::Sum(_)));
        let widest = formula.widths.iter().copied().max().unwrap_or(1);
        require(widest <= MAX_VECTOR || columns_only, || {
            format!("a fused kernel sums or scales vectors of at most {MAX_VECTOR} elements")
        })?;
        require(self.heads.saturating_mul(widest.max(4)) < 1 << 31, || {
            "a row of a fused kernel has fewer than 2^31 elements".into()
        })
    }
}
