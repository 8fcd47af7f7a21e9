//! What a cache says about itself.

pub(crate) mod export;
mod health;
mod stats;

pub use health::Health;
pub(crate) use stats::Counters;
pub use stats::Stats;
