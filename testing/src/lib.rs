//! An in-memory Kubernetes API server behind a plain kube [`Client`](kube::Client). A whole operator runs on it
//! unchanged, with no cluster, no socket and no sleeps.
//!
//! ```
//! use k8s_openapi::api::core::v1::{ConfigMap, Secret};
//! use kube::{Api, Client, ResourceExt, api::{Patch, PatchParams}};
//! use kube_lockfree::{Action, Caches, Reads};
//! use kube_lockfree_testing::Cluster;
//! use std::sync::Arc;
//!
//! async fn reconcile(map: Arc<ConfigMap>, reads: Reads, caches: Arc<Caches>) -> anyhow::Result<Action> {
//!     let has_tls = reads.get(&caches.get::<Secret>(), "default", "tls").await?.is_some();
//!     let patch = Patch::Merge(serde_json::json!({ "data": { "tls": has_tls.to_string() } }));
//!     let maps: Api<ConfigMap> = Api::default_namespaced(caches.client());
//!     maps.patch(&map.name_any(), &PatchParams::default(), &patch).await?;
//!     Ok(Action::await_change())
//! }
//!
//! async fn operator(client: Client) -> Result<(), kube_lockfree::Error> {
//!     let caches = Caches::new(client);
//!     caches.get::<ConfigMap>().controller().run(reconcile, Arc::new(caches)).await
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> anyhow::Result<()> {
//! let cluster = Cluster::from_yaml("{ apiVersion: v1, kind: ConfigMap, metadata: { name: web } }")?;
//! tokio::spawn(operator(cluster.client()));
//! cluster.settle().await?;
//!
//! cluster.apply_yaml("{ apiVersion: v1, kind: Secret, metadata: { name: tls } }")?;
//! cluster.settle().await?;
//! assert_eq!(cluster.get::<ConfigMap>("default", "web").unwrap().data.unwrap()["tls"], "true");
//! # Ok(())
//! # }
//! ```
//!
//! | to | use |
//! | --- | --- |
//! | change and read objects | [`Cluster::apply_yaml`], [`Cluster::apply`], [`Cluster::delete`], [`Cluster::get`], [`Cluster::list`] |
//! | wait for the operator | [`Cluster::settle`] |
//! | see what it did | [`Cluster::take_writes`], [`Cluster::take_reconciles`], [`Cluster::requests`] |
//! | give it a bad day | [`Cluster::lag`], [`Cluster::refuse`], [`Cluster::answer_once`], [`Cluster::disconnect`], [`Cluster::mend`] |
//!
//! It answers as Kubernetes 1.34 does. A request for something that it does not model gets a 501, and fails the next
//! `settle`. It has no admission, no controllers but those that delete, and only the defaults and checks that follow from
//! a kind's schema and from the rules for metadata. The manual's page on testing an operator has the details.

#![forbid(unsafe_code)]

mod activity;
mod answer;
mod cluster;
mod error;
mod faults;
mod idle;
mod manifest;
mod server;
mod service;
mod settle;

pub use activity::Write;
pub use answer::Answer;
pub use cluster::Cluster;
pub use error::Error;
pub use kube_lockfree_core::monitor::Reconcile;
pub use server::{Backup, Connection, Request, Verb};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A panic under a lock is the test's own, and has failed it already.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
