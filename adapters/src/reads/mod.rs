//! Tracked reads of collections, and the wake-ups that they turn into.

mod attachment;
mod fetch;
mod follower;
mod label;
mod reconcile;
mod rows;
mod tracker;
mod unclaimed;
mod wakeups;

pub(crate) use attachment::Inlet;
pub(crate) use follower::{Answer, Follower, Selected, dropped, wake};
pub use reconcile::Reads;
pub use tracker::Tracker;
pub(crate) use wakeups::{Triggers, Wakeups};
