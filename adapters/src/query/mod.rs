//! Which objects to list.

mod condition;
mod index;
mod term;

pub(crate) use condition::Condition;
pub use index::Index;
pub(crate) use index::Indexer;
pub(crate) use term::{Fact, Identity, Term, built_in_terms};

use kube::core::Selector;
use std::{fmt, hash::Hash, sync::Arc};

/// The objects that meet every one of some conditions.
///
/// A list costs as much as the rarest value that the query names: a namespace, an owner, an index key,
/// or a label's value in `=` or `in`. A query that names none scans the cache.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// use kube::core::Expression;
/// use kube_lockfree::{Cache, Query};
///
/// fn web_pods_in_prod(pods: &Cache<Pod>) -> usize {
///     let web = Expression::Equal("tier".into(), "web".into());
///     pods.list(&Query::all().in_namespace("prod").matching(web)).len()
/// }
/// ```
#[must_use]
pub struct Query<K> {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) lookups: Vec<IndexLookup<K>>,
}

/// One key of a user's index, with the exact test that its term stands for.
pub(crate) struct IndexLookup<K> {
    pub(crate) indexer: Indexer<K>,
    pub(crate) term: Term,
    pub(crate) has_key: Arc<dyn Fn(&K) -> bool + Send + Sync>,
}

impl<K> Query<K> {
    /// Every object.
    pub fn all() -> Self {
        Self { conditions: Vec::new(), lookups: Vec::new() }
    }

    /// Only those in `namespace`.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.conditions.push(Condition::Namespace(namespace.into()));
        self
    }

    /// Only those with an owner reference to `uid`.
    pub fn owned_by(mut self, uid: &str) -> Self {
        self.conditions.push(Condition::OwnedBy(uid.into()));
        self
    }

    /// Only those whose labels match `selector`.
    pub fn matching(mut self, selector: impl Into<Selector>) -> Self {
        self.conditions.extend(selector.into().into_iter().map(Condition::Label));
        self
    }

    /// Only those that have `key` in `index`.
    pub fn indexed<Key>(mut self, index: &Index<K, Key>, key: impl Into<Key>) -> Self
    where
        K: 'static,
        Key: Hash + Eq + Send + Sync + 'static,
    {
        let (key, keys_of): (Key, _) = (key.into(), Arc::clone(&index.keys_of));
        let term = index.indexer.id.term(&key);
        let has_key = Arc::new(move |object: &K| keys_of(object).contains(&key));
        self.lookups.push(IndexLookup { indexer: index.indexer.clone(), term, has_key });
        self
    }

    /// Every condition, with index lookups as their terms.
    pub(crate) fn as_conditions(&self) -> Vec<Condition> {
        let lookups = self.lookups.iter().map(|lookup| Condition::Indexed(lookup.term));
        self.conditions.iter().cloned().chain(lookups).collect()
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.conditions.iter().find_map(|condition| match condition {
            Condition::Namespace(namespace) => Some(namespace.as_str()),
            _ => None,
        })
    }
}

impl<K> Clone for IndexLookup<K> {
    fn clone(&self) -> Self {
        Self { indexer: self.indexer.clone(), term: self.term, has_key: Arc::clone(&self.has_key) }
    }
}

impl<K> Clone for Query<K> {
    fn clone(&self) -> Self {
        Self { conditions: self.conditions.clone(), lookups: self.lookups.clone() }
    }
}

impl<K> Default for Query<K> {
    fn default() -> Self {
        Self::all()
    }
}

impl<K> fmt::Debug for Query<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("conditions", &(self.conditions.len() + self.lookups.len())).finish()
    }
}
