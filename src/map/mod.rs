//! The shared map.

mod batch;
mod change;
mod snapshot;

pub use batch::Batch;
pub use change::Change;
pub use snapshot::{MapIntoIter, MapIter, MapSnapshot};

use crate::{DefaultHashBuilder, Equivalent, Feed, Subscription, trie::Part};
use change::{Entry, LEAF, prefetch_entry};
use derive_where::derive_where;
use std::hash::{BuildHasher, Hash};

/// A map with lock-free reads and writes, atomic batches, O(1) snapshots and a change feed.
///
/// Share it by reference or in an `Arc`: as with std's maps, `clone` gives an independent copy.
/// Lookups clone the value, so store large ones in an `Arc`.
///
/// ```
/// use kube_lockfree_core::{Batch, SnapshotMap};
///
/// let ports: SnapshotMap<String, u16> = SnapshotMap::new();
/// ports.insert("http".into(), 80);
/// let before = ports.snapshot();
///
/// let mut batch = Batch::new();
/// batch.remove("http".into()).insert("https".into(), 443);
/// ports.apply(batch);
///
/// assert_eq!(ports.get("https"), Some(443));
/// assert_eq!(before.get("http"), Some(&80));
/// assert_eq!(before.diff(&ports.snapshot()).count(), 2);
/// ```
#[derive_where(Default; S)]
pub struct SnapshotMap<K, V, S: Clone = DefaultHashBuilder> {
    feed: Feed<MapSnapshot<K, V, S>, Change<K, V>>,
}

impl<K, V> SnapshotMap<K, V> {
    /// An empty map.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<K, V, S: Clone> SnapshotMap<K, V, S> {
    /// An empty map that hashes with `hasher`.
    pub fn with_hasher(hasher: S) -> Self {
        MapSnapshot::with_hasher(hasher).into()
    }

    /// The number of entries.
    ///
    /// Writers keep no shared count. So this takes a snapshot, and counts the branches written since the last count.
    #[must_use]
    pub fn len(&self) -> usize {
        self.feed.read(MapSnapshot::len)
    }

    /// Whether there are no entries.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.feed.read(MapSnapshot::is_empty)
    }

    /// The whole map at this instant, in O(1).
    #[must_use]
    pub fn snapshot(&self) -> MapSnapshot<K, V, S> {
        self.feed.snapshot()
    }

    /// The current state and then every change, as [`Feed::subscribe`] gives them.
    pub fn subscribe(&self) -> Subscription<MapSnapshot<K, V, S>, Change<K, V>> {
        self.feed.subscribe()
    }

    /// Subscribes with a chosen lag limit, as [`Feed::subscribe_with_limit`] does.
    pub fn subscribe_with_limit(&self, lag_limit: usize) -> Subscription<MapSnapshot<K, V, S>, Change<K, V>> {
        self.feed.subscribe_with_limit(lag_limit)
    }
}

impl<K: Hash + Eq, V, S: BuildHasher + Clone> SnapshotMap<K, V, S> {
    /// A clone of the value for `key`.
    #[inline]
    pub fn get<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.peek(key, |entry| entry.1.clone())
    }

    /// Whether `key` has a value.
    pub fn contains_key<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        self.peek(key, |_| ()).is_some()
    }

    #[inline]
    fn peek<Q: Hash + Equivalent<K> + ?Sized, R>(
        &self,
        key: &Q,
        read: impl FnOnce(&Entry<K, V>) -> R,
    ) -> Option<R> {
        self.feed.peek(|map, pinned| {
            map.entries.peek(map.hasher.hash_one(key), |entry| key.equivalent(&entry.0), pinned).map(read)
        })
    }
}

impl<K, V, S> SnapshotMap<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Clone,
{
    /// Sets the value for `key`, and returns the previous one.
    pub fn insert(&self, key: K, value: V) -> Option<V>
    where
        V: Clone,
    {
        let entry = Entry::new((key, value));
        self.write(&entry.0, Some(&entry), |_| true)?.old_value().cloned()
    }

