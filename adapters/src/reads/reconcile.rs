//! One reconcile's reads.

use super::subscriptions::{Subscriptions, coverage_term};
use crate::{cache::Cache, error::Error, object::Watchable, query::Query};
use kube_lockfree_core::{
    dependency,
    ledger::{KeyRef, ObjectKey},
};
use std::{fmt, sync::Arc};

/// The reads of one reconcile, from [`Tracker::begin`](crate::Tracker::begin).
///
/// Each read becomes a dependency before it happens, so no update can slip between the two. A reconcile
/// that fails, panics or is cancelled keeps both its new dependencies and its earlier ones.
#[must_use = "read through it, then call `finish`"]
pub struct Reads<K: Watchable> {
    reads: dependency::Reads<ObjectKey>,
    key: ObjectKey,
    owners: Cache<K>,
    subscriptions: Subscriptions,
}

impl<K: Watchable> Drop for Reads<K> {
    fn drop(&mut self) {
        // The owner's deletion may have been handled before these reads were registered.
        if self.owners.objects().read(|owners| owners.get(&self.key).is_none()) {
            self.subscriptions.dependencies.forget(&self.key);
        }
    }
}

impl<K: Watchable> Reads<K> {
    pub(super) fn new(owners: &Cache<K>, subscriptions: &Subscriptions, key: ObjectKey) -> Self {
        let reads = subscriptions.dependencies.join(key.clone());
        Self { reads, key, owners: owners.clone(), subscriptions: subscriptions.clone() }
    }

    /// Reads an object as [`Cache::get`] does, and depends on it, even if it does not exist.
    ///
    /// It waits only while a watch that covers `namespace` has yet to list.
    ///
    /// # Errors
    /// If the cache has stopped, or the server refuses every watch that covers `namespace`, so that
    /// `None` would be a guess. The reconcile is triggered again once such a watch lists.
    pub async fn get<Input: Watchable>(
        &self,
        cache: &Cache<Input>,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Arc<Input>>, Error> {
        self.prepare(cache, Some(namespace).filter(|namespace| !namespace.is_empty())).await?;
        let key = KeyRef { namespace, name };
        Ok(key.candidates().find_map(|key| self.reads.get(cache.objects(), &key)))
    }

    /// Lists objects as [`Cache::list`] does, and depends on the result.
    ///
    /// # Errors
    /// As for [`Reads::get`]. A query across namespaces leaves out those that the server refuses.
    pub async fn list<Input: Watchable>(
        &self,
        cache: &Cache<Input>,
        query: &Query<Input>,
    ) -> Result<Vec<Arc<Input>>, Error> {
        self.prepare(cache, query.namespace()).await?;
        Ok(self.reads.select(cache.objects(), &query.whole()).into_iter().map(|(_, object)| object).collect())
    }

    /// Says that the reconcile has made its last read, and drops the dependencies that it no longer read.
    ///
    /// It is safe to call before a write that may fail: all that this reconcile read stays a dependency.
    /// Without this call old dependencies stay until the owner is deleted. That costs needless
    /// reconciles, but never a missed one.
    pub fn finish(self) {
        // A field cannot be moved out of a type that has `Drop`.
        self.subscriptions.dependencies.join(self.key.clone()).finish();
    }

    async fn prepare<Input: Watchable>(
        &self,
        cache: &Cache<Input>,
        namespace: Option<&str>,
    ) -> Result<(), Error> {
        let is_readable = cache.readable(namespace).await.is_ok();
        self.subscriptions.add(cache);
        if is_readable {
            return Ok(());
        }
        // A refusal is a read too: register, then look again.
        let term = coverage_term(cache.objects().term_space());
        self.reads.depend_on(term, term);
        cache.readable(namespace).await
    }
}

impl<K: Watchable> fmt::Debug for Reads<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Reads({})", self.key.as_key_ref())
    }
}
