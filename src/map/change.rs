//! One key's step from an old value to a new one.

use crate::trie::{Part, prefetch};
use derive_where::derive_where;
use std::{
    fmt,
    hash::{BuildHasher, Hash},
};

/// Behind a pointer, so that copying a leaf or recording a change clones no key or value.
pub(super) type Entry<K, V> = triomphe::Arc<(K, V)>;

/// Leaves of 4 would save a write a sixth of its time, and make a get a fifth slower and a scan four times as slow. The
/// loom models have those, to reach a branch with few entries.
pub(super) const LEAF: usize = if cfg!(loom_model) { 4 } else { 16 };

#[inline]
pub(super) fn prefetch_entry<K, V>(entry: &Entry<K, V>) {
    prefetch(&**entry);
}

/// An entry that was added, replaced or removed. `Debug` shows the key but no value.
#[derive_where(Clone)]
pub struct Change<K, V> {
    pub(super) old: Option<Entry<K, V>>,
    /// The new entry, or the old one again after a removal.
    latest: Entry<K, V>,
    is_removal: bool,
}

impl<K, V> Change<K, V> {
    pub(super) fn stored(old: Option<Entry<K, V>>, new: Entry<K, V>) -> Self {
        Self { old, latest: new, is_removal: false }
    }

    pub(super) fn removed(old: Entry<K, V>) -> Self {
        Self { old: Some(old.clone()), latest: old, is_removal: true }
    }

    /// Puts `new` in the place of `old`, which `entries` holds under `hash`. `None` if there is neither.
    #[inline]
    pub(super) fn make(
        entries: Part<'_, Entry<K, V>, LEAF>,
        hash: u64,
        [old, new]: [Option<Entry<K, V>>; 2],
        hasher: &impl BuildHasher,
    ) -> Option<Self>
    where
        K: Hash,
    {
        match &old {
            Some(old) => entries.replace(hash, |entry| Entry::ptr_eq(entry, old), new.clone()),
            None => entries.add(hash, new.clone()?, &|entry| hasher.hash_one(&entry.0)),
        }
        match new {
            Some(new) => Some(Self::stored(old, new)),
            None => old.map(Self::removed),
        }
    }

    /// The key that changed.
    #[must_use]
    pub fn key(&self) -> &K {
        &self.latest.0
    }

    /// The value before, or `None` if the key was added.
    #[must_use]
    pub fn old_value(&self) -> Option<&V> {
        self.old.as_ref().map(|entry| &entry.1)
    }

    /// The value after, or `None` if the key was removed.
    #[must_use]
    pub fn new_value(&self) -> Option<&V> {
        (!self.is_removal).then_some(&self.latest.1)
    }
}

impl<K: fmt::Debug, V> fmt::Debug for Change<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match (self.old_value(), self.new_value()) {
            (None, _) => "Added",
            (_, None) => "Removed",
            _ => "Replaced",
        };
        f.debug_tuple(kind).field(self.key()).finish()
    }
}
