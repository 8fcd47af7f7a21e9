//! One reconcile's reads.

use super::{Tracker, interests::Listing};
use crate::{
    Cache, Error, Query, Watchable,
    key::{KeyRef, ObjectKey},
    query::{Fact, Term},
};
use kube_lockfree_core::SetSnapshot;
use std::{fmt, mem, sync::Arc};

/// The reads of one reconcile, from [`Tracker::begin`].
///
/// Each read becomes a dependency before it happens, so no update can slip between the two. A reconcile
/// that fails, panics or is cancelled keeps both its new dependencies and its earlier ones.
#[must_use = "read through it, then call `finish`"]
pub struct Reads<K: Watchable> {
    tracker: Tracker<K>,
    owner: ObjectKey,
    terms: Vec<Term>,
    listings: SetSnapshot<Arc<Listing>>,
}

impl<K: Watchable> Reads<K> {
    pub(super) fn new(tracker: Tracker<K>, owner: ObjectKey) -> Self {
        Self { tracker, owner, terms: Vec::new(), listings: SetSnapshot::new() }
    }

    /// Reads an object as [`Cache::get`] does, and depends on it, even if it does not exist.
    ///
    /// It waits only while a watch that covers `namespace` has yet to list.
    ///
    /// # Errors
    /// If the cache has stopped, or the server refuses every watch that covers `namespace`, so that
    /// `None` would be a guess. The reconcile is triggered again once such a watch lists.
    pub async fn get<Input: Watchable>(
        &mut self,
        cache: &Cache<Input>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Input>>, Error> {
        self.prepare(cache, Some(namespace).filter(|namespace| !namespace.is_empty())).await?;
        let key = KeyRef { namespace, name };
        Ok([key].into_iter().chain(key.without_namespace()).find_map(|key| {
            self.depend_on(cache, Fact::Is(key));
            cache.read(|contents| contents.objects.get(&key).map(|entry| Arc::clone(&entry.object)))
        }))
    }

    /// Lists objects as [`Cache::list`] does, and depends on the result.
    ///
    /// # Errors
    /// As for [`Reads::get`]. A query across namespaces leaves out those that the server refuses.
    pub async fn list<Input: Watchable>(
        &mut self,
        cache: &Cache<Input>,
        query: &Query<Input>,
    ) -> Result<Vec<Arc<Input>>, Error> {
        self.prepare(cache, query.namespace()).await?;
        let listing = Arc::new(Listing { cache: cache.id(), conditions: query.as_conditions() });
        cache.read(|contents| self.tracker.interests.add_listing(&self.owner, &listing, contents));
        self.listings.insert(listing);
        Ok(cache.list(query))
    }

    /// Says that the reconcile has made its last read, and drops the dependencies that it no longer read.
    ///
    /// It is safe to call before a write that may fail: all that this reconcile read stays a dependency.
    /// Without this call old dependencies stay until the owner is deleted. That costs needless
    /// reconciles, but never a missed one.
    pub fn finish(mut self) {
        self.tracker.interests.keep_only(&self.owner, mem::take(&mut self.terms), &self.listings);
    }

    async fn prepare<Input: Watchable>(
        &mut self,
        cache: &Cache<Input>,
        namespace: Option<&str>,
    ) -> Result<(), Error> {
        let is_readable = cache.readable(namespace).await.is_ok();
        self.tracker.subscribe_to(cache);
        if is_readable {
            return Ok(());
        }
        // A refusal is a read too: register, then look again.
        self.depend_on(cache, Fact::CoverageChanged);
        cache.readable(namespace).await
    }

    fn depend_on<Input: Watchable>(&mut self, cache: &Cache<Input>, fact: Fact<'_>) {
        let term = cache.id().term(fact.term());
        self.tracker.interests.add(&self.owner, term);
        self.terms.push(term);
    }
}

impl<K: Watchable> Drop for Reads<K> {
    fn drop(&mut self) {
        // The owner's deletion may have been handled before these reads were registered.
        self.tracker.forget_if_gone(&self.owner);
    }
}

impl<K: Watchable> fmt::Debug for Reads<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reads({})", self.owner.as_ref())
    }
}
