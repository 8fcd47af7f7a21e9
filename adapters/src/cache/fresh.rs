//! Waiting for a cache to catch up with a write.
//!
//! Some writes never reach a watch: one outside its selector, or one deleted while it was disconnected.
//! `watcher::Event` hides the bookmarks that would settle those, so the server is asked instead.

use super::{
    Cache,
    intake::{Command, Waiter},
};
use crate::{
    error::{Error, ErrorKind},
    object::{Watchable, key_of, version_of},
    watch::WatchId,
};
use futures::{channel::oneshot, future::join_all};
use kube_lockfree_core::{
    ResourceVersion,
    ledger::{KeyRef, Write},
};
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

/// Most writes arrive sooner than this, and then cost no request.
const ASK_AFTER: Duration = Duration::from_millis(250);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

type Answers = Vec<(WatchId, Option<ResourceVersion>)>;

impl<K: Watchable> Cache<K> {
    /// Waits until the cache has caught up with a create, replace or patch whose response was `written`.
    ///
    /// Afterwards the cache shows that state or a later one, which may be no object at all. The
    /// response itself is never stored. A write that has not arrived within 250 ms costs one
    /// metadata request a second, which is how a write outside the cache's selectors is settled.
    /// A cache fed by your own stream cannot ask, and waits for a later event.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kube::{Api, api::PostParams};
    /// # use kube_lockfree::Cache;
    /// # use std::{sync::Arc, time::Duration};
    /// # async fn create(api: Api<ConfigMap>, cache: Cache<ConfigMap>, child: ConfigMap) -> anyhow::Result<()> {
    /// let created = api.create(&PostParams::default(), &child).await?;
    /// cache.wait_for_write(&created, Duration::from_secs(5)).await?;
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Errors
    /// [`ErrorKind::TimedOut`], [`ErrorKind::Stopped`], or [`ErrorKind::Unnamed`].
    pub async fn wait_for_write(&self, written: &K, patience: Duration) -> Result<(), Error> {
        self.wait_for(written, |_| false, patience).await
    }

    /// Waits until the cache has caught up with the deletion of `deleted`, as it was last read.
    ///
    /// Afterwards the cache shows it gone, replaced, or terminating if finalizers hold it back.
    ///
    /// # Errors
    /// As for [`Cache::wait_for_write`].
    pub async fn wait_for_delete(&self, deleted: &K, patience: Duration) -> Result<(), Error> {
        let uid = deleted.meta().uid.clone();
        let is_still_alive = move |held: &K| {
            (uid.is_none() || uid == held.meta().uid) && held.meta().deletion_timestamp.is_none()
        };
        self.wait_for(deleted, is_still_alive, patience).await
    }

    async fn wait_for(
        &self,
        object: &K,
        predates_it: impl Fn(&K) -> bool + Send + Sync + 'static,
        patience: Duration,
    ) -> Result<(), Error> {
        let predates_it = Arc::new(predates_it);
        let name = self.name();
        let key = key_of(object).ok_or_else(|| Error::unnamed(name))?;
        let wait_with = |answers: Answers| {
            let (done, is_done) = oneshot::channel();
            let write = Write { key: key.into(), version: version_of(object), answers };
            let waiter = Waiter { write, predates_it: Arc::clone(&predates_it) as _, done };
            self.handle.watches.send(Command::Wait(waiter));
            is_done
        };
        let keep_asking = async {
            sleep(ASK_AFTER).await;
            loop {
                if let Ok(outcome) = timeout(ASK_AGAIN_AFTER, wait_with(self.ask_servers(key).await)).await {
                    return outcome;
                }
            }
        };
        tokio::select! {
            biased;
            outcome = wait_with(Answers::new()) => outcome.map_err(|_| self.stopped()),
            outcome = keep_asking => outcome.map_err(|_| self.stopped()),
            () = sleep(patience) => {
                let message = format!("{key} did not catch up within {patience:?}");
                Err(Error::new(ErrorKind::TimedOut, name, message))
            }
        }
    }

    async fn ask_servers(&self, key: KeyRef<'_>) -> Answers {
        let watches = self.status().coverage.watches();
        let covering = watches.into_iter().filter(|(_, watch)| watch.covers(Some(key.namespace)));
        let answers = covering.map(|(id, watch)| async move {
            Some((id, watch.server.as_ref()?.current_version(key).await.ok()?))
        });
        join_all(answers).await.into_iter().flatten().collect()
    }
}
