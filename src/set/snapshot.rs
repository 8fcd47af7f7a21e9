//! A set as a value.

use super::edit::{self, SetChange};
use crate::{
    DefaultHashBuilder, Equivalent,
    trie::{self, Trie, public_iterator},
};
use derive_where::derive_where;
use std::{
    convert::identity,
    fmt,
    hash::{BuildHasher, Hash},
};

/// An owned set that no other thread can change. Cloning it is O(1).
///
/// Editing a snapshot changes only that copy, in O(log n). Items are stored inline, and an edit
/// clones up to 16 of them, so items that are cheap to clone make for faster writes.
#[derive_where(Clone, Default; S)]
pub struct SetSnapshot<T, S = DefaultHashBuilder> {
    pub(super) items: Trie<T>,
    pub(super) hasher: S,
}

impl<T> SetSnapshot<T> {
    /// An empty set.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<T, S> SetSnapshot<T, S> {
    /// An empty set that hashes with `hasher`.
    pub fn with_hasher(hasher: S) -> Self {
        Self::from_parts(Trie::EMPTY, hasher)
    }

    pub(crate) fn from_parts(items: Trie<T>, hasher: S) -> Self {
        Self { items, hasher }
    }

    pub(super) fn opened(&self) -> Option<Self>
    where
        S: Clone,
    {
        Some(Self::from_parts(self.items.opened()?, self.hasher.clone()))
    }

    /// The number of items. The first call may have to count, as for [`SnapshotMap::len`](crate::SnapshotMap::len).
    #[must_use]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are no items.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The items, in no particular order.
    #[inline]
    pub fn iter(&self) -> SetIter<'_, T> {
        SetIter(self.items.iter())
    }
}

impl<T: Hash + Eq, S: BuildHasher> SetSnapshot<T, S> {
    /// Whether `item` is in the set.
    pub fn contains<Q: Hash + Equivalent<T> + ?Sized>(&self, item: &Q) -> bool {
        self.get(item).is_some()
    }

    /// The stored item that equals `item`.
    #[inline]
    pub fn get<Q: Hash + Equivalent<T> + ?Sized>(&self, item: &Q) -> Option<&T> {
        self.items.find(self.hasher.hash_one(item), |held| item.equivalent(held))
    }

    /// Adds `item` to this copy, and says whether it is new.
    pub fn insert(&mut self, item: T) -> bool
    where
        T: Clone,
    {
        let hash = self.hasher.hash_one(&item);
        let is_new = self.items.find(hash, |held| *held == item).is_none();
        if is_new {
            self.items.whole().add(hash, item, &|held| self.hasher.hash_one(held));
        }
        is_new
    }

    /// Stores `item` in this copy in place of the one that equals it, and returns that one.
    pub fn replace(&mut self, item: T) -> Option<T>
    where
        T: Clone,
    {
        let hash = self.hasher.hash_one(&item);
        let old = self.items.find(hash, |held| *held == item).cloned();
        match &old {
            Some(old) => self.items.whole().replace(hash, |held| held == old, Some(item)),
            None => self.items.whole().add(hash, item, &|held| self.hasher.hash_one(held)),
        }
        old
    }

    /// Removes `item` from this copy, and says whether it was there.
    pub fn remove<Q: Hash + Equivalent<T> + ?Sized>(&mut self, item: &Q) -> bool
    where
        T: Clone,
    {
        edit::remove(self.items.whole(), self.hasher.hash_one(item), item).is_some()
    }

    /// The changes that lead from this snapshot to `newer`, at the cost of
    /// [`MapSnapshot::diff`](crate::MapSnapshot::diff).
    pub fn diff<'a>(&'a self, newer: &'a Self) -> impl Iterator<Item = SetChange<&'a T>> + 'a {
        self.missing_from(newer).map(SetChange::Remove).chain(newer.missing_from(self).map(SetChange::Insert))
    }

    fn missing_from<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a T> {
        self.items.unshared_with(&other.items).filter(|item| !other.contains(*item))
    }
}

impl<T: fmt::Debug, S> fmt::Debug for SetSnapshot<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self).finish()
    }
}

impl<T: Hash + Eq, S: BuildHasher> PartialEq for SetSnapshot<T, S> {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.missing_from(other).next().is_none()
    }
}

impl<T: Hash + Eq, S: BuildHasher> Eq for SetSnapshot<T, S> {}

impl<T: Hash + Eq + Clone, S: BuildHasher> Extend<T> for SetSnapshot<T, S> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        for item in items {
            self.insert(item);
        }
    }
}

impl<T: Hash + Eq + Clone, S: BuildHasher + Default> FromIterator<T> for SetSnapshot<T, S> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let hasher = S::default();
        Self::from_parts(Trie::from_distinct(trie::distinct(items, &hasher).into_iter()), hasher)
    }
}

public_iterator! {
    /// Borrows the items of a [`SetSnapshot`].
    SetIter['a, T](trie::Iter<'a, T>) -> &'a T, [], identity;
    for<S> |set: &'a SetSnapshot<T, S>| set.iter()
}

public_iterator! {
    /// Owns a [`SetSnapshot`] and yields clones of its items.
    SetIntoIter[T](trie::IntoIter<T>) -> T, [T: Clone], identity;
    for<S> |set: SetSnapshot<T, S>| SetIntoIter(trie::IntoIter::new(set.items))
}
