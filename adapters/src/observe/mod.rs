//! The figures of caches, derived collections and controllers.

pub(crate) mod export;
mod stats;

pub(crate) use stats::Counters;
pub use stats::Stats;
