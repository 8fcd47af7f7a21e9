//! Which objects to list.

mod condition;
mod selector;

pub use selector::SelectorIndex;

use crate::{error::Error, object::Undecodable};
use condition::Condition;
use kube::{Resource, core::Selector};
use kube_lockfree_core::table;
use std::{collections::BTreeMap, fmt, hash::Hash, sync::Arc};

/// A secondary index, from [`Cache::add_index`](crate::Cache::add_index). Look keys up with [`Query::indexed`].
pub struct Index<K, Key> {
    pub(crate) index: table::Index<Arc<K>, Key>,
    pub(crate) unreadable: Option<Unreadable<K>>,
}

/// Finds the objects that an index has no keys for because they do not unpack, and gives the error of each.
type Unreadable<K> = (table::Index<Arc<K>, ()>, fn(&K) -> Option<Error>);

impl<K, Key> Clone for Index<K, Key> {
    fn clone(&self) -> Self {
        Self { index: self.index.clone(), unreadable: self.unreadable.clone() }
    }
}

impl<K, Key> fmt::Debug for Index<K, Key> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.index.fmt(f)
    }
}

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
    conditions: Vec<Condition>,
    /// The terms of the conditions, and the keys in the user's indexes.
    pub(crate) lookups: table::Query<Arc<K>>,
    unreadable: Option<Unreadable<K>>,
    is_indexed: bool,
    pub(crate) skips_undecodable: bool,
}

impl<K> Query<K> {
    /// Every object.
    pub fn all() -> Self {
        Self {
            conditions: Vec::new(),
            lookups: table::Query::all(),
            unreadable: None,
            is_indexed: false,
            skips_undecodable: false,
        }
    }

    /// Only those in `namespace`.
    pub fn in_namespace(self, namespace: &str) -> Self {
        self.with(Condition::Namespace(namespace.into()))
    }

    /// Only those with an owner reference to `uid`.
    pub fn owned_by(self, uid: &str) -> Self {
        self.with(Condition::OwnedBy(uid.into()))
    }

    /// Only those whose labels match `selector`.
    pub fn matching(self, selector: impl Into<Selector>) -> Self {
        selector.into().into_iter().map(Condition::Label).fold(self, Self::with)
    }

    /// Only those that have `key` in `index`.
    pub fn indexed<Key>(self, index: &Index<K, Key>, key: impl Into<Key>) -> Self
    where
        K: 'static,
        Key: Hash + Eq + Send + Sync + 'static,
    {
        let unreadable = self.unreadable.or_else(|| index.unreadable.clone());
        Self { lookups: self.lookups.indexed(&index.index, key), unreadable, is_indexed: true, ..self }
    }

    /// Only those whose own selector, in `index`, matches `labels`.
    pub fn selecting(self, index: &SelectorIndex<K>, labels: &BTreeMap<String, String>) -> Self
    where
        K: Send + Sync + 'static,
    {
        Self { lookups: index.narrow(self.lookups, labels), is_indexed: true, ..self }
    }

    /// Makes a [tracked list](crate::Reads::list) leave out the objects that do not deserialize, and not fail.
    ///
    /// Use it only where taking such an object for absent does no harm. Untracked lists are not affected.
    pub fn skip_undecodable(self) -> Self {
        Self { skips_undecodable: true, ..self }
    }

    /// The lookups that metadata alone can answer, for rows of any type.
    pub(crate) fn built_in_lookups<V>(&self) -> table::Query<V> {
        self.conditions
            .iter()
            .filter_map(Condition::terms)
            .fold(table::Query::all(), table::Query::with_built_in)
    }

    /// Whether what is known of an object meets the conditions.
    pub(crate) fn may_admit(&self, object: &Undecodable) -> bool {
        let can_tell =
            |it: &&Condition| object.has_labels_and_owners || matches!(it, Condition::Namespace(_));
        self.conditions.iter().filter(can_tell).all(|condition| condition.matches(&object.meta))
    }

    fn with(mut self, condition: Condition) -> Self {
        self.lookups = condition.terms().into_iter().fold(self.lookups, table::Query::with_built_in);
        self.conditions.push(condition);
        self
    }

    /// The conditions in words. An index's key may be any of an object's contents, so it is left out.
    pub(crate) fn describe(&self) -> String {
        let conditions = self.conditions.iter().map(Condition::to_string);
        let words = Vec::from_iter(conditions.chain(self.is_indexed.then(|| "by an index".into())));
        if words.is_empty() { "all".into() } else { words.join(", ") }
    }

    pub(crate) fn namespace(&self) -> Option<&str> {
        self.conditions.iter().find_map(|condition| match condition {
            Condition::Namespace(namespace) => Some(namespace.as_str()),
            _ => None,
        })
    }
}

impl<K: Resource> Query<K> {
    /// Whether an object that the lookups found meets the conditions.
    pub(crate) fn admits(&self, object: &impl Resource) -> bool {
        meets(&self.conditions, object)
    }

    /// The lookups and the conditions together, as dependencies need them.
    pub(crate) fn whole(&self) -> table::Query<Arc<K>>
    where
        K: 'static,
    {
        self.meeting_the_conditions(self.lookups.clone())
    }

    /// Selects the objects that meet the conditions, but that an index cannot read.
    pub(crate) fn unreadable(&self) -> Option<table::Query<Arc<K>>>
    where
        K: 'static,
    {
        let (index, _) = self.unreadable.as_ref().filter(|_| !self.skips_undecodable)?;
        Some(self.meeting_the_conditions(self.built_in_lookups().indexed(index, ())))
    }

    /// Why an index cannot read `object`.
    pub(crate) fn why_unreadable(&self, object: &K) -> Option<Error> {
        self.unreadable.as_ref().and_then(|(_, error_of)| error_of(object))
    }

    fn meeting_the_conditions(&self, lookups: table::Query<Arc<K>>) -> table::Query<Arc<K>>
    where
        K: 'static,
    {
        lookups.filter(self.conditions.clone(), |conditions, object| meets(conditions, &**object))
    }
}

fn meets(conditions: &[Condition], object: &impl Resource) -> bool {
    conditions.iter().all(|condition| condition.matches(object.meta()))
}

impl<K> Clone for Query<K> {
    fn clone(&self) -> Self {
        let (conditions, lookups) = (self.conditions.clone(), self.lookups.clone());
        Self { conditions, lookups, unreadable: self.unreadable.clone(), ..*self }
    }
}

impl<K> Default for Query<K> {
    fn default() -> Self {
        Self::all()
    }
}

impl<K> fmt::Debug for Query<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("conditions", &self.conditions.len()).finish_non_exhaustive()
    }
}
