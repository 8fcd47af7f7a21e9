//! Each key's non-empty set of values: one direction of a ref index, or a table's postings.

use crate::{
    Equivalent,
    trie::{Edit, Editor, Pinned, Route, Routes, Trie, prefetch_key},
};
use smallvec::SmallVec;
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

/// Few, as a write clones the key and the values of each other group in its leaf. The loom models have fewer, to
/// reach a branch with few groups.
const LEAF: usize = if cfg!(loom_model) { 4 } else { 8 };

pub(crate) type MultiMap<K, V> = Trie<Group<K, V>, LEAF>;

impl<K, V> MultiMap<K, V> {
    /// `pinned` is as for [`Trie::peek`].
    #[inline]
    pub(crate) fn group<'g, Q: Hash + Equivalent<K> + ?Sized>(
        &'g self,
        key: &Q,
        hasher: &impl BuildHasher,
        pinned: Option<&'g Pinned>,
    ) -> Option<&'g Group<K, V>> {
        let is_it = |group: &Group<K, V>| {
            // The caller will look at the values, so their cache miss may overlap with the key's.
            group.values.prefetch();
            key.equivalent(&group.key)
        };
        self.peek(hasher.hash_one(key), is_it, pinned)
    }

    /// An open copy, however few the keys are, for a transaction that it shares with a large trie.
    pub(crate) fn widened_and_opened(&self, hasher: &impl BuildHasher) -> Option<Self>
    where
        K: Hash + Clone,
        V: Clone,
    {
        self.opened().or_else(|| Self::widened(0, self.hashed(&|group| hasher.hash_one(&group.key))).opened())
    }
}

/// Makes the edits as if in order, with one descent to each group and one within it.
#[inline]
pub(crate) fn relink<'a, K: Hash + Eq + Clone + 'a, V: Hash + Eq + Clone + 'a>(
    groups: &mut impl Edit<Group<K, V>>,
    links: impl Iterator<Item = Link<'a, K, V>>,
    hasher: &impl BuildHasher,
) {
    let mut links: SmallVec<[Link<'a, K, V>; 4]> = links.collect();
    links.sort_by_key(|link| (link.key.0, link.value.0));
    let of_values = Routes::from_iter(links.iter().map(|link| (link.value.0, link)));
    let of_groups = of_values.chunk_by(|(_, a), (_, b)| a.key == b.key);
    let of_groups = Routes::from_iter(of_groups.map(|edits| (edits[0].1.key.0, (edits[0].1.key.1, edits))));
    let apply = |(key, edits): &(&K, &Links<'_, K, V>), group: Option<Group<K, V>>| {
        let mut group = group.unwrap_or_else(|| Group { key: K::clone(key), values: Trie::EMPTY });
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
    groups.edit_all(&of_groups, editor);
}
