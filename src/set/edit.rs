//! The edits of a set's items, whether in a copy or in place.

use crate::{
    Equivalent,
    trie::{Edit, Editor, Part, prefetch_key, routes},
};
use std::hash::{BuildHasher, Hash};

/// An item that entered or left a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SetChange<T> {
    /// The item entered the set.
    Insert(T),
    /// The item left the set.
    Remove(T),
}

#[inline]
pub(super) fn insert<T: Hash + Eq + Clone>(
    items: Part<'_, T>,
    hash: u64,
    item: &T,
    hasher: &impl BuildHasher,
) -> Option<SetChange<T>> {
    items.find(hash, |held| held == item, prefetch_key).is_none().then(|| {
        items.add(hash, item.clone(), &|held| hasher.hash_one(held));
        SetChange::Insert(item.clone())
    })
}

#[inline]
pub(super) fn remove<T: Hash + Clone>(
    items: Part<'_, T>,
    hash: u64,
    item: &(impl Equivalent<T> + ?Sized),
) -> Option<SetChange<T>> {
    let removed = items.find(hash, |held| item.equivalent(held), prefetch_key)?.clone();
    items.replace(hash, |held| item.equivalent(held), None);
    Some(SetChange::Remove(removed))
}

/// Makes the changes as if in order, and says of each whether it took effect.
pub(super) fn apply<T: Hash + Eq + Clone>(
    items: &mut impl Edit<T>,
    batch: &[SetChange<T>],
    hasher: &impl BuildHasher,
) -> Vec<bool> {
    let item = |at: usize| {
        let (SetChange::Insert(item) | SetChange::Remove(item)) = &batch[at];
        item
    };
    let mut took_effect = vec![false; batch.len()];
    let apply = |at: &usize, held: Option<T>| {
        let is_insert = matches!(batch[*at], SetChange::Insert(_));
        took_effect[*at] = is_insert != held.is_some();
        is_insert.then(|| held.unwrap_or_else(|| item(*at).clone()))
    };
    let rehash = |held: &T| hasher.hash_one(held);
    let editor =
        Editor { rehash, prefetch: prefetch_key, is_for: |at: &usize, held: &T| item(*at) == held, apply };
    items.edit_all(&routes((0..batch.len()).map(item).map(rehash)), editor);
    took_effect
}