    /// Removes `key`, and returns its value.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.write(key, None, |_| true)?.old_value().cloned()
    }

    /// Atomically replaces the value for `key` with `update(current)`, where `None` means absent.
    ///
    /// `update` runs again if another thread has written this key meanwhile. Returns the change, unless the key stayed absent.
    pub fn update(&self, key: K, update: impl Fn(Option<&V>) -> Option<V>) -> Option<Change<K, V>>
    where
        K: Clone,
    {
        loop {
            let seen = self.peek(&key, Entry::clone);
            let new =
                update(seen.as_ref().map(|entry| &entry.1)).map(|value| Entry::new((key.clone(), value)));
            seen.as_ref().or(new.as_ref())?;
            let is_seen =
                |held: Option<&Entry<K, V>>| held.map(Entry::as_ptr) == seen.as_ref().map(Entry::as_ptr);
            if let Some(change) = self.write(&key, new.as_ref(), is_seen) {
                return Some(change);
            }
        }
    }

    /// Makes all of the batch's writes at once. Smaller writes cannot starve it: they help it finish.
    pub fn apply(&self, batch: Batch<K, V>) {
        let in_place = self.feed.write_in_place(MapSnapshot::opened, |map, transaction| {
            batch.edit(&mut transaction.on(&map.entries), &map.hasher, false);
        });
        if in_place.is_none() {
            self.feed.write_fairly(move |map, has_subscribers| {
                let mut next = map.clone();
                let changes = batch.edit(&mut next.entries, &map.hasher, has_subscribers);
                (changes.map(|changes| (next, changes)), ())
            });
        }
    }

    /// Sets or removes the entry for `key`, if `is_expected` accepts the one that is there.
    #[inline]
    fn write<Q: Hash + Equivalent<K> + ?Sized>(
        &self,
        key: &Q,
        new: Option<&Entry<K, V>>,
        is_expected: impl Fn(Option<&Entry<K, V>>) -> bool,
    ) -> Option<Change<K, V>> {
        let edit = |entries: Part<'_, Entry<K, V>, LEAF>, hash: u64, hasher: &S| {
            let old = entries.find(hash, |entry| key.equivalent(&entry.0), prefetch_entry);
            let sides = is_expected(old).then(|| [old.cloned(), new.cloned()])?;
            Change::make(entries, hash, sides, hasher)
        };
        let in_place = self.feed.write_in_place(MapSnapshot::opened, |map, transaction| {
            let hash = map.hasher.hash_one(key);
            transaction.on(&map.entries).edit(hash, |entries| edit(entries, hash, &map.hasher))
        });
        in_place.unwrap_or_else(|| {
            self.feed.write(|map| {
                let mut next = map.clone();
                let change = edit(next.entries.whole(), map.hasher.hash_one(key), &map.hasher);
                (change.clone().map(|change| (next, [change])), change)
            })
        })
    }
}

impl<K, V, S: Clone> From<MapSnapshot<K, V, S>> for SnapshotMap<K, V, S> {
    fn from(snapshot: MapSnapshot<K, V, S>) -> Self {
        Self { feed: Feed::new(snapshot) }
    }
}

/// An independent map with the same entries and no subscribers, in O(1).
impl<K, V, S: Clone> Clone for SnapshotMap<K, V, S> {
    fn clone(&self) -> Self {
        self.snapshot().into()
    }
}

impl<K: Hash + Eq, V, S: BuildHasher + Clone + Default> FromIterator<(K, V)> for SnapshotMap<K, V, S> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        MapSnapshot::from_iter(entries).into()
    }
}

impl<K, V, S> Extend<(K, V)> for SnapshotMap<K, V, S>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
    S: BuildHasher + Clone,
{
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        self.apply(entries.into_iter().collect());
    }
}

opaque_debug!(SnapshotMap<K, V, S: Clone>, len: |it| it.len());
