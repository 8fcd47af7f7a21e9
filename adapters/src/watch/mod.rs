//! Turns kube watchers into ledger records and health, for caches and storeless watches alike.

mod coverage;
mod handle;
mod rewind;
mod server;
mod stream;
mod supervisor;
mod timer;

pub use coverage::WatchId;
pub(crate) use coverage::{Readiness, WatchInfo};
pub(crate) use handle::{Status, Watches};
pub(crate) use server::{Events, Server};
pub(crate) use stream::Periods;
pub(crate) use supervisor::{Consumer, Notice, Supervisor};
