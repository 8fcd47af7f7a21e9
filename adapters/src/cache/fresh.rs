//! Waiting for a cache to catch up with a write.
//!
//! Some writes never reach a watch: one outside its selector, or one deleted while it was disconnected.
//! `watcher::Event` hides the bookmarks that would settle those, so the server is asked instead.

use super::{Cache, intake::Command};
use crate::{
    error,
    object::{Stored, Watchable, key_of, version_of},
};
use futures::{
    channel::oneshot,
    future::{join, join_all},
};
use kube::{Resource, ResourceExt};
use kube_lockfree_core::{
    Error, ErrorKind, KeyRef, ObjectKey, ResourceVersion, WatchId,
    ledger::{Waiter, Write},
};
use std::{collections::HashMap, iter, time::Duration};
use tokio::time::{sleep, timeout};

/// Most writes arrive sooner than this, and then cost no request.
pub(super) const ASK_AFTER: Duration = Duration::from_millis(250);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(1);
pub(super) const LONGEST_BETWEEN_QUESTIONS: Duration = Duration::from_secs(16);

/// The cache's task gets this long for its first look, however little patience the caller has.
const LONGEST_FIRST_CHECK: Duration = Duration::from_secs(5);

/// By watch, the version at which the server says that it should hold an object, if at all.
pub(super) type Answers = Vec<(WatchId, Option<ResourceVersion>)>;

/// By watch, the version of each object that the server says that it should hold.
pub(super) type Listings = Vec<(WatchId, HashMap<ObjectKey, ResourceVersion>)>;

pub(super) fn answers_in(listings: &Listings, key: &ObjectKey) -> Answers {
    listings.iter().map(|(watch, versions)| (*watch, versions.get(key).cloned())).collect()
}

/// The waits between one question to the server and the next. It never ends.
pub(super) fn periods() -> impl Iterator<Item = Duration> {
    iter::successors(Some(ASK_AGAIN_AFTER), |period| Some((*period * 2).min(LONGEST_BETWEEN_QUESTIONS)))
}

impl<K: Watchable> Cache<K> {
    /// Waits until the cache has caught up with a create, replace or patch whose response was `written`.
    ///
    /// Afterwards the cache shows that state or a later one, which may be no object at all. The
    /// response itself is never stored. A write that has not arrived within 250 ms costs a
    /// metadata request, and more at growing intervals, which is how a write outside the cache's selectors is settled.
    /// A cache fed by your own stream cannot ask, and waits for a later event.
    ///
    /// A reconcile that writes through a [tracking client](crate::track_writes) has no need of this.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kube::{Api, api::PostParams};
    /// # use kube_lockfree::Cache;
    /// # use std::{time::Duration};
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
        predates_it: impl Fn(&K) -> bool + Clone + Send + Sync + 'static,
        patience: Duration,
    ) -> Result<(), Error> {
        let name = self.name();
        let key = key_of(object).ok_or_else(|| error::unnamed(name))?;
        let wait_with = |answers: Answers| {
            let write = Write { key: key.into(), version: version_of(object), answers };
            self.add_waiter(write, predates_it.clone())
        };
        let keep_asking = async {
            sleep(ASK_AFTER).await;
            for period in periods() {
                let answers = answers_in(&self.ask_servers(key).await, &key.into());
                if let Ok(outcome) = timeout(period, wait_with(answers).0).await {
                    return outcome;
                }
            }
            Err(oneshot::Canceled)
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
        self.objects()
            .read(|all| key.candidates().find_map(|key| all.error(&key).cloned()))
            .map_or(Ok(()), Err)
    }

    /// The first result says that the cache has caught up, and the second that the cache has had its first look.
    pub(super) fn add_waiter(
        &self,
        write: Write<WatchId>,
        predates_it: impl Fn(&K) -> bool + Send + 'static,
    ) -> (oneshot::Receiver<()>, oneshot::Receiver<()>) {
        let ((done, is_done), (checked, is_checked)) = (oneshot::channel(), oneshot::channel());
        let is_too_early = Box::new(move |held: &Stored<K>| held.object.as_deref().is_ok_and(&predates_it));
        self.handle.watches.send(Command(Waiter { write, is_too_early, done }, checked));
        (is_done, is_checked)
    }

    /// Asks about `key`, or for an empty name about its namespace. A watch whose server does not say is left out.
    pub(super) async fn ask_servers(&self, key: KeyRef<'_>) -> Listings {
        let listings = self.status().covering(key.namespace).into_iter().map(|(id, watch)| async move {
            let _permit = watch.questions.acquire().await;
            Some((id, watch.server.as_ref()?.current_versions(key).await?))
        });
        // The ledger takes these for watches of every namespace, and would wait for them.
        let excluding = self.objects().read(|all| Vec::from_iter(all.coverage().excluding(key.namespace)));
        join_all(listings)
            .await
            .into_iter()
            .flatten()
            .chain(excluding.into_iter().map(|id| (id, HashMap::new())))
            .collect()
    }
}
