//! One message-passing call: checked, rewritten, and sent down the right path.

use smallvec::SmallVec;

use super::dense::{self, Evaluator};
use super::kernel::Kernel;
use super::terms::{Form, Term, TermId, Terms};
use super::{Expr, chunked, fused, tiled};
use crate::backend::calls::Fold;
use crate::plan::{Op, Side};
use crate::shape::{self, Shape, elements};
use crate::{DType, Device, End, Error, Relation, Result, Tensor};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Task {
    /// The value of each edge.
    Edges,
    /// The values folded at each destination. The control, if any, says which edges count.
    Reduce(Fold),
    /// The softmax of the values over the edges at one end.
    Softmax(End),
    /// The values summed at each destination under the softmax of the control.
    Attend,
}

impl Task {
    /// The end by which edges are grouped.
    pub fn end(self) -> End {
        if let Self::Softmax(end) = self { end } else { End::Dst }
    }
}

#[derive(Clone)]
pub(super) struct Job {
    pub task: Task,
    pub terms: Terms,
    pub value: TermId,
    pub control: Option<TermId>,
    /// Of one row of the result.
    pub shape: Shape,
    pub dtype: DType,
    pub device: Device,
}

/// Whether a term reaches the edges as a tensor: it is one already, or it is hoisted.
pub(super) fn is_operand(term: &Term) -> bool {
    match term.form {
        Form::Constant(_) => false,
        Form::Read(..) => true,
        _ => term.is_node_level(),
    }
}

impl Job {
    /// The call as it was written.
    pub fn new(op: &'static str, task: Task, value: &Expr, control: Option<&Expr>) -> Result<Self> {
        let mut terms = Terms::new(op);
        let control = control.map(|control| terms.lower(control)).transpose()?;
        let value = terms.lower(value)?;
        [Some(value), control.filter(|_| task == Task::Attend)]
            .into_iter()
            .flatten()
            .try_for_each(|id| terms.require_real(id))?;
        let (score, message) =
            (control.map_or(&[][..], |id| &terms[id].shape), &terms[value].shape);
        // `[heads]` would line up with the width of `[heads, width]`.
        if task == Task::Attend && score.len() < message.len() && score.last() > Some(&1) {
            let problem = format!(
                "a score of shape {score:?} has fewer axes than its message of shape {message:?}; \
                 give a score for each head the shape [heads, 1]"
            );
            return Err(Error::shape(op, problem));
        }
        let shape = shape::broadcast(op, score, message)?;
        let (dtype, device) = terms.placement()?;
        Ok(Self { task, terms, value, control, shape, dtype, device })
    }

    pub fn rewritten(mut self) -> Result<Self> {
        self.value = match self.task {
            Task::Softmax(end) => self.terms.rewrite_score(self.value, end)?,
            _ => self.terms.rewrite(self.value)?,
        };
        self.control = match self.task {
            Task::Attend => {
                self.control.map(|id| self.terms.rewrite_score(id, End::Dst)).transpose()?
            }
            _ => self.control,
        };
        Ok(self)
    }

    pub fn roots(&self) -> SmallVec<[TermId; 2]> {
        self.control.into_iter().chain([self.value]).collect()
    }

    /// The terms that are computed for each edge, or that such terms read, in order.
    pub fn edge_terms(&self) -> impl Iterator<Item = TermId> + Clone + use<> {
        let uses = self.terms.uses(&self.roots(), is_operand);
        (0..uses.len()).filter(move |&id| uses[id] > 0)
    }

    pub fn operands(&self) -> SmallVec<[TermId; 8]> {
        self.edge_terms().filter(|&id| is_operand(&self.terms[id])).collect()
    }

    pub fn side(&self, operand: TermId) -> Side {
        self.terms[operand].side.unwrap_or(Side::Edge)
    }

    /// Computes the operands, once for each node.
    pub fn hoist(&self) -> Result<Hoisted> {
        let operands = self.operands();
        let mut evaluator = Evaluator::on_nodes(self, &operands);
        operands.iter().map(|&id| Ok((id, evaluator.value(id)?.contiguous()?))).collect()
    }

