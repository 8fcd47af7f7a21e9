//! Workloads, and the peers that run them. An unoptimised build shrinks everything to a smoke test.

pub mod cases;
pub mod cluster;
mod harness;
pub mod keys;
pub mod memory;
pub mod operator;
pub mod peers;
pub mod plot;
pub mod report;
pub mod settled;

pub use harness::{Case, Contender, Workload};

/// The name of our own contender in every case.
pub const OURS: &str = "ours";

/// Whether this build only shows that the benchmarks run.
pub const IS_SMOKE_TEST: bool = cfg!(debug_assertions);

/// `size`, or a hundredth of it in a smoke test.
pub const fn scaled(size: usize) -> usize {
    if IS_SMOKE_TEST { size / 100 } else { size }
}
