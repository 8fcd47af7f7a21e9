//! Tracked reads of caches, and the wake-ups that they turn into.

mod attachment;
mod fetch;
mod label;
mod reconcile;
mod tracker;
mod unclaimed;
mod wakeups;

pub(crate) use attachment::Inlet;
pub use reconcile::Reads;
pub use tracker::Tracker;
pub(crate) use wakeups::{Triggers, Wakeups};
