//! Runs reconciles on Tokio, in the order that the core's scheduler gives.

mod action;
mod builder;
mod run;
mod signals;
mod task;
mod workers;

pub use action::{Action, ReconcileError, finalizer};
pub use builder::ControllerBuilder;
pub use run::Controller;
