//! A cache at one instant.

use super::update::Contents;
use crate::query::Query;
use kube::Resource;
use kube_lockfree_core::{
    ledger::{KeyRef, ObjectKey},
    table::{TableIntoIter, TableIter},
};
use std::{fmt, hint::black_box, sync::Arc};

/// The object under `key`, or under its name alone if the kind is cluster-scoped.
#[inline]
pub(crate) fn find<'a, K>(contents: &'a Contents<K>, key: KeyRef<'_>) -> Option<&'a Arc<K>> {
    // The caller will want this count, so fetch its line beside the key's.
    let get =
        |key: KeyRef<'_>| contents.get_prefetching(&key, |object| _ = black_box(Arc::strong_count(object)));
    get(key).or_else(|| get(key.without_namespace()?))
}

/// A cache's objects and indexes at one instant. It is owned, never changes, and clones in O(1).
pub struct Snapshot<K>(pub(crate) Contents<K>);

impl<K: Resource> Snapshot<K> {
    /// The object with this name, as in [`Cache::get`](crate::Cache::get).
    #[must_use]
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        find(&self.0, KeyRef { namespace, name }).cloned()
    }

    /// The objects that `query` selects, in no particular order.
    ///
    /// An index that was added after this snapshot was taken still answers, by a scan.
    #[must_use]
    pub fn list(&self, query: &Query<K>) -> Vec<Arc<K>> {
        let found = self.0.select(&query.lookups).map(|(_, object)| object);
        found.filter(|object| query.admits(&***object)).cloned().collect()
    }

    /// Every object, in no particular order.
    pub fn iter(&self) -> SnapshotIter<'_, K> {
        SnapshotIter(self.0.iter())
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

impl<K> Clone for Snapshot<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Snapshot<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.0.len()).finish_non_exhaustive()
    }
}

impl<'a, K: Resource> IntoIterator for &'a Snapshot<K> {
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
        SnapshotIntoIter(self.0.into_iter())
    }
}

/// Borrows the objects of a [`Snapshot`].
#[must_use = "iterators are lazy"]
pub struct SnapshotIter<'a, K>(TableIter<'a, ObjectKey, Arc<K>>);

/// Owns a [`Snapshot`] and yields its objects.
#[must_use = "iterators are lazy"]
pub struct SnapshotIntoIter<K>(TableIntoIter<ObjectKey, Arc<K>>);

macro_rules! object_iterator {
    ($name:ident[$($generics:tt)*] -> $item:ty) => {
        impl<$($generics)*> Iterator for $name<$($generics)*> {
            type Item = $item;

            fn next(&mut self) -> Option<$item> {
                self.0.next().map(|(_, object)| object)
            }

            fn size_hint(&self) -> (usize, Option<usize>) {
                self.0.size_hint()
            }
        }

        impl<$($generics)*> ExactSizeIterator for $name<$($generics)*> {}

        impl<$($generics)*> fmt::Debug for $name<$($generics)*> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

object_iterator!(SnapshotIter['a, K] -> &'a Arc<K>);
object_iterator!(SnapshotIntoIter[K] -> Arc<K>);
