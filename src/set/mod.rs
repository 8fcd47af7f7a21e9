//! The shared set.

mod edit;
mod snapshot;

pub use edit::SetChange;
pub use snapshot::{SetIntoIter, SetIter, SetSnapshot};

use crate::{DefaultHashBuilder, Equivalent, Feed, Subscription, trie::Part};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// A set with lock-free reads and writes, atomic batches, O(1) snapshots and a change feed.
///
/// Share it by reference or in an `Arc`: `clone` gives an independent copy.
///
/// ```
/// use kube_lockfree_core::{SetChange, SnapshotSet};
///
/// let ready: SnapshotSet<&str> = SnapshotSet::new();
/// ready.insert("a");
/// ready.apply([SetChange::Remove("a"), SetChange::Insert("b")]);
/// assert_eq!(Vec::from_iter(ready.snapshot()), ["b"]);
/// ```
#[derive_where(Default; S)]
pub struct SnapshotSet<T, S: Clone = DefaultHashBuilder> {
    feed: Feed<SetSnapshot<T, S>, SetChange<T>>,
}

impl<T> SnapshotSet<T> {
    /// An empty set.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<T, S: Clone> SnapshotSet<T, S> {
    /// An empty set that hashes with `hasher`.
    pub fn with_hasher(hasher: S) -> Self {
        SetSnapshot::with_hasher(hasher).into()
    }

    /// The number of items, at the cost of [`SnapshotMap::len`](crate::SnapshotMap::len).
    #[must_use]
    pub fn len(&self) -> usize {
        self.feed.read(SetSnapshot::len)
    }

    /// Whether there are no items.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.feed.read(SetSnapshot::is_empty)
    }

    /// The whole set at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> SetSnapshot<T, S> {
        self.feed.snapshot()
    }

    /// The current state and then every change, as [`Feed::subscribe`] gives them.
    pub fn subscribe(&self) -> Subscription<SetSnapshot<T, S>, SetChange<T>> {
        self.feed.subscribe()
    }

    /// Subscribes with a chosen lag limit, as [`Feed::subscribe_with_limit`] does.
    pub fn subscribe_with_limit(&self, lag_limit: usize) -> Subscription<SetSnapshot<T, S>, SetChange<T>> {
        self.feed.subscribe_with_limit(lag_limit)
    }
}

impl<T: Hash + Eq + Clone, S: BuildHasher + Clone> SnapshotSet<T, S> {
    /// Whether `item` is in the set.
    pub fn contains<Q: Hash + Equivalent<T> + ?Sized>(&self, item: &Q) -> bool {
        self.feed.peek(|set, pinned| {
            set.items.peek(set.hasher.hash_one(item), |held| item.equivalent(held), pinned).is_some()
        })
    }
}

impl<T: Hash + Eq + Clone + Send + Sync + 'static, S: BuildHasher + Clone> SnapshotSet<T, S> {
    /// Adds `item`, and says whether it is new. Of threads racing to add it, one hears `true`.
    pub fn insert(&self, item: T) -> bool {
        self.write(&item, |items, hash, hasher| edit::insert(items, hash, &item, hasher))
    }

    /// Removes `item`, and says whether it was there.
    pub fn remove<Q: Hash + Equivalent<T> + ?Sized>(&self, item: &Q) -> bool {
        self.write(item, |items, hash, _| edit::remove(items, hash, item))
    }

    /// Makes the changes in order, as one step. Smaller writes cannot starve it: they help it finish.
    pub fn apply(&self, batch: impl IntoIterator<Item = SetChange<T>>) {
        let batch: Vec<SetChange<T>> = batch.into_iter().collect();
        let in_place = self.feed.write_in_place(SetSnapshot::opened, |set, transaction| {
            edit::apply(&mut transaction.on(&set.items), &batch, &set.hasher);
        });
        if in_place.is_none() {
            self.feed.update(move |set| {
                let mut next = set.clone();
                let took_effect = edit::apply(&mut next.items, &batch, &set.hasher);
                let changes = batch.iter().zip(took_effect).filter(|(_, took_effect)| *took_effect);
                let changes = Vec::from_iter(changes.map(|(change, _)| change.clone()));
                (!changes.is_empty()).then_some((next, changes))
            });
        }
    }

    /// Says whether `edit`, which is given the hash of `item`, has changed anything.
    #[inline]
    fn write(
        &self,
        item: &(impl Hash + ?Sized),
        edit: impl Fn(Part<'_, T>, u64, &S) -> Option<SetChange<T>>,
    ) -> bool {
        let in_place = self.feed.write_in_place(SetSnapshot::opened, |set, transaction| {
            let hash = set.hasher.hash_one(item);
            transaction.on(&set.items).edit(hash, |items| edit(items, hash, &set.hasher)).is_some()
        });
        in_place.unwrap_or_else(|| {
            self.feed.write(|set| {
                let mut next = set.clone();
                let change = edit(next.items.whole(), set.hasher.hash_one(item), &set.hasher);
                let has_changed = change.is_some();
                (change.map(|change| (next, [change])), has_changed)
            })
        })
    }
}

impl<T, S: Clone> From<SetSnapshot<T, S>> for SnapshotSet<T, S> {
    fn from(snapshot: SetSnapshot<T, S>) -> Self {
        Self { feed: Feed::new(snapshot) }
    }
}

/// An independent set with the same items and no subscribers, in O(1).
impl<T, S: Clone> Clone for SnapshotSet<T, S> {
    fn clone(&self) -> Self {
        self.snapshot().into()
    }
}

impl<T: Hash + Eq + Clone, S: BuildHasher + Clone + Default> FromIterator<T> for SnapshotSet<T, S> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        SetSnapshot::from_iter(items).into()
    }
}

impl<T: Hash + Eq + Clone + Send + Sync + 'static, S: BuildHasher + Clone> Extend<T> for SnapshotSet<T, S> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        self.apply(items.into_iter().map(SetChange::Insert));
    }
}

opaque_debug!(SnapshotSet<T, S: Clone>, len: |it| it.len());
