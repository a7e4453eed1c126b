//! What a fused kernel computes, independent of any device: element-wise operations with their
//! derivatives, and programs over the edges of a row.

mod formula;
mod gradient;
mod op;
mod program;

pub(crate) use formula::{Formula, Operand, Side, Storage, Value};
pub(crate) use gradient::{Seed, backward};
pub(crate) use op::{Algebra, Op};
pub(crate) use program::{
    Input, MAX_CONSTANTS, MAX_INPUTS, MAX_OUTPUTS, MAX_WIDTHS, Mode, Node, Output, Place, Program,
    Step, Target,
};
