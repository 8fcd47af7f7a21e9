//! What caches and controllers say about themselves.

mod cause;
mod controllers;
pub(crate) mod export;
mod graph;
mod health;
mod picture;
mod stats;

pub use cause::{Cause, CauseKind, Causes};
pub(crate) use controllers::{ControllerHealth, Controllers};
pub use graph::{DependencyGraph, GraphInput};
pub use health::Health;
pub(crate) use stats::Counters;
pub use stats::Stats;
