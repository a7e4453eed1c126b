//! What a message computes, as data that knows no device and no tensor.
//!
//! A call becomes `terms`, a flat list with shapes. The part that runs on each edge becomes a
//! `formula`, which `backward` differentiates, and a formula becomes a `program` for a back end.
//! What no such program can do becomes a `visit`, and then a `network`, which `phases` lays out.

mod backward;
mod derivative;
mod formula;
pub(crate) mod network;
mod op;
mod phases;
mod program;
mod reduce;
mod side;
mod terms;
mod visit;

pub(crate) use backward::{Seed, backward};
pub(crate) use derivative::Algebra;
pub(crate) use formula::{Formula, Operand, Value};
pub(crate) use op::{Op, operations};
pub(crate) use phases::{Effect, Phases, Segment};
pub(crate) use program::{
    MAX_CONSTANTS, MAX_INPUTS, MAX_OUTPUTS, MAX_WIDTHS, Mode, Node, Output, Place, Program, Step,
    Storage, Target,
};
pub use reduce::Reduce;
pub use side::End;
pub(crate) use side::Side;
pub(crate) use terms::{Form, Read, Term, TermId, Terms};
pub(crate) use visit::{Key, Sink, Visit, Yield};
