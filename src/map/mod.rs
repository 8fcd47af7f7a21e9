//! The shared map.

mod batch;
mod change;
mod snapshot;

pub use batch::Batch;
pub use change::Change;
pub use snapshot::{MapIntoIter, MapIter, MapSnapshot};

use crate::{DefaultHashBuilder, Equivalent, Feed, Subscription};
use change::Entry;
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
        self.feed.read(|map| map.get(key).cloned())
    }

    /// Whether `key` has a value.
    pub fn contains_key<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> bool {
        self.feed.read(|map| map.contains_key(key))
    }

    /// Sets the value for `key`, and returns the previous one.
    pub fn insert(&self, key: K, value: V) -> Option<V>
    where
        V: Clone,
    {
        let entry = Entry::new((key, value));
        self.write(|map| Some(map.put(entry.clone())))?.old_value().cloned()
    }

    /// Removes `key`, and returns its value.
    pub fn remove<Q: Hash + Equivalent<K> + ?Sized>(&self, key: &Q) -> Option<V>
    where
        V: Clone,
    {
        self.write(|map| map.take(key))?.old_value().cloned()
    }

    /// Atomically replaces the value for `key` with `update(current)`, where `None` means absent.
    ///
    /// `update` runs again after a lost race. Returns the change, unless the key stayed absent.
    pub fn update(&self, key: K, update: impl Fn(Option<&V>) -> Option<V>) -> Option<Change<K, V>>
    where
        K: Clone,
    {
        self.write(|map| match update(map.get(&key)) {
            Some(value) => Some(map.put(Entry::new((key.clone(), value)))),
            None => map.take(&key),
        })
    }

    /// Makes all of the batch's writes at once. Smaller writes cannot starve it: they help it finish.
    pub fn apply(&self, batch: Batch<K, V>)
    where
        K: Send + Sync + 'static,
        V: Send + Sync + 'static,
    {
        self.feed.write_fairly(move |map, has_subscribers| {
            let mut next = map.clone();
            let changes = batch.edit(&mut next, has_subscribers);
            (changes.map(|changes| (next, changes)), ())
        });
    }

    fn write(
        &self,
        edit: impl Fn(&mut MapSnapshot<K, V, S>) -> Option<Change<K, V>>,
    ) -> Option<Change<K, V>> {
        self.feed.write(|map| {
            let mut next = map.clone();
            let change = edit(&mut next);
            (change.clone().map(|change| (next, [change])), change)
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
