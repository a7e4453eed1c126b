//! Messages as expressions, and the calls that run them.

pub mod builtin;
mod calls;
mod explain;
mod expr;
mod functions;
mod lower;
mod merged;
mod multi;
mod readout;

pub use calls::attend_each;
pub use explain::explain_each;
pub use expr::{Expr, concat, e, lookup, shared, u, v};
pub use multi::{Cross, multi_attend, multi_edge_softmax, multi_update_all};
