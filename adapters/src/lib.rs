//! Caches and controllers for kube-rs operators, with one promise: **once the cluster is
//! quiet, every object's last reconcile saw the current state of everything it read.**
//!
//! | to | use |
//! | --- | --- |
//! | keep a kind in memory and read it without a lock | [`Cache`] |
//! | share one cache of each kind in a process | [`Caches`] |
//! | reconcile its objects | [`Cache::controller`] |
//! | be reconciled again when something that you read changes | [`Reads`] |
//! | list by namespace, label, owner or your own index | [`Query`], [`Cache::add_index`] |
//! | keep a view or a join of caches current, and serve it | [`Derived`] |
//! | hold less: compressed objects, or only those that are read | `Packed`, [`OnDemandCache`] |
//! | read your own writes | [`Caches::client`], [`track_writes`] |
//! | follow kinds chosen at run time, without storing them | [`DynamicWatches`], [`deduplicate`] |
//! | answer a readiness probe | [`Cache::health`], [`Caches::health`] |
//! | see why something was reconciled, and who reads what | [`Reads::causes`], [`ControllerHandle::graph`] |
//! | test a reconciler with no cluster | [`testing`] |
//!
//! Everything in `kube-lockfree-core` is re-exported here.
//!
//! # Features
//!
//! `metrics` exports [`Stats`] and the controllers' figures through the `metrics` crate, and `packed` adds `Packed`. Your own `Cargo.toml`
//! chooses the Kubernetes version (a feature of `k8s-openapi`) and the TLS stack (a feature of `kube`).

mod cache;
mod caches;
mod collection;
mod controller;
mod derived;
mod error;
mod object;
mod observe;
mod on_demand;
mod pace;
#[cfg(feature = "packed")]
mod packed;
mod query;
mod reads;
mod redact;
mod storeless;
pub mod testing;
mod watch;
mod writes;

pub use cache::{
    Cache, CacheBuilder, CacheEvent, ChangeFilter, Snapshot, SnapshotIntoIter, SnapshotIter,
    strip_managed_fields,
};
pub use caches::Caches;
pub use collection::{Collection, RowKey, Rows};
pub use controller::{Action, Controller, ControllerBuilder, ControllerHandle, ReconcileError, finalizer};
pub use derived::{Derived, DerivedEvent, Inputs};
pub use error::{Error, ErrorKind};
pub use kube_lockfree_core::*;
pub use object::{Watchable, restore_kind};
pub use observe::{Cause, CauseKind, Causes, DependencyGraph, GraphInput, Health, Stats};
pub use on_demand::{OnDemandBuilder, OnDemandCache};
#[cfg(feature = "packed")]
pub use packed::Packed;
pub use query::{Index, Query, SelectorIndex};
pub use reads::Reads;
pub use storeless::{DynamicWatches, News, Sighting, deduplicate};
pub use watch::WatchId;
pub use writes::track_writes;
