//! Decides how a message runs: a pure function from a request to a plan, which is plain data.
//!
//! `rewrite` moves products towards the nodes. `stages` then cuts the call into passes that each
//! have a route: one fused kernel (`fusion`, `passes`), which dense `tiles` may replace, or chunks
//! of edges. `describe` turns terms into text, and `cache` keeps the plans.

mod cache;
mod describe;
mod fusion;
mod goal;
mod passes;
mod plan;
mod rewrite;
mod stages;
mod tiles;

pub(crate) use cache::cached_plan;
pub(crate) use describe::Describer;
pub(crate) use goal::{Goal, Request, Task};
pub(crate) use passes::{Fills, Pass, Role};
pub(crate) use plan::{Fused, Plan, Route, Stage};
pub(crate) use tiles::TileRoute;
