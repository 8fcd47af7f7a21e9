//! Managing a running cache's watches.

use super::{Cache, driver::Command};
use crate::{
    Error, ErrorKind, Watchable,
    watch::{Events, Readiness, Server, Watch, WatchId, WatchInfo},
};
use kube::Api;
use kube_lockfree_core::source;
use kube_runtime::watcher;
use std::{sync::Arc, time::Duration};

impl<K: Watchable> Cache<K> {
    /// Adds a watch of another namespace or selector in the same cluster.
    ///
    /// Each watch lists and fails on its own. An object that several cover stays until all have lost it.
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
        let server = Server { api, config };
        let name: Arc<str> = server.scope(&self.handle.dyntype).to_string().into();
        let (relist_requests, requested) = source::channel("relist requests", 1);
        let watch = Watch::of_server(Arc::clone(&name), server.clone(), self.handle.periods, Some(requested));
        self.start(WatchInfo { name, server: Some(server), relist_requests: Some(relist_requests) }, watch)
    }

    pub(super) fn add_stream(&self, events: Events<K>) {
        let name = Arc::clone(&self.handle.shared.name);
        let watch = Watch::of_stream(Arc::clone(&name), events);
        self.start(WatchInfo { name, server: None, relist_requests: None }, watch);
    }

    fn start(&self, info: WatchInfo<K>, watch: Watch<K>) -> WatchId {
        let info = Arc::new(info);
        // Here and not in the task, so that a `ready` that follows waits for this watch.
        let id = self.handle.shared.coverage.add(Arc::clone(&info));
        self.command(Command::Add(id, info, Box::new(watch)));
        id
    }

    /// Stops a watch, shortly, and deletes the objects that only it covered. An unknown id does nothing.
    pub fn remove_watch(&self, watch: WatchId) {
        self.command(Command::Remove(watch));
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
        let watches = self.handle.shared.coverage.watches();
        for requests in watches.values().filter_map(|watch| watch.relist_requests.as_ref()) {
            // A full channel already holds a request.
            requests.send(()).ok();
        }
    }

    /// Waits until every watch added so far has listed.
    ///
    /// A watch that the server refuses (forbidden, not found or undecodable) is not waited for once
    /// another has listed; [`Cache::health`] names it. Otherwise failing watches are retried for ever.
    ///
    /// # Errors
    /// [`ErrorKind::Stopped`] if the cache has stopped.
    pub async fn ready(&self) -> Result<(), Error> {
        self.handle
            .shared
            .coverage
            .wait_for(None, |readiness| match readiness {
                Readiness::Ready => Some(Ok(())),
                Readiness::Stopped(error) => Some(Err(error)),
                Readiness::Listing | Readiness::Refused(_) => None,
            })
            .await
    }

    /// As [`Cache::ready`], but gives up after `patience`. Use it at start-up to fail on missing RBAC.
    ///
    /// # Errors
    /// The error of a failing watch if there is one, or else [`ErrorKind::TimedOut`].
    pub async fn ready_within(&self, patience: Duration) -> Result<(), Error> {
        tokio::time::timeout(patience, self.ready()).await.unwrap_or_else(|_| {
            let still_listing =
                || Error::new(ErrorKind::TimedOut, self.name(), format!("not ready within {patience:?}"));
            Err(self.health().errors().first().cloned().unwrap_or_else(still_listing))
        })
    }

    /// Waits until `namespace` can be read, or is known not to be readable.
    pub(crate) async fn readable(&self, namespace: Option<&str>) -> Result<(), Error> {
        self.handle
            .shared
            .coverage
            .wait_for(namespace, |readiness| match readiness {
                Readiness::Ready => Some(Ok(())),
                Readiness::Stopped(error) | Readiness::Refused(error) => Some(Err(error)),
                Readiness::Listing => None,
            })
            .await
    }
}
