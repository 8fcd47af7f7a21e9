//! One direction of a ref index: each key's non-empty set of values.

use crate::{Equivalent, trie::Trie};
use std::hash::{BuildHasher, Hash};

/// Inline in its leaf, which spares each lookup a cache miss.
#[derive(Clone)]
pub(super) struct Row<K, V> {
    pub(super) key: K,
    pub(super) values: Trie<V>,
}

pub(super) struct Direction<K, V>(pub(super) Trie<Row<K, V>>);

impl<K: Hash + Eq + Clone, V: Hash + Eq + Clone> Direction<K, V> {
    #[inline]
    pub(super) fn row<Q>(&self, key: &Q, hasher: &impl BuildHasher) -> Option<&Row<K, V>>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.0.find(hasher.hash_one(key), |row| key.equivalent(&row.key))
    }

    #[inline]
    pub(super) fn values<Q>(&self, key: &Q, hasher: &impl BuildHasher) -> Trie<V>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.row(key, hasher).map_or(Trie::Empty, |row| row.values.clone())
    }

    /// Adds a value that `key` does not have.
    pub(super) fn link(&mut self, key: &K, value: &V, hasher: &impl BuildHasher) {
        self.edit(key, hasher, |values| {
            values.add(hasher.hash_one(value), value.clone(), &|held| hasher.hash_one(held));
        });
    }

    pub(super) fn unlink(&mut self, key: &K, value: &V, hasher: &impl BuildHasher) {
        self.edit(key, hasher, |values| values.replace(hasher.hash_one(value), |held| held == value, None));
    }

    /// Removes `key`'s row and its mirror image in `opposite`, and returns the values that it had.
    pub(super) fn clear(
        &mut self,
        key: &K,
        opposite: &mut Direction<V, K>,
        hasher: &impl BuildHasher,
    ) -> Trie<V> {
        let values = self.values(key, hasher);
        self.edit(key, hasher, |values| *values = Trie::Empty);
        values.iter().for_each(|value| opposite.unlink(value, key, hasher));
        values
    }

    pub(super) fn edit(&mut self, key: &K, hasher: &impl BuildHasher, edit: impl FnOnce(&mut Trie<V>)) {
        let hash = hasher.hash_one(key);
        let old = self.0.find(hash, |row| row.key == *key);
        let mut values = old.map_or(Trie::Empty, |row| row.values.clone());
        edit(&mut values);
        let new = (!values.is_empty()).then(|| Row { key: key.clone(), values });
        match (old, new) {
            (Some(_), new) => self.0.replace(hash, |row| row.key == *key, new),
            (None, Some(new)) => self.0.add(hash, new, &|row| hasher.hash_one(&row.key)),
            (None, None) => {}
        }
    }
}

impl<K, V> Clone for Direction<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
