//! Each key's non-empty set of values: one direction of a ref index, or a table's postings.

use crate::{
    Equivalent,
    trie::{Editor, Route, Trie, prefetch_key},
};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// Inline in its leaf, which spares each lookup a cache miss.
#[derive(Clone)]
pub(crate) struct Group<K, V> {
    pub(crate) key: K,
    pub(crate) values: Trie<V>,
}

impl<K: Hash, V> Group<K, V> {
    #[inline]
    pub(crate) fn prefetch(&self) {
        prefetch_key(&self.key);
        self.values.prefetch();
    }
}

/// One edit of a batch: a value that a key gains, and did not have, or loses.
pub(crate) struct Link<'a, K, V> {
    pub(crate) key: (Route, &'a K),
    pub(crate) value: (Route, &'a V),
    pub(crate) is_gained: bool,
}

/// The edits of one group, by the routes of their values.
type Links<'a, K, V> = [(Route, &'a Link<'a, K, V>)];

#[derive_where(Clone, Default)]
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

    /// Makes the edits as if in order, with one descent to each group and one within it.
    pub(crate) fn relink(&mut self, mut links: Vec<Link<'_, K, V>>, hasher: &impl BuildHasher) {
        links.sort_by_key(|link| (link.key.0, link.value.0));
        let of_values = Vec::from_iter(links.iter().map(|link| (link.value.0, link)));
        let of_groups = of_values.chunk_by(|(_, a), (_, b)| a.key == b.key);
        let of_groups = Vec::from_iter(of_groups.map(|edits| (edits[0].1.key.0, (edits[0].1.key.1, edits))));
        let apply = |(key, edits): &(&K, &Links<'_, K, V>), group: Option<Group<K, V>>| {
            let mut group = group.unwrap_or_else(|| Group { key: K::clone(key), values: Trie::Empty });
            let editor = Editor {
                rehash: |value: &V| hasher.hash_one(value),
                prefetch: prefetch_key,
                is_for: |link: &&Link<'_, K, V>, value: &V| link.value.1 == value,
                apply: |link: &&Link<'_, K, V>, _| link.is_gained.then(|| link.value.1.clone()),
            };
            group.values.edit_all(edits, editor);
            (!group.values.is_empty()).then_some(group)
        };
        let editor = Editor {
            rehash: |group: &Group<K, V>| hasher.hash_one(&group.key),
            prefetch: Group::prefetch,
            is_for: |(key, _): &(&K, _), group: &Group<K, V>| **key == group.key,
            apply,
        };
        self.0.edit_all(&of_groups, editor);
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
        self.0.prefetch_path(hash, Group::prefetch);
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
