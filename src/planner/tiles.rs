//! Recognises the attention that dense tiles can run.

use super::goal::{Goal, Request, Task};
use crate::DType;
use crate::ir::{End, Form, Op, Side, TermId, Terms};
use crate::shape::split_last;

/// Below this width, a gather is as fast.
const MIN_WIDTH: usize = 16;

/// `attend(scale * keys . queries, values)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TileRoute {
    /// The queries, keys and values.
    pub operands: [TermId; 3],
    pub scale: f64,
}

impl TileRoute {
    /// The error says why tiles cannot run the goal on any graph.
    pub(super) fn new(terms: &Terms, goal: &Goal, request: &Request) -> Result<Self, &'static str> {
        let score = goal.control.filter(|_| goal.task == Task::Attend);
        let score = score.ok_or("tiles run only `attend`")?;
        let (scale, queries, keys) =
            scaled_dot(terms, score).ok_or("the score is not a scaled dot product")?;
        let operands = [queries, keys, goal.value];
        let fit = operands.iter().zip([End::Dst, End::Src, End::Src]).all(|(&id, end)| {
            terms[id].side == Some(Side::Node(end))
                && split_last(&terms[id].shape).0 == split_last(&goal.shape).0
        });
        let obstacles = [
            (
                !fit,
                "tiles take a destination's query, and a source's key and message, for each head",
            ),
            (operands.iter().any(|&id| terms[id].width() < MIN_WIDTH), "tiles need a width of 16"),
            (request.dtype == DType::F64, "tiles compute in f32"),
            (request.complete, "the relation is complete"),
            (!request.capabilities.tiles, "the device has no tile kernels"),
        ];
        let obstacle = obstacles.into_iter().find(|obstacle| obstacle.0);
        obstacle.map_or(Ok(Self { operands, scale }), |obstacle| Err(obstacle.1))
    }
}

/// The factor of a scaled dot product, and its operands with the destination's first.
fn scaled_dot(terms: &Terms, id: TermId) -> Option<(f64, TermId, TermId)> {
    let scaled = |inner, factor: Option<f64>| {
        let factor = factor?;
        scaled_dot(terms, inner).map(|(scale, queries, keys)| (scale * factor, queries, keys))
    };
    match (terms[id].form, &terms[id].args[..]) {
        (Form::Map(Op::Mul), &[a, b]) => {
            scaled(b, terms[a].number()).or_else(|| scaled(a, terms[b].number()))
        }
        (Form::Map(Op::Div), &[a, b]) => scaled(a, terms[b].number().map(f64::recip)),
        (Form::Sum, &[product]) => match (terms[product].form, &terms[product].args[..]) {
            (Form::Map(Op::Mul), &[a, b]) if terms[a].rows() == Side::Node(End::Dst) => {
                Some((1.0, a, b))
            }
            (Form::Map(Op::Mul), &[a, b]) => Some((1.0, b, a)),
            _ => None,
        },
        _ => None,
    }
}
