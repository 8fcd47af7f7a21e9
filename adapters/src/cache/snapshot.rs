//! A cache at one instant.

use super::{contents::Contents, entry::Entry};
use crate::{
    Query,
    key::{KeyRef, ObjectKey},
    query::{Condition, Term},
};
use kube::Resource;
use kube_lockfree_core::{SetSnapshot, iter};
use std::{fmt, sync::Arc};

/// A cache's objects and indexes at one instant. It is owned, never changes, and clones in O(1).
pub struct Snapshot<K>(pub(crate) Contents<K>);

impl<K: Resource> Snapshot<K> {
    /// The object with this name, as in [`Cache::get`](crate::Cache::get).
    #[must_use]
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        self.0.get(KeyRef { namespace, name }).cloned()
    }

    /// The objects that `query` selects, in no particular order.
    ///
    /// An index that was added after this snapshot was taken still answers, by a scan.
    #[must_use]
    pub fn list(&self, query: &Query<K>) -> Vec<Arc<K>> {
        let selected = |entry: &Entry<K>| {
            let is_selected =
                query.conditions.iter().all(|condition| condition.matches(entry.object.meta(), &[]))
                    && query.lookups.iter().all(|lookup| (lookup.has_key)(&entry.object));
            is_selected.then(|| Arc::clone(&entry.object))
        };
        let installed = query.lookups.iter().filter(|lookup| self.0.has_index(&lookup.indexer));
        let ways_in = query.conditions.iter().filter_map(Condition::stored_terms);
        let rarest = ways_in
            .chain(installed.map(|lookup| vec![lookup.term]))
            .min_by_key(|terms| self.postings(terms).map(SetSnapshot::len).sum::<usize>());
        match rarest {
            Some(terms) => {
                self.postings(&terms).flatten().filter_map(|key| selected(self.0.objects.get(key)?)).collect()
            }
            None => self.0.objects.iter().filter_map(selected).collect(),
        }
    }

    fn postings(&self, terms: &[Term]) -> impl Iterator<Item = &SetSnapshot<ObjectKey>> {
        terms.iter().filter_map(|term| self.0.postings.get(term))
    }

    /// Every object, in no particular order.
    pub fn iter(&self) -> SnapshotIter<'_, K> {
        SnapshotIter(self.0.objects.iter())
    }

    /// The number of objects.
    #[must_use]
    pub fn len(&self) -> usize {
        self.0.objects.len()
    }

    /// Whether there are no objects.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.0.objects.is_empty()
    }
}

impl<K> Clone for Snapshot<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K> fmt::Debug for Snapshot<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").field("len", &self.0.objects.len()).finish_non_exhaustive()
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
        SnapshotIntoIter(self.0.objects.into_iter())
    }
}

/// Borrows the objects of a [`Snapshot`].
#[must_use = "iterators are lazy"]
pub struct SnapshotIter<'a, K>(iter::SetIter<'a, Entry<K>>);

/// Owns a [`Snapshot`] and yields its objects.
#[must_use = "iterators are lazy"]
pub struct SnapshotIntoIter<K>(iter::SetIntoIter<Entry<K>>);

macro_rules! object_iterator {
    ($name:ident[$($generics:tt)*] -> $item:ty, $object_of:expr) => {
        impl<$($generics)*> Iterator for $name<$($generics)*> {
            type Item = $item;

            fn next(&mut self) -> Option<$item> {
                self.0.next().map($object_of)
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

object_iterator!(SnapshotIter['a, K] -> &'a Arc<K>, |entry| &entry.object);
object_iterator!(SnapshotIntoIter[K] -> Arc<K>, |entry| entry.object);
