//! What computes the values of a strip: an edge network, or dense operations.

use super::call::Values;
use super::evaluate::Context;
use crate::backend::IdList;
use crate::ir::Visit;
use crate::{Result, Tensor};

/// A visit with all that its strips have in common.
pub(super) struct Site<'a> {
    pub context: Context<'a>,
    pub visit: &'a Visit,
    /// The terms that reach the edges as tensors.
    pub operands: Values,
    /// For each yield that has rows, its result.
    pub rows: Vec<Option<Tensor>>,
    /// The most edges in a strip.
    pub len: usize,
}

/// Some edges that are consecutive by destination.
pub(super) struct Strip {
    /// Their sources, their destinations, their own ids, and then their types.
    pub lists: Vec<IdList>,
}

pub(super) trait Engine {
    /// For each yield, the row-major values that are still to be folded into its rows.
    fn compute(&mut self, strip: &Strip) -> Result<Vec<Option<Tensor>>>;

    /// The result of a yield that has no rows, after the last strip.
    fn total(&mut self, index: usize) -> Result<Tensor>;
}