    /// The result on each relation. Hoisted values are computed once for all of them.
    pub fn run(self, relations: &[&Relation]) -> Result<Vec<Tensor>> {
        relations.iter().try_for_each(|relation| self.terms.check_rows(relation))?;
        if relations.iter().any(|relation| relation.materialized) {
            return relations.iter().map(|relation| dense::materialized(&self, relation)).collect();
        }
        let job = self.rewritten()?;
        let hoisted = job.hoist()?;
        let Some(kernel) = Kernel::new(&job) else {
            return relations.iter().map(|relation| job.run_in_parts(relation, &hoisted)).collect();
        };
        let gathered = |relation: &Relation| Ok(fused::run(&kernel, relation, &hoisted)?.0);
        match tiled::plan(&job, relations)? {
            Some(tiles) => tiles.run(&job, &hoisted, gathered),
            None => relations.iter().map(|relation| gathered(relation)).collect(),
        }
    }

    pub fn run_one(self, relation: &Relation) -> Result<Tensor> {
        let op = self.terms.op;
        self.run(&[relation])?.pop().ok_or_else(|| Error::invalid(op, "there is no relation"))
    }

    /// A job with this one's terms and other roots.
    pub fn part(&self, task: Task, value: TermId, control: Option<TermId>) -> Self {
        let shape =
            if control.is_some() { self.shape.clone() } else { self.terms[value].shape.clone() };
        Self { task, value, control, shape, ..self.clone() }
    }

    /// Runs a job that no single kernel covers. Scores are stored for each edge, which is a few
    /// numbers; wide values exist only a chunk at a time.
    fn run_in_parts(&self, relation: &Relation, hoisted: &Hoisted) -> Result<Tensor> {
        if relation.topology.is_complete() {
            let problem = "a complete relation runs only messages that fuse into one kernel; `explain` shows what does not";
            return Err(Error::invalid(self.terms.op, problem));
        }
        let (mut job, mut hoisted) = (self.clone(), hoisted.clone());
        let run = |job: &Self, hoisted: &Hoisted| match Kernel::new(job) {
            Some(kernel) => Ok(fused::run(&kernel, relation, hoisted)?.0),
            None => chunked::run(job, relation, hoisted),
        };
        let store = |job: &mut Self, hoisted: &mut Hoisted, values: Tensor| {
            let id = job.terms.read(Side::Edge, &values)?;
            hoisted.push((id, values));
            Ok::<_, Error>(id)
        };
        let score = match self.task {
            Task::Edges | Task::Reduce(_) => return chunked::run(self, relation, &hoisted),
            Task::Softmax(_) | Task::Attend => self.control.unwrap_or(self.value),
        };
        let scores = run(&job.part(Task::Edges, score, None), &hoisted)?;
        let score = store(&mut job, &mut hoisted, scores.clone())?;
        let attend = job.part(Task::Attend, self.value, Some(score));
        if self.task == Task::Attend && Kernel::new(&attend).is_some() {
            return run(&attend, &hoisted);
        }
        let softmax = job.part(Task::Softmax(self.task.end()), score, None);
        let weights = if elements(&softmax.shape) == 0 { scores } else { run(&softmax, &hoisted)? };
        if self.task != Task::Attend {
            return Ok(weights);
        }
        let weights = store(&mut job, &mut hoisted, weights)?;
        let weighted = job.terms.map(Op::Mul, &[weights, self.value])?;
        run(&job.part(Task::Reduce(Fold::Sum), weighted, None), &hoisted)
    }
}

/// The tensor of each operand: row-major, with a leading axis of rows.
pub(super) type Hoisted = Vec<(TermId, Tensor)>;

pub(super) fn tensor_of(hoisted: &Hoisted, id: TermId) -> Result<&Tensor> {
    let found = hoisted.iter().find(|operand| operand.0 == id);
    found
        .map(|operand| &operand.1)
        .ok_or_else(|| Error::invalid("plan", "an operand was not computed"))
}
