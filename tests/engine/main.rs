//! Tests of the library through its public interface.

mod absent;
#[path = "../common/mod.rs"]
mod common;
mod compatibility;
mod curvature;
mod draws;
mod edge_cases;
mod expressions;
mod functions;
mod geometry;
mod gradients;
mod graphs;
mod hetero;
mod kernels;
mod layers;
mod memory;
mod networks;
mod odd_shapes;
mod passes;
mod plans;
mod precision;
mod reference;
mod sampling;
mod structure;
mod task;
mod tensors;
mod training;
