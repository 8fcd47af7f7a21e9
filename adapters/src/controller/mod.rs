//! Runs reconciles on Tokio, in the order that the core's scheduler gives.

mod action;
mod builder;
mod dispatch;
mod faults;
mod gate;
mod handle;
mod run;
mod signals;
mod task;
mod workers;

pub use action::{Action, ReconcileError, finalizer};
pub use builder::ControllerBuilder;
pub(crate) use dispatch::Dispatcher;
pub use handle::ControllerHandle;
pub use run::Controller;
