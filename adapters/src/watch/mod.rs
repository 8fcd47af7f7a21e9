//! Turns kube watchers into ledger records and health, for caches and storeless watches alike.

mod connection;
mod coverage;
mod deletes;
mod flag;
mod handle;
mod info;
mod launch;
mod namespaces;
mod options;
mod own;
mod resource;
mod rewind;
mod server;
mod signal;
mod standing;
mod stream;
mod supervisor;
mod timer;
mod watch_set;
mod wire;

pub(crate) use coverage::Coverage;
pub(crate) use handle::{Fetching, Status, Watches};
pub use info::WatchId;
pub(crate) use info::WatchInfo;
pub(crate) use options::Options;
pub(crate) use server::{Events, Server};
pub(crate) use supervisor::{Consumer, Notice, Supervisor};
pub(crate) use timer::Timer;
pub(crate) use watch_set::{LeftOut, Readers, Verdict};
