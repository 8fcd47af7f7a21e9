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
//! | reconcile on only one of several replicas | [`Election`] |
//! | answer a readiness probe | [`Cache::health`], [`Caches::health`] |
//! | see why something was reconciled, and who reads what | [`Reads::causes`], [`ControllerHandle::graph`] |
//! | test the whole operator with no cluster | the crate `kube-lockfree-testing` |
//!
//! All of `kube-lockfree-core` is re-exported here, but for the modules that caches and controllers are built from.
//!
//! # Features
//!
//! `metrics` exports [`Stats`] and the controllers' figures through the `metrics` crate, and `packed` adds `Packed`. Your own `Cargo.toml`
//! chooses the Kubernetes version (a feature of `k8s-openapi`) and the TLS stack (a feature of `kube`).

#![forbid(unsafe_code)]

mod cache;
mod caches;
mod controller;
mod election;
mod error;
mod object;
mod observe;
mod on_demand;
#[cfg(feature = "packed")]
mod packed;
mod query;
mod redact;
mod runtime;
mod storeless;
mod watch;
mod writes;

pub use cache::{Cache, CacheBuilder, CacheEvent, ChangeFilter, Snapshot, SnapshotIntoIter, SnapshotIter};
pub use caches::Caches;
pub use controller::{Action, Controller, ControllerBuilder, ReconcileError, finalizer};
pub use election::Election;
pub use kube_lockfree_core::{
    Batch, Cause, CauseKind, Causes, Change, Collection, ControllerHandle, DefaultHashBuilder, DefaultHasher,
    DependencyGraph, DerivedEvent, Equivalent, Error, ErrorKind, EventSource, Feed, FeedEvent, GraphInput,
    GraphView, Health, Index, Inputs, KeyRef, MapSnapshot, ObjectKey, Observation, Query, Reads, RefBatch,
    RefIndex, RefSnapshot, Relist, ResourceVersion, ResourceVersionMap, RowKey, Scope, SelectorIndex,
    SetChange, SetSnapshot, SnapshotMap, SnapshotSet, Source, Subscription, Vanished, VersionKey, WatchId,
    collection, dependency, derived, iter, queue, source, table,
};
pub use object::{Watchable, restore_kind};
pub use observe::Stats;
pub use on_demand::{OnDemand, OnDemandBuilder, OnDemandCache};
#[cfg(feature = "packed")]
pub use packed::Packed;
pub use query::Kube;
pub use runtime::Tokio;
pub use storeless::{DynamicWatches, News, Sighting, deduplicate};
pub use writes::track_writes;

/// A [derived collection](derived::Derived) that runs on Tokio.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Pod, Service};
/// # use kube::core::Selector;
/// use kube_lockfree::{Cache, Derived, ObjectKey, Query};
///
/// fn addresses(services: &Cache<Service>, pods: Cache<Pod>) -> Derived<ObjectKey, Vec<String>> {
///     Derived::map("addresses", services, move |inputs, key, service| {
///         let Some(labels) = service.spec.as_ref().and_then(|spec| spec.selector.clone()) else { return Ok(None) };
///         let query = Query::all().in_namespace(key.as_key_ref().namespace).matching(Selector::from_iter(labels));
///         let ips = inputs.list(&pods.part(|pod| pod.status.as_ref()?.pod_ip.clone()), &query)?;
///         Ok(Some(Vec::from_iter(ips.into_iter().flatten())))
///     })
/// }
/// ```
pub type Derived<K, V> = derived::Derived<K, V, Tokio>;
