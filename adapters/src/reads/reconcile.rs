//! One reconcile's reads.

use super::{
    attachment::{Attachment, topic},
    label,
};
use crate::{
    cache::{Cache, find_selectable},
    error::Error,
    object::{Watchable, key_of},
    query::Query,
    watch::{LeftOut, Readers},
};
use kube_lockfree_core::{
    dependency::{self, Lease, Topic},
    ledger::{KeyRef, ObjectKey},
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
        let key = KeyRef { namespace, name };
        let get = |topic: Topic| {
            key.candidates().find_map(|key| self.reads.get_under(Some(topic), cache.objects(), &key, None))
        };
        let (object, _) = self.read(cache, Some(namespace), get).await?;
        if self.attachment.keeps_graph() {
            let found = object.as_deref().and_then(key_of).unwrap_or(key);
            for key in key.candidates() {
                let label = (key == found).then(|| label::of_object(cache, key));
                self.reads.label_key::<()>(cache.objects().term_space(), &key, None, label);
            }
        }
        cache.check_decodes(key).map(|()| object)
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
        let whole = query.whole();
        let select_unreadable =
            || query.unreadable().map_or_else(Vec::new, |query| self.reads.select(cache.objects(), &query));
        // Before and after, so that an object which turns good or bad meanwhile does not pass for absent.
        let select = |topic: Topic| {
            let before = select_unreadable();
            let rows = self.reads.select_under(Some(topic), cache.objects(), &whole);
            (rows, before.into_iter().chain(select_unreadable()))
        };
        let ((rows, unreadable), left_out) = self.read(cache, query.namespace(), select).await?;
        if self.attachment.keeps_graph() {
            self.reads.label_query(cache.objects().term_space(), &whole, label::of_list(cache, query));
        }
        let is_wanted =
            |key: &ObjectKey| left_out.is_empty() || !left_out.contains_key(key.as_key_ref().namespace);
        let mut unreadable = unreadable.filter(|(key, _)| is_wanted(key));
        unreadable.find_map(|(_, object)| query.why_unreadable(&object)).map_or(Ok(()), Err)?;
        cache.undecodables().read(|undecodables| {
            if !query.skips_undecodable
                && let Some(object) = find_selectable(undecodables, query, is_wanted)
            {
                return Err(object.error.clone());
            }
            let current =
                rows.into_iter().filter(|(key, _)| is_wanted(key) && undecodables.get(key).is_none());
            Ok(current.map(|(_, object)| object).collect())
        })
    }

    /// Whether the server lacks this [optional](crate::CacheBuilder::optional) kind. The reconcile depends on that.
    ///
    /// # Errors
    /// As for [`Reads::list`] across namespaces, but never for an object that does not deserialize.
    pub async fn is_absent<Input: Watchable>(&self, cache: &Cache<Input>) -> Result<bool, Error> {
        let is_absent = |topic: Topic| {
            self.reads.depend_on(topic);
            cache.coverage().is_absent()
        };
        Ok(self.read(cache, None, is_absent).await?.0)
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

    /// Waits until `namespace` can be read, and returns what `read` gives and the namespaces to leave out.
    async fn read<Input: Watchable, T>(
        &self,
        cache: &Cache<Input>,
        namespace: Option<&str>,
        read: impl Fn(Topic) -> T,
    ) -> Result<(T, LeftOut), Error> {
        let namespace = namespace.filter(|namespace| !namespace.is_empty());
        loop {
            let were_answered = cache.coverage().verdict(namespace).await.is_ok();
            self.attachment.subscribe_to(cache);
            // The verdict is a read too: register, then look again.
            let readers = [Readers::In { namespace, were_answered }, Readers::Anywhere { were_answered }];
            let [term, group] = readers.map(|readers| topic(cache.objects().term_space(), &readers));
            let topic = Topic { term, group };
            let answer = were_answered.then(|| read(topic));
            if !were_answered {
                self.reads.depend_on(topic);
            }
            match (cache.coverage().verdict_now(namespace), answer) {
                (Poll::Ready(Ok(left_out)), Some(answer)) => return Ok((answer, left_out)),
                (Poll::Ready(Err(error)), None) => return Err(error),
                _ => {}
            }
        }
    }
}

impl<K: Watchable> fmt::Debug for Reads<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reads({})", self.reads.reader().as_key_ref())
    }
}
