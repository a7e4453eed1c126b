//! Says how a message would run, without running it.

use std::fmt;

use super::chunked::chunk_len;
use super::job::{Job, Task, is_operand};
use super::kernel::Kernel;
use super::run::attention;
use super::terms::{Form, TermId};
use super::{Expr, tiled};
use crate::backend::calls::Fold;
use crate::error::format_bytes;
use crate::plan::{Op, Side};
use crate::shape::{elements, with_rows};
use crate::{End, Relation, Result};

/// How a message runs, from [`Relation::explain`]. Print it to read the plan.
#[derive(Clone, Debug)]
pub struct Plan {
    lines: Vec<(&'static str, String)>,
    fused_bytes: u64,
    materialized_bytes: u64,
}

impl Plan {
    /// About how much a forward pass allocates: the result, hoisted values and scratch. The
    /// inputs and the graph are not counted.
    pub fn fused_bytes(&self) -> u64 {
        self.fused_bytes
    }

    /// The same on [`Relation::materialized`], with every per-edge tensor kept as for training.
    pub fn materialized_bytes(&self) -> u64 {
        self.materialized_bytes
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(label, text)| writeln!(f, "{label:<8} {text}"))?;
        write!(
            f,
            "{:<8} {} fused, {} materialized",
            "memory",
            format_bytes(self.fused_bytes),
            format_bytes(self.materialized_bytes)
        )
    }
}

impl Relation {
    /// The plan of [`attend`](Self::attend), or without a score, of a sum by
    /// [`update_all`](Self::update_all): what is hoisted to the nodes, which kernel runs, and the
    /// memory needed.
    pub fn explain(&self, score: Option<Expr>, message: Expr) -> Result<Plan> {
        let written = match score {
            Some(score) => attention(score, &message)?,
            None => {
                let (value, keep) = message.unmasked();
                let value = keep.into_iter().fold(value, |value, keep| value.keep_or(keep, 0.0));
                Job::new("explain", Task::Reduce(Fold::Sum), &value, None)?
            }
        };
        written.terms.check_rows(self)?;
        let job = written.clone().rewritten()?;
        let size = |rows: usize, shape: &[usize]| {
            (elements(&with_rows(rows, shape)) as u64).saturating_mul(job.dtype.size() as u64)
        };
        let (edges, result) = (self.num_edges(), size(self.num_dst(), &job.shape));
        let score_shape = job.control.map(|score| &job.terms[score].shape[..]);

        let mut plan = Plan {
            lines: vec![("relation", format!("{self}, {edges} edges"))],
            fused_bytes: result,
            materialized_bytes: result,
        };
        let hoisted = job.operands().into_iter().filter(|&id| !job.terms[id].args.is_empty());
        for id in hoisted {
            let (rows, place) = match job.side(id) {
                Side::Node(End::Src) => (self.num_src(), "for each source"),
                Side::Node(End::Dst) => (self.num_dst(), "for each destination"),
                _ => (1, "in all"),
            };
            plan.fused_bytes += size(rows, &job.terms[id].shape);
            plan.lines.push((
                "hoisted",
                format!("t{id} = {}, once {place}", describe(&job, id, Some(id), 0)),
            ));
        }
        plan.lines.extend(job.control.map(|score| ("score", describe(&job, score, None, 0))));
        plan.lines.push(("message", describe(&job, job.value, None, 0)));

        let (kernel, scratch) = match (Kernel::new(&job), tiled::plan(&job, &[self])?) {
            (Some(kernel), Some(tiles)) => {
                let tiling = &tiles.work.tiling;
                let rest = tiling.rest.iter().flatten().map(|rest| rest.num_edges()).sum::<usize>();
                (
                    format!(
                        "dense tiles: {} blocks, and a fused gather for {rest} edges",
                        tiling.tiles.len()
                    ),
                    size(2 * tiling.cells, &[kernel.heads]),
                )
            }
            (Some(kernel), None) => {
                let text = format!(
                    "fused gather: {} heads, widths {:?}",
                    kernel.heads, kernel.formula.widths
                );
                (text, score_shape.map_or(0, |_| size(self.num_dst(), &[kernel.heads, 4])))
            }
            (None, _) => {
                let chunk = chunk_len(&job).min(edges);
                let values =
                    job.edge_terms().filter(|&id| job.terms[id].side != Some(Side::Shared));
                let scratch = values.map(|id| size(chunk, &job.terms[id].shape)).sum::<u64>();
                (
                    format!("chunks of {chunk} edges, recomputed in backward"),
                    scratch + score_shape.map_or(0, |shape| size(edges, shape)),
                )
            }
        };
        plan.lines.push(("kernel", kernel));
        plan.fused_bytes += scratch;

        let per_edge = (0..written.terms.len()).map(|id| &written.terms[id]).filter(|term| {
            term.side != Some(Side::Shared)
                && !matches!(term.form, Form::Read(Side::Edge, _) | Form::Reshape)
        });
        // The softmax keeps about four more tensors of scores, and then there are the weighted messages.
        let softmax =
            score_shape.into_iter().flat_map(|shape| [shape, shape, shape, shape, &job.shape]);
        let shapes = per_edge.map(|term| &term.shape[..]).chain(softmax);
        plan.materialized_bytes =
            shapes.fold(result, |total, shape| total.saturating_add(size(edges, shape)));
        Ok(plan)
    }
}

/// A term as text. Hoisted terms are named, except within `opened`.
fn describe(job: &Job, id: TermId, opened: Option<TermId>, depth: usize) -> String {
    let term = &job.terms[id];
    if depth > 10 || (opened.is_none() && is_operand(term) && !term.args.is_empty()) {
        return format!("t{id}");
    }
    let args: Vec<String> =
        term.args.iter().map(|&arg| describe(job, arg, opened, depth + 1)).collect();
    let name = match &term.form {
        Form::Read(side, _) => {
            let name = match side {
                Side::Node(End::Src) => "u",
                Side::Node(End::Dst) => "v",
                Side::Edge => "e",
                Side::Shared => "shared",
            };
            return format!("{name}{:?}", term.shape);
        }
        Form::Constant(value) => return value.to_string(),
        Form::Keep(dropout) => return format!("dropout({})", dropout.probability),
        Form::Map(op @ (Op::Add | Op::Sub | Op::Mul | Op::Div)) => {
            return format!(
                "({} {} {})",
                args[0],
                ['+', '-', '*', '/'][*op as usize - Op::Add as usize],
                args[1]
            );
        }
        Form::Map(op) => op.name(),
        Form::Sum => "sum",
        Form::Matmul => "matmul",
        Form::Concat => "concat",
        Form::Reshape => "reshape",
        Form::Slice(_) => "slice",
    };
    format!("{name}({})", args.join(", "))
}
