//! Criterion benchmarks of the kernels.

fn main() {}
