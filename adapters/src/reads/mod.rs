//! Tracked reads of collections, and the wake-ups that they turn into.

mod attachment;
mod fetch;
mod follower;
mod label;
mod reconcile;
mod rows;
mod wakeups;

pub(crate) use attachment::Attachment;
pub(crate) use follower::{Answer, Follower, Selected, dropped, wake};
pub(crate) use label::{Graph, inputs_of};
pub use reconcile::Reads;
pub(crate) use wakeups::{Origin, Triggers, Wakeups};
