//! A map as a value.

use super::change::{Change, Entry, LEAF, prefetch_entry};
use crate::{
    DefaultHashBuilder, Equivalent,
    trie::{self, Trie, public_iterator},
};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// An owned map that no other thread can change. Cloning it is O(1).
///
/// Editing a snapshot changes only that copy, in O(log n). `Debug` shows the length alone, because
/// values may be secret.
#[derive_where(Clone, Default; S)]
pub struct MapSnapshot<K, V, S = DefaultHashBuilder> {
    pub(super) entries: Trie<Entry<K, V>, LEAF>,
    pub(super) hasher: S,
}

impl<K, V> MapSnapshot<K, V> {
    /// An empty map.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<K, V, S> MapSnapshot<K, V, S> {
    /// An empty map that hashes with `hasher`.
    pub fn with_hasher(hasher: S) -> Self {
        Self { entries: Trie::EMPTY, hasher }
    }

    pub(super) fn opened(&self) -> Option<Self>
    where
        S: Clone,
    {
        Some(Self { entries: self.entries.opened()?, hasher: self.hasher.clone() })
    }

    /// The number of entries. The first call may have to count, as for [`SnapshotMap::len`](crate::SnapshotMap::len).
    #[must_use]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no entries.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The entries, in no particular order.
    pub fn iter(&self) -> MapIter<'_, K, V> {
        MapIter(self.entries.iter())
    }

    /// The keys, in no particular order.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    /// The values, in no particular order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }
}

impl<K: Hash + Eq, V, S: BuildHasher> MapSnapshot<K, V, S> {
    /// The value for `key`.
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&V> {
        self.entry(key).map(|entry| &entry.1)
    }

    /// The stored key and the value for `key`.
    pub fn get_key_value<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<(&K, &V)> {
        self.entry(key).map(|entry| (&entry.0, &entry.1))
    }

    /// Whether `key` has a value.
    pub fn contains_key<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        self.entry(key).is_some()
    }

    /// Sets the value for `key` in this copy, and says whether the key is new.
    pub fn insert(&mut self, key: K, value: V) -> bool {
        let new = Entry::new((key, value));
        self.set(&new.0, Some(&new)).is_some_and(|change| change.old.is_none())
    }

    /// Removes `key` from this copy, and says whether it was there.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&mut self, key: &Q) -> bool {
        self.set(key, None).is_some()
    }

    /// The changes that lead from this snapshot to `newer`, in no particular order.
    ///
    /// Between snapshots of one map it costs O(changes × log n); between unrelated ones, O(n log n).
    /// It cannot show an entry that came and went in between: a subscription does.
    pub fn diff<'a>(&'a self, newer: &'a Self) -> impl Iterator<Item = Change<K, V>> + 'a
    where
        V: PartialEq,
    {
        let removed_or_changed =
            self.entries.unshared_with(&newer.entries).filter_map(|old| match newer.entry(&old.0) {
                None => Some(Change::removed(old.clone())),
                Some(new) if Entry::ptr_eq(old, new) || old.1 == new.1 => None,
                Some(new) => Some(Change::stored(Some(old.clone()), new.clone())),
            });
        let added = newer.entries.unshared_with(&self.entries).filter(|new| !self.contains_key(&new.0));
        removed_or_changed.chain(added.map(|new| Change::stored(None, new.clone())))
    }

    #[inline]
    pub(super) fn entry<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<&Entry<K, V>> {
        self.entries.find(self.hasher.hash_one(key), |entry| key.equivalent(&entry.0))
    }

    fn set<Q: Hash + Equivalent<K> + ?Sized>(
        &mut self,
        key: &Q,
        new: Option<&Entry<K, V>>,
    ) -> Option<Change<K, V>> {
        let (hash, entries) = (self.hasher.hash_one(key), self.entries.whole());
        let old = entries.find(hash, |entry| key.equivalent(&entry.0), prefetch_entry).cloned();
        Change::make(entries, hash, [old, new.cloned()], &self.hasher)
    }
}

opaque_debug!(MapSnapshot<K, V, S>, len: |it| it.len());

impl<K: Hash + Eq, V: PartialEq, S: BuildHasher> PartialEq for MapSnapshot<K, V, S> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.diff(other).next().is_none()
    }
}

impl<K: Hash + Eq, V: Eq, S: BuildHasher> Eq for MapSnapshot<K, V, S> {}

impl<K: Hash + Eq, V, S: BuildHasher> Extend<(K, V)> for MapSnapshot<K, V, S> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        for (key, value) in entries {
            self.insert(key, value);
        }
    }
}

public_iterator! {
    /// Borrows the entries of a [`MapSnapshot`].
    MapIter['a, K, V](trie::Iter<'a, Entry<K, V>, LEAF>) -> (&'a K, &'a V), [], |entry| (&entry.0, &entry.1);
    for<S> |map: &'a MapSnapshot<K, V, S>| map.iter()
}

public_iterator! {
    /// Owns a [`MapSnapshot`] and yields clones of its entries.
    MapIntoIter[K, V](trie::IntoIter<Entry<K, V>, LEAF>) -> (K, V), [K: Clone, V: Clone], Entry::unwrap_or_clone;
    for<S> |map: MapSnapshot<K, V, S>| MapIntoIter(trie::IntoIter::new(map.entries))
}
