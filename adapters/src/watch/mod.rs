//! Turns kube watchers into ledger records and health, for caches and storeless watches alike.

mod connection;
mod deletes;
mod flag;
mod handle;
mod info;
mod launch;
mod namespaces;
mod options;
mod own;
mod page;
mod resource;
mod rewind;
mod server;
mod signal;
mod stream;
mod supervisor;
mod throttling;
mod timer;
mod wire;

pub(crate) use handle::{Fetching, Status, Watches};
pub(crate) use info::WatchInfo;
pub(crate) use options::Options;
pub(crate) use server::{Events, Server};
pub(crate) use supervisor::{Consumer, Supervisor};
pub(crate) use timer::{Timer, now};
