//! Reverse-mode differentiation of a formula.

use super::derivative::Algebra;
use super::formula::{Formula, Value};
use super::op::Op;
use super::program::Step;
use crate::Result;

/// The gradient that arrives at a value from outside.
pub(crate) struct Seed {
    pub value: Value,
    pub gradient: Value,
}

/// Extends `formula` with one edge's contribution to the gradient of each `wanted` operand.
///
/// The gradient of a vector may be a scalar, which stands for that number in every position.
/// If `masked`, a zero gradient stays zero against any slope, so that masked values give nothing.
pub(crate) fn backward(
    formula: &mut Formula,
    seeds: &[Seed],
    wanted: &[bool],
    masked: bool,
) -> Result<Vec<Option<Value>>> {
    let count = seeds.iter().map(|seed| usize::from(seed.value) + 1).max().unwrap_or(0);
    let mut matters = Vec::with_capacity(count);
    for node in &formula.nodes[..count] {
        matters.push(match node.step {
            Step::Load(operand) => wanted.get(usize::from(operand)) == Some(&true),
            step => step.reads().iter().any(|&arg| matters[usize::from(arg)]),
        });
    }
    let mut gradients = vec![None; count];
    for seed in seeds {
        add(formula, &mut gradients[usize::from(seed.value)], seed.gradient);
    }
    let mut results = vec![None; wanted.len()];
    for index in (0..count).rev().filter(|&index| matters[index]) {
        let Some(gradient) = gradients[index] else { continue };
        let node = formula.nodes[index];
        match node.step {
            Step::Load(operand) => results[usize::from(operand)] = Some(gradient),
            Step::Sum(arg) => add(formula, &mut gradients[usize::from(arg)], gradient),
            Step::Map(op, args) => {
                for (which, &arg) in node.step.reads().iter().enumerate() {
                    if !matters[usize::from(arg)] {
                        continue;
                    }
                    let (grad, result) = ((&gradient, masked.then_some(&gradient)), index as Value);
                    let part = op.gated_gradient(formula, which, grad, &args, &result)?;
                    let Some(mut part) = part else { continue };
                    if formula.width(arg) != node.width {
                        part = undo_broadcast(formula, part, node.width);
                    }
                    add(formula, &mut gradients[usize::from(arg)], part);
                }
            }
            Step::Stat(..) | Step::Won(_) | Step::Keep | Step::Constant(_) => {}
        }
    }
    Ok(results)
}

fn add(formula: &mut Formula, total: &mut Option<Value>, part: Value) {
    *total = Some(total.map_or(part, |earlier| formula.map(Op::Add, &[earlier, part])));
}

fn undo_broadcast(formula: &mut Formula, gradient: Value, width: u8) -> Value {
    if formula.width(gradient) != 0 {
        return formula.sum(gradient);
    }
    let positions = formula.constant(formula.widths[usize::from(width)] as f64);
    formula.map(Op::Mul, &[gradient, positions])
}
