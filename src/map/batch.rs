//! Several writes to a map, held as data so that any thread can finish them.

use super::{Change, MapSnapshot, change::Entry};
use std::{
    fmt,
    hash::{BuildHasher, Hash},
};

/// Writes that [`SnapshotMap::apply`](crate::SnapshotMap::apply) makes in order, as one step.
#[must_use = "a batch does nothing until it is applied"]
pub struct Batch<K, V>(Vec<Write<K, V>>);

enum Write<K, V> {
    Insert(Entry<K, V>),
    Remove(K),
}

impl<K, V> Batch<K, V> {
    /// A batch with no writes.
    pub fn new() -> Self {
        Self(Vec::new())
    }

    /// Adds a write that sets the value for `key`.
    pub fn insert(&mut self, key: K, value: V) -> &mut Self {
        self.0.push(Write::Insert(Entry::new((key, value))));
        self
    }

    /// Adds a write that removes `key`, if it is there.
    pub fn remove(&mut self, key: K) -> &mut Self {
        self.0.push(Write::Remove(key));
        self
    }

    pub(super) fn edit<S: BuildHasher>(&self, map: &mut MapSnapshot<K, V, S>) -> Vec<Change<K, V>>
    where
        K: Hash + Eq,
    {
        let changes = self.0.iter().filter_map(|write| match write {
            Write::Insert(entry) => Some(map.put(entry.clone())),
            Write::Remove(key) => map.take(key),
        });
        changes.collect()
    }
}

impl<K, V> Default for Batch<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> Extend<(K, V)> for Batch<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.0.extend(entries.into_iter().map(|entry| Write::Insert(Entry::new(entry))));
    }
}

impl<K, V> FromIterator<(K, V)> for Batch<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut batch = Self::new();
        batch.extend(entries);
        batch
    }
}

impl<K, V> fmt::Debug for Batch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("writes", &self.0.len()).finish_non_exhaustive()
    }
}
