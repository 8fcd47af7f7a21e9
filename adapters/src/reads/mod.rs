//! Tracked reads of caches, and the triggers that they turn into.

mod reconcile;
mod subscriptions;
mod tracker;
mod trigger;

pub use reconcile::Reads;
pub(crate) use subscriptions::Inlet;
pub use tracker::Tracker;
pub(crate) use trigger::{Trigger, Triggers};
