//! The last version seen of each object.

mod entry;
mod relist;
mod resource_version;
mod scope;

pub use relist::{Relist, Vanished};
pub use resource_version::ResourceVersion;
pub use scope::{Scope, VersionKey};

use crate::{
    DefaultHashBuilder,
    root::{Root, State},
    trie::Trie,
};
use entry::{Advance, Entry};
use resource_version::Form;
use std::{cmp::Ordering, fmt, hash::BuildHasher, sync::Arc};

/// What an event says, set against the last one seen for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Observation {
    /// The key was unknown.
    New,
    /// The same object has a later version, or a different one that cannot be ordered.
    Changed,
    /// Another object, with a new UID, has taken the name.
    Recreated,
    /// The same UID and version as before.
    Duplicate,
    /// An earlier version than the one held, under any UID.
    Stale,
}

impl Observation {
    /// Whether the event was recorded, and should be passed on.
    #[must_use]
    pub fn is_news(self) -> bool {
        matches!(self, Self::New | Self::Changed | Self::Recreated)
    }
}

/// Whether an earlier version counts as news. It does in a list, which is the truth.
#[derive(Clone, Copy, PartialEq)]
enum Earlier {
    IsStale,
    IsNews,
}

/// Large leaves: nearly every call is a lookup, whose cost is its cache misses.
type Entries = Trie<Entry, 48>;

impl State for Entries {}

/// The last UID and version of each object, shared by any number of watches to drop repeated events.
///
/// Every operation is lock-free. Of threads racing with the same event, exactly one hears that it is
/// news. Observing a known object allocates nothing, unless it moves to a version that is not a number
/// below 2⁶³ (etcd issues no such version). Entries leave by deletes and relists, never by age.
/// Clones are handles to the same map.
///
/// ```
/// use kube_lockfree_core::{Observation, ResourceVersionMap, Scope};
///
/// let versions = ResourceVersionMap::new();
/// let secrets = Scope::new("", "Secret");
/// let key = secrets.key("prod", "db-password");
///
/// assert_eq!(versions.observe(key, "uid-1", "10"), Observation::New);
/// assert_eq!(versions.observe(key, "uid-1", "10"), Observation::Duplicate);
/// assert_eq!(versions.observe(key, "uid-1", "9"), Observation::Stale);
/// assert_eq!(versions.observe(key, "uid-2", "12"), Observation::Recreated);
///
/// let vanished = versions.relist(&secrets).finish();
/// assert_eq!(vanished[0].name, "db-password");
/// ```
#[derive(Clone)]
pub struct ResourceVersionMap<S = DefaultHashBuilder> {
    root: Arc<Root<Entries>>,
    hasher: S,
}

impl ResourceVersionMap {
    /// An empty map.
    #[must_use]
    pub fn new() -> Self {
        Self::default()
    }
}

impl<S> ResourceVersionMap<S> {
    /// An empty map that hashes with `hasher`.
    pub fn with_hasher(hasher: S) -> Self {
        Self { root: Arc::new(Root::new(Trie::Empty)), hasher }
    }

    /// The number of objects known, in all scopes.
    #[must_use]
    pub fn len(&self) -> usize {
        self.root.read(Trie::len)
    }

    /// Whether no object is known.
    #[must_use]
    pub fn is_empty(&self) -> bool {
        self.root.read(Trie::is_empty)
    }
}

impl<S: BuildHasher + Clone> ResourceVersionMap<S> {
    /// The last version recorded for `key`.
    #[must_use]
    pub fn get(&self, key: VersionKey<'_>) -> Option<ResourceVersion> {
        let hash = self.hasher.hash_one(key);
        self.root.read(|entries| find(entries, hash, key).map(|entry| entry.version(entry.word()).into()))
    }

    /// Judges a watch's added or modified event, and records it if it is news.
    #[inline]
    pub fn observe(&self, key: VersionKey<'_>, uid: &str, version: &str) -> Observation {
        self.record(key, uid, version, Earlier::IsStale)
    }

