//! Computes a strip with dense operations, where the visit is past a limit of the edge network.
//! 16-bit rows are widened as they are gathered.

use super::call::Values;
use super::engine::{Engine, Site, Strip};
use super::evaluate::{Context, Evaluator};
use crate::ir::network::EDGE_LIST;
use crate::ir::{Side, Sink, Term, TermId};
use crate::shape::{elements, split_last};
use crate::tensor::accumulate;
use crate::{Ids, Result, Tensor};

pub(super) struct Dense<'a> {
    site: Site<'a>,
    /// For each yield without rows, its sum so far.
    totals: Vec<Option<Tensor>>,
}

impl<'a> Dense<'a> {
    pub fn new(mut site: Site<'a>) -> Result<Self> {
        for (_, tensor) in &mut site.operands.0 {
            *tensor = tensor.contiguous()?;
        }
        site.context.dtype = site.context.dtype.wide();
        Ok(Self { totals: vec![None; site.visit.yields.len()], site })
    }
}

/// The runs of the last axis as the rows of a matrix.
fn as_matrix(values: &Tensor) -> Result<Tensor> {
    let (leading, width) = split_last(&values.shape()[1..]);
    values.reshape(&[values.shape()[0] * elements(leading), width])
}

impl Engine for Dense<'_> {
    fn compute(&mut self, strip: &Strip) -> Result<Vec<Option<Tensor>>> {
        let Site { context, visit, operands, .. } = &self.site;
        let lists: Vec<Ids> = strip.lists.iter().cloned().map(Ids::resident).collect();
        let gather = |(id, tensor): &(TermId, Tensor)| {
            let rows = match visit.terms[*id].rows() {
                Side::Node(end) => tensor.gather(&lists[end as usize])?,
                Side::Edge => tensor.gather(&lists[EDGE_LIST])?,
                Side::Shared => tensor.clone(),
            };
            Ok((*id, rows.widened()?))
        };
        let gathered = Values(operands.0.iter().map(gather).collect::<Result<_>>()?);
        let (context, edges) =
            (Context { types: &lists[EDGE_LIST + 1..], ..*context }, &lists[EDGE_LIST]);
        let mut evaluator = Evaluator::new(context, &visit.roots(), Term::is_operand, gathered)
            .on_edges(edges.len(), Some(edges));
        evaluator.compute_in_order()?;
        let each = visit.yields.iter().zip(&mut self.totals).map(|(own, total)| {
            let values = evaluator.edge_value(own.value)?;
            let part = match own.sink {
                Sink::Edges | Sink::Fold(..) => return values.contiguous().map(Some),
                Sink::Total => values.sum(0)?,
                Sink::Outer(right) => {
                    as_matrix(&values)?.t()?.matmul(&as_matrix(&evaluator.edge_value(right)?)?)?
                }
            };
            accumulate(total, part).map(|()| None)
        });
        each.collect()
    }

    fn total(&mut self, index: usize) -> Result<Tensor> {
        let Site { context, visit, .. } = &self.site;
        let shape = visit.shape_of(visit.yields[index].result);
        self.totals[index]
            .take()
            .map_or_else(|| Tensor::zeros(shape, context.dtype, context.device), Ok)
    }
}
