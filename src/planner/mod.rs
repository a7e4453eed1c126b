//! Decides how a message runs: a pure function from a request to a plan, which is plain data.
//!
//! `rewrite` moves products towards the nodes, and `stages` cuts the call into visits to the edges.
//! `routes` gives each a route: one fused kernel (`fusion`, `passes`), which dense `tiles` may
//! replace, or `strips` of edges, which an edge network (`network`, `pieces`, `links`) computes if
//! it can. `describe` turns terms into text, and `cache` keeps the plans.

mod cache;
mod describe;
mod fusion;
mod goal;
mod links;
mod network;
mod passes;
mod pieces;
mod plan;
mod rewrite;
mod routes;
mod stages;
mod strips;
mod tiles;

pub(crate) use cache::cached_plan;
pub(crate) use describe::Describer;
pub(crate) use goal::{Goal, Request, Style, Task};
pub(crate) use network::{FACTOR_GRAIN, Wiring};
pub(crate) use passes::{Fills, Pass, Role};
pub(crate) use plan::{Fused, Outcome, Plan, Route, Stage};
pub(crate) use strips::{StripPass, Strips};
pub(crate) use tiles::TileRoute;
