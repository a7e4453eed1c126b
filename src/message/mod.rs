//! Messages as expressions, and the planner that runs them.
//!
//! An expression is lowered to `terms`, and `rewrite` moves products towards the nodes. A `job`
//! computes once for each node what depends on one endpoint, and runs the rest as dense tiles
//! (`tiled`), as one fused `kernel`, or in bounded chunks of edges (`chunked`).

mod bound;
pub mod builtin;
mod chunked;
mod dense;
mod explain;
mod expr;
mod fused;
mod job;
mod kernel;
mod merged;
mod multi;
mod readout;
mod rewrite;
mod run;
mod terms;
mod tiled;

pub use explain::Plan;
pub use expr::{Expr, concat, e, shared, u, v};
pub use multi::{Cross, multi_attend, multi_edge_softmax, multi_update_all};
pub use run::{Reduce, attend_each};
