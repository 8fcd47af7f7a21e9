//! One reconcile's reads.

use super::{
    attachment::Attachment,
    follower::{Answer, Follower},
};
use crate::{
    cache::Cache,
    collection::{Collection, scope},
    error::Error,
    object::Watchable,
    query::Query,
};
use kube_lockfree_core::{
    KeyRef, ObjectKey,
    dependency::{self, Lease},
    table::Part,
};
use std::{fmt, sync::Arc, task::Poll};

/// The reads of one reconcile, from [`Tracker::begin`](crate::Tracker::begin).
///
/// Each read becomes a dependency before it happens, so no update can slip between the two. A reconcile
/// that fails, panics or is cancelled keeps both its new dependencies and its earlier ones. Reads may run
/// concurrently, say in `join!`.
#[must_use = "read through it, then call `finish`"]
pub struct Reads<K: Watchable> {
    reads: dependency::Reads<ObjectKey>,
    owners: Cache<K>,
    attachment: Arc<Attachment>,
}

impl<K: Watchable> Drop for Reads<K> {
    fn drop(&mut self) {
        // The owner's deletion may have been handled before these reads were registered.
        if self.owners.objects().read(|owners| owners.get(self.reads.reader()).is_none()) {
            self.reads.forget();
        }
        self.attachment.wakeups.keep_the_log_short();
    }
}

impl<K: Watchable> Reads<K> {
    pub(super) fn new(owners: &Cache<K>, attachment: Arc<Attachment>, key: ObjectKey) -> Self {
        Self { reads: attachment.wakeups.recorder.begin(key), owners: owners.clone(), attachment }
    }

    /// Reads an object as [`Cache::get`] does, and depends on it, even if it does not exist.
    ///
    /// It waits only while a watch that covers `namespace` has yet to list, and that list makes progress.
    ///
    /// # Errors
    /// Whenever an answer would be a guess. The reconcile is triggered again once there is an answer.
    ///
    /// - [`Undecodable`](crate::ErrorKind::Undecodable): the object does not deserialize.
    /// - [`Unwatched`](crate::ErrorKind::Unwatched): no watch covers `namespace`.
    /// - A watch's own error: the server refuses every first list that covers `namespace`, such a list has made
    ///   no progress for 50 s, or the server has kept refusing a watch that had listed for 15 s.
    /// - [`Stale`](crate::ErrorKind::Stale): the [staleness limit](crate::CacheBuilder::staleness_limit) has passed.
    /// - [`Stopped`](crate::ErrorKind::Stopped): the cache has stopped, and the controller will too.
    pub async fn get<Input: Watchable>(
        &self,
        cache: &Cache<Input>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Input>>, Error> {
        answer(cache, Some(namespace), || self.try_get(cache, KeyRef { namespace, name }, None)).await
    }

    /// What `part` makes of an object. The reconcile is triggered only when that differs, or the object comes or goes.
    ///
    /// `part` must be pure. It also runs in the controller's task, on both sides of each change of the object. It
    /// captures nothing, so that one comparison serves all who read that part.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::{Pod, Service};
    /// # use kube_lockfree::{Cache, Error, Reads};
    /// async fn address(reads: &Reads<Service>, pods: &Cache<Pod>) -> Result<Option<String>, Error> {
    ///     Ok(reads.get_part(pods, "prod", "db-0", |pod| pod.status.as_ref()?.pod_ip.clone()).await?.flatten())
    /// }
    /// ```
    ///
    /// # Errors
    /// As for [`Reads::get`].
    pub async fn get_part<Input: Watchable, P: PartialEq + 'static>(
        &self,
        cache: &Cache<Input>,
        namespace: &str,
        name: &str,
        part: fn(&Input) -> P,
    ) -> Result<Option<P>, Error> {
        let (key, tracked) = (KeyRef { namespace, name }, Part::new(part));
        let object = answer(cache, Some(namespace), || self.try_get(cache, key, Some(&tracked))).await?;
        Ok(object.as_deref().map(part))
    }

    /// Lists objects as [`Cache::list`] does, and depends on the result.
    ///
    /// # Errors
    /// As for [`Reads::get`]. A query across namespaces leaves out those that the server refuses.
    ///
    /// It fails on an object that does not deserialize, unless its namespace, labels or owners rule it out, or
    /// the query [skips such objects](Query::skip_undecodable).
    pub async fn list<Input: Watchable>(
        &self,
        cache: &Cache<Input>,
        query: &Query<Input>,
    ) -> Result<Vec<Arc<Input>>, Error> {
        let objects = answer(cache, query.namespace(), || self.try_list(cache, query, None)).await?;
        Ok(objects.into_iter().map(|(_, object)| object).collect())
    }

    /// As [`Reads::list`], for a [part](Reads::get_part) of each object. The reconcile is triggered only when an
    /// object enters or leaves the list, or its part differs.
    ///
    /// # Errors
    /// As for [`Reads::list`].
    pub async fn list_parts<Input: Watchable, P: PartialEq + 'static>(
        &self,
        cache: &Cache<Input>,
        query: &Query<Input>,
        part: fn(&Input) -> P,
    ) -> Result<Vec<P>, Error> {
        let tracked = Part::new(part);
        let objects =
            answer(cache, query.namespace(), || self.try_list(cache, query, Some(&tracked))).await?;
        Ok(objects.iter().map(|(_, object)| part(object)).collect())
    }

    /// Whether the server lacks this [optional](crate::CacheBuilder::optional) kind. The reconcile depends on that.
    ///
    /// # Errors
    /// As for [`Reads::list`] across namespaces, but never for an object that does not deserialize.
    pub async fn is_absent<Input: Watchable>(&self, cache: &Cache<Input>) -> Result<bool, Error> {
        answer(cache, None, || self.try_is_absent(cache)).await
    }

    /// Says that these reads are complete, and drops the dependencies that the owner no longer reads.
    ///
    /// Those are the ones that nothing has read since this crate last asked for the owner to be reconciled. So
    /// the reads of another `Reads` in the same reconcile stay, and it is safe to call before a write that may
    /// fail. Without this call old dependencies stay until the owner is deleted. That costs needless reconciles,
    /// but never a missed one.
    pub fn finish(self) {
        self.reads.finish();
    }

    /// Depends on `lease`, unless it is void. Its cache must have been read already.
    pub(super) fn keep(&self, lease: &Lease) -> bool {
        self.reads.keep(lease)
    }
}

impl<K: Watchable> Follower for Reads<K> {
    type Reader = ObjectKey;

    const LEAVES_OUT_REFUSED: bool = true;

    fn reads(&self) -> &dependency::Reads<ObjectKey> {
        &self.reads
    }

    fn follow(&self, input: &impl Collection) {
        self.attachment.subscribe_to(input);
    }

    fn keeps_graph(&self) -> bool {
        self.attachment.keeps_graph()
    }
}

/// Makes a read, again whenever it has had to wait for `input` to list.
pub(super) async fn answer<T>(
    input: &impl Collection,
    namespace: Option<&str>,
    read: impl Fn() -> Answer<T>,
) -> Result<T, Error> {
    loop {
        if let Poll::Ready(answer) = read() {
            return answer;
        }
        input.settled(scope(namespace)).await;
    }
}

impl<K: Watchable> fmt::Debug for Reads<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reads({})", self.reads.reader().as_key_ref())
    }
}
