//! Each key's non-empty set of values: one direction of a ref index, or a table's postings.

use crate::{Equivalent, trie::Trie};
use std::hash::{BuildHasher, Hash};

/// Inline in its leaf, which spares each lookup a cache miss.
#[derive(Clone)]
pub(crate) struct Group<K, V> {
    pub(crate) key: K,
    pub(crate) values: Trie<V>,
}

pub(crate) struct MultiMap<K, V>(pub(super) Trie<Group<K, V>>);

impl<K: Hash + Eq + Clone, V: Hash + Eq + Clone> MultiMap<K, V> {
    #[inline]
    pub(crate) fn group<Q>(&self, key: &Q, hasher: &impl BuildHasher) -> Option<&Group<K, V>>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.0.find(hasher.hash_one(key), |group| key.equivalent(&group.key))
    }

    #[inline]
    pub(crate) fn values<Q>(&self, key: &Q, hasher: &impl BuildHasher) -> Trie<V>
    where
        Q: Hash + Equivalent<K> + ?Sized,
    {
        self.group(key, hasher).map_or(Trie::Empty, |group| group.values.clone())
    }

    /// Adds a value that `key` does not have.
    pub(crate) fn link(&mut self, key: &K, value: &V, hasher: &impl BuildHasher) {
        self.edit(key, hasher, |values| {
            values.add(hasher.hash_one(value), value.clone(), &|held| hasher.hash_one(held));
        });
    }

    pub(crate) fn unlink(&mut self, key: &K, value: &V, hasher: &impl BuildHasher) {
        self.edit(key, hasher, |values| values.replace(hasher.hash_one(value), |held| held == value, None));
    }

    /// Removes `key`'s group and its mirror image in `opposite`, and returns the values that it had.
    pub(crate) fn clear(
        &mut self,
        key: &K,
        opposite: &mut MultiMap<V, K>,
        hasher: &impl BuildHasher,
    ) -> Trie<V> {
        let values = self.values(key, hasher);
        self.edit(key, hasher, |values| *values = Trie::Empty);
        values.iter().for_each(|value| opposite.unlink(value, key, hasher));
        values
    }

    pub(crate) fn edit(&mut self, key: &K, hasher: &impl BuildHasher, edit: impl FnOnce(&mut Trie<V>)) {
        let hash = hasher.hash_one(key);
        let old = self.0.find(hash, |group| group.key == *key);
        let mut values = old.map_or(Trie::Empty, |group| group.values.clone());
        edit(&mut values);
        let new = (!values.is_empty()).then(|| Group { key: key.clone(), values });
        match (old, new) {
            (Some(_), new) => self.0.replace(hash, |group| group.key == *key, new),
            (None, Some(new)) => self.0.add(hash, new, &|group| hasher.hash_one(&group.key)),
            (None, None) => {}
        }
    }
}

impl<K, V> Clone for MultiMap<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
