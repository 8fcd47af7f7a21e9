//! Managing a running cache's watches.

use super::Cache;
use crate::{object::Watchable, watch::Server};
use kube::Api;
use kube_lockfree_core::{Error, ErrorKind, WatchId};
use kube_runtime::watcher;
use std::time::Duration;

impl<K: Watchable> Cache<K> {
    /// Adds a watch of another namespace or selector in the same cluster.
    ///
    /// Each watch lists and fails on its own. An object that several cover stays until all have lost it.
    /// An `api` for another resource brings nothing, and health reports [`ErrorKind::WrongKind`].
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Secret;
    /// # use kube::{Api, Client, runtime::watcher};
    /// # use kube_lockfree::{Cache, Error};
    /// # async fn visit(client: Client, secrets: Cache<Secret>) -> Result<(), Error> {
    /// let tenant = secrets.add_watch(Api::namespaced(client, "tenant-a"), watcher::Config::default());
    /// secrets.ready().await?;
    /// secrets.remove_watch(tenant);
    /// # Ok(())
    /// # }
    /// ```
    pub fn add_watch(&self, api: Api<K>, config: watcher::Config) -> WatchId {
        self.handle.watches.add(Server::new(api, config, self.dyntype()))
    }

    /// Stops a watch, shortly, and deletes the objects that only it covered. An unknown id does nothing.
    pub fn remove_watch(&self, watch: WatchId) {
        self.handle.watches.remove(watch);
    }

    /// Asks every watch to list again. Only differences are reported, and readers are not disturbed.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::Secret;
    /// # async fn on_request(secrets: kube_lockfree::Cache<Secret>) {
    /// secrets.relist();
    /// # }
    /// ```
    pub fn relist(&self) {
        for watch in self.status().watches.snapshot().values() {
            watch.relist();
        }
    }

    /// Waits until every watch added so far has listed.
    ///
    /// Once one has listed, it does not wait for a watch that the server refuses, or whose list has made no progress for
    /// 50 s. [`Cache::health`] names those, and tracked reads that need them fail.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`] if the cache has stopped.
    pub async fn ready(&self) -> Result<(), Error> {
        self.objects().listed().await
    }

    /// As [`Cache::ready`], but gives up after `patience`. Use it at start-up to fail on missing RBAC.
    ///
    /// # Errors
    /// The error of a failing watch if there is one, or else [`ErrorKind::TimedOut`].
    pub async fn ready_within(&self, patience: Duration) -> Result<(), Error> {
        tokio::time::timeout(patience, self.ready()).await.unwrap_or_else(|_| {
            let still_listing =
                || Error::new(ErrorKind::TimedOut, self.name(), format!("not ready within {patience:?}"));
            Err(self
                .objects()
                .snapshot()
                .coverage()
                .health()
                .errors()
                .first()
                .cloned()
                .unwrap_or_else(still_listing))
        })
    }
}
