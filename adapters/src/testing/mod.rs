//! Unit tests for reconcilers, with no cluster and no sleeps. They need a Tokio runtime, as `#[tokio::test]` gives.
//!
//! The caches, the reads and the triggers are the real ones, so transforms, indexes, filters and causes work as on a cluster.
//!
//! ```
//! use k8s_openapi::api::core::v1::{ConfigMap, Secret};
//! use kube_lockfree::testing::{TestCache, TestTracker, from_yaml};
//!
//! const MANIFEST: &str = "
//! { apiVersion: v1, kind: ConfigMap, metadata: { name: web } }
//! ---
//! { apiVersion: v1, kind: Secret, metadata: { name: tls } }
//! ";
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), kube_lockfree::Error> {
//! let maps: TestCache<ConfigMap> = TestCache::new(from_yaml(MANIFEST)?).await?;
//! let secrets: TestCache<Secret> = TestCache::new(from_yaml(MANIFEST)?).await?;
//! let mut tracker = TestTracker::new(maps.controller()).await?;
//!
//! let reads = tracker.reads(&maps.get("default", "web").unwrap());
//! assert!(reads.get(&secrets, "default", "tls").await?.is_some());
//!
//! secrets.delete("default", "tls").await?;
//! assert_eq!(tracker.take_triggered()?, ["default/web"]);
//! # Ok(())
//! # }
//! ```

mod cache;
mod manifest;
mod tracker;

pub use cache::TestCache;
pub use manifest::from_yaml;
pub use tracker::TestTracker;

use crate::caches::Caches;
use http::{Request, Response};
use kube::{Client, client::Body};

/// A set in which each kind is empty, unless a [`TestCache`] was [added](TestCache::add_to). Every request of its
/// [client](Caches::client) fails.
///
/// # Panics
/// Outside a Tokio runtime.
#[must_use]
pub fn caches() -> Caches {
    let refuse = async |_: Request<Body>| Err::<Response<Body>, _>("a unit test has no API server");
    Caches::with(Client::new(tower::service_fn(refuse), "default"), false)
}
