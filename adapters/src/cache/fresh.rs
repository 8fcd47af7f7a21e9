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
use futures::{
    channel::oneshot,
    future::{join, join_all},
};
use kube::{Resource, ResourceExt};
use kube_lockfree_core::{
    ResourceVersion,
    ledger::{KeyRef, Write},
};
use std::{sync::Arc, time::Duration};
use tokio::time::{sleep, timeout};

/// Most writes arrive sooner than this, and then cost no request.
const ASK_AFTER: Duration = Duration::from_millis(250);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// The cache's task gets this long for its first look, however little patience the caller has.
const LONGEST_FIRST_CHECK: Duration = Duration::from_secs(5);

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
    /// [`ErrorKind::TimedOut`], but never for a write that the cache has seen, even with no `patience` at all.
    /// [`ErrorKind::Undecodable`] if the cache cannot show the object's state. Also [`ErrorKind::Stopped`] and
    /// [`ErrorKind::Unnamed`].
    pub async fn wait_for_write(&self, written: &K, patience: Duration) -> Result<(), Error> {
        self.wait_for_write_of(written, patience).await
    }

    /// For any form of the object.
    pub(crate) async fn wait_for_write_of(
        &self,
        written: &impl Resource,
        patience: Duration,
    ) -> Result<(), Error> {
        // Removing the last finalizer deletes the object, and the response carries the version from before.
        let is_released = written.meta().deletion_timestamp.is_some() && written.finalizers().is_empty();
        let (uid, version) = (written.uid(), written.resource_version());
        let is_still_held_back = move |held: &K| {
            is_released
                && !held.finalizers().is_empty()
                && held.meta().uid == uid
                && held.meta().resource_version == version
        };
        self.wait_for(written, is_still_held_back, patience).await
    }

    /// Waits until the cache has caught up with the deletion of `deleted`, as it was last read.
    ///
    /// Afterwards the cache shows it gone, replaced, or terminating if finalizers hold it back.
    ///
    /// # Errors
    /// As for [`Cache::wait_for_write`].
    pub async fn wait_for_delete(&self, deleted: &K, patience: Duration) -> Result<(), Error> {
        self.wait_for_delete_of(deleted, patience).await
    }

    /// For any form of the object.
    pub(crate) async fn wait_for_delete_of(
        &self,
        deleted: &impl Resource,
        patience: Duration,
    ) -> Result<(), Error> {
        let uid = deleted.meta().uid.clone();
        let is_still_alive = move |held: &K| {
            (uid.is_none() || uid == held.meta().uid) && held.meta().deletion_timestamp.is_none()
        };
        self.wait_for(deleted, is_still_alive, patience).await
    }

    async fn wait_for(
        &self,
        object: &impl Resource,
        predates_it: impl Fn(&K) -> bool + Send + Sync + 'static,
        patience: Duration,
    ) -> Result<(), Error> {
        let predates_it = Arc::new(predates_it);
        let name = self.name();
        let key = key_of(object).ok_or_else(|| Error::unnamed(name))?;
        let wait_with = |answers: Answers| {
            let ((done, is_done), (checked, is_checked)) = (oneshot::channel(), oneshot::channel());
            let write = Write { key: key.into(), version: version_of(object), answers };
            let waiter = Waiter { write, predates_it: Arc::clone(&predates_it) as _, done };
            self.handle.watches.send(Command::Wait(waiter, checked));
            (is_done, is_checked)
        };
        let keep_asking = async {
            sleep(ASK_AFTER).await;
            loop {
                if let Ok(outcome) = timeout(ASK_AGAIN_AFTER, wait_with(self.ask_servers(key).await).0).await
                {
                    return outcome;
                }
            }
        };
        let (mut is_done, is_checked) = wait_with(Answers::new());
        let outcome = tokio::select! {
            biased;
            outcome = &mut is_done => Some(outcome),
            outcome = keep_asking => Some(outcome),
            // The first check may have passed since the first branch was polled.
            _ = join(sleep(patience), timeout(LONGEST_FIRST_CHECK, is_checked)) => is_done.try_recv().transpose(),
        };
        let timed_out =
            || Error::new(ErrorKind::TimedOut, name, format!("{key} did not catch up within {patience:?}"));
        outcome.ok_or_else(timed_out)?.map_err(|_| self.stopped())?;
        self.check_decodes(key)
    }

    async fn ask_servers(&self, key: KeyRef<'_>) -> Answers {
        let answers = (self.coverage().covering(key.namespace).into_iter())
            .map(|(id, watch)| async move { Some((id, watch.server.as_ref()?.current_version(key).await?)) });
        join_all(answers).await.into_iter().flatten().collect()
    }
}
