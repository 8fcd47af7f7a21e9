//! Several writes to a map, held as data so that any thread can finish them.

use super::{
    Change, MapSnapshot,
    change::{Entry, prefetch_entry},
};
use crate::trie::{Edit, Editor, prefetch, routes};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// Writes are made in the order of their hashes, so they are fetched this many ahead.
const LOOKAHEAD: usize = 16;

/// Writes that [`SnapshotMap::apply`](crate::SnapshotMap::apply) makes in order, as one step.
#[derive_where(Default)]
#[must_use = "a batch does nothing until it is applied"]
pub struct Batch<K, V>(Vec<Write<K, V>>);

enum Write<K, V> {
    Insert(Entry<K, V>),
    Remove(K),
}

impl<K, V> Write<K, V> {
    fn key(&self) -> &K {
        match self {
            Self::Insert(entry) => &entry.0,
            Self::Remove(key) => key,
        }
    }
}

impl<K, V> Batch<K, V> {
    /// A batch with no writes.
    pub fn new() -> Self {
        Self::default()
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

    /// Returns the changes in order, or none unless they are wanted. `None` if nothing changed.
    pub(super) fn edit<E: Edit<Entry<K, V>>, S: BuildHasher>(
        &self,
        entries: &mut E,
        hasher: &S,
        wants_changes: bool,
    ) -> Option<impl Iterator<Item = Change<K, V>> + use<K, V, E, S>>
    where
        K: Hash + Eq,
    {
        let mut changes: Vec<Option<Change<K, V>>> = vec![None; if wants_changes { self.0.len() } else { 0 }];
        let mut has_changed = false;
        let routes = routes(self.0.iter().map(|write| hasher.hash_one(write.key())));
        let mut upcoming = routes.windows(LOOKAHEAD);
        let apply = |at: &usize, old: Option<Entry<K, V>>| {
            if let Some(upcoming) = upcoming.next() {
                prefetch(&self.0[upcoming[LOOKAHEAD - 1].1]);
                prefetch(self.0[upcoming[LOOKAHEAD / 2].1].key());
            }
            let new = match &self.0[*at] {
                Write::Insert(entry) => Some(entry),
                Write::Remove(_) => None,
            };
            has_changed |= old.is_some() || new.is_some();
            if let Some(change) = changes.get_mut(*at) {
                *change = match new {
                    Some(new) => Some(Change::stored(old, new.clone())),
                    None => old.map(Change::removed),
                };
            }
            new.cloned()
        };
        let editor = Editor {
            rehash: |entry: &Entry<K, V>| hasher.hash_one(&entry.0),
            prefetch: prefetch_entry,
            is_for: |at: &usize, entry: &Entry<K, V>| *self.0[*at].key() == entry.0,
            apply,
        };
        entries.edit_all(&routes, editor);
        has_changed.then(|| changes.into_iter().flatten())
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

impl<K: Hash + Eq, V, S: BuildHasher + Default> FromIterator<(K, V)> for MapSnapshot<K, V, S> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        Batch::from_iter(entries).edit(&mut map.entries, &map.hasher, false);
        map
    }
}

opaque_debug!(Batch<K, V>, writes: |it| it.0.len());
