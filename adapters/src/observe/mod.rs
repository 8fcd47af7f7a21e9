//! What caches and controllers say about themselves.

mod cause;
pub(crate) mod export;
mod graph;
mod health;
mod picture;
mod stats;

pub use cause::{Cause, CauseKind, Causes};
pub use graph::{DependencyGraph, GraphInput};
pub use health::Health;
pub(crate) use stats::Counters;
pub use stats::Stats;