    /// Frees the entry for `key` if it belongs to `uid`, and says whether it did.
    ///
    /// Pass the delete on either way: it may repeat the last version, so it is never a duplicate.
    pub fn observe_delete(&self, key: VersionKey<'_>, uid: &str) -> bool {
        self.remove_if(key, |entry| entry.uid() == uid.as_bytes())
    }

    /// Starts a relist of `scope`. It scans the whole map once.
    pub fn relist(&self, scope: &Scope) -> Relist<S> {
        Relist::begin(self.clone(), scope)
    }

    /// Frees the entries that `keep` rejects, one by one. Use it when a watch is removed for good.
    pub fn retain(&self, mut keep: impl FnMut(VersionKey<'_>) -> bool) {
        for entry in self.root.read(Trie::clone).iter().filter(|entry| !keep(entry.key())) {
            self.remove_if(entry.key(), |_| true);
        }
    }

    #[inline]
    fn record(&self, key: VersionKey<'_>, uid: &str, version: &str, earlier: Earlier) -> Observation {
        let (hash, incoming) = (self.hasher.hash_one(key), Form::parse(version));
        self.root.update(|entries| {
            let Some(held) = find(entries, hash, key) else {
                return (
                    Some(self.stored(entries, hash, None, Entry::new(key, uid, version))),
                    Observation::New,
                );
            };
            match settle(held, uid, incoming, earlier) {
                Settled::InPlace(observation) => (None, observation),
                Settled::ByReplacing(observation) => {
                    (Some(self.stored(entries, hash, Some(held), Entry::new(key, uid, version))), observation)
                }
            }
        })
    }

    #[cold]
    fn stored(&self, entries: &Entries, hash: u64, old: Option<&Entry>, new: Entry) -> Entries {
        let mut next = entries.clone();
        match old {
            Some(old) => next.replace(hash, |entry| entry.address() == old.address(), Some(new)),
            None => next.add(hash, new, &|entry| self.hasher.hash_one(entry.key())),
        }
        next
    }

    fn remove_if(&self, key: VersionKey<'_>, is_doomed: impl Fn(&Entry) -> bool) -> bool {
        let hash = self.hasher.hash_one(key);
        self.root.update(|entries| {
            let Some(held) = find(entries, hash, key).filter(|held| is_doomed(held)) else {
                return (None, false);
            };
            let mut next = entries.clone();
            next.replace(hash, |entry| entry.address() == held.address(), None);
            (Some(next), true)
        })
    }
}

#[inline]
fn find<'a>(entries: &'a Entries, hash: u64, key: VersionKey<'_>) -> Option<&'a Entry> {
    entries.find(hash, |entry| entry.has_key(key))
}

enum Settled {
    InPlace(Observation),
    /// The held entry is sealed, and the observation stands once a new one replaces it.
    ByReplacing(Observation),
}

#[inline]
fn settle(held: &Entry, uid: &str, incoming: Form<&str>, earlier: Earlier) -> Settled {
    let is_same_object = held.uid() == uid.as_bytes();
    loop {
        let seen = held.word();
        let (observation, advance) = match incoming.compare(held.version(seen)) {
            Some(Ordering::Equal) if is_same_object => return Settled::InPlace(Observation::Duplicate),
            Some(Ordering::Less) if earlier == Earlier::IsStale => {
                return Settled::InPlace(Observation::Stale);
            }
            _ if is_same_object => (Observation::Changed, held.advance(seen, incoming)),
            _ => (Observation::Recreated, held.seal(seen)),
        };
        match advance {
            Advance::Done => return Settled::InPlace(observation),
            Advance::Sealed => return Settled::ByReplacing(observation),
            Advance::Raced => {}
        }
    }
}

impl<S: Default> Default for ResourceVersionMap<S> {
    fn default() -> Self {
        Self::with_hasher(S::default())
    }
}

impl<S> fmt::Debug for ResourceVersionMap<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResourceVersionMap").field("len", &self.len()).finish_non_exhaustive()
    }
}
