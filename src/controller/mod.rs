//! All of a controller but its tasks and timers: what triggers each object, what its reconcile reads through, and its
//! health. `kube-lockfree` runs it on Tokio. Start at [`Dispatcher`].

mod attachment;
mod dispatch;
mod faults;
mod gate;
mod handle;
mod lifetime;
mod reads;
mod scope;
mod triggers;

pub use attachment::Options;
pub use dispatch::{Dispatcher, Gauges, Job};
pub use faults::Outcome;
pub use handle::ControllerHandle;
pub use lifetime::Lifetime;
pub use reads::{Reads, Source};
pub use scope::Writer;
