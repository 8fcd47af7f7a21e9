//! A cache at one instant.

use crate::object::Contents;
use derive_where::derive_where;
use kube_lockfree_core::{
    KeyRef, ObjectKey, Query,
    table::{TableIntoIter, TableIter},
};
use std::{iter::Map, sync::Arc};

/// A cache's objects and indexes at one instant. It is owned, never changes, and clones in O(1).
#[derive_where(Clone, Debug)]
pub struct Snapshot<K>(pub(crate) Contents<K>);

impl<K> Snapshot<K> {
    /// The object with this name, as in [`Cache::get`](crate::Cache::get).
    #[must_use]
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.0.find(KeyRef { namespace, name }).map(|(_, object)| Arc::clone(object))
    }

    /// The objects that `query` selects, in no particular order.
    ///
    /// An index that was added after this snapshot was taken still answers, by a scan.
    #[must_use]
    pub fn list(&self, query: &Query<K>) -> Vec<Arc<K>> {
        self.0.select(query).map(|(_, object)| Arc::clone(object)).collect()
    }

    /// Every object, in no particular order.
    pub fn iter(&self) -> SnapshotIter<'_, K> {
        self.0.iter().map(|(_, object)| object)
    }

    /// The number of objects.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no objects.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<'a, K> IntoIterator for &'a Snapshot<K> {
    type Item = &'a Arc<K>;
    type IntoIter = SnapshotIter<'a, K>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K> IntoIterator for Snapshot<K> {
    type Item = Arc<K>;
    type IntoIter = SnapshotIntoIter<K>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter().map(|(_, object)| object)
    }
}

/// Borrows the objects of a [`Snapshot`].
pub type SnapshotIter<'a, K> =
    Map<TableIter<'a, ObjectKey, Arc<K>>, fn((&'a ObjectKey, &'a Arc<K>)) -> &'a Arc<K>>;

/// Owns a [`Snapshot`] and yields its objects.
pub type SnapshotIntoIter<K> = Map<TableIntoIter<ObjectKey, Arc<K>>, fn((ObjectKey, Arc<K>)) -> Arc<K>>;
