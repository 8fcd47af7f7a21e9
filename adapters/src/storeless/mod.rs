//! Watches that keep versions in place of objects.

mod deduplicate;
mod dynamic;
mod outbox;
mod sighting;

pub use deduplicate::deduplicate;
pub use dynamic::DynamicWatches;
pub use sighting::{News, Sighting};
